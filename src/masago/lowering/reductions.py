"""Reductions, as passes that each fold the elements into fewer partial results.

The first pass computes its elements on the spot, and stores any maps that were fused beside it. The
last pass computes the epilogue. No thread adds many terms in turn and nothing is atomic, so a float sum
is about as accurate as a pairwise one, and is the same on every run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from masago import ir
from masago.device import Target
from masago.graph import Reduce, Shape
from masago.ir.dtypes import BOOL
from masago.lowering.affine import Affine, Interval, dot
from masago.lowering.draft import Draft, Lowered, Slot
from masago.lowering.elements import Elements
from masago.lowering.folding import Folding
from masago.lowering.strips import walk_of
from masago.lowering.walk import Point, State, Walk
from masago.schedule import Body, Traits, tile_reduction
from masago.schedule.strips import in_strips


def lower_reduction(body: Body, target: Target) -> tuple[list[Lowered], list[int]]:
    """The passes, and the bytes of each scratch buffer that they use."""
    first = body.graph[body.reductions[0]].operation
    assert isinstance(first, Reduce)
    return remaining_passes(body, target, first.source_shape, first.axes, [])


def remaining_passes(
    body: Body, target: Target, shape: Shape, axes: Shape, scratch: list[int]
) -> tuple[list[Lowered], list[int]]:
    """If there are scratch buffers already, the last of them hold partial results of that shape."""
    passes: list[Lowered] = []
    while True:
        this = _Pass(body, target, shape, axes, len(scratch))
        passes.append(this.lower())
        if this.is_last:
            return passes, scratch
        shape, axes = this.fold.partials, (1,)
        scratch = scratch + [math.prod(shape) * dtype.itemsize for dtype in this.dtypes]


class _Pass:
    def __init__(self, body: Body, target: Target, shape: Shape, axes: Shape, scratch: int) -> None:
        self.body, self.shape, self.axes = body, shape, axes
        self.scratch = scratch  # the first free scratch buffer; the last pass's are just before it
        self.draft = Draft(target)
        self.elements = Elements(body.graph, self.draft)
        self.folding = Folding(self.elements, body.reductions)
        self.dtypes, self.ordered, self.combine = (
            self.folding.dtypes,
            self.folding.ordered,
            self.folding.combine,
        )
        self.traits = Traits.of(body.graph, body.outputs)
        if scratch:
            sizes = [dtype.itemsize for dtype in self.dtypes]
            cost = sum(operation.function.cost + 1 for operation, _ in self.folding.calls.values())
            self.traits = Traits(cost, (min(sizes), max(sizes)), True, False, False, False)
        self.fold = tile_reduction(shape, axes, self.ordered, self.traits, target)
        if self.fold.layout == "krr":
            tiling = in_strips(self.fold.tiling, self.traits, target, self.folding.rounds)
            self.fold = self.fold._replace(tiling=tiling)
        self.is_last = self.fold.partials[1] == 1

    def lower(self) -> Lowered:
        tiling = self.fold.tiling
        return self.draft.finish(
            tiling.workgroup, tiling.groups, math.prod(self.shape) * self.traits.cost, self.fill
        )

    def fill(self, group: Sequence[ir.Value]) -> None:
        tiling, layout = self.fold.tiling, self.fold.layout
        walk = walk_of(self.draft, tiling, group)
        # Without an identity, a last value says whether the accumulators hold anything yet.
        state = walk.run(self.visit, [*self.folding.start(), ir.const(not self.ordered, BOOL)])[:-1]

        depth, _, width = tiling.extents
        if layout == "krk":
            across, count = walk.column_chunk * tiling.lanes + walk.lane, width
            writes = across < self.draft.limit(width, "width")
        else:
            across, count = group[0], tiling.groups[0]
            state = self.folding.across_lanes(state, tiling.lanes)
            if tiling.teams > 1:
                state = self.folding.across_lanes(self.exchange(state, walk), tiling.teams)
            writes = ir.emit("eq", walk.lane, 0) & ir.emit("eq", walk.team % tiling.teams, 0)
        writes &= walk.row_chunk < self.draft.limit(tiling.row_chunks, "chunks")
        place = [
            walk.coordinate(*x)
            for x in ((walk.z, depth), (walk.row_chunk, tiling.row_chunks), (across, count))
        ]
        ir.branch(writes, lambda: self.store(dot(place, (tiling.row_chunks * count, count, 1)), state))

    def exchange(self, state: State, walk: Walk) -> State:
        """In lane k, what the first lane of team k of the same row has."""
        tiling = self.fold.tiling
        shared = [ir.Memory(x.dtype, tiling.teams * tiling.height) for x in state]

        def publish() -> None:
            for memory, value in zip(shared, state, strict=True):
                ir.add(ir.Store((walk.team, value), (), memory))

        ir.branch(ir.emit("eq", walk.lane, 0), publish)
        ir.add(ir.Barrier((), ()))
        place = walk.team // tiling.teams * tiling.teams + walk.lane % tiling.teams
        return [ir.add(ir.Load((place,), (ir.Value(memory.dtype),), memory))[0] for memory in shared]

    def locate(self, point: Point) -> tuple[Affine, Affine]:
        """A point's flat index among the kept axes, and among the reduced ones."""
        z, y, x = point
        width, packed = self.fold.tiling.extents[2], self.fold.packed
        if self.fold.layout == "kkr":
            return y, x
        if self.fold.layout == "krr":
            return z, y * width + x
        row, column = self.draft.indexer.divmod(x, width // packed)
        return z * (width // packed) + column, y * packed + row

    def terms(self, flat: Affine) -> State:
        if not self.scratch:
            return self.folding.terms(flat)
        slots = enumerate(self.dtypes, start=self.scratch - len(self.dtypes))
        return [self.draft.load(self.draft.memory(Slot("scratch", k), dtype), flat) for k, dtype in slots]

    def visit(self, points: Sequence[Point], state: State) -> State:
        places = [self.locate(point) for point in points]
        result = places[0][0]

        def total_of(places: Sequence[tuple[Affine, Affine]]) -> State:
            flats = [self.folding.flat_index(self.shape, self.axes, *place) for place in places]
            total, *rest = map(self.terms, flats)
            if not self.scratch:
                self.elements.store(self.body.outputs, flats)
            for term in rest:
                total = self.combine(result, total, term)
            return total

        def added(state: State, total: State) -> State:
            return [*self.combine(result, state[:-1], total), ir.const(True, BOOL)]

        if self.ordered:
            total = total_of(places)
            return ir.branch(state[-1], lambda: added(state, total), lambda: [*total, ir.const(True, BOOL)])
        # The last of packed rows may be partly empty.
        last = math.prod(self.shape[axis] for axis in self.axes) - 1
        runs = [places] if self.fold.packed == 1 else [[place] for place in places]
        for run in runs:
            inside = [Interval(run[-1][1], 0, last)]
            state = self.elements.guarded(inside, lambda: added(state, total_of(run)), lambda: state)  # noqa: B023
        return state

    def store(self, index: Affine, state: State) -> None:
        if not self.is_last:
            for slot, value in enumerate(state, start=self.scratch):
                self.draft.store(self.draft.memory(Slot("scratch", slot), value.dtype), {index: value})
            return
        self.folding.bind(index, state)
        self.elements.store(self.body.epilogue, [index])
