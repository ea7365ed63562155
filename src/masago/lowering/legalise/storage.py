"""Moves bools and narrow elements in 32-bit words, on a target that lacks narrow integers.

What is left are vectors of up to four 32- or 64-bit elements and, where the target has narrow storage,
single uint8 and uint16 elements of arguments. Shared arrays have a whole word for each narrow element.
"""

from __future__ import annotations

from collections.abc import Sequence

from masago import ir
from masago.device import Target
from masago.ir import Value
from masago.ir.dtypes import INT32, UINT8, UINT32, DType, sized
from masago.lowering.legalise.retyping import WORD_BYTES, Views, from_bits, to_bits, to_words

_LONGEST_VECTOR = 4


def access_by_words(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    return kernel if UINT8 in target.dtypes else _Packer(target).kernel(kernel)


def _coarser(index: Value, count: int) -> Value:
    """Which run of `count` elements has the element. An int32 index of 2**31 or more has wrapped."""
    unsigned = ir.cast(index, sized("u", index.dtype.itemsize))
    return ir.cast(unsigned >> count.bit_length() - 1, INT32) if count > 1 else index


def _place_in_word(index: Value, dtype: DType) -> Value:
    """How many bits of its word lie below an element."""
    return (ir.cast(index, UINT32) & WORD_BYTES // dtype.itemsize - 1) * (8 * dtype.itemsize)


class _Packer(ir.Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.views = Views()

    def rewrite(self, instr: ir.Instr, args: list[Value]) -> Sequence[Value]:
        if not isinstance(instr, ir.Load | ir.Store):
            return super().rewrite(instr, args)
        memory, (index, *values) = instr.memory, args
        if (values or instr.results)[0].dtype is not memory.dtype:  # they are in words already
            index = _coarser(index, WORD_BYTES // memory.dtype.itemsize)
            memory = self.views.of(memory, UINT32)
        is_narrow = memory.dtype.itemsize < WORD_BYTES
        if isinstance(instr, ir.Load):
            return (self.load_narrow if is_narrow else self.load_vectors)(memory, index, len(instr.results))
        (self.store_narrow if is_narrow else self.store_vectors)(memory, index, values)
        return ()

    def vector_length(self, memory: ir.Memory, count: int) -> int:
        if memory.shared_length is not None:
            return 1
        return max(min(count, _LONGEST_VECTOR, self.target.vector_bytes // memory.dtype.itemsize), 1)

    def load_vectors(self, memory: ir.Memory, index: Value, count: int) -> list[Value]:
        length = self.vector_length(memory, count)
        return [x for start in range(0, count, length) for x in ir.load(memory, index + start, length)]

    def store_vectors(self, memory: ir.Memory, index: Value, values: Sequence[Value]) -> None:
        length = self.vector_length(memory, len(values))
        for start in range(0, len(values), length):
            ir.store(memory, index + start, *values[start : start + length])

    def units(self, memory: ir.Memory, count: int) -> tuple[DType, int]:
        """The unsigned dtype in which `count` narrow elements move, and how many of them one of it holds."""
        if memory.shared_length is not None:
            return UINT32, 1
        together = min(count, WORD_BYTES // memory.dtype.itemsize)
        return sized("u", together * memory.dtype.itemsize), together

    def load_narrow(self, memory: ir.Memory, index: Value, count: int) -> list[Value]:
        unit, together = self.units(memory, count)
        index = _coarser(index, together)
        if unit is UINT32 or self.target.narrow_storage:
            units = self.load_vectors(self.views.of(memory, unit), index, count // together)
        else:
            (word,) = ir.load(self.views.of(memory, UINT32), _coarser(index, WORD_BYTES // unit.itemsize))
            units = [word >> _place_in_word(index, unit)]
        bits = 8 * memory.dtype.itemsize
        return [
            from_bits(ir.cast(x, UINT32) >> bits * k, memory.dtype) for x in units for k in range(together)
        ]

    def store_narrow(self, memory: ir.Memory, index: Value, values: Sequence[Value]) -> None:
        unit, together = self.units(memory, len(values))
        index = _coarser(index, together)
        words = to_words(values) if together > 1 else [to_bits(x, UINT32) for x in values]
        if unit is UINT32 or self.target.narrow_storage:
            self.store_vectors(self.views.of(memory, unit), index, [ir.cast(word, unit) for word in words])
        else:
            self.store_within_word(self.views.of(memory, UINT32), index, words[0], unit)

    def store_within_word(self, words: ir.Memory, index: Value, bits: Value, unit: DType) -> None:
        """Other threads may be reading or writing the rest of the word, whose bits never change here.

        A plain store is only ever of a word that is all one thread's, so it cannot meet these atomics.
        """
        place, word = _place_in_word(index, unit), _coarser(index, WORD_BYTES // unit.itemsize)
        ones = bits << place
        others = ~((1 << 8 * unit.itemsize) - 1 << place)
        ir.add(ir.Atomic((word, ones | others), (Value(UINT32),), words, "and"))
        ir.add(ir.Atomic((word, ones), (Value(UINT32),), words, "or"))
