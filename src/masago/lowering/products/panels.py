"""A product's tile on a CPU. A workgroup's lanes are a panel of columns, and go down it in blocks of rows.

For each chunk of the depth, both operands' parts are first computed into scratch memory, where they lie at
fixed strides. The innermost loop is then only loads from the cache and multiplications.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from masago import ir
from masago.device import Target
from masago.graph import c_strides
from masago.ir.dtypes import BOOL, INT64
from masago.lowering.affine import Affine, Interval
from masago.lowering.draft import thread_index
from masago.lowering.products.tile import Tile, accumulated
from masago.lowering.realigning import shuffled
from masago.lowering.walk import State, repeat
from masago.schedule import Body, ceil_div
from masago.schedule.blocking import round_up
from masago.schedule.matrices import LEFT, RIGHT
from masago.schedule.products import CPU_TILE, VECTOR
from masago.schedule.reads import EXPENSIVE, cost

_SMALL_WINDOW = 160  # elements, as in 7 by 7 pixels of three colours
_LINES_AHEAD = 4
_WIDEST_SQUARE = 32  # that is transposed in registers


class _Prefetcher(ir.Rewriter):
    """Asks for the cache line of each load, and loads nothing."""

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if not isinstance(instr, ir.Load):
            return super().rewrite(instr, args)
        ir.add(ir.Prefetch((args[0],), (), instr.memory))
        return [ir.const(0, result.dtype) for result in instr.results]


def _transposed(lines: State, lane: ir.Value) -> State:
    """Swaps the corners of ever larger squares."""
    lines, span = list(lines), 1
    while span < len(lines):
        is_late = ir.emit("ne", lane & span, 0)
        for k in (k for k in range(len(lines)) if not k & span):
            a, b = lines[k], lines[k + span]
            lines[k] = ir.select(is_late, shuffled(b, -span), a)
            lines[k + span] = ir.select(is_late, b, shuffled(a, span))
        span *= 2
    return lines


class Panels(Tile):
    def __init__(self, body: Body, target: Target) -> None:
        super().__init__(body, target)
        self.height, self.lanes = self.tiles.block
        # Sized for the largest tile, so that the code does not depend on this one's.
        rows, columns, depth = (round_up(n + self.height, self.lanes) for n in CPU_TILE)
        dtype = self.product.dtype
        self.left, self.right, self.sums = (
            ir.Memory(dtype, n) for n in (rows * depth, depth * columns, rows * columns)
        )
        # A small window over few channels has no run that would fill the lanes.
        runs = self.matrices.shape(self.matrices.depth)
        self.is_scattered = len(runs) > 1 and runs[-1] < self.lanes and self.depth <= _SMALL_WINDOW
        self.is_scattered &= self.matrices.runs_deep(LEFT)
        self.left_strides = (depth, 1) if self.matrices.runs_deep(LEFT) else (1, rows)
        self.has_brief_epilogue = sum(cost(x.operation) for x in body.graph[self.place + 1 :]) < EXPENSIVE
        self.transposes = self.matrices.runs_deep(RIGHT) and self.lanes <= min(
            self.tiles.chunk, _WIDEST_SQUARE
        )
        self.transposes &= not self.matrices.costs[RIGHT]
        # Whether a block has its panel to itself.
        self.is_alone = self.tiles.tile[LEFT] == self.height and not self.transposes
        # The first block can copy a plain panel for the others, in the shadow of its own multiplications.
        axes = self.matrices.outer[RIGHT]
        self.packs_in_passing = not self.matrices.costs[RIGHT] and not self.matrices.runs_deep(RIGHT)
        self.packs_in_passing &= (
            self.matrices.run(axes, self.matrices.strides(RIGHT, axes)) == self.extents[RIGHT]
        )
        self.panel_stride, self.sum_stride = depth * self.lanes * (not self.packs_in_passing), columns

    @property
    def workgroup(self) -> int:
        return self.lanes

    def each(
        self, count: int, name: str, visit: Callable[[ir.Value, Affine], object], most: ir.Value | None = None
    ) -> None:
        def step(number: ir.Value, _: State) -> State:
            visit(number, self.indexer.variable(number, 0, count - 1))
            return ()

        trips = self.draft.limit(count, name)
        repeat(trips if most is None else ir.emit("min", trips, most), (), step)

    def if_all(self, inside: Sequence[Interval], emit: Callable[[], State]) -> State:
        """Emits it twice: with no masks for when all lanes are inside, and as it is."""
        test = self.indexer.test(inside)
        if isinstance(test, ir.Const):
            return emit()
        with self.indexer.given(inside):
            whole = ir.nested(emit)
        return ir.current().join(ir.add(ir.All((test,), (ir.Value(BOOL),)))[0], whole, ir.nested(emit))

    def read(self, side: int, across: Sequence[Affine], deep: Sequence[Affine]) -> State:
        read = partial(super().read, side, across, deep)
        return read() if self.matrices.costs[side] else self.if_all(self.within(side, across, deep), read)

    def prefetch(self, side: int, across: Affine, deep: Affine) -> None:
        """For an operand that is only loaded. The place may be beyond it."""
        if not self.matrices.costs[side]:
            _Prefetcher().inline(ir.nested(lambda: [self.element(side, across, deep)]))

    def compute(self, group: Sequence[ir.Value]) -> None:
        (tall, wide), chunk = self.tiles.tile, self.tiles.chunk
        self.lane = thread_index("local", self.lanes)
        self.own = self.indexer.variable(self.lane, 0, self.lanes - 1)
        self.corner = [
            self.indexer.variable(number, 0, ceil_div(extent, n) - 1) * n
            for number, extent, n in zip(group, self.extents, self.tiles.tile, strict=True)
        ]
        self.chunks = ceil_div(self.share, chunk)

        # The last tile may have fewer rows.
        blocks = self.draft.limit(ceil_div(self.extents[LEFT], self.height), "all blocks")
        blocks -= group[LEFT] * self.draft.limit(tall // self.height, "blocks")

        def one_chunk(number: ir.Value, index: Affine) -> None:
            start = self.split * self.share + index * chunk
            self.pack_left(start)
            if self.transposes:
                self.each(wide // self.lanes, "panels", partial(self.pack_transposed, start))
            elif not (self.is_alone or self.packs_in_passing):
                self.each(chunk, "depth", partial(self.pack_right, start))

            def one_panel(panel: ir.Value, across: Affine) -> None:
                self.each(
                    tall // self.height, "blocks", partial(self.block, number, start, panel, across), blocks
                )

            self.each(wide // self.lanes, "panels", one_panel)

        self.each(self.chunks, "chunks", one_chunk)

    def pack_left(self, start: Affine) -> None:
        """The lanes go the way that the operand lies in memory."""
        extents, is_deep = (self.tiles.tile[LEFT], self.tiles.chunk), self.matrices.runs_deep(LEFT)
        slow, fast = extents if is_deep else extents[::-1]

        def line(number: ir.Value, index: Affine) -> None:
            first = number * max(self.left_strides)

            def vector(count: ir.Value, vectors: Affine) -> None:
                along = vectors * self.lanes + self.own
                row, deep = (index, along) if is_deep else (along, index)
                (value,) = self.read(LEFT, [self.corner[LEFT] + row], [start + deep])
                ir.store(self.left, first + count * self.lanes + self.lane, value)
                # The lines are too short for the processor to see the next one coming.
                later = index + _LINES_AHEAD, vectors * self.lanes
                row, deep = later if is_deep else later[::-1]
                self.prefetch(LEFT, self.corner[LEFT] + row, start + deep)

            if not self.is_scattered:
                return self.each(ceil_div(fast, self.lanes), "vectors", vector)
            for deep in range(fast):
                ir.store(
                    self.left, first + deep, *self.read(LEFT, [self.corner[LEFT] + index], [start + deep])
                )

        def line_of_a_picture(number: ir.Value, index: Affine) -> None:
            """Most of a picture's pixels are far from its edges, and need no test for each neighbour."""
            last = self.extents[LEFT] - 1
            row = ir.emit("min", self.indexer.emit(self.corner[LEFT] + index), self.draft.size(last))
            index = self.indexer.variable(row, 0, last, positional=True) + self.corner[LEFT] * -1
            self.coordinates(
                self.corner[LEFT] + index, self.matrices.outer[LEFT], True
            )  # for the guard to see
            with self.indexer.interior(None) as assumed:
                inside = ir.nested(partial(line, number, index))
            guard = self.indexer.guard_of(assumed)
            ir.current().join(guard, inside, ir.nested(partial(line, number, index)))

        self.each(slow, "lines", line_of_a_picture if is_deep and self.matrices.costs[LEFT] else line)

    def column(self, panel: Affine) -> Affine:
        return self.corner[RIGHT] + panel * self.lanes + self.own

    def by_runs(self, panel: Affine, length: int, visit: Callable[[Affine], State], state: State) -> State:
        """Visits a panel's columns once for each run that it meets, such as a picture's row.

        Within a run the lanes' addresses are consecutive. Across runs they would have to be gathered.
        """
        count, size = self.extents[RIGHT] // length, self.draft.size
        if count == 1 or 2 * length < self.lanes:
            return visit(self.column(panel))
        first = self.indexer.bounded(self.corner[RIGHT] + panel * self.lanes)

        def in_run(number: ir.Value, state: State) -> State:
            along = first - number * size(length) + self.lane
            places = (number, count - 1), (along, length - 1)

            def inside() -> State:
                run, column = (self.indexer.variable(ir.assume(x, 0, last), 0, last) for x, last in places)
                return visit(run * length + column)

            return ir.branch(
                (number < size(count)) & (along >= 0) & (along < size(length)), inside, lambda: state
            )

        for later in range(1 if length % self.lanes == 0 else ceil_div(self.lanes - 1, length) + 1):
            state = in_run(first // size(length) + later, state)
        return state

    def read_right(self, panel: Affine, deep: Affine) -> State:
        matrices = self.matrices
        axes, is_plain = matrices.outer[RIGHT], not matrices.costs[RIGHT]
        length = (
            matrices.run(axes, matrices.strides(RIGHT, axes))
            if is_plain
            else math.prod(matrices.shape(axes[-1:]))
        )
        length = self.extents[RIGHT] if matrices.runs_deep(RIGHT) else length
        return self.by_runs(panel, length, lambda column: self.read(RIGHT, [column], [deep]), [self.zero])

    def pack_right(self, start: Affine, deep: ir.Value, index: Affine) -> None:
        def vector(number: ir.Value, panel: Affine) -> None:
            (value,) = self.read_right(panel, start + index)
            ir.store(self.right, number * self.panel_stride + deep * self.lanes + self.lane, value)

        self.each(self.tiles.tile[RIGHT] // self.lanes, "panels", vector)

    def pack_transposed(self, start: Affine, panel: ir.Value, across: Affine) -> None:
        """The operand lies along the depth, so it is loaded that way, and turned a square at a time."""
        first, last = self.corner[RIGHT] + across * self.lanes, self.extents[RIGHT] - 1
        # No sum of a column beyond the last is stored, so any column will do there.
        held = (
            ir.emit("min", self.indexer.emit(first + k), self.draft.size(last)) for k in range(self.lanes)
        )
        columns = [self.indexer.variable(column, 0, last) for column in held]

        def square(number: ir.Value, index: Affine) -> None:
            deep = [start + index * self.lanes + self.own]
            lines = self.read(RIGHT, columns, deep)
            place = panel * self.panel_stride + number * self.lanes**2 + self.lane
            for k, line in enumerate(_transposed(lines, self.lane)):
                ir.store(self.right, place + k * self.lanes, line)

        self.each(ceil_div(self.tiles.chunk, self.lanes), "squares", square)

    def block(
        self, chunk: ir.Value, start: Affine, panel: ir.Value, across: Affine, block: ir.Value, down: Affine
    ) -> None:
        height, trips = self.height, self.tiles.chunk // VECTOR
        row_stride, deep_stride = self.left_strides
        corner = block * (height * self.sum_stride) + panel * self.lanes + self.lane
        top, head = block * (height * row_stride), panel * self.panel_stride + self.lane
        kept = [corner + row * self.sum_stride for row in range(height)]

        def added(totals: State, left: ir.Value, rights: State) -> State:
            lefts = (ir.load(self.left, left + row * row_stride) for row in range(height))
            return [accumulated([total], own, rights)[0] for total, own in zip(totals, lefts, strict=True)]

        def step(trip: ir.Value, totals: State) -> State:
            left, right = top + trip * (VECTOR * deep_stride), head + trip * (VECTOR * self.lanes)
            deep = start + self.indexer.variable(trip, 0, trips - 1) * VECTOR
            for k in range(VECTOR):
                rights = (
                    self.read_right(across, deep + k)
                    if self.is_alone
                    else ir.load(self.right, right + k * self.lanes)
                )
                totals = added(totals, left + k * deep_stride, rights)
            return totals

        def copying_step(k: ir.Value, totals: State) -> State:
            """Not unrolled: no load may pass its store, and the compiler would run out of registers."""
            deep = start + self.indexer.variable(k, 0, self.tiles.chunk - 1)
            totals = added(totals, top + k * deep_stride, rights := self.read_right(across, deep))
            ir.store(self.right, head + k * self.lanes, *rights)
            self.prefetch(RIGHT, self.corner[RIGHT] + (across + 1) * self.lanes, deep)
            return totals

        def keep() -> None:
            for place, total in zip(kept, totals, strict=True):
                ir.store(self.sums, place, total)

        def deliver_column(column: Affine) -> State:
            top = self.corner[LEFT] + down * height

            def deliver_rows() -> State:
                for row, total in enumerate(totals):
                    self.deliver(top + row, {column: total})
                return ()

            inside = [
                Interval(top + (height - 1), 0, self.extents[LEFT] - 1),
                Interval(column, 0, self.extents[RIGHT] - 1),
            ]
            return self.if_all(inside, deliver_rows) if self.has_brief_epilogue else deliver_rows()

        def deliver() -> None:
            axes, strides = self.matrices.outer[RIGHT], c_strides(self.product.shape)
            self.by_runs(across, self.matrices.run(axes, tuple(strides[x] for x in axes)), deliver_column, ())

        totals: State = ir.branch(
            chunk > 0, lambda: [ir.load(self.sums, place)[0] for place in kept], lambda: [self.zero] * height
        )
        count = self.draft.limit(trips, "trips")
        if self.packs_in_passing and not self.is_alone:
            copied = ir.select(block > 0, ir.const(0, INT64), count * VECTOR)
            totals = repeat(copied, totals, copying_step)
            count = ir.select(block > 0, count, 0)
        totals = repeat(count, totals, step)
        ir.branch(chunk + 1 < self.draft.limit(self.chunks, "chunks"), keep, deliver)
