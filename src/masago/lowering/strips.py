"""Takes a CPU's workgroup through a strip of a stencil's rows.

A band of rows in the interior has a loop with no tests, and one for the vectors at each end, which tests
only x. Any other row goes alone, and tests everything.

Short rows would be mostly ends, and their last vectors mostly empty. Where memory has the rows end to end,
they are taken as one run of aligned vectors, in which each lane tests its own x and y.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from masago import ir
from masago.ir.dtypes import INT64
from masago.lowering.affine import Affine, Interval, Range
from masago.lowering.draft import Draft
from masago.lowering.walk import Point, State, Visit, Walk, repeat
from masago.schedule import Tiling, ceil_div
from masago.schedule.strips import StripTiling

Band = Callable[[Affine], Sequence[Point]]  # the points at an x


def walk_of(draft: Draft, tiling: Tiling, group: Sequence[ir.Value], may_repeat: bool = False) -> Walk:
    return (Strips if isinstance(tiling, StripTiling) else Walk)(draft, tiling, group, may_repeat)


def _is_addressed_by(block: ir.Block, value: ir.Value) -> bool:
    """Whether the place of any access may follow from the value."""
    derived = {value}
    for instr in block.walk():
        if isinstance(instr, ir.Load | ir.Store):
            if instr.args[0] in derived:
                return True
        elif derived.intersection(instr.args):
            derived.update(instr.results)
    return False


class Strips(Walk):
    tiling: StripTiling

    def run(self, visit: Visit, state: State = ()) -> State:
        if self.tiling.joins_rows and self.steps_back and not state and self._as_one_run(visit):
            return state
        tiling, limit = self.tiling, self.draft.limit
        (_, height, width), lanes = tiling.extents, tiling.lanes
        if not (interior := self._interior(visit, state)):
            self.steps_back &= height % tiling.rows == 0  # or the last band's rows would go untested
            return super().run(visit, state)
        low, high = interior
        all_bands, all_columns = ceil_div(height, tiling.rows), ceil_div(width, lanes)
        first_band, stop_band = self._strip(all_bands, tiling.row_trips)
        columns, start = self._trips(self.column_chunk, tiling.column_trips, all_columns, "across")
        stop = start + columns
        # The interior's columns, and the x that those to either side of it may have.
        columns_inside = ceil_div(low, lanes), max(ceil_div(low, lanes), (high + 1) // lanes)
        first, clear = (
            ir.emit("max", start, ir.emit("min", stop, limit(column, name)))
            for column, name in zip(columns_inside, ("first clear", "clear"), strict=True)
        )
        left = 0, min(columns_inside[0] * lanes, width) - 1
        right = min(columns_inside[1] * lanes, width - lanes), width - 1

        def alone(y: ir.Value, state: State) -> State:
            row = self._band(self.coordinate(y, height), 1)
            return repeat(
                stop, state, lambda k, state: self._tested(k, (0, width - 1), row, visit, state), start
            )

        def along(number: ir.Value, state: State) -> State:
            band = self._band(self.coordinate(number, height // tiling.rows) * tiling.rows, tiling.rows)
            assumed: list[Interval] = []

            def inside(column: ir.Value, state: State) -> State:
                x = self.coordinate(column * lanes + self.lane, width)
                with self.indexer.interior(None) as conditions:
                    state = visit(band(x), state)
                assumed.extend(each for each in conditions if each.value != x)
                return state

            def at_an_end(xs: Range, column: ir.Value, state: State) -> State:
                with self.indexer.interior(None) as conditions:
                    state = self._tested(column, xs, band, visit, state)
                assumed.extend(conditions)
                return state

            def whole_band() -> State:
                after = repeat(first, state, partial(at_an_end, left), start) if low else state
                after = repeat(clear, after, inside, first)
                return repeat(stop, after, partial(at_an_end, right), clear)

            usual = ir.nested(whole_band)
            guard = self.indexer.guard_of(assumed) & (number < limit(height // tiling.rows, "rows"))
            top = number * tiling.rows
            bottom = ir.emit("min", top + tiling.rows, limit(height, "height"))
            return ir.current().join(guard, usual, ir.nested(lambda: repeat(bottom, state, alone, top)))

        return repeat(stop_band, state, along, first_band)

    def _strip(self, extent: int, length: int) -> tuple[ir.Value, ir.Value]:
        """Where the workgroup's starts and stops. Its length is an argument, as it follows the array's."""
        each = ir.assume(self.draft.limit(length, "strip"), 0, extent + length)
        start = ir.assume(self.row_chunk * each, 0, extent - 1)
        return start, ir.emit("min", start + each, self.draft.limit(extent, "strips"))

    def _band(self, y: Affine, rows: int) -> Band:
        z = self.coordinate(self.z, self.tiling.extents[0])
        return lambda x: [Point(z, y + down, x) for down in range(rows)]

    def _interior(self, visit: Visit, state: State) -> tuple[int, int] | None:
        """The least and the greatest x that need no tests, unless more than x decides that."""
        (_, height, width), rows = self.tiling.extents, self.tiling.rows
        y, x = (self.coordinate(ir.Value(INT64), extent) for extent in (height // rows, width))
        with ir.current().inside(ir.Block()), self.indexer.interior(None) as assumed:
            visit(self._band(y * rows, rows)(x), state)
        moving = [each for each in assumed if self.indexer.depends_on(each.value, x)]
        if any(each.value != x for each in moving):
            return None
        return max([0, *(each.low for each in moving)]), min([width - 1, *(each.high for each in moving)])

    def _tested(self, column: ir.Value, xs: Range, band: Band, visit: Visit, state: State) -> State:
        width, unit = self.tiling.extents[2], self._unit(column)
        if self.steps_back or width % self.tiling.lanes == 0:
            with self.indexer.testing([x := self.indexer.variable(unit, *xs, positional=True)]):
                return visit(band(x), state)
        # Some lanes are beyond the row. As this x is not positional, nothing is assumed of it either.
        x = self.indexer.variable(unit, *xs)
        exists = unit < self.draft.limit(width, "width")
        return ir.branch(exists, lambda: visit(band(x), state), lambda: state)

    def _as_one_run(self, visit: Visit) -> bool:
        """Emits nothing, and gives False, if the lanes would not read neighbours."""
        tiling, size = self.tiling, self.draft.size
        (depth, height, width), lanes, rows = tiling.extents, tiling.lanes, tiling.rows * tiling.row_trips
        z = self.coordinate(self.z, depth)
        start, stop = (row * size(width) for row in self._strip(height, rows))
        last = stop - lanes
        scattered = False

        def trip(aligned: ir.Value) -> list[ir.Value]:
            nonlocal scattered
            first = ir.assume(ir.emit("min", ir.emit("max", aligned, start), last), 0, height * width - lanes)
            across = first % size(width) + self.lane
            wraps = across >= size(width)
            y = self.coordinate(first // size(width) + ir.cast(wraps, INT64), height)
            x = self.coordinate(ir.select(wraps, across - size(width), across), width)
            self.indexer.equate(y * width + x, first + self.lane)
            with self.indexer.testing([y, x]):
                visit([Point(z, y, x)], ())
            scattered |= _is_addressed_by(ir.current().block, across)
            return [aligned + lanes]

        def run() -> None:
            aligned = start - (self.z * size(height * width) + start) % lanes
            ir.loop([aligned], lambda at: at < stop, trip, rolled=True)

        with self.indexer.interior(None) as assumed:
            usual = ir.nested(run)
        rare = ir.nested(run) if assumed and not scattered else ir.Block()
        if not scattered:
            ir.current().join(self.indexer.guard_of(assumed), usual, rare)
        return not scattered
