"""A CPU's sort of short rows: each lane takes a row through Batcher's merge exchange, which has no branches.

A network is not stable by itself. Places break the ties. Without them only zeros and NaNs can be told from
their equals, and the few rows that have such get them back in their first order.
"""

from __future__ import annotations

import operator

from masago import ir
from masago.device import Target
from masago.ir.dtypes import BOOL, INT32
from masago.lowering.draft import Lowered
from masago.lowering.sorting.records import (
    Pass,
    Record,
    Records,
    chosen,
    load_record,
    store_record,
)
from masago.lowering.walk import State
from masago.schedule import ceil_div
from masago.schedule.tiling import power_above

_SHORT = 32  # such a row is not worth a table of digits, even if it has the lanes to itself
_LONGEST = {8: 32, 16: 256, 32: 4096, 64: 4096}  # by the bits of an element; beyond it digits are quicker
_EXCHANGE_COST = 4


def suits_a_network(records: Records, target: Target) -> bool:
    is_full = 2 * records.rows >= target.subgroup
    return records.length <= (_LONGEST[records.bits] if is_full else _SHORT)


def sort_by_network(records: Records, target: Target) -> tuple[list[Lowered], list[int]]:
    lanes = target.subgroup
    network = _Network(Pass(records, target, 0, 1), lanes)
    cost = _EXCHANGE_COST * (records.length.bit_length() + 2) ** 2
    return [network.step.finish(lanes, ceil_div(records.rows, lanes), cost, network.sort)], []


def _transposed(records: list[Record], lane: ir.Value) -> list[Record]:
    """Lane j of record k changes places with lane k of record j."""

    def shifted(record: Record, distance: int) -> Record:
        return [ir.add(ir.Shuffle((x,), (ir.Value(x.dtype),), distance))[0] for x in record]

    for distance in (1 << k for k in range(len(records).bit_length() - 1)):
        is_upper = lane & distance > 0
        records = [
            chosen(is_upper, own, shifted(records[k - distance], distance))
            if k & distance
            else chosen(is_upper, shifted(records[k + distance], -distance), own)
            for k, own in enumerate(records)
        ]
    return records


class _Network:
    def __init__(self, step: Pass, lanes: int) -> None:
        self.step, self.records, self.lanes = step, step.records, lanes
        room = power_above(max(self.records.length, _SHORT)) * lanes
        self.shared = [ir.Memory(dtype, room) for dtype in self.records.dtypes]

    def sort(self, group: ir.Value, lane: ir.Value) -> None:
        step, records, lanes = self.step, self.records, self.lanes
        length, last_row = ir.cast(step.length, INT32), step.size(records.rows - 1, "last row")
        # Rows go in and out by squares, if they are long enough: a vector along each, and a transposition.
        side = lanes if records.length >= lanes else 1

        def row(offset: ir.Operand) -> ir.Value:
            """The lanes beyond the last row repeat it."""
            return ir.emit("min", group * lanes + offset, last_row)

        def square(place: ir.Value) -> tuple[list[ir.Value], list[tuple[ir.Value, ir.Value]]]:
            """Its places, and the row and the place of each of its vectors in global memory."""
            first = ir.emit("min", place, length - side)
            if side == 1:
                return [first], [(row(step.wide(lane)), step.wide(first))]
            return [first + k for k in range(side)], [(row(k), step.wide(first + lane)) for k in range(side)]

        def fill(first: ir.Value, is_plain: ir.Value) -> State:
            places, spots = square(first)
            for place, (code,) in zip(
                places, _transposed([step.load(*x)[:1] for x in spots], lane), strict=True
            ):
                store_record(self.shared, place * lanes + lane, [code, step.wide(place)][: len(self.shared)])
                is_plain &= ir.emit("eq", records.key(code), code)
            return first + side, is_plain

        def drain(first: ir.Value) -> State:
            places, spots = square(first)
            found = _transposed([load_record(self.shared, place * lanes + lane) for place in places], lane)
            for (y, x), record in zip(spots, found, strict=True):
                step.store(y * step.length + x, record)
            return [first + side]

        zero = ir.const(0, INT32)
        _, is_plain = ir.loop([zero, ir.const(True, BOOL)], lambda first, _: first < length, fill)
        self.exchange_all(lane, length)
        if records.has_ties:
            (all_plain,) = ir.add(ir.All((is_plain,), (ir.Value(BOOL),)))
            ir.branch(~all_plain, lambda: self.restore_ties(row(step.wide(lane)), lane, length))
        ir.loop([zero], lambda first: first < length, drain)

    def exchange_all(self, lane: ir.Value, length: ir.Value) -> None:
        """Algorithm M in section 5.2.2 of Knuth's third volume, with its names."""
        top = ir.cast(self.step.size(power_above(self.records.length) // 2, "top"), INT32)

        def sweep(p: ir.Value, r: ir.Value, d: ir.Value) -> None:
            def exchange(i: ir.Value) -> State:
                slots = [(i + r) * self.lanes + lane, (i + r + d) * self.lanes + lane]
                ordered = self.ordered(*(load_record(self.shared, slot) for slot in slots))
                for slot, record in zip(slots, ordered, strict=True):
                    store_record(self.shared, slot, record)
                return [(i | p) + 1 & ~p]  # the next in which that bit is clear

            end = length - d - r
            ir.loop([ir.const(0, INT32)], lambda i: i < end, exchange)

        def merge(p: ir.Value) -> State:
            def later(q: ir.Value) -> State:
                sweep(p, p, q - p)
                return [q >> 1]

            sweep(p, ir.const(0, INT32), p)
            ir.loop([top], lambda q: q > p, later)
            return [p >> 1]

        ir.loop([top], lambda p: p > 0, merge)

    def ordered(self, a: Record, b: Record) -> tuple[Record, Record]:
        if len(a) == 1 and a[0].dtype.itemsize == 4:  # few processors have them for 64 bits
            return [ir.emit("min", a[0], b[0])], [ir.emit("max", a[0], b[0])]
        swaps = b[0] < a[0]
        if self.records.sort.places:
            swaps |= ir.emit("eq", a[0], b[0]) & (b[1] < a[1])
        # Of a choice that is stored where it came from, LLVM makes a masked store, which can be very slow.
        changes = [ir.select(swaps, x ^ y, 0) for x, y in zip(a, b, strict=True)]
        return list(map(operator.xor, a, changes)), list(map(operator.xor, b, changes))

    def restore_ties(self, row: ir.Value, lane: ir.Value, length: ir.Value) -> None:
        step, records, (codes,) = self.step, self.records, self.shared
        tied, zero = (records.zero, records.ones), ir.const(0, INT32)

        def count_less(place: ir.Value, *counts: ir.Value) -> State:
            key = records.key(ir.load(codes, place * self.lanes + lane)[0])
            return place + 1, *(n + ir.cast(key < x, INT32) for n, x in zip(counts, tied, strict=True))

        def put_back(place: ir.Value, zeros: ir.Value, nans: ir.Value) -> State:
            (code,) = step.load(row, step.wide(place))
            is_zero, is_nan = (ir.emit("eq", records.key(code), x) for x in tied)
            slot = ir.select(is_zero, zeros, nans) * self.lanes + lane
            ir.branch(is_zero | is_nan, lambda: ir.store(codes, slot, code))
            return place + 1, zeros + ir.cast(is_zero, INT32), nans + ir.cast(is_nan, INT32)

        _, *starts = ir.loop([zero] * 3, lambda place, *_: place < length, count_less)
        ir.loop([zero, *starts], lambda place, *_: place < length, put_back)
