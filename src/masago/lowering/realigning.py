"""Moves a thread's run of elements in aligned accesses, though its row starts anywhere.

The runs of a subgroup lie end to end, so all are out of line by the same amount.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from masago import ir
from masago.ir.dtypes import INT32, UINT32, UINT64, DType
from masago.lowering.legalise.retyping import WORD_BYTES, from_words, to_words


def shuffled(value: ir.Value, distance: int) -> ir.Value:
    return ir.add(ir.Shuffle((value,), (ir.Value(value.dtype),), distance))[0] if distance else value


def _between(low: ir.Value, high: ir.Value, bits: ir.Value) -> ir.Value:
    """The word that starts so many bits into one, and runs on into the next."""
    return ir.cast((ir.cast(high, UINT64) << 32 | ir.cast(low, UINT64)) >> ir.cast(bits, UINT64), UINT32)


def load_narrow(memory: ir.Memory, address: ir.Value, count: int, last: ir.Value | None) -> list[ir.Value]:
    """With `last`, the address of the array's last element, a run may reach past either end."""
    together = WORD_BYTES // memory.dtype.itemsize
    first = address & -together
    starts = [*(first + k for k in range(0, count, together)), address + (count - 1) & -together]
    if last is not None:
        starts = [ir.emit("min", ir.emit("max", start, 0), last & -together) for start in starts]
    words = [ir.add(ir.Load((start,), (ir.Value(UINT32),), memory))[0] for start in starts]
    bits = (ir.cast(address, INT32) & together - 1) * (8 * memory.dtype.itemsize)
    return from_words([_between(a, b, bits) for a, b in itertools.pairwise(words)], memory.dtype)


def moved_up(values: Sequence[ir.Value], distance: ir.Value, most: int) -> list[ir.Value]:
    """The run that starts `distance` elements earlier, in the thread before. Narrow elements come in words.

    The distance is below `most`, a power of two.
    """
    itemsize = values[0].dtype.itemsize
    together = max(WORD_BYTES // itemsize, 1)
    own = to_words(values) if together > 1 else list(values)
    units = [*(shuffled(unit, -1) for unit in own[-(most // together) :]), *own]
    step = most // 2
    while step >= together:
        moves = ir.emit("ne", distance & step, 0)
        units = [ir.select(moves, a, b) for a, b in zip(units, units[step // together :], strict=False)]
        step //= 2
    if together == 1:
        return units[1:]
    bits = 32 - (distance & together - 1) * (8 * itemsize)
    return [_between(a, b, bits) for a, b in itertools.pairwise(units)]


def elements_of(units: Sequence[ir.Value], dtype: DType) -> Sequence[ir.Value]:
    return from_words(units, dtype) if dtype.itemsize < WORD_BYTES else units
