"""A CPU's radix sort: a pass for each digit of the keys, from the lowest, which deals the records out by it.

A workgroup is a single thread. It takes whole rows if there are enough of them. Otherwise it takes a chunk of
a row, and an earlier kernel counts the digits in every chunk.
"""

from __future__ import annotations

from masago import ir
from masago.device import Target
from masago.lowering.draft import Lowered
from masago.lowering.sorting.records import Pass, Records, divided, for_range
from masago.lowering.walk import State
from masago.schedule import ceil_div

_LEAST_CHUNK = 1 << 13
_CACHED_BYTES = 1 << 20
_WIDE_DIGIT = 11  # bits
_TOGETHER = 8
_DEALING_COST = 128  # in the additions that vectors would do in the time


def sort_by_digits(records: Records, target: Target) -> tuple[list[Lowered], list[int]]:
    chunks = max(min(ceil_div(2 * target.cores, records.rows), records.length // _LEAST_CHUNK), 1)
    # Writing to many places at once pays only within one core's cache.
    is_cached = chunks == 1 and _LEAST_CHUNK <= records.length <= _CACHED_BYTES // records.itemsize
    width = _WIDE_DIGIT if records.bits >= 32 and is_cached else 8
    count, units = ceil_div(records.bits, width), records.rows * chunks
    passes = []
    for number in range(count):
        counter, dealer = (_Dealer(Pass(records, target, number, count), chunks, width) for _ in range(2))
        if chunks > 1:
            passes.append(counter.step.finish(1, units, _DEALING_COST // 2, counter.count_chunk))
        passes.append(dealer.step.finish(1, units, _DEALING_COST, dealer.deal))
    return passes, records.scratch(count) + [(units << width) * records.index.itemsize] * (chunks > 1)


class _Dealer:
    def __init__(self, step: Pass, chunks: int, width: int) -> None:
        self.step, self.records, self.chunks = step, step.records, chunks
        self.width, self.digits = width, 1 << width
        self.counts = ir.Memory(self.records.index, self.digits)
        self.zero = ir.const(0, self.records.index)

    def chunk(self, group: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
        """Its row, start and end."""
        step = self.step
        if self.chunks == 1:
            return group, self.zero, step.length
        row, number = divided(group, step.size(self.chunks, "chunks"))
        length = step.size(ceil_div(self.records.length, self.chunks), "chunk")
        return row, number * length, ir.emit("min", (number + 1) * length, step.length)

    def advance(self, digit: ir.Value) -> ir.Value:
        """Adds one to the digit's count, and gives that as it was."""
        (count,) = ir.load(self.counts, digit)
        ir.store(self.counts, digit, count + 1)
        return count

    def go_through(self, group: ir.Value, moves: bool) -> None:
        """Counts the chunk's digits. If it `moves` the records, the counts are their places."""
        step = self.step
        row, start, end = self.chunk(group)

        def visit(first: ir.Value, count: int) -> State:
            # A load may wait until the addresses of earlier stores are known, so the loads go first.
            records = [step.load(row, first + k) for k in range(count)]
            digits = [step.digit(record, self.width) for record in records]
            for place, record in zip(list(map(self.advance, digits)), records, strict=True):
                if moves:
                    step.store(place, record)
            return [first + count]

        last = end - _TOGETHER
        (rest,) = ir.loop([start], lambda place: place <= last, lambda place: visit(place, _TOGETHER))
        for_range(rest, end, lambda place: visit(place, 1))

    def count(self, group: ir.Value) -> None:
        for_range(self.zero, self.digits, lambda digit: ir.store(self.counts, digit, self.zero))
        self.go_through(group, moves=False)

    def count_chunk(self, group: ir.Value, _: ir.Value) -> None:
        self.count(group)
        first, table = group * self.digits, self.step.extra()
        for_range(self.zero, self.digits, lambda x: ir.store(table, first + x, *ir.load(self.counts, x)))

    def counted(self, group: ir.Value, row: ir.Value, digit: ir.Value) -> State:
        """How often a digit occurs in the row before this chunk, and in the whole row."""
        if self.chunks == 1:
            return self.zero, *ir.load(self.counts, digit)
        chunks = self.step.size(self.chunks, "chunks")

        def add(chunk: ir.Value, before: ir.Value, total: ir.Value) -> State:
            total += ir.load(self.step.extra(), chunk * self.digits + digit)[0]
            return chunk + 1, ir.select(chunk < group, total, before), total

        return ir.loop([row * chunks, self.zero, self.zero], lambda x, *_: x < (row + 1) * chunks, add)[1:]

    def deal(self, group: ir.Value, _: ir.Value) -> None:
        step = self.step
        row = self.chunk(group)[0]
        if self.chunks == 1:
            self.count(group)

        def find_start(digit: ir.Value, first: ir.Value) -> State:
            before, total = self.counted(group, row, digit)
            ir.store(self.counts, digit, first + before)
            return digit + 1, first + total

        ir.loop([self.zero, row * step.length], lambda digit, _: digit < self.digits, find_start)
        self.go_through(group, moves=True)
