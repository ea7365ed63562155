"""Scans, and the compactions that count their places with one.

A team takes a chunk of a line from left to right, and carries its running total along. If a line has several
chunks, an earlier pass finds the total of each, and those are scanned in the same way to give each chunk its
start. So no workgroup waits for another, and the terms meet in the same order on every run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from masago import ir
from masago.device import Target
from masago.graph import Compaction, Scan
from masago.ir.dtypes import BOOL, INT32, INT64
from masago.ir.ranges import NARROW
from masago.lowering.affine import Affine, dot
from masago.lowering.draft import Draft, Lowered, Slot, thread_index
from masago.lowering.elements import Elements
from masago.lowering.walk import State, repeat
from masago.schedule import Body, Traits, ceil_div
from masago.schedule.reads import EXPENSIVE, may_fail
from masago.schedule.scans import Sweep, sweep_for

_COMBINATIONS = 3  # for each element


class _Terms:
    """What a scan combines, and what becomes of the running totals."""

    def __init__(self, body: Body, draft: Draft) -> None:
        self.draft, self.elements = draft, Elements(body.graph, draft)
        self.outputs, self.place = body.outputs, body.outputs[0]
        operation = body.collective
        assert isinstance(operation, Scan | Compaction)
        self.operation = operation
        self.dtypes = operation.function.result_dtypes
        self.commutes = isinstance(operation, Scan) and operation.commutes
        # Only then does it matter that the function never sees what lies beyond the end of a line.
        self.is_risky = operation.function.has_loop or may_fail(operation)

    def at(self, flat: Affine) -> State:
        return [self.elements.at(*source) for source in self.elements.sources(self.place, flat)]

    def combine(self, flat: Affine, left: State, right: State) -> State:
        return self.elements.call(self.place, flat, [*left, *right])

    def store(self, totals: dict[Affine, State], terms: Sequence[State]) -> None:
        for place in self.outputs:
            operation = self.elements.graph[place].operation
            assert isinstance(operation, Scan)
            values = {flat: total[operation.output] for flat, total in totals.items()}
            self.draft.store(self.elements.memory(place), values)


class _Counts(_Terms):
    """A compaction's terms are its mask, and a running total says where a kept element goes."""

    def __init__(self, body: Body, draft: Draft) -> None:
        super().__init__(body, draft)
        self.dtypes = (INT32 if self.operation.size <= NARROW else INT64,)
        self.commutes = True

    def at(self, flat: Affine) -> State:
        return [ir.cast(self.elements.at(*self.elements.sources(self.place, flat)[0]), self.dtypes[0])]

    def combine(self, flat: Affine, left: State, right: State) -> State:
        return [left[0] + right[0]]

    def store(self, totals: dict[Affine, State], terms: Sequence[State]) -> None:
        for (flat, (count,)), (kept,) in zip(totals.items(), terms, strict=True):
            self._keep(flat, count - 1, kept > 0)

    def _keep(self, flat: Affine, index: ir.Value, kept: ir.Value) -> None:
        _, *fields = self.elements.sources(self.place, flat)
        values = {}
        for place in self.outputs:
            operation = self.elements.graph[place].operation
            assert isinstance(operation, Compaction)
            values[self.elements.memory(place)] = self.elements.at(*fields[operation.output])

        def write() -> None:
            for memory, value in values.items():
                ir.store(memory, index, value)

        ir.branch(kept, write)


class _Level(NamedTuple):
    """Level 0 scans the operands. Each further one scans the totals of the chunks of the one before."""

    number: int
    sweep: Sweep
    cost: int


def lower_scan(body: Body, target: Target) -> tuple[list[Lowered], list[int]]:
    """The passes, and the bytes of each scratch buffer that they use."""
    operation = body.collective
    assert operation is not None
    kind = _Terms if isinstance(operation, Scan) else _Counts
    shape, axis = operation.source_shape, operation.axis
    extents = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    terms = kind(body, Draft(target))
    sizes = [dtype.itemsize for dtype in terms.dtypes]
    # The function is emitted many times for each element in flight, and its checks take much code.
    combining = _COMBINATIONS * operation.function.cost + 2 * EXPENSIVE * terms.is_risky + 1
    traits = Traits.of(body.graph, body.outputs)
    traits = traits._replace(cost=traits.cost + combining)
    levels = [_Level(0, sweep_for(extents, traits, target), traits.cost)]
    scratch: list[int] = []
    traits = traits._replace(cost=combining, itemsizes=(min(sizes), max(sizes)))
    while (chunks := levels[-1].sweep.chunks) > 1:
        extents = extents[0], chunks - 1, extents[2]  # nothing needs the last chunk's total
        levels.append(_Level(len(levels), sweep_for(extents, traits, target), traits.cost))
        scratch += [math.prod(extents) * size for size in sizes] * 2
    passes = [(level, True) for level in levels[:-1]] + [(level, False) for level in levels[::-1]]
    return [_Pass(kind(body, Draft(target)), *each).lower() for each in passes], scratch


class _Place(NamedTuple):
    """Where a thread works."""

    outer: Affine
    chunk: ir.Value
    inner: Affine
    lane: ir.Value
    is_real: ir.Value  # otherwise it repeats another's work, only to take part in the shuffles


class _Pass:
    def __init__(self, terms: _Terms, level: _Level, only_totals: bool) -> None:
        self.terms, self.draft, self.indexer = terms, terms.draft, terms.draft.indexer
        self.level, self.sweep, self.only_totals = level, level.sweep, only_totals
        self.lockstep = self.draft.target.lockstep
        self.chunks = self.sweep.chunks - only_totals
        self.chunk_length = self.sweep.rounds * self.sweep.stretch
        self.length = self.chunks * self.chunk_length if only_totals else self.sweep.extents[1]
        self.units = self.sweep.extents[0] * self.chunks * self.sweep.strips

    def lower(self) -> Lowered:
        sweep = self.sweep
        groups = ceil_div(self.units, sweep.teams * sweep.turns), 1, 1
        work = math.prod(sweep.extents) * (self.level.cost + 2 * sweep.lanes.bit_length())
        return self.draft.finish(sweep.workgroup, groups, work, self.fill)

    def scratch(self, level: int, scanned: bool) -> list[ir.Memory]:
        """The terms of a level above 0, or their running totals."""
        slots = enumerate(self.terms.dtypes, start=(2 * (level - 1) + scanned) * len(self.terms.dtypes))
        return [self.draft.memory(Slot("scratch", number), dtype) for number, dtype in slots]

    def below(self, value: ir.Value, count: int) -> Affine:
        return self.indexer.variable(ir.assume(value, 0, count - 1), 0, count - 1)

    def fill(self, group: Sequence[ir.Value]) -> None:
        sweep, draft = self.sweep, self.draft
        local = thread_index("local", sweep.workgroup)

        def digit(unit: int, count: int) -> ir.Value:
            if count in (1, sweep.workgroup):
                return local if count > 1 else ir.const(0, INT64)
            return local // unit % count

        lane, column = digit(sweep.width, sweep.lanes), digit(1, sweep.width)
        first = (group[0] * sweep.teams + digit(sweep.width * sweep.lanes, sweep.teams)) * sweep.turns

        def take(turn: ir.Value, state: State) -> State:
            unit = first + turn
            is_real: ir.Value = ir.const(True, BOOL)
            if not self.lockstep:
                last = draft.limit(self.units - 1, "unit")
                unit, is_real = ir.emit("min", unit, last), unit <= last
            shape = sweep.extents[0], self.chunks, sweep.strips
            outer, chunk, strip = self.indexer.coordinates(self.below(unit, self.units), shape)
            inner, width = self.indexer.bounded(strip) * sweep.width + column, sweep.extents[2]
            inside = inner < draft.limit(width, "width") if width % sweep.width else ir.const(True, BOOL)
            if not self.lockstep:
                inner, is_real = ir.emit("min", inner, draft.limit(width - 1, "column")), is_real & inside

            def run() -> None:
                self.run(_Place(outer, self.indexer.bounded(chunk), self.below(inner, width), lane, is_real))

            ir.branch(inside if self.lockstep else ir.const(True, BOOL), run)
            return state

        turns = ir.emit("min", draft.limit(self.units, "units") - first, draft.limit(sweep.turns, "turns"))
        repeat(turns if self.lockstep else ir.const(1, INT64), (), take)

    def among_totals(self, place: _Place, chunk: ir.Value) -> Affine:
        count, width = self.sweep.chunks - 1, self.sweep.extents[2]
        return dot((place.outer, self.below(chunk, count), place.inner), (count * width, width, 1))

    def run(self, place: _Place) -> None:
        """Takes a thread through its chunk."""
        sweep, draft, level = self.sweep, self.draft, self.level.number
        carry: State = [ir.const(0, dtype) for dtype in self.terms.dtypes]
        follows: ir.Value = ir.const(False, BOOL)
        if sweep.chunks > 1 and not self.only_totals:
            before, follows = self.among_totals(place, ir.emit("max", place.chunk - 1, 0)), place.chunk > 0
            carry = [draft.load(memory, before) for memory in self.scratch(level + 1, scanned=True)]
        rounds = draft.limit(sweep.rounds, "rounds") if sweep.rounds > 1 else ir.const(1, INT64)
        first = place.chunk * draft.size(sweep.rounds)
        if self.lockstep:
            rounds = ir.emit("min", rounds, draft.limit(ceil_div(self.length, sweep.stretch), "all") - first)
        carry = repeat(rounds, carry, lambda k, carry: self.round(place, first + k, carry, follows | (k > 0)))
        if self.only_totals:
            if self.terms.commutes:
                carry = self.from_last_lane(self.across_lanes(place, Affine(), carry, ir.const(True, BOOL)))

            def store() -> None:
                for memory, value in zip(self.scratch(level + 1, scanned=False), carry, strict=True):
                    draft.store(memory, {self.among_totals(place, place.chunk): value})

            ir.branch(place.is_real & ir.emit("eq", place.lane, 0), store)

    def round(self, place: _Place, number: ir.Value, carry: State, follows: ir.Value) -> State:
        """The first lane has the carry, which holds something only if the round `follows` another."""
        sweep, draft = self.sweep, self.draft
        vector, lanes = sweep.vector, sweep.lanes
        starts = [(number * sweep.steps + step) * lanes + place.lane for step in range(sweep.steps)]
        # A GPU's threads keep in step, so they all make as many rounds as the longest chunk has.
        is_even = self.length % (sweep.stretch if self.lockstep else self.chunk_length) == 0
        is_full = (
            ir.const(True, BOOL) if is_even else number < draft.limit(self.length // sweep.stretch, "full")
        )
        grain = 1 if self.length % vector else vector

        def flats(first: ir.Value, count: int) -> list[Affine]:
            """Of the elements in run number `first` of that many."""
            _, length, width = sweep.extents
            along = self.below(first, self.length // count) * count
            return [
                dot((place.outer, along + k, place.inner), (length * width, width, 1)) for k in range(count)
            ]

        def runs(count: int) -> list[ir.Value]:
            return [start * (vector // count) + k for start in starts for k in range(vector // count)]

        def inside(run: ir.Value, count: int) -> ir.Value:
            return run < draft.limit(self.length // count, "runs")

        def fetch_some(run: ir.Value) -> State:
            if not self.lockstep:
                last = draft.limit(self.length // grain - 1, "last")
                return self.fetch(flats(ir.emit("min", run, last), grain))
            return ir.branch(inside(run, grain), lambda: self.fetch(flats(run, grain)), lambda: carry)

        def fetch_all() -> State:
            return [x for start in starts for x in self.fetch(flats(start, vector))]

        has_full = self.length >= sweep.stretch and (is_even or self.lockstep or grain < vector)
        is_full = is_full if has_full else ir.const(False, BOOL)
        values = iter(
            ir.branch(is_full, fetch_all, lambda: [x for run in runs(grain) for x in fetch_some(run)])
        )
        terms: list[State] = [[next(values) for _ in carry] for _ in range(sweep.steps * vector)]
        needed = [inside(run, 1) if self.terms.is_risky else ir.const(True, BOOL) for run in runs(1)]
        totals: list[State] = []
        for step, start in enumerate(starts):
            own = slice(step * vector, (step + 1) * vector)
            # It is only for the message of a failure.
            flat = Affine() if self.level.number or not self.terms.is_risky else flats(start * vector, 1)[0]
            found, carry = self.step(place, flat, terms[own], needed[own], carry, follows)
            totals, follows = totals + found, ir.const(True, BOOL)

        def store_all(count: int, checked: bool) -> None:
            for k, run in enumerate(runs(count)):
                own = slice(k * count, (k + 1) * count)
                wanted = place.is_real & inside(run, count) if checked else place.is_real
                ir.branch(wanted, lambda: self.store(flats(run, count), totals[own], terms[own]))  # noqa: B023

        if not self.only_totals:
            ir.branch(is_full, lambda: store_all(vector, False), lambda: store_all(grain, True))
        return carry

    def fetch(self, flats: Sequence[Affine]) -> State:
        """The terms at neighbouring indices, one after another."""
        self.draft.vector = len(flats)
        if not self.level.number:
            return [x for flat in flats for x in self.terms.at(flat)]
        memories = self.scratch(self.level.number, scanned=False)
        return [self.draft.load(memory, flat) for flat in flats for memory in memories]

    def store(self, flats: Sequence[Affine], totals: Sequence[State], terms: Sequence[State]) -> None:
        self.draft.vector = len(flats)
        if not self.level.number:
            return self.terms.store(dict(zip(flats, totals, strict=True)), terms)
        for k, memory in enumerate(self.scratch(self.level.number, scanned=True)):
            self.draft.store(memory, {flat: total[k] for flat, total in zip(flats, totals, strict=True)})

    def after(self, flat: Affine, left: State, right: State, wanted: ir.Value) -> State:
        return ir.branch(wanted, lambda: self.terms.combine(flat, left, right), lambda: right)

    def step(
        self,
        place: _Place,
        flat: Affine,
        terms: Sequence[State],
        needed: Sequence[ir.Value],
        carry: State,
        follows: ir.Value,
    ) -> tuple[list[State], State]:
        """The running totals at a thread's consecutive terms, and the next carry."""
        own = [terms[0]]
        for term, wanted in zip(terms[1:], needed[1:], strict=True):
            own.append(self.after(flat, own[-1], term, wanted))
        if self.only_totals and self.terms.commutes:
            return [], self.after(flat, carry, own[-1], follows)  # each lane keeps a total of its own
        is_first = ir.emit("eq", place.lane, 0)
        total = self.after(flat, carry, own[-1], is_first & follows & needed[-1])
        total = self.across_lanes(place, flat, total, needed[-1])
        before = self.shifted(total, -1) if len(own) > 1 else carry
        before = [ir.select(is_first, a, b) for a, b in zip(carry, before, strict=True)]
        earlier = zip(own[:-1], needed, strict=False)
        totals = [self.after(flat, before, x, (follows | ~is_first) & wanted) for x, wanted in earlier]
        return [*totals, total], self.from_last_lane(total)

    def across_lanes(self, place: _Place, flat: Affine, total: State, needed: ir.Value) -> State:
        """In each lane, the total of all lanes up to it."""
        for k in range(self.sweep.lanes.bit_length() - 1):
            total = self.after(flat, self.shifted(total, -(1 << k)), total, (place.lane >= 1 << k) & needed)
        return total

    def from_last_lane(self, state: State) -> State:
        return self.shifted(state, self.sweep.lanes - 1)

    def shifted(self, state: State, lanes: int) -> State:
        if self.sweep.lanes == 1:
            return state
        return [ir.add(ir.Shuffle((x,), (ir.Value(x.dtype),), lanes * self.sweep.width))[0] for x in state]
