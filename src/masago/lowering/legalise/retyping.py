"""What the passes share that hold values or memory in another dtype."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

from masago import ir
from masago.ir import Const, Value
from masago.ir.dtypes import UINT32, DType, sized

WORD_BYTES = 4


def constants(kernel: ir.Kernel) -> Iterator[Const]:
    for instr in kernel.body.walk():
        for values in (instr.args, *(block.yields for block in instr.blocks)):
            yield from (value for value in values if isinstance(value, Const))


def to_bits(value: Value, dtype: DType) -> Value:
    """The bytes of `value` at the low end of an unsigned integer, with zeros above them."""
    own = sized("u", value.dtype.itemsize)
    return ir.cast(ir.bitcast(value, own), dtype)


def from_bits(bits: Value, dtype: DType) -> Value:
    """The value whose bytes are at the low end of an unsigned integer, whatever is above them."""
    own = ir.cast(bits, sized("u", dtype.itemsize))
    return ir.bitcast(own, dtype)


def to_words(values: Sequence[Value]) -> list[Value]:
    """Narrow elements, side by side as they lie in memory. The last word may not be full."""
    bits = 8 * values[0].dtype.itemsize
    runs = (values[start : start + 32 // bits] for start in range(0, len(values), 32 // bits))
    return [reduce(or_, (to_bits(x, UINT32) << bits * k for k, x in enumerate(run))) for run in runs]


def from_words(words: Sequence[Value], dtype: DType) -> list[Value]:
    return [from_bits(word >> shift, dtype) for word in words for shift in range(0, 32, 8 * dtype.itemsize)]


class Views:
    """Gives each memory one stand-in for each dtype."""

    def __init__(self) -> None:
        self._made: dict[tuple[ir.Memory, DType], ir.Memory] = {}

    def of(self, memory: ir.Memory, dtype: DType) -> ir.Memory:
        """An argument's bytes as `dtype`; or a shared array with whole elements for each of the old one's."""
        memory = memory.argument
        if dtype is memory.dtype:
            return memory
        if memory.shared_length is None:
            view = ir.Memory(dtype, base=memory)
        else:
            view = ir.Memory(dtype, memory.shared_length * max(memory.dtype.itemsize // dtype.itemsize, 1))
        return self._made.setdefault((memory, dtype), view)
