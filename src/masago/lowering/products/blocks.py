"""A product's tile on a GPU. Each thread keeps a block of sums in registers.

A large product's operands go through shared memory, a chunk of the depth at a time, while the next chunk is
being loaded. A small one is over before that could pay. There each thread loads for itself, with all its
loads in flight at once, and the depth is shared out among slices of the workgroup to keep the cores busy.
A side whose elements are costly is then computed beforehand, and kept in shared memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from operator import add

from masago import ir
from masago.device import Target
from masago.lowering.affine import Affine, Interval
from masago.lowering.draft import thread_index
from masago.lowering.folding import Folding
from masago.lowering.products.tile import Tile, accumulated
from masago.lowering.rounds import each_index, in_rounds
from masago.lowering.walk import State, repeat
from masago.schedule import Body, ceil_div
from masago.schedule.blocking import round_up
from masago.schedule.matrices import LEFT, RIGHT
from masago.schedule.products import VECTOR, in_flight, kept_in_flight, kept_stride
from masago.schedule.reads import EXPENSIVE

_SIDES = LEFT, RIGHT


class Blocks(Tile):
    """On each side, a thread has runs of up to `VECTOR` rows or columns, which alternate with the others'."""

    def __init__(self, body: Body, target: Target) -> None:
        super().__init__(body, target)
        self.run = [min(n, VECTOR) for n in self.tiles.block]
        self.threads = [n // own for n, own in zip(self.tiles.tile, self.tiles.block, strict=True)]
        self.draft.vector, self.draft.is_brief = VECTOR, not self.tiles.chunk

    @property
    def workgroup(self) -> int:
        return self.threads[LEFT] * self.threads[RIGHT] * self.tiles.slices

    def compute(self, group: Sequence[ir.Value]) -> None:
        tiles, (down, across) = self.tiles, self.threads
        self.group, self.local = group, thread_index("local", self.workgroup)
        self.slice = self.local // (down * across)
        # For each side, the numbers within the tile of the thread's runs.
        self.runs = [
            [own + k * self.threads[side] for k in range(tiles.block[side] // self.run[side])]
            for side, own in enumerate((self.local // across % down, self.local % across))
        ]
        totals: State = [self.zero] * (tiles.block[LEFT] * tiles.block[RIGHT])
        totals = self.staged(totals) if tiles.chunk else self.direct(totals)
        if tiles.slices > 1:
            return self.deliver_across_slices(totals)
        rows = [row for run in self.runs[LEFT] for row in self.places(LEFT, run, self.run[LEFT])]
        columns = [self.places(RIGHT, run, self.run[RIGHT]) for run in self.runs[RIGHT]]
        supply = iter(totals)
        for row in rows:
            for neighbours in columns:
                self.deliver(row, {column: next(supply) for column in neighbours})

    def places(self, side: int, run: ir.Value, length: int, clamped: bool = False) -> list[Affine]:
        """The rows or columns of one of the tile's runs. Those beyond the matrix may repeat its last ones."""
        tile, extent, size = self.tiles.tile[side], self.extents[side], self.draft.size
        number = self.group[side] * (tile // length) + run
        last = ceil_div(extent, tile) * tile // length - 1
        if clamped and extent % length:
            numbers = (ir.emit("min", number * length + k, size(extent - 1)) for k in range(length))
            return [self.indexer.variable(x, 0, extent - 1) for x in numbers]
        if clamped and extent % tile:
            last = extent // length - 1
            number = ir.emit("min", number, size(last))
        first = self.indexer.variable(number, 0, last) * length
        return [first + k for k in range(length)]

    def read_vector(self, side: int, across: Sequence[Affine], deep: Sequence[Affine]) -> State:
        """As `read`, for neighbouring depths of which only some may exist."""
        parts = [[k] for k in deep] if self.depth % len(deep) else [deep]
        return [value for part in parts for value in self.read(side, across, part)]

    def keep(self) -> ir.Memory:
        """Computes the tile's part of the kept side, if there is one, each element in one thread."""
        side, stride, depth = self.tiles.kept, kept_stride(self.matrices), round_up(self.depth, VECTOR)
        if side is None:
            return ir.Memory(self.product.dtype, 0)
        span = self.tiles.tile[side]
        shared, own = (
            ir.Memory(self.product.dtype, span * stride),
            self.indexer.variable(self.local, 0, self.workgroup - 1),
        )

        def compute(numbers: Sequence[Affine]) -> State:
            values = {}
            for number in numbers:
                if self.matrices.runs_deep(side):
                    line, deep = self.indexer.divmod(number, depth)
                else:
                    deep, line = self.indexer.divmod(number, span)
                place = self.indexer.bounded(line)
                (values[line * stride + deep],) = self.read(
                    side, self.places(side, place, 1, clamped=True), [deep]
                )
            for index, value in values.items():
                ir.store(shared, self.indexer.emit(index), value)
            return ()

        each_index(
            self.elements,
            own,
            self.workgroup,
            span * depth,
            kept_in_flight(self.matrices, self.tiles),
            compute,
        )
        ir.add(ir.Barrier((), ()))
        return shared

    def direct(self, totals: State) -> State:
        slices, step = self.tiles.slices, self.tiles.slices * VECTOR
        across = [
            [x for run in self.runs[side] for x in self.places(side, run, self.run[side], clamped=True)]
            for side in _SIDES
        ]
        own = self.indexer.variable(self.slice, 0, slices - 1)

        shared, stride = self.keep(), kept_stride(self.matrices)

        def terms(side: int, start: Affine) -> State:
            if side != self.tiles.kept:
                return self.read_vector(side, across[side], [start + k for k in range(VECTOR)])
            lines = [run * self.run[side] + k for run in self.runs[side] for k in range(self.run[side])]

            def kept() -> State:
                vectors = [self.get(shared, line * stride + self.indexer.emit(start)) for line in lines]
                return [vector[k] for k in range(VECTOR) for vector in vectors]

            inside = [Interval(start, 0, self.depth - 1)]
            return self.elements.guarded(inside, kept, lambda: [self.zero] * (VECTOR * len(lines)))

        def trips(numbers: Sequence[Affine], totals: State) -> State:
            starts = [self.split * self.share + number * step + own * VECTOR for number in numbers]
            loaded = [[terms(side, start) for side in _SIDES] for start in starts]
            for operands in loaded:
                for k in range(min(VECTOR, self.depth)):
                    factors = (
                        x[k * n : (k + 1) * n] for x, n in zip(operands, self.tiles.block, strict=True)
                    )
                    totals = accumulated(totals, *factors)
            return totals

        # A long prologue hides its own loads, and each copy of it is slow to compile.
        is_long = any(self.matrices.costs[side] >= EXPENSIVE for side in _SIDES if side != self.tiles.kept)
        return in_rounds(self.draft, self.share, step, 1 if is_long else in_flight(self.tiles), totals, trips)

    def staged(self, totals: State) -> State:
        chunk, count = self.tiles.chunk, ceil_div(self.share, self.tiles.chunk)
        strides = [n + VECTOR for n in self.tiles.tile]
        shared = [ir.Memory(self.product.dtype, 2 * chunk * stride) for stride in strides]

        def fetch(side: int, trip: Affine, unit: ir.Value) -> list[tuple[ir.Value, State]]:
            """One vector of a chunk, with the places of its parts in a half of the shared memory."""
            start = self.split * self.share + trip * chunk
            if self.matrices.runs_deep(side):
                across, deep = unit // (chunk // VECTOR), unit % (chunk // VECTOR)
                first = start + self.indexer.variable(deep, 0, chunk // VECTOR - 1) * VECTOR
                places = self.places(side, across, 1, clamped=True)
                values = self.read_vector(side, places, [first + k for k in range(VECTOR)])
                return [((deep * VECTOR + k) * strides[side] + across, [x]) for k, x in enumerate(values)]
            runs = self.tiles.tile[side] // VECTOR
            deep, run = unit // runs, unit % runs
            places = self.places(side, run, VECTOR, clamped=True)
            values = self.read(side, places, [start + self.indexer.variable(deep, 0, chunk - 1)])
            return [(deep * strides[side] + run * VECTOR, values)]

        def prefetch(trip: Affine) -> list[tuple[int, ir.Value, State]]:
            return [
                (side, *part)
                for side in _SIDES
                for first in range(0, self.tiles.tile[side] * chunk // VECTOR, self.workgroup)
                for part in fetch(side, trip, self.local + first)
            ]

        def publish(fetched: Sequence[tuple[int, ir.Value, State]], half: ir.Operand) -> None:
            for side, place, values in fetched:
                self.put(shared[side], place + half * (chunk * strides[side]), values)
            ir.add(ir.Barrier((), ()))

        def step(trip: ir.Value, totals: State) -> State:
            fetched = prefetch(self.indexer.variable(trip, 0, count - 1) + 1)

            def terms(k: int, side: int) -> State:
                starts = (trip % 2 * (chunk * strides[side]) + run * VECTOR for run in self.runs[side])
                return [x for start in starts for x in self.get(shared[side], start + k * strides[side])]

            for k in range(chunk):
                totals = accumulated(totals, *map(partial(terms, k), _SIDES))
            publish(fetched, 1 - trip % 2)
            return totals

        publish(prefetch(Affine()), 0)
        return repeat(self.draft.size(count), totals, step)

    def _width(self, count: int) -> int:
        return min(count, self.draft.target.vector_bytes // self.product.dtype.itemsize)

    def put(self, memory: ir.Memory, place: ir.Value, values: State) -> None:
        width = self._width(len(values))
        for k in range(0, len(values), width):
            ir.store(memory, place + k, *values[k : k + width])

    def get(self, memory: ir.Memory, place: ir.Value) -> State:
        width = self._width(VECTOR)
        return [x for k in range(0, VECTOR, width) for x in ir.load(memory, place + k, width)]

    def deliver_across_slices(self, totals: State) -> None:
        """Through shared memory. Then each element of the tile has one thread, or a few neighbours."""
        slices, (tall, wide) = self.tiles.slices, self.tiles.tile
        stride = tall * wide + VECTOR
        shared, supply = ir.Memory(self.product.dtype, slices * stride), iter(totals)
        for line in (run * self.run[LEFT] + k for run in self.runs[LEFT] for k in range(self.run[LEFT])):
            for run in self.runs[RIGHT]:
                place = self.slice * stride + line * wide + run * self.run[RIGHT]
                self.put(shared, place, [next(supply) for _ in range(self.run[RIGHT])])
        ir.add(ir.Barrier((), ()))
        team = max(self.workgroup // (tall * wide), 1)
        member = self.local % team
        for first in range(0, tall * wide, self.workgroup):
            element = self.local // team + first
            parts = (
                ir.load(shared, member * stride + element + k * stride)[0] for k in range(0, slices, team)
            )
            (total,) = Folding(self.elements, self.body.reductions).across_lanes([reduce(add, parts)], team)
            (row,), (column,) = self.places(LEFT, element // wide, 1), self.places(RIGHT, element % wide, 1)
            ir.branch(ir.emit("eq", member, 0), partial(self.deliver, row, {column: total}))
