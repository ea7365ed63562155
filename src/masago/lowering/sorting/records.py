"""What a sort moves about, and where each of its passes finds and leaves that.

A record is an element's code and, if the places are wanted, its place in the row. A code is an unsigned
integer from which the element can be had back. Codes are in the order of the elements, with NaN last. A key
is a code that is also the same for the two zeros, and for all NaNs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from masago import ir
from masago.device import Target
from masago.graph import Sort
from masago.ir.dtypes import BOOL, INT32, INT64, UINT32, UINT64, sized
from masago.ir.ranges import NARROW
from masago.lowering.draft import Draft, Lowered, Slot, thread_index
from masago.lowering.elements import Elements
from masago.lowering.legalise.retyping import from_bits, to_bits
from masago.lowering.walk import State
from masago.schedule import Body, Traits

Record: TypeAlias = Sequence[ir.Value]


class Records:
    def __init__(self, body: Body) -> None:
        sort = body.collective
        assert isinstance(sort, Sort)
        self.body, self.sort = body, sort
        self.rows, self.length = math.prod(sort.shape[:-1]), sort.shape[-1]
        (self.element,) = sort.function.result_dtypes
        self.bits = 8 * self.element.itemsize
        self.code = UINT64 if self.bits > 32 else UINT32
        self.index = INT32 if sort.size < NARROW // 2 else INT64
        self.dtypes = (self.code, self.index) if sort.places else (self.code,)
        self.itemsize = sum(dtype.itemsize for dtype in self.dtypes)
        self.sign, self.ones = 1 << self.bits - 1, (1 << self.bits) - 1
        self.is_float = self.element.kind == "f"
        # Those with the sign bit would come first, so all codes are turned round by their number.
        self.nans = (1 << np.finfo(self.element).nmant) - 1 if self.is_float else 0
        self.zero, self.first_nan = self.sign - self.nans, self.ones - 2 * self.nans + 1
        # Whether elements with different codes may have to keep their order.
        self.has_ties = self.is_float and not sort.places

    def scratch(self, passes: int) -> list[int]:
        """The bytes of the buffers that so many passes hand their records on in."""
        return [self.sort.size * dtype.itemsize for dtype in self.dtypes] * min(passes - 1, 2)

    def encoded(self, element: ir.Value) -> ir.Value:
        bits = ir.cast(element, self.code) if self.element is BOOL else to_bits(element, self.code)
        if not self.is_float:
            return bits ^ self._flipped()
        bits ^= self.sign * self.sort.descending
        return self._wrapped((bits ^ (self._spread_sign(bits) | self.sign)) - self.nans)

    def decoded(self, code: ir.Value) -> ir.Value:
        if not self.is_float:
            bits = code ^ self._flipped()
            return ir.cast(bits, BOOL) if self.element is BOOL else from_bits(bits, self.element)
        code += self.nans
        return from_bits(
            code ^ (self._spread_sign(~code) | self.sign) ^ self.sign * self.sort.descending, self.element
        )

    def _flipped(self) -> int:
        return self.sign * (self.element.kind == "i") ^ self.ones * self.sort.descending

    def _wrapped(self, code: ir.Value) -> ir.Value:
        return code & self.ones if self.bits < 32 else code

    def _spread_sign(self, bits: ir.Value) -> ir.Value:
        width = 8 * self.code.itemsize
        return ir.cast(
            ir.cast(bits << width - self.bits, sized("i", self.code.itemsize)) >> width - 1, self.code
        )

    def _levelled(self, code: ir.Value) -> ir.Value:
        is_negative_zero = ir.cast(ir.emit("eq", code, self.zero - 1), self.code)
        return ir.select(code < self.first_nan, code + is_negative_zero, self.ones)

    def key(self, code: ir.Value) -> ir.Value:
        return self._levelled(code) if self.has_ties else code

    def record(self, element: ir.Value, place: ir.Value) -> Record:
        code = self.encoded(element)
        return [self._levelled(code) if self.is_float else code, place] if self.sort.places else [code]

    def padding(self) -> Record:
        """Nothing is greater, so it stays behind the records that it follows."""
        return [ir.const(self.ones, self.code), ir.const(0, self.index)][: len(self.dtypes)]


class Pass:
    """One kernel of step `number` of a sort, which reads what the step before it wrote."""

    def __init__(self, records: Records, target: Target, number: int, count: int) -> None:
        self.records, self.number, self.is_last = records, number, number == count - 1
        self.draft = Draft(target)
        self.elements = Elements(records.body.graph, self.draft)
        self.first_free = len(records.scratch(count))  # of the scratch buffers

    def finish(
        self, workgroup: int, groups: int, cost: int, fill: Callable[[ir.Value, ir.Value], object]
    ) -> Lowered:
        """`fill` takes the workgroup's number, and the thread's as an int32. `cost` is for one element."""
        records = self.records
        cost += 0 if self.number else Traits.of(records.body.graph).cost

        def emit(group: Sequence[ir.Value]) -> None:
            fill(ir.cast(group[0], records.index), ir.cast(thread_index("local", workgroup), INT32))

        return self.draft.finish(workgroup, (groups, 1, 1), records.sort.size * cost, emit)

    def size(self, n: int, name: str) -> ir.Value:
        return ir.cast(self.draft.limit(n, name), self.records.index)

    def wide(self, value: ir.Value) -> ir.Value:
        return ir.cast(value, self.records.index)

    @property
    def length(self) -> ir.Value:
        return self.size(self.records.length, "length")

    def extra(self, number: int = 0) -> ir.Memory:
        """A scratch buffer of indices, after those of the records."""
        return self.draft.memory(Slot("scratch", self.first_free + number), self.records.index)

    def _memories(self, step: int) -> list[ir.Memory]:
        slots = enumerate(self.records.dtypes, start=step % 2 * len(self.records.dtypes))
        return [self.draft.memory(Slot("scratch", number), dtype) for number, dtype in slots]

    def digit(self, record: Record, width: int) -> ir.Value:
        """The bits of its key by which this step of a radix sort goes, as an int32."""
        shift = ir.cast(self.size(self.number * width, "shift"), self.records.code)
        return ir.cast(self.records.key(record[0]) >> shift, INT32) & (1 << width) - 1

    def load(self, row: ir.Value, place: ir.Value) -> Record:
        records = self.records
        if self.number:
            return load_record(self._memories(self.number - 1), row * self.length + place)
        y, x = (
            self.draft.indexer.variable(ir.assume(ir.cast(value, INT64), 0, count - 1), 0, count - 1)
            for value, count in ((row, records.rows), (place, records.length))
        )
        (source,) = self.elements.sources(records.body.outputs[0], y * records.length + x)
        return records.record(self.elements.at(*source), place)

    def store(self, flat: ir.Value, record: Record) -> None:
        records = self.records
        if not self.is_last:
            return store_record(self._memories(self.number), flat, record)
        result = ir.cast(record[1], INT64) if records.sort.places else records.decoded(record[0])
        ir.store(self.elements.memory(records.body.outputs[0]), flat, result)

    def store_if(self, wanted: ir.Value, flat: ir.Value, record: Record) -> None:
        ir.branch(wanted, lambda: self.store(flat, record))


def barrier() -> None:
    ir.add(ir.Barrier((), ()))


def load_record(memories: Sequence[ir.Memory], index: ir.Value) -> Record:
    return [ir.load(memory, index)[0] for memory in memories]


def store_record(memories: Sequence[ir.Memory], index: ir.Value, record: Record) -> None:
    for memory, value in zip(memories, record, strict=True):
        ir.store(memory, index, value)


def chosen(condition: ir.Value, a: State, b: State) -> State:
    return [ir.select(condition, x, y) for x, y in zip(a, b, strict=True)]


def divided(value: ir.Value, divisor: ir.Operand) -> tuple[ir.Value, ir.Value]:
    """The quotient and the remainder of a value that is not negative."""
    unsigned = sized("u", value.dtype.itemsize)
    by = ir.cast(divisor, unsigned) if isinstance(divisor, ir.Value) else divisor
    quotient = ir.cast(ir.cast(value, unsigned) // by, value.dtype)
    return quotient, value - quotient * divisor


def for_range(start: ir.Value, stop: ir.Operand, visit: Callable[[ir.Value], object]) -> None:
    def step(index: ir.Value) -> State:
        visit(index)
        return [index + 1]

    ir.loop([start], lambda index: index < stop, step, rolled=True)
