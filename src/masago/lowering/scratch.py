"""A pipeline on a CPU: a workgroup is one SIMD vector, which passes along each field's bands of rows.

The rows of a band share their loads. They are kept in a scratch buffer that stays in the core's cache, and
a sweep keeps the last few of each field in a ring, where a step writes over the rows that it is done with.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from masago import ir
from masago.device import Target
from masago.graph import Call, Operation, c_strides
from masago.ir.dtypes import BOOL, INT64, UINT8
from masago.lowering.byte_lanes import all_bits
from masago.lowering.draft import Draft, Lowered, thread_index
from masago.lowering.interleaving import interleave
from masago.lowering.positions import Place, Positions, grid_of, tile_numbers
from masago.schedule.blocking import Blocking, round_up
from masago.schedule.borders import borders, has_plain_rows
from masago.schedule.pipelines import Pipeline, Read, Step
from masago.schedule.scratch_tiles import Ring, rings, scratch_margins, slot_shape
from masago.schedule.terms import Box, Field, Result

# Does the work of a vector in each of so many rows, given the first row, and the vectors' first x.
Visit = Callable[[Positions, Sequence[ir.Value], ir.Value, int], None]

_DIVISIONS = frozenset(("floordiv", "mod", "quot", "rem"))


class _Pass(NamedTuple):
    fields: Sequence[Field]
    reads: Sequence[Read]
    halo: Box
    visit: Visit
    # One that only copies to or from an array takes a row at a time, which the processor then fetches ahead.
    rows: int = 1
    # Whether the code of the interior is right at the ends of rows too.
    is_even: ir.Value = ir.const(False, BOOL)
    stores: bool = False


def _lower(read: Read, down: int) -> Read:
    *rest, x = read.offsets
    return Read(read.field, (*rest[:-1], *(y + down for y in rest[-1:]), x))


def _may_trap(operation: Operation) -> bool:
    """Whether it could stop the process, if given a number outside the range that was promised."""
    return isinstance(operation, Call) and (
        any(access.kind == "table" for access in operation.accesses)
        or any(isinstance(x, ir.Apply) and x.op in _DIVISIONS for x in operation.function.body.walk())
    )


def lower_in_scratch(pipeline: Pipeline, blocking: Blocking, target: Target) -> Lowered:
    draft, counts = Draft(target), blocking.counts(pipeline)

    def fill(group: Sequence[ir.Value]) -> None:
        _Tile(pipeline, blocking, draft, *tile_numbers(pipeline, counts, group, draft)).run()

    work = math.prod(pipeline.shape) * pipeline.cost
    return draft.finish(blocking.lanes, grid_of(pipeline, counts), work, fill)


def _each(start: ir.Value, stop: ir.Value, step: int, visit: Callable[[ir.Value], object]) -> None:
    def trip(at: ir.Value) -> list[ir.Value]:
        visit(at)
        return [at + step]

    ir.loop([start], lambda at: at < stop, trip, rolled=True)


def _least(a: ir.Value, b: ir.Value) -> ir.Value:
    return ir.emit("min", a, b)


def _greatest(a: ir.Value, b: ir.Value) -> ir.Value:
    return ir.emit("max", a, b)


class _Tile:
    def __init__(
        self,
        pipeline: Pipeline,
        blocking: Blocking,
        draft: Draft,
        batch: ir.Value,
        numbers: Sequence[ir.Value],
    ) -> None:
        self.pipeline, self.blocking, self.draft = pipeline, blocking, draft
        rank = len(numbers)
        self.inner, self.ends, self.outer = (
            Positions(pipeline, draft, batch, n) for n in (rank, rank - 1, 0)
        )
        self.lane = thread_index("local", blocking.lanes)
        sizes = [draft.limit(length, f"tile{axis}") for axis, length in enumerate(blocking.tile)]
        self.starts = [number * size for number, size in zip(numbers, sizes, strict=True)]
        ends = zip(self.starts, sizes, pipeline.extents, strict=True)
        self.stops = [_least(start + size, draft.size(extent)) for start, size, extent in ends]

        self.greatest = {
            field: step.formulas.greatest(root)
            for step in pipeline.steps
            for field, root in zip(step.fields, step.formulas.roots, strict=True)
        }
        self.borders = borders(pipeline, blocking.lanes)
        self.margins = scratch_margins(pipeline, blocking)
        self.strides = c_strides(slot_shape(pipeline, blocking))
        self.rings: dict[Field, Ring] = {}
        self.kept: dict[Field, ir.Memory] = {}
        for ring in rings(pipeline, blocking):
            self.rings |= dict.fromkeys(ring.berths, ring)
            self.kept |= dict.fromkeys(ring.berths, ir.Memory(ring.dtype, ring.length))

    def _bounds(self, step: Step) -> dict[Field, int]:
        """A function's bytes are Python ints, which stay bytes only if their sums are seen to be small."""
        if not any(isinstance(term, Result) and term.reads for term in step.formulas.terms):
            return {}
        known = {field: self.greatest.get(field) for field, _ in self.pipeline.reads(step)}
        return {x: n for x, n in known.items() if n and n < 128 and self.pipeline.dtype(x) is UINT8}

    def _fill(self, field: Field) -> ir.Value:
        fill = self.borders.fills[field]
        return self.inner.elements.fill(fill.place, fill.source)

    def _is_even(self, step: Step) -> ir.Value:
        """Whether it can take its fills from the borders, which must keep to the bounds that it counts on."""
        is_even: ir.Value = ir.const(step in self.borders.steps, BOOL)
        for field, most in self._bounds(step).items():
            if field in self.borders.fills:
                is_even &= self._fill(field) <= most
        return is_even

    def run(self) -> None:
        if not self.blocking.swept:
            return self._advance(None)
        first, last = self.pipeline.sweep
        rows = self.blocking.rows if len(self.starts) == 2 else 1
        _each(self.starts[0] + first, self.stops[0] + last, rows, self._advance)

    def _advance(self, row: ir.Value | None) -> None:
        pipeline = self.pipeline
        exact: Box = ((0, 0),) * len(pipeline.extents)
        plain = ir.const(has_plain_rows(pipeline), BOOL)
        for field in pipeline.inputs:
            self._pass(_Pass([field], [], pipeline.halos[field], self._loader(field), 1, plain), row)
        for step in pipeline.steps:
            halo, visit = pipeline.halos[step.fields[0]], self._computer(step)
            reads, is_even = pipeline.reads(step), self._is_even(step)
            self._pass(_Pass(step.fields, reads, halo, visit, self.blocking.rows, is_even), row)
            for field in step.fields:
                if field in pipeline.outputs and field in self.kept:
                    self._pass(_Pass([field], [], exact, self._storer(field), stores=True), row)

    def _span(self, field: Field, axis: int, halo: Box) -> tuple[ir.Value, ir.Value]:
        """The positions on an axis at which a field with this halo is needed."""
        low, high = halo[axis]
        if axis == len(halo) - 1:
            low = -round_up(-low, self.blocking.lanes)
        start, stop = self.starts[axis] + low, self.stops[axis] + high
        if self.pipeline.rings[axis]:
            return start, stop
        extent = self.draft.size(self.pipeline.extents_of(field.shape)[axis])
        return _greatest(start, ir.const(0, INT64)), _least(stop, extent)

    def _pass(self, work: _Pass, row: ir.Value | None) -> None:
        """Visits the fields' newest band of rows, or in three dimensions their newest plane."""
        if row is None:
            return self._along(work, [], *self._span(work.fields[0], 0, work.halo))
        own = row - self.pipeline.lags[work.fields[0]]
        start, stop = self._span(work.fields[0], 0, work.halo)
        if len(work.halo) == 2:
            return self._bands(work, [], _greatest(own, start), _least(own + self.blocking.rows, stop), own)
        top, bottom = self._span(work.fields[0], 1, work.halo)
        ir.branch((own >= start) & (own < stop), lambda: self._bands(work, [own], top, bottom, top))

    def _bands(
        self, work: _Pass, plane: Sequence[ir.Value], top: ir.Value, bottom: ir.Value, first: ir.Value
    ) -> None:
        """The rows from `top` to `bottom`. In the interior a band's go together, and else one by one."""
        size, (start, stop) = self.draft.size, self._span(work.fields[0], len(plane) + 1, work.halo)

        def alone(y: ir.Value) -> None:
            with self._bordered(work, (*plane, y), 1):
                _each(start, stop, self.blocking.lanes, lambda x: work.visit(self.outer, (*plane, y), x, 1))

        def band(y: ir.Value) -> None:
            # In the scratch buffer, the rest of a band that is only partly needed does no harm.
            is_harmless = work.rows == 1 or work.fields[0] in self.kept
            inside = ir.const(True, BOOL) if is_harmless else (y >= top) & (y + work.rows <= bottom)
            ends = [*((z, z) for z in plane), (y, y + (work.rows - 1))]
            for (least, most), (low, high) in zip(ends, self.inner.bounds, strict=False):
                inside &= (least >= size(low)) & (most <= size(high))
            ir.branch(
                inside,
                lambda: self._along(work, (*plane, y), start, stop),
                lambda: _each(_greatest(y, top), _least(y + work.rows, bottom), 1, alone),
            )

        _each(top if work.rows == 1 else ir.select(top < bottom, first, bottom), bottom, work.rows, band)

    def _along(self, work: _Pass, row: Sequence[ir.Value], start: ir.Value, stop: ir.Value) -> None:
        """In order, as a pass may overwrite what it has read. Those in the interior have their own loop."""
        lanes, rows, size = self.blocking.lanes, work.rows, self.draft.size
        least, most = self.inner.bounds[-1]
        first = ir.select(work.is_even, 0, size(round_up(least, lanes)))
        last = ir.select(
            work.is_even, *(size(n // lanes * lanes) for n in (self.pipeline.extents[-1], most + 1))
        )
        low, high = self.pipeline.halo[-1]
        limits = low - lanes, self.pipeline.extents[-1] + high

        def at_an_end(x: ir.Value) -> list[ir.Value]:
            work.visit(self.ends, row, ir.assume(x, *limits), rows)
            return [x]

        def trip(x: ir.Value) -> None:
            work.visit(self.inner, row, x, rows)
            interleave(ir.current().block)

        def inside(x: ir.Value) -> list[ir.Value]:
            _each(x, _least(stop, last), lanes, trip)
            return [last - lanes]

        def stretch(x: ir.Value) -> Sequence[ir.Value]:
            is_inside = (x >= first) & (x < last) & (first < last)
            (done,) = ir.branch(is_inside, lambda: inside(x), lambda: at_an_end(x))
            return [done + lanes]

        with self._bordered(work, row, rows):
            is_sure = isinstance(work.is_even, ir.Const) and work.is_even.value
            if is_sure and work.reads and all(field in self.kept for field in work.fields):
                _each(start, stop, lanes, trip)  # in the scratch buffer, it may run past the end
            else:
                ir.loop([start], lambda x: x < stop, stretch, rolled=True)

    @contextmanager
    def _bordered(self, work: _Pass, row: Sequence[ir.Value], rows: int) -> Iterator[None]:
        """For a pass along some rows. Where it reaches their ends, writes the fills beside them."""
        # A pass that only stores a field leaves its rows as they are.
        fills = {} if work.stores else self.borders.fills
        width = self.draft.size(self.pipeline.extents[-1])
        start, stop = self._span(work.fields[0], len(row), work.halo)

        def fill(x: ir.Value) -> None:
            for field, down in itertools.product(filter(fills.__contains__, work.fields), range(rows)):
                self._keep(field, row, x, down, self._fill(field))

        self._hoist(work, row, rows)
        # The next pass starts by loading this one, and would wait for it if it had only just been stored.
        ir.branch(start <= 0, partial(fill, ir.const(-self.blocking.lanes, INT64)))
        yield
        ir.branch(stop >= width, partial(fill, width))

    def _hoist(self, work: _Pass, row: Sequence[ir.Value], rows: int) -> None:
        """Worked out here, the rows' places in the scratch buffer stay out of the loop along them."""
        for read in (*work.reads, *(self._own(field) for field in work.fields if field in self.kept)):
            for down in range(rows):
                self._row_slot(_lower(read, down), row)

    def _own(self, field: Field) -> Read:
        return Read(field, (0,) * len(self.starts))

    def _places(self, row: Sequence[ir.Value], x: ir.Value, down: int) -> list[ir.Value]:
        return [*row[:-1], *(y + down for y in row[-1:]), x + self.lane]

    def _settled(self, positions: Positions, row: Sequence[ir.Value], x: ir.Value, down: int) -> list[Place]:
        return [
            positions.settled(axis, Place(value)) for axis, value in enumerate(self._places(row, x, down))
        ]

    def _row_slot(self, read: Read, row: Sequence[ir.Value]) -> ir.Value:
        """Where in its scratch buffer x = 0 would be, but for offsets on axes that are not swept."""
        key = ("row", read.field, read.offsets[: self.blocking.swept], *row)
        return ir.current().remember(key, lambda: self._find_row(read, row))

    def _find_row(self, read: Read, row: Sequence[ir.Value]) -> ir.Value:
        ring, margins = self.rings[read.field], self.margins
        behind, back = ring.berths[read.field]
        places: list[ir.Value] = []
        for value, start, margin, extent in zip(row, self.starts, margins, self.blocking.tile, strict=False):
            offset = 0 if places else read.offsets[0]
            places.append(ir.assume(value - start + (margin + offset), 0, extent + 2 * margin))
        if places:
            places[0] = (places[0] + (self.pipeline.lags[read.field] - behind) % ring.slots) % ring.slots
        origin = margins[-1] + [*ring.berths.values()][-1].back - back
        slot = sum(map(operator.mul, places, (ring.pitch, *self.strides)), origin - self.starts[-1])
        return ir.assume(slot, -self.pipeline.extents[-1], ring.length)

    def _slot(self, read: Read, row: Sequence[ir.Value], x: ir.Value) -> ir.Value:
        offset = sum(map(operator.mul, read.offsets[self.blocking.swept :], self.strides))
        return ir.assume(self._row_slot(read, row) + x + offset, 0, self.rings[read.field].length) + self.lane

    def _fetch(self, row: Sequence[ir.Value], x: ir.Value, down: int, read: Read) -> ir.Value:
        memory, slot = self.kept[read.field], self._slot(_lower(read, down), row, x)
        return ir.current().remember((read.field, slot), lambda: ir.load(memory, slot)[0])

    def _keep(self, field: Field, row: Sequence[ir.Value], x: ir.Value, down: int, value: ir.Value) -> None:
        ir.store(self.kept[field], self._slot(_lower(self._own(field), down), row, x), value)

    def _store(self, positions: Positions, field: Field, at: Sequence[ir.Value], value: ir.Value) -> None:
        ir.branch(positions.exists(field, at), lambda: positions.store(field, at, [value]))

    def _loader(self, field: Field) -> Visit:
        def visit(positions: Positions, row: Sequence[ir.Value], x: ir.Value, rows: int) -> None:
            for down in range(rows):
                at = [place.value for place in self._settled(positions, row, x, down)]
                zero = [ir.const(0, self.kept[field].dtype)]
                (value,) = ir.branch(
                    positions.exists(field, at), partial(positions.load, field, at), zero.copy
                )
                self._keep(field, row, x, down, value)

        return visit

    def _computer(self, step: Step) -> Visit:
        bounds = self._bounds(step)
        trusts = not any(_may_trap(entry.operation) for entry in step.formulas.graph)

        def fetch(row: Sequence[ir.Value], x: ir.Value, down: int, read: Read) -> ir.Value:
            value, most = self._fetch(row, x, down, read), bounds.get(read.field)
            if not most:
                return value
            # Scratch outside a halo may hold anything, so where that could do harm, the bound is enforced.
            return ir.assume(value, 0, most) if trusts else value & all_bits(most)

        def visit(positions: Positions, row: Sequence[ir.Value], x: ir.Value, rows: int) -> None:
            if positions is self.inner and row:
                self._prefetch(step, row, x)
            for down in range(rows):
                at = self._settled(positions, row, x, down)
                values = positions.values(step, at, partial(fetch, row, x, down))
                for field, value in zip(step.fields, values, strict=True):
                    if field in self.kept:
                        self._keep(field, row, x, down, value)
                    elif field in self.pipeline.outputs:
                        self._store(positions, field, self._places(row, x, down), value)

        return visit

    def _prefetch(self, step: Step, row: Sequence[ir.Value], x: ir.Value) -> None:
        """The steps share out the rows that are loaded and stored next, so that memory is busy meanwhile."""
        pipeline, rows = self.pipeline, self.blocking.rows
        steps = [each for each in pipeline.steps if each.fields[0] in self.kept]
        wanted = list(itertools.product(pipeline.inputs + pipeline.outputs, range(rows)))
        for field, down in wanted[steps.index(step) :: len(steps)] if step in steps else ():
            ahead = pipeline.lags[step.fields[0]] - pipeline.lags[field]
            ahead += (rows if len(row) == 1 else 1) * (field in pipeline.inputs)
            *at, _ = self._places([row[0] + ahead, *row[1:]], x, down)
            self.inner.prefetch(field, [*at, x], self.blocking.lanes)

    def _storer(self, field: Field) -> Visit:
        def visit(positions: Positions, row: Sequence[ir.Value], x: ir.Value, rows: int) -> None:
            for down in range(rows):
                self._store(
                    positions, field, self._places(row, x, down), self._fetch(row, x, down, self._own(field))
                )

        return visit
