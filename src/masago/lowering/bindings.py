"""Fits a kernel that has more buffers than its target can bind.

Fusion avoids that where it can, but one function may take or give any number of arrays. The smallest
buffers then travel in packs, each of one element size, which the plan fills before the launch and empties
after it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from masago import ir
from masago.device import ALIGNMENT, Target
from masago.ir.dtypes import BOOL, INT32, INT64, sized
from masago.ir.ranges import NARROW
from masago.lowering.draft import Lowered, Size, Slot


class Member(NamedTuple):
    """A buffer's place in a pack."""

    slot: Slot
    pack: Slot
    offset: int
    nbytes: int
    written: bool


def fit_bindings(
    lowered: Lowered, nbytes_of: Callable[[Slot], int], target: Target
) -> tuple[Lowered, list[Member], dict[Slot, int]]:
    """The kernel, the buffers that it now finds in packs, and the bytes of each pack."""
    kernel = lowered.kernel
    if len(kernel.buffers) <= target.max_buffers:
        return lowered, [], {}
    loose = dict(zip(kernel.buffers, lowered.slots, strict=True))
    candidates = [memory for memory, slot in loose.items() if slot.role not in ("faults", "registers")]
    packs: dict[Slot, ir.Memory] = {}
    sizes: dict[Slot, int] = {}
    members: list[Member] = []
    starts: dict[ir.Memory, tuple[ir.Memory, ir.Value]] = {}
    scalars = list(lowered.scalars)
    for memory in sorted(candidates, key=lambda memory: nbytes_of(loose[memory])):
        if len(loose) + len(packs) <= target.max_buffers:
            break
        slot, itemsize = loose.pop(memory), memory.dtype.itemsize
        nbytes = nbytes_of(slot)
        alike = (x for x, held in packs.items() if held.dtype.itemsize == itemsize)
        roomy = (x for x in alike if sizes[x] + nbytes <= target.max_buffer_bytes)
        pack = next(roomy, Slot("pack", len(packs)))
        offset = sizes.get(pack, 0)
        sizes[pack] = offset + nbytes + -nbytes % ALIGNMENT
        members.append(Member(slot, pack, offset, nbytes, memory in kernel.written))
        start = ir.Value(INT32 if sizes[pack] <= NARROW else INT64)
        starts[memory] = packs.setdefault(pack, ir.Memory(sized("u", itemsize))), start
        scalars.append(Size(offset // itemsize))
    if len(loose) + len(packs) > target.max_buffers:
        raise MemoryError(
            f"a function's {len(candidates)} arrays do not fit the device's {target.max_buffers} buffers of "
            f"{target.max_buffer_bytes:,} bytes; split the arrays or the function, or use another device"
        )
    packed = ir.Kernel(
        (*loose, *packs.values()),
        (*kernel.scalars, *(start for _, start in starts.values())),
        kernel.workgroup,
        _Packer(starts).kernel(kernel).body,
    )
    return (
        replace(lowered, kernel=packed, slots=(*loose.values(), *packs), scalars=tuple(scalars)),
        members,
        sizes,
    )


class _Packer(ir.Rewriter):
    def __init__(self, starts: dict[ir.Memory, tuple[ir.Memory, ir.Value]]) -> None:
        super().__init__()
        self.starts = starts

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if not isinstance(instr, ir.Load | ir.Store) or instr.memory not in self.starts:
            return super().rewrite(instr, args)
        pack, start = self.starts[instr.memory]
        width = INT64 if INT64 in (start.dtype, args[0].dtype) else INT32
        index = ir.cast(start, width) + ir.cast(args[0], width)
        dtype = instr.memory.dtype
        if (args[1:] or instr.results)[0].dtype is not dtype:  # narrow elements in words
            return super().rewrite(replace(instr, memory=pack), [index, *args[1:]])
        convert = ir.cast if dtype is BOOL else ir.bitcast
        if isinstance(instr, ir.Store):
            return ir.add(ir.Store((index, *(convert(x, pack.dtype) for x in args[1:])), (), pack))
        words = ir.add(ir.Load((index,), tuple(ir.Value(pack.dtype) for _ in instr.results), pack))
        return [convert(word, dtype) for word in words]
