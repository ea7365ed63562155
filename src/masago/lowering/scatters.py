"""The kernels of a scatter, by each of the methods of `schedule/scatters.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from masago import ir
from masago.device import Target
from masago.graph import Scatter
from masago.ir.dtypes import BOOL, INT64, UINT32
from masago.lowering.affine import Affine, dot
from masago.lowering.draft import Draft, Lowered, Slot, thread_index
from masago.lowering.elements import Elements
from masago.lowering.walk import Point, State, Walk, repeat
from masago.schedule import Body, Traits, tile_map
from masago.schedule.scatters import method
from masago.schedule.tiling import power_below

Columns: TypeAlias = Sequence[Affine]

_SHORT_ROW = 8  # a CPU takes a shorter one element by element
_SHARED_ELEMENTS = 1 << 16  # from this many, a CPU's cores share the rows out
_BLOCK_BITS = 4  # a block of sorted writes has 16 blocks of the level below
_BLOCK = 1 << _BLOCK_BITS


def lower_scatter(body: Body, target: Target) -> tuple[list[Lowered], list[int]]:
    """The passes, and the bytes of each scratch buffer that they use."""

    def new() -> _Pass:
        return _Pass(body, target)

    first = new()
    scatter = first.scatter
    match method(scatter, target):
        case "in turn":
            return [first.in_turn()], []
        case "compared":
            return [first.compared()], []
        case "claimed":
            return [first.claim(False), new().claim(True), new().claimed()], [4 * scatter.rows.size]
    if not first.order:  # it was scheduled for a CPU
        return [first.in_turn()], []
    if scatter.combine is None:
        return [first.last_of_runs()], []
    blocks = [new().blocks(level) for level in range(1, len(first.starts))]
    return [*blocks, first.runs()], [first.starts[-1] * first.width * scatter.dtype.itemsize] * bool(blocks)


class _Pass:
    def __init__(self, body: Body, target: Target) -> None:
        self.draft = Draft(target)
        self.elements, self.indexer = Elements(body.graph, self.draft), self.draft.indexer
        (self.place,) = body.outputs
        scatter, (self.old, self.new, self.keys, *self.order) = body.graph[self.place][:2]
        assert isinstance(scatter, Scatter)
        self.scatter, self.count, self.width = scatter, scatter.count, scatter.region.size // scatter.count
        self.traits = Traits.of(body.graph, body.outputs)
        # For each level of blocks, where its results start in the scratch buffer; and then where they end.
        self.starts = [0]
        while blocks := self.count >> _BLOCK_BITS * len(self.starts):
            self.starts.append(self.starts[-1] + blocks)

    def index(self, value: ir.Value, count: int) -> Affine:
        return self.indexer.variable(ir.assume(ir.cast(value, INT64), 0, count - 1), 0, count - 1)

    def key(self, write: Affine) -> ir.Value:
        """The row that a write goes to."""
        return self.elements.at(self.keys, write)

    def values(self, write: Affine, columns: Columns) -> list[ir.Value]:
        return [self.elements.at(self.new, write * self.width + column) for column in columns]

    def combined(self, totals: State, values: State) -> State:
        if (combine := self.scatter.combine) is None:
            return values
        return [
            ir.Rewriter(zip(combine.params, pair, strict=True)).inline(combine.body)[0]
            for pair in zip(totals, values, strict=True)
        ]

    def change(self, key: ir.Value, columns: Columns, make: Callable[[State], State]) -> None:
        """Replaces some elements of a row with what `make` makes of them."""
        scatter, elements = self.scatter, self.elements
        start = elements.through(scatter.rows, self.index(key, scatter.rows.size))
        start += elements.offset(self.place, scatter.region, scatter.alignment)
        places = [start + elements.through(scatter.row, column) for column in columns]
        memory = elements.memory(self.old)
        old = [self.draft.load(memory, place) for place in places] if scatter.combine else []
        self.draft.store(memory, dict(zip(places, make(old), strict=True)))

    def write(self, key: ir.Value, write: Affine, columns: Columns) -> None:
        self.change(key, columns, lambda old: self.combined(old, self.values(write, columns)))

    def in_turn(self) -> Lowered:
        draft, count, width = self.draft, self.count, self.width
        lanes = 1 if width < _SHORT_ROW else draft.target.subgroup
        is_shared = lanes > 1 and count * width >= _SHARED_ELEMENTS
        shares = power_below(draft.target.cores) if is_shared else 1

        def fill(group: Sequence[ir.Value]) -> None:
            lane = thread_index("local", lanes)

            def one_write(trip: ir.Value, state: State) -> State:
                write = self.index(trip, count)
                key = self.key(write)

                def stretch(number: ir.Value, state: State) -> State:
                    self.write(key, write, [self.index(number * lanes + lane, width)])
                    return state

                def whole_row() -> None:
                    whole = draft.size(width // lanes)
                    repeat(whole, (), stretch)
                    if width % lanes:
                        ir.branch(lane < draft.size(width % lanes), lambda: stretch(whole, ()))

                if lanes == 1:
                    self.write(key, write, [Affine((), column) for column in range(width)])
                else:
                    ir.branch(ir.emit("eq", ir.cast(key, INT64) & shares - 1, group[0]), whole_row)
                return state

            repeat(draft.size(count), (), one_write)

        return draft.finish(lanes, (shares, 1, 1), count * width * self.traits.cost, fill)

    def for_each(self, count: int, width: int, visit: Callable[[Affine, Columns], object]) -> Lowered:
        """A GPU's kernel, in which a thread visits some neighbouring columns of one of `count` rows."""
        is_short = width < self.draft.target.subgroup
        traits = self.traits._replace(flat=is_short, loops=is_short, transposed=False, shifted=False)
        tiling = tile_map((count, width), traits, self.draft.target)
        _, height, length = tiling.extents

        def by_rows(points: Sequence[Point], state: State) -> State:
            rows: dict[Affine, list[Affine]] = {}
            for point in points:
                row, column = self.indexer.divmod(dot(point, (height * length, length, 1)), width)
                rows.setdefault(row, []).append(column)
            for row, columns in rows.items():
                visit(row, columns)
            return state

        def fill(group: Sequence[ir.Value]) -> None:
            Walk(self.draft, tiling, group).run(by_rows)

        return self.draft.finish(tiling.workgroup, tiling.groups, count * width * traits.cost, fill)

    def compared(self) -> Lowered:
        """The last write to a row does the work of all."""

        def visit(write: Affine, columns: Columns) -> None:
            key, own = self.key(write), self.indexer.bounded(write)

            def meets(trip: ir.Value) -> ir.Value:
                return ir.emit("eq", self.key(self.index(trip, self.count)), key)

            def look(trip: ir.Value, ends: State) -> State:
                met = meets(trip)
                return [ir.select(met, ir.emit("min", ends[0], trip), ends[0]), ir.select(met, trip, ends[1])]

            def take(trip: ir.Value, totals: State) -> State:
                other = self.index(trip, self.count)
                return ir.branch(
                    meets(trip), lambda: self.combined(totals, self.values(other, columns)), lambda: totals
                )

            def total(old: State) -> State:
                if self.scatter.combine:
                    old = repeat(own, old, take, ir.assume(first, 0, self.count - 1))
                return self.combined(old, self.values(write, columns))

            # It is left to be unrolled, so that its loads overlap.
            _, first, last = ir.loop(
                [ir.const(0, INT64), own, own],
                lambda trip, *_: trip < self.draft.size(self.count),
                lambda trip, *ends: [trip + 1, *look(trip, ends)],
            )
            ir.branch(ir.emit("eq", last, own), lambda: self.change(key, columns, total))

        return self.for_each(self.count, self.width, visit)

    def _claim(self, write: Affine) -> tuple[ir.Memory, ir.Value, ir.Value]:
        """The claims, the place of a write's row among them, and the write's own claim."""
        row = self.indexer.emit(self.index(self.key(write), self.scatter.rows.size))
        return (
            self.draft.memory(Slot("scratch", 0), UINT32),
            row,
            ir.cast(self.indexer.bounded(write), UINT32),
        )

    def claim(self, is_contested: bool) -> Lowered:
        """First any one write gets each row, so the claims need no clearing. Then later ones take it over."""

        def visit(write: Affine, _: Columns) -> None:
            claims, row, own = self._claim(write)

            def take_over() -> None:
                ir.add(ir.Atomic((row, own), (ir.Value(UINT32),), claims, "max"))

            if is_contested:
                ir.branch(ir.load(claims, row)[0] < own, take_over)
            else:
                ir.store(claims, row, own)

        return self.for_each(self.count, 1, visit)

    def claimed(self) -> Lowered:
        def visit(write: Affine, columns: Columns) -> None:
            claims, row, own = self._claim(write)
            has_won = ir.emit("eq", ir.load(claims, row)[0], own)
            ir.branch(has_won, lambda: self.write(self.key(write), write, columns))

        return self.for_each(self.count, self.width, visit)

    # A rank is a place among the sorted writes, and a run is all the writes to one row.

    def ranked(self, rank: ir.Value) -> Affine:
        return self.index(self.elements.at(self.order[0], self.index(rank, self.count)), self.count)

    def in_run(self, rank: ir.Value, key: ir.Value) -> ir.Value:
        """For a rank that may be beyond either end."""
        inside = ir.emit("max", ir.emit("min", rank, self.draft.size(self.count - 1)), 0)
        return ir.emit("eq", rank, inside) & ir.emit("eq", self.key(self.ranked(inside)), key)

    def last_of_runs(self) -> Lowered:
        def visit(place: Affine, columns: Columns) -> None:
            rank = self.indexer.bounded(place)
            key = self.key(write := self.ranked(rank))
            ir.branch(~self.in_run(rank + 1, key), lambda: self.write(key, write, columns))

        return self.for_each(self.count, self.width, visit)

    def _totals(self, block: ir.Value, columns: Columns) -> tuple[ir.Memory, list[Affine]]:
        """Where a block's totals are kept. The blocks of all levels are numbered through."""
        start = self.index(block, self.starts[-1]) * self.width
        return self.draft.memory(Slot("scratch", 0), self.scatter.dtype), [start + x for x in columns]

    def totals(self, block: ir.Value, columns: Columns) -> list[ir.Value]:
        memory, places = self._totals(block, columns)
        return [self.draft.load(memory, place) for place in places]

    def blocks(self, level: int) -> Lowered:
        """The total of each block that lies within one run. So no thread takes a long run write by write."""
        size, length = self.draft.size, _BLOCK**level

        def visit(place: Affine, columns: Columns) -> None:
            block = self.indexer.bounded(place)

            def part(number: ir.Value) -> State:
                below = block * _BLOCK + number
                if level == 1:
                    return self.values(self.ranked(below), columns)
                return self.totals(below + size(self.starts[level - 2]), columns)

            def add_up() -> None:
                _, *totals = ir.loop(
                    [ir.const(1, INT64), *part(ir.const(0, INT64))],
                    lambda number, *_: number < _BLOCK,
                    lambda number, *totals: [number + 1, *self.combined(totals, part(number))],
                )
                memory, places = self._totals(block + size(self.starts[level - 1]), columns)
                self.draft.store(memory, dict(zip(places, totals, strict=True)))

            first = block * size(length)
            ir.branch(self.in_run(first + size(length - 1), self.key(self.ranked(first))), add_up)

        return self.for_each(self.count // length, self.width, visit)

    def runs(self) -> Lowered:
        """The first write of a run goes through it, by the largest blocks that fit."""
        size, levels = self.draft.size, range(1, len(self.starts))

        def visit(place: Affine, columns: Columns) -> None:
            first = self.indexer.bounded(place)
            key = self.key(self.ranked(first))

            def stride(trip: ir.Value, rank: ir.Value, *totals: ir.Value) -> State:
                rank = ir.assume(rank, 0, self.count - 1)
                length: ir.Value = ir.const(1, INT64)
                block: ir.Value = ir.const(0, INT64)
                for level in levels:
                    span = _BLOCK**level
                    (fits,) = ir.branch(
                        ir.emit("eq", rank & span - 1, 0),
                        lambda: [self.in_run(rank + (span - 1), key)],  # noqa: B023
                        lambda: [ir.const(False, BOOL)],
                    )
                    length = ir.select(fits, span, length)
                    block = ir.select(
                        fits, (rank >> _BLOCK_BITS * level) + size(self.starts[level - 1]), block
                    )
                values = ir.branch(
                    length > 1,
                    lambda: self.totals(block, columns),
                    lambda: self.values(self.ranked(rank), columns),
                )
                return [trip + 1, ir.assume(rank + length, 0, self.count), *self.combined(totals, values)]

            def total(old: State) -> State:
                most = 2 * _BLOCK * len(self.starts)  # which tells a watchdog that the loop is short
                return ir.loop(
                    [ir.const(0, INT64), first, *old],
                    lambda trip, rank, *_: (trip < most) & self.in_run(rank, key),
                    stride,
                    rolled=True,
                )[2:]

            ir.branch(~self.in_run(first - 1, key), lambda: self.change(key, columns, total))

        return self.for_each(self.count, self.width, visit)
