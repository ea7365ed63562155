"""A product's tile on a CPU. A workgroup's lanes are a panel of columns, and go down it in blocks of rows.

For each chunk of the depth, both operands' parts are first computed into scratch memory, where they lie at
fixed strides. The innermost loop is then only loads from the cache and multiplications.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_

from masago import ir
from masago.device import Target
from masago.graph import c_strides
from masago.ir.dtypes import BOOL
from masago.lowering.affine import Affine
from masago.lowering.draft import thread_index
from masago.lowering.products.tile import Tile, accumulated
from masago.lowering.walk import State, repeat
from masago.schedule import Body, ceil_div
from masago.schedule.blocking import round_up
from masago.schedule.matrices import LEFT, RIGHT
from masago.schedule.products import CPU_TILE, VECTOR

_SMALL_WINDOW = 160  # elements, as in 7 by 7 pixels of three colours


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
        self.panel_stride, self.sum_stride = depth * self.lanes, columns

    @property
    def workgroup(self) -> int:
        return self.lanes

    def each(self, count: int, name: str, visit: Callable[[ir.Value, Affine], object]) -> None:
        def step(number: ir.Value, _: State) -> State:
            visit(number, self.indexer.variable(number, 0, count - 1))
            return ()

        repeat(self.draft.limit(count, name), (), step)

    def compute(self, group: Sequence[ir.Value]) -> None:
        (tall, wide), chunk = self.tiles.tile, self.tiles.chunk
        self.lane = thread_index("local", self.lanes)
        self.own = self.indexer.variable(self.lane, 0, self.lanes - 1)
        self.corner = [
            self.indexer.variable(number, 0, ceil_div(extent, n) - 1) * n
            for number, extent, n in zip(group, self.extents, self.tiles.tile, strict=True)
        ]
        self.chunks = ceil_div(self.share, chunk)

        def one_chunk(number: ir.Value, index: Affine) -> None:
            start = self.split * self.share + index * chunk
            self.pack_left(start)
            if tall > self.height:
                self.each(chunk, "depth", partial(self.pack_right, start))

            def one_panel(panel: ir.Value, across: Affine) -> None:
                self.each(tall // self.height, "blocks", partial(self.block, number, start, panel, across))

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
            guard = reduce(and_, self.indexer.tests_of(assumed), ir.const(True, BOOL))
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

    def block(
        self, chunk: ir.Value, start: Affine, panel: ir.Value, across: Affine, block: ir.Value, down: Affine
    ) -> None:
        height, trips = self.height, self.tiles.chunk // VECTOR
        row_stride, deep_stride = self.left_strides
        corner = block * (height * self.sum_stride) + panel * self.lanes + self.lane
        top, head = block * (height * row_stride), panel * self.panel_stride + self.lane
        kept = [corner + row * self.sum_stride for row in range(height)]

        def step(trip: ir.Value, totals: State) -> State:
            left, right = top + trip * (VECTOR * deep_stride), head + trip * (VECTOR * self.lanes)
            deep = start + self.indexer.variable(trip, 0, trips - 1) * VECTOR
            for k in range(VECTOR):
                if self.tiles.tile[LEFT] > height:
                    rights: State = ir.load(self.right, right + k * self.lanes)
                else:  # no other block will read it
                    rights = self.read_right(across, deep + k)
                totals = [
                    accumulated(
                        [total], ir.load(self.left, left + (row * row_stride + k * deep_stride)), rights
                    )[0]
                    for row, total in enumerate(totals)
                ]
            return totals

        def keep() -> None:
            for place, total in zip(kept, totals, strict=True):
                ir.store(self.sums, place, total)

        def deliver_column(column: Affine) -> State:
            for row, total in enumerate(totals):
                self.deliver(self.corner[LEFT] + down * height + row, {column: total})
            return ()

        def deliver() -> None:
            axes, strides = self.matrices.outer[RIGHT], c_strides(self.product.shape)
            self.by_runs(across, self.matrices.run(axes, tuple(strides[x] for x in axes)), deliver_column, ())

        totals: State = ir.branch(
            chunk > 0, lambda: [ir.load(self.sums, place)[0] for place in kept], lambda: [self.zero] * height
        )
        totals = repeat(self.draft.limit(trips, "trips"), totals, step)
        ir.branch(chunk + 1 < self.draft.limit(self.chunks, "chunks"), keep, deliver)
