"""A GPU's merge sort.

The first pass sorts tiles in shared memory: each thread orders a few records, and then the runs are merged in
pairs. Short rows share a tile, and need nothing more. In a long row, each further pass merges pairs of sorted
runs. A small kernel first finds which part of each run goes into each tile of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from masago import ir
from masago.device import Target
from masago.ir.dtypes import INT32
from masago.lowering.draft import Lowered
from masago.lowering.sorting.records import (
    Pass,
    Record,
    Records,
    barrier,
    chosen,
    divided,
    load_record,
    store_record,
)
from masago.lowering.walk import State
from masago.schedule import ceil_div
from masago.schedule.tiling import gpu_threads, power_above

_THREAD_BYTES = 96  # of the records that a thread holds
_MOST_ITEMS = 15
_FEWEST_ITEMS = 3
_PROBES = 7  # that a search in global memory makes at once, since it only waits for them
_MERGE_COST = 30


class _Tile(NamedTuple):
    threads: int
    team: int  # threads that share a row
    items: int  # of each thread. It is odd, so that neighbouring threads use different banks.

    @property
    def size(self) -> int:
        return self.threads * self.items

    @property
    def run(self) -> int:
        return self.team * self.items


def _tile_for(records: Records, target: Target) -> _Tile:
    threads = gpu_threads(target)
    room = min(_THREAD_BYTES, target.max_shared_bytes // (threads + 1)) // records.itemsize
    most = min(room - 1 | 1, _MOST_ITEMS)
    team = power_above(ceil_div(records.length, most))
    if team > threads:
        return _Tile(threads, threads, most)
    # Work that does not fill the GPU is better spread thin.
    while (
        team < threads
        and records.rows * team < target.cores * threads
        and records.length > team * _FEWEST_ITEMS
    ):
        team *= 2
    return _Tile(threads, team, ceil_div(records.length, team) | 1)


def sort_by_merging(records: Records, target: Target) -> tuple[list[Lowered], list[int]]:
    tile = _tile_for(records, target)
    pieces = ceil_div(records.length, tile.run)  # of a row
    count, tiles = 1 + (pieces - 1).bit_length(), ceil_div(records.rows * pieces * tile.team, tile.threads)

    def kernel(number: int) -> _Merger:
        return _Merger(Pass(records, target, number, count), tile, pieces)

    first = kernel(0)
    passes = [first.step.finish(tile.threads, tiles, _MERGE_COST * tile.team.bit_length(), first.sort_tile)]
    for number in range(1, count):
        cutter, merger = kernel(number), kernel(number)
        passes.append(cutter.step.finish(target.subgroup, ceil_div(tiles, target.subgroup), 1, cutter.cut))
        passes.append(merger.step.finish(tile.threads, tiles, _MERGE_COST, merger.merge_tile))
    return passes, records.scratch(count) + [tiles * records.index.itemsize] * (count > 1)


def _taken_from_first(
    key_at: Callable[[ir.Value], ir.Value], bounds: Sequence[ir.Value], count: ir.Value, probes: int = 1
) -> ir.Value:
    """How many of the `count` least records of two adjacent runs are in the first, which wins the ties."""
    start, middle, end = bounds

    def narrowed(low: ir.Value, high: ir.Value) -> State:
        stride = (high - low) >> probes.bit_length()
        places = [ir.emit("min", low + stride * (k + 1) + k, high - 1) for k in range(probes)]
        places = [low + stride] if probes == 1 else places
        for place in places:
            is_taken = key_at(start + place) <= key_at(middle + count - 1 - place)
            low = ir.select(is_taken, place + 1, low)
            high = ir.select(is_taken, high, ir.emit("min", high, place) if probes > 1 else place)
        return low, high

    limits = ir.emit("max", count - (end - middle), 0), ir.emit("min", count, middle - start)
    return ir.loop(limits, lambda low, high: low < high, narrowed, rolled=True)[0]


class _Merger:
    def __init__(self, step: Pass, tile: _Tile, pieces: int) -> None:
        self.step, self.records, self.tile, self.pieces = step, step.records, tile, pieces
        # A merge reads on beyond its runs, and does not use what it finds there.
        self.shared = [ir.Memory(dtype, tile.size + tile.items + 1) for dtype in self.records.dtypes]

    def piece(self, number: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The row of a tile, and its number in that row."""
        if self.records.rows == 1:
            return ir.const(0, number.dtype), number
        return divided(number, self.step.size(self.pieces, "pieces"))

    def slots(self, thread: ir.Value) -> list[ir.Value]:
        """Those that a thread moves to and from global memory."""
        return [thread + k * self.tile.threads for k in range(self.tile.items)]

    def share(self, thread: ir.Value, held: Sequence[Record]) -> None:
        barrier()
        for k, record in enumerate(held):
            store_record(self.shared, thread * self.tile.items + k, record)
        barrier()

    def sort_tile(self, group: ir.Value, thread: ir.Value) -> None:
        step, tile, records = self.step, self.tile, self.records
        last_row, last = step.size(records.rows - 1, "last row"), step.length - 1

        def locate(slot: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
            if tile.team == tile.threads:
                row, piece = self.piece(group)
                place = piece * tile.size + step.wide(slot)
                return row, ir.emit("min", place, last), place <= last
            row, place = map(step.wide, divided(slot, tile.run))
            row += group * (tile.threads // tile.team)
            return (
                ir.emit("min", row, last_row),
                ir.emit("min", place, last),
                (row <= last_row) & (place <= last),
            )

        spots = {slot: locate(slot) for slot in self.slots(thread)}
        found = [chosen(real, step.load(row, x), records.padding()) for row, x, real in spots.values()]
        for slot, record in zip(spots, found, strict=True):
            store_record(self.shared, slot, record)
        barrier()
        own = [load_record(self.shared, thread * tile.items + k) for k in range(tile.items)]
        self.share(thread, self.in_order(own))

        def merge_pairs(half: ir.Value) -> State:
            """Each run is the records of `half` threads."""
            first, length = thread & -2 * half, half * tile.items
            start = first * tile.items
            bounds = start, start + length, start + 2 * length
            self.share(thread, self.merged(bounds, (thread - first) * tile.items))
            return [2 * half]

        if tile.team > 1:
            ir.loop([ir.const(1, INT32)], lambda half: half < tile.team, merge_pairs, rolled=True)
        for slot, (row, place, real) in spots.items():
            step.store_if(real, row * step.length + place, load_record(self.shared, slot))

    def in_order(self, own: Sequence[Record]) -> list[Record]:
        """Only neighbours change places, so it is stable."""
        keyed: list[State] = [[self.records.key(record[0]), *record] for record in own]
        for turn in range(len(own)):
            for k in range(turn % 2, len(own) - 1, 2):
                a, b = keyed[k : k + 2]
                keyed[k : k + 2] = chosen(b[0] < a[0], b, a), chosen(b[0] < a[0], a, b)
        return [record[1:] for record in keyed]

    def merged(self, bounds: Sequence[ir.Value], skipped: ir.Value) -> list[Record]:
        """A thread's records, which follow `skipped` others when two adjacent runs are merged."""
        start, middle, end = bounds

        def head(slot: ir.Value) -> State:
            (code,) = ir.load(self.shared[0], slot)
            return slot, code, self.records.key(code)

        taken = _taken_from_first(lambda slot: head(slot)[2], bounds, skipped)
        a, b = head(start + taken), head(middle + skipped - taken)
        found: list[Record] = []
        for _ in range(self.tile.items):
            second = (b[0] < end) & ((a[0] >= middle) | (b[2] < a[2]))
            slot, code, _ = chosen(second, b, a)
            found.append([code, *load_record(self.shared[1:], slot)])
            following = head(slot + 1)
            a, b = chosen(second, a, following), chosen(second, following, b)
        return found

    def runs(self, piece: ir.Value) -> list[ir.Value]:
        """The bounds of the two runs that a tile of the result comes from."""
        half = self.step.size(1 << self.step.number - 1, "half")
        first = piece & -2 * half
        pieces = self.step.size(self.pieces, "pieces")
        ends = (ir.emit("min", first + k * half, pieces) * self.tile.size for k in (1, 2))
        return [first * self.tile.size, *(ir.emit("min", end, self.step.length) for end in ends)]

    def cut(self, group: ir.Value, thread: ir.Value) -> None:
        step = self.step
        number = group * step.draft.target.subgroup + step.wide(thread)

        def search() -> None:
            row, piece = self.piece(number)
            bounds = self.runs(piece)
            skipped = piece * self.tile.size - bounds[0]
            taken = _taken_from_first(
                lambda x: self.records.key(step.load(row, x)[0]), bounds, skipped, _PROBES
            )
            ir.store(step.extra(), number, bounds[0] + taken)

        ir.branch(number < step.size(self.records.rows * self.pieces, "tiles"), search)

    def merge_tile(self, group: ir.Value, thread: ir.Value) -> None:
        step, tile = self.step, self.tile
        row, piece = self.piece(group)
        start, middle, end = self.runs(piece)
        first = piece * tile.size
        following = ir.emit("min", group + 1, step.size(self.records.rows * self.pieces - 1, "last tile"))
        (a,), (a_end,) = ir.load(step.extra(), group), ir.load(step.extra(), following)
        a_end = ir.select(first + tile.size < end, a_end, middle)
        b = middle + (first - start) - (a - start)
        count, total = (ir.cast(x, INT32) for x in (a_end - a, ir.emit("min", end - first, tile.size)))
        slots = self.slots(thread)
        wanted = (ir.emit("min", slot, total - 1) for slot in slots)
        found = [step.load(row, ir.select(x < count, a, b - (a_end - a)) + step.wide(x)) for x in wanted]
        for slot, record in zip(slots, found, strict=True):
            store_record(self.shared, slot, record)
        barrier()
        skipped = ir.emit("min", thread * tile.items, total)
        self.share(thread, self.merged((ir.const(0, INT32), count, total), skipped))
        for slot in slots:
            flat = row * step.length + first + step.wide(slot)
            step.store_if(slot < total, flat, load_record(self.shared, slot))
