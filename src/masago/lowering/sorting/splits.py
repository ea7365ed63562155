"""A GPU's radix sort, for rows so long that merging would take many more passes than the keys have bytes.

For each byte, one kernel counts its values in every chunk of a row, and another deals the records out. That
one first orders a tile in shared memory, half a byte at a time, so that the stores go out in runs.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

from masago import ir
from masago.device import Target
from masago.ir.dtypes import INT32, UINT32, UINT64
from masago.lowering.draft import Lowered
from masago.lowering.sorting.records import (
    Pass,
    Record,
    Records,
    barrier,
    chosen,
    divided,
    for_range,
    load_record,
    store_record,
)
from masago.lowering.walk import State
from masago.schedule import ceil_div

_THREADS = 256  # one for each value of a byte
_WORDS = 8  # hold a thread's 16 counts of half bytes, two in each
_PITCH = _THREADS + _THREADS // 32  # a gap after every 32 words keeps the threads on different banks
_TABLE_BYTES = 4 * _WORDS * _PITCH + 16 * _THREADS
_MOST_ITEMS = 11  # a thread counts in half bytes, so 15 would fit; they were slower on an H200
_FEWEST_ITEMS = 7
_CHUNKS_A_CORE = 24
_WATCHED_TILES = 64
_FEW_CHUNKS = 32  # the counts of more are first added up in spans
_TOGETHER = 8  # counts that are loaded at once
_MERGES_A_BYTE = 3  # passes of merging that take as long as dealing by one more byte
_DEALING_COST = 80


def _items(records: Records, target: Target) -> int:
    """Of a thread. It is odd, so that neighbouring threads use different banks."""
    return min((target.max_shared_bytes - _TABLE_BYTES) // (_THREADS * records.itemsize) - 1 | 1, _MOST_ITEMS)


def suits_splitting(records: Records, target: Target) -> bool:
    items = _items(records, target)
    return (
        target.shuffles
        and target.max_workgroup >= _THREADS
        and items >= _FEWEST_ITEMS
        and math.log2(records.length / (items * _THREADS)) >= 1 + _MERGES_A_BYTE * (records.bits // 8 - 1)
    )


def sort_by_splitting(records: Records, target: Target) -> tuple[list[Lowered], list[int]]:
    count, passes = records.bits // 8, []
    for number in range(count):
        counter, adder, dealer = (_Splitter(Pass(records, target, number, count)) for _ in range(3))
        chunks, spans = records.rows * dealer.chunks, records.rows * dealer.spans
        passes.append(counter.step.finish(_THREADS, chunks, _DEALING_COST // 8, counter.count))
        if dealer.spans > 1:
            passes.append(adder.step.finish(_THREADS, spans, 1, adder.add_up))
        passes.append(dealer.step.finish(_THREADS, chunks, _DEALING_COST, dealer.deal))
    return passes, records.scratch(count) + [n * _THREADS * records.index.itemsize for n in (chunks, spans)]


class _Splitter:
    def __init__(self, step: Pass) -> None:
        self.step, self.records, self.target = step, step.records, step.draft.target
        self.items = _items(self.records, self.target)
        self.tile = self.items * _THREADS
        tiles = ceil_div(self.records.length, self.tile)
        each = min(ceil_div(tiles * self.records.rows, _CHUNKS_A_CORE * self.target.cores), tiles)
        self.tiles = min(each, _WATCHED_TILES) if self.target.watchdog else each  # in a chunk
        self.chunks = ceil_div(tiles, self.tiles)  # in a row
        self.span = self.chunks if self.chunks <= _FEW_CHUNKS else math.isqrt(self.chunks)
        self.spans = ceil_div(self.chunks, self.span)
        self.shared = [ir.Memory(dtype, self.tile) for dtype in self.records.dtypes]
        self.histogram = ir.Memory(UINT32, _THREADS)
        self.counters = ir.Memory(UINT32, _WORDS * _PITCH)

    def slots(self, thread: ir.Value) -> list[ir.Value]:
        return [thread + k * _THREADS for k in range(self.items)]

    def tiles_of(self, group: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
        """A chunk's row, its first tile, and the tile after its last."""
        size = self.step.size
        row, chunk = divided(group, size(self.chunks, "chunks"))
        each, tiles = size(self.tiles, "each"), size(ceil_div(self.records.length, self.tile), "tiles")
        return row, chunk * each, ir.emit("min", (chunk + 1) * each, tiles)

    def fetched(self, row: ir.Value, tile: ir.Value, thread: ir.Value) -> list[Record]:
        """The records at a thread's slots, which it also counts. Padding has the last digit, and is last."""
        step = self.step
        places = [tile * self.tile + step.wide(slot) for slot in self.slots(thread)]
        found = [step.load(row, ir.emit("min", x, step.length - 1)) for x in places]
        padding = self.records.padding()
        found = [chosen(x < step.length, record, padding) for x, record in zip(places, found, strict=True)]
        for record in found:
            digit = step.digit(record, 8)
            ir.add(ir.Atomic((digit, ir.const(1, UINT32)), (ir.Value(UINT32),), self.histogram, "add"))
        return found

    def clear(self, thread: ir.Value) -> None:
        ir.store(self.histogram, thread, ir.const(0, UINT32))
        barrier()

    def count(self, group: ir.Value, thread: ir.Value) -> None:
        row, first, end = self.tiles_of(group)
        self.clear(thread)
        for_range(first, end, lambda tile: self.fetched(row, tile, thread))
        barrier()
        count = self.step.wide(*ir.load(self.histogram, thread))
        ir.store(self.step.extra(0), group * _THREADS + self.step.wide(thread), count)

    def summed(self, table: int, thread: ir.Value, first: ir.Value, cut: ir.Value, end: ir.Value) -> State:
        """The thread's digit's counts in a run of a table's rows: those before the cut, and all."""
        memory, zero = self.step.extra(table), ir.const(0, self.records.index)

        def add(row: ir.Value, before: ir.Value, total: ir.Value) -> State:
            for k in range(_TOGETHER):
                (count,) = ir.load(
                    memory, ir.emit("min", row + k, end - 1) * _THREADS + self.step.wide(thread)
                )
                before += ir.select(row + k < cut, count, 0)
                total += ir.select(row + k < end, count, 0)
            return row + _TOGETHER, before, total

        return ir.loop([first, zero, zero], lambda row, *_: row < end, add, rolled=True)[1:]

    def add_up(self, group: ir.Value, thread: ir.Value) -> None:
        size = self.step.size
        row, number = divided(group, size(self.spans, "spans"))
        chunks, span = size(self.chunks, "chunks"), size(self.span, "span")
        first = row * chunks + number * span
        _, total = self.summed(0, thread, first, first, ir.emit("min", first + span, (row + 1) * chunks))
        ir.store(self.step.extra(1), group * _THREADS + self.step.wide(thread), total)

    def first_place(self, group: ir.Value, thread: ir.Value) -> ir.Value:
        """Where the chunk's first record with the thread's digit goes."""
        size = self.step.size
        chunks, spans = size(self.chunks, "chunks"), size(self.spans, "spans")
        row, chunk = divided(group, chunks)
        if self.spans == 1:
            before, total = self.summed(0, thread, row * chunks, group, (row + 1) * chunks)
        else:
            span, within = divided(chunk, size(self.span, "span"))
            before, total = self.summed(1, thread, row * spans, row * spans + span, (row + 1) * spans)
            before += self.summed(0, thread, group - within, group, group)[1]
        return row * self.step.length + self.scanned(total, thread)[0] + before

    def scanned(self, value: ir.Value, thread: ir.Value) -> State:
        """The sum over the earlier threads of the workgroup, and over all. It has one barrier."""
        lanes = self.target.subgroup
        lane, team, total = thread & lanes - 1, thread >> lanes.bit_length() - 1, value
        for k in range(lanes.bit_length() - 1):
            (other,) = ir.add(ir.Shuffle((total,), (ir.Value(value.dtype),), -(1 << k)))
            total += ir.select(lane >= 1 << k, other, 0)
        totals = ir.Memory(value.dtype, _THREADS // lanes)
        ir.branch(ir.emit("eq", lane, lanes - 1), lambda: ir.store(totals, team, total))
        barrier()
        parts = [ir.load(totals, ir.const(k, INT32))[0] for k in range(_THREADS // lanes)]
        before = (ir.select(team > k, part, 0) for k, part in enumerate(parts[:-1]))
        return reduce(operator.add, before, total - value), reduce(operator.add, parts)

    def split(self, thread: ir.Value, shift: ir.Value) -> None:
        """Puts the tile in the order of one half of the digit."""
        own = [load_record(self.shared, thread * self.items + k) for k in range(self.items)]
        halves = [self.step.digit(record, 8) >> shift & 15 for record in own]
        counts: ir.Value = ir.const(0, UINT64)
        ranks = []  # among the thread's own records with the same half
        for half in halves:
            bit = ir.cast(4 * half, UINT64)
            ranks.append(ir.cast(counts >> bit, UINT32) & 15)
            counts += 1 << bit
        low, high = ir.cast(counts, UINT32), ir.cast(counts >> 32, UINT32)
        column = thread + (thread >> 5)
        for k in range(_WORDS):
            ir.store(self.counters, column + k * _PITCH, low >> 4 * k & 15 | (high >> 4 * k & 15) << 16)
        barrier()
        self.scan_counters(thread)
        for record, half, rank in zip(own, halves, ranks, strict=True):
            (word,) = ir.load(self.counters, column + (half & _WORDS - 1) * _PITCH)
            start = ir.select(half < _WORDS, word & 0xFFFF, word >> 16)
            store_record(self.shared, ir.cast(start + rank, INT32), record)
        barrier()

    def scan_counters(self, thread: ir.Value) -> None:
        """Each count becomes the sum of all before it. Those in the words' high halves follow the others."""
        places: Sequence[ir.Value] = [thread * _WORDS + (thread >> 2) + k for k in range(_WORDS)]
        words = [ir.load(self.counters, place)[0] for place in places]
        before, total = self.scanned(reduce(operator.add, words), thread)
        before += total << 16
        for place, word in zip(places, words, strict=True):
            ir.store(self.counters, place, before)
            before += word
        barrier()

    def deal(self, group: ir.Value, thread: ir.Value) -> None:
        step = self.step
        row, first, end = self.tiles_of(group)
        moves = ir.Memory(self.records.index, _THREADS)  # for each digit, from a slot to its place

        def deal_tile(tile: ir.Value, place: ir.Value) -> State:
            self.clear(thread)
            for slot, record in zip(self.slots(thread), self.fetched(row, tile, thread), strict=True):
                store_record(self.shared, slot, record)
            barrier()
            count = step.wide(*ir.load(self.histogram, thread))
            ir.store(moves, thread, place - self.scanned(count, thread)[0])
            for_range(ir.const(0, INT32), 2, lambda half: self.split(thread, 4 * half))
            for slot in self.slots(thread):
                record = load_record(self.shared, slot)
                flat = ir.load(moves, step.digit(record, 8))[0] + step.wide(slot)
                step.store_if(step.wide(slot) < step.length - tile * self.tile, flat, record)
            return tile + 1, place + count

        ir.loop([first, self.first_place(group, thread)], lambda tile, _: tile < end, deal_tile, rolled=True)
