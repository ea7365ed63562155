"""Takes each thread through its share of a tiling.

The work of a trip is emitted twice. The interior version computes all of the trip's indices together,
with vector loads and with no boundary tests: whatever it would have tested, it assumes. The border
version takes one index at a time and tests everything. A guard made of those assumptions chooses.
On a CPU, the trips along a row that are then sure to pass it have a loop of their own, with no guard.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from masago import ir
from masago.ir.dtypes import BOOL, INT64
from masago.lowering.affine import Affine, Interval
from masago.lowering.draft import Draft, thread_index
from masago.schedule import Tiling, ceil_div


class Point(NamedTuple):
    z: Affine
    y: Affine
    x: Affine


State: TypeAlias = Sequence[ir.Value]
Visit: TypeAlias = Callable[[Sequence[Point], State], State]

_SHORTEST_RUN = 8  # trips; fewer do not repay a loop of their own


def repeat(
    count: ir.Value, state: State, step: Callable[[ir.Value, State], State], first: ir.Value | None = None
) -> State:
    first = ir.const(0, INT64) if first is None else first
    if isinstance(count, ir.Const) and count.value == 1:
        return step(first, state)
    _, *state = ir.loop(
        [first, *state],
        lambda trip, *_: trip < count,
        lambda trip, *rest: [trip + 1, *step(trip, rest)],
        rolled=True,
    )
    return state


class Walk:
    def __init__(
        self, draft: Draft, tiling: Tiling, group: Sequence[ir.Value], may_repeat: bool = False
    ) -> None:
        """With `may_repeat`, visiting a point twice does no harm."""
        # Then a row's last SIMD vector can step back to end with the row, and needs no masks.
        self.steps_back = (
            may_repeat and tiling.vector == 1 and draft.target.lockstep and tiling.extents[2] >= tiling.lanes
        )
        # On a GPU so can the last stretch of an unaligned row, if much of it would take the border's path.
        whole, left = divmod(tiling.extents[2], tiling.stretch)
        self.flush = may_repeat and tiling.vector == 1 and whole > 0 and left > tiling.lanes
        self.draft, self.indexer, self.tiling = draft, draft.indexer, tiling
        local = thread_index("local", tiling.workgroup)
        self.lane = local % tiling.lanes if tiling.lanes < tiling.workgroup else local
        self.team = team = local // tiling.lanes
        self.z = group[2]
        self.row_chunk = group[1] * tiling.height + team // tiling.teams if tiling.height > 1 else group[1]
        self.column_chunk = group[0] * tiling.teams + team % tiling.teams if tiling.teams > 1 else group[0]

    def coordinate(self, value: ir.Value, extent: int) -> Affine:
        """For a value that is below `extent` wherever it is used."""
        return self.indexer.variable(value, 0, extent - 1, positional=True) if extent > 1 else Affine()

    def run(self, visit: Visit, state: State = ()) -> State:
        """Calls `visit` for the points of each trip, in order of y, and threads the state through."""
        tiling = self.tiling
        _, height, width = tiling.extents
        row_trips, first_row = self._trips(
            self.row_chunk, tiling.row_trips, ceil_div(height, tiling.rows), "down"
        )
        stretches = ceil_div(width, tiling.stretch)
        column_trips, first_column = self._trips(self.column_chunk, tiling.column_trips, stretches, "across")

        def along_row(row: ir.Value, state: State) -> State:
            if not self.draft.target.lockstep or tiling.column_trips == 1:
                return repeat(
                    column_trips,
                    state,
                    lambda k, state: self._trip(first_row + row, first_column + k, visit, state)[1:],
                )
            stop = first_column + column_trips

            def stretch(column: ir.Value, *state: ir.Value) -> State:
                last, *after = self._trip(first_row + row, column, visit, state, stop)
                return [ir.assume(last, 0, stretches - 1) + 1, *after]

            return ir.loop([first_column, *state], lambda column, *_: column < stop, stretch, rolled=True)[1:]

        return repeat(row_trips, state, along_row)

    def _trips(self, chunk: ir.Value, most: int, total: int, name: str) -> tuple[ir.Value, ir.Value]:
        """How many trips a chunk has, and the number of its first."""
        if most == 1:
            return ir.const(1, INT64), chunk
        first = chunk * most
        if self.draft.target.lockstep and self.tiling.height > 1:
            return ir.const(most, INT64), first  # the lanes stay together; the guards stop them
        return ir.emit("min", self.draft.limit(total, name) - first, most), first

    def _unit(self, column: ir.Value) -> ir.Value:
        """The thread's first vector."""
        tiling = self.tiling
        start = column * (tiling.lanes * tiling.spread)
        if self.steps_back or self.flush:
            start = ir.emit("min", start, self.draft.limit(tiling.extents[2] - tiling.stretch, "last"))
        return start + self.lane

    def _trip(
        self, row: ir.Value, column: ir.Value, visit: Visit, state: State, stop: ir.Value | None = None
    ) -> State:
        """Gives the last column that it took, and the state. With a `stop`, it may take several."""
        tiling, draft = self.tiling, self.draft
        depth, height, width = tiling.extents
        z = self.coordinate(self.z, depth)
        lanes, vector, spread = tiling.lanes, tiling.vector, tiling.spread
        unit = self._unit(column)

        def border(step: ir.Value, state: State) -> State:
            y = row * tiling.rows + step // (vector * spread)
            x = (unit + step // vector % spread * lanes) * vector + step % vector
            point = Point(z, self.coordinate(y, height), self.coordinate(x, width))
            within = (y < draft.limit(height, "height")) & (x < draft.limit(width, "width"))
            if self.steps_back:
                return visit([point], state)
            return ir.branch(within, lambda: visit([point], state), lambda: state)

        steps = tiling.rows * vector * spread
        rows, units = height // tiling.rows, width // vector - (spread - 1) * lanes
        if rows < 1 or units < 1:
            return [column, *repeat(ir.const(steps, INT64), state, border)]

        def inside(x: Affine, state: State) -> tuple[State, list[Interval]]:
            points = [
                Point(z, y * tiling.rows + down, (x + place * lanes) * vector + across)
                for down in range(tiling.rows)
                for place in range(spread)
                for across in range(vector)
            ]
            draft.vector = max(vector, tiling.rows)  # in a fold that keeps its order, the rows are neighbours
            with self.indexer.interior(None if draft.target.lockstep else x) as assumed:
                state = visit(points, state)
            draft.vector = 1
            return state, assumed

        y, x = self.coordinate(row, rows), self.coordinate(unit, units)
        with ir.current().inside(ir.Block()) as interior:
            after, assumed = inside(x, state)
        interior.yields = tuple(after)

        tests = (
            [] if self.steps_back else [row < draft.limit(rows, "rows"), unit < draft.limit(units, "units")]
        )
        tests += self.indexer.tests_of(assumed)
        guard: ir.Value = ir.const(True, BOOL)
        for test in tests:
            guard &= ir.add(ir.All((test,), (ir.Value(BOOL),)))[0] if draft.target.lockstep else test
        if steps == 1 and not assumed and (self.steps_back or not draft.target.lockstep):
            return [column, *ir.current().join(guard, interior, ir.nested(lambda: state))]
        outside = ir.nested(lambda: repeat(ir.const(steps, INT64), state, border))

        # Once the guard holds it goes on holding up to a known column, unless it mixes x with the others.
        fixed = {atom for atom, _ in (*z.terms, *y.terms)}
        moving = [each for each in assumed if not fixed.issuperset(atom for atom, _ in each.value.terms)]
        clear = (min([units - 1, *(each.high for each in moving)]) + 1) // (lanes * spread)
        if stop is None or not assumed or clear < _SHORTEST_RUN or any(each.value != x for each in moving):
            return [column, *ir.current().join(guard, interior, outside)]

        def run_on() -> State:
            end = ir.emit("max", ir.emit("min", stop, draft.limit(clear, "clear")), column + 1)
            after = repeat(
                end, state, lambda k, state: inside(self.coordinate(self._unit(k), units), state)[0], column
            )
            return [end - 1, *after]

        outside.yields = (column, *outside.yields)
        return ir.current().join(guard, ir.nested(run_on), outside)
