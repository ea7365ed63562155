"""What the kernels of a product have in common: reading the matrices, and storing the sums."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial

from masago import ir
from masago.device import Target
from masago.graph import Access, Call, Shape, c_strides
from masago.lowering.affine import Affine, Interval, dot
from masago.lowering.draft import Draft, Lowered, Slot
from masago.lowering.elements import Elements
from masago.lowering.walk import State
from masago.schedule import Body, products
from masago.schedule.matrices import LEFT, RIGHT, Matrices


def accumulated(totals: State, lefts: State, rights: State) -> State:
    """A block's totals, row by row, with one more term each."""
    pairs = ((a, b) for a in lefts for b in rights)
    return [
        ir.emit("muladd", a, b, total) if total.dtype.kind == "f" else a * b + total
        for total, (a, b) in zip(totals, pairs, strict=True)
    ]


def _accesses(body: Body) -> list[Access]:
    return [x for entry in body.graph if isinstance(entry.operation, Call) for x in entry.operation.accesses]


class Tile(ABC):
    batch: Affine
    split: Affine

    def __init__(self, body: Body, target: Target) -> None:
        assert body.product
        self.body, self.product, (self.place,) = body, body.product, body.reductions
        self.matrices = Matrices.computed_in(body)
        self.tiles = products.tiles_for(self.matrices, target)
        _, *self.extents, self.depth = self.matrices.extents
        self.share = self.tiles.share(self.matrices)
        self.draft = Draft(
            target,
            fixes_sizes=any(x.kind == "window" for x in _accesses(body)) or len(self.matrices.depth) > 1,
        )
        self.indexer, self.elements = self.draft.indexer, Elements(body.graph, self.draft)
        self.zero = ir.const(0, self.product.dtype)

    @property
    @abstractmethod
    def workgroup(self) -> int: ...

    @abstractmethod
    def compute(self, group: Sequence[ir.Value]) -> None:
        """Emits the work of a tile, given its number on each side."""

    def lower(self) -> Lowered:
        counts = self.tiles.counts(self.matrices)

        def fill(group: Sequence[ir.Value]) -> None:
            z = self.indexer.variable(group[2], 0, counts[2] - 1)
            self.batch, self.split = self.indexer.divmod(z, self.tiles.splits)
            self.compute((group[1], group[0]))

        return self.draft.finish(self.workgroup, counts, self.matrices.work, fill)

    def _along(self, index: Affine, axes: Shape, strides: Shape, is_computed: bool = False) -> Affine:
        return dot(self.coordinates(index, axes, is_computed), [strides[axis] for axis in axes])

    def coordinates(self, index: Affine, axes: Shape, is_computed: bool) -> list[Affine]:
        """A prologue will want them again, from an index that has other strides."""
        found = self.indexer.coordinates(index, self.matrices.shape(axes))
        return list(map(self.indexer.opaque, found)) if is_computed and len(axes) > 1 else found

    def element(self, side: int, across: Affine, deep: Affine) -> ir.Value:
        matrices, operand = self.matrices, self.matrices.operands[side]
        view = self.product.accesses[operand].view
        parts = (self.batch, matrices.batch), (across, matrices.outer[side]), (deep, matrices.depth)
        flat = sum(
            (self._along(*part, view.strides, matrices.costs[side] > 0) for part in parts),
            Affine((), view.offset),
        )
        return self.elements.at(self.body.graph[self.place].operands[operand], flat)

    def within(self, side: int, across: Sequence[Affine], deep: Sequence[Affine]) -> list[Interval]:
        return [Interval(across[-1], 0, self.extents[side] - 1), Interval(deep[-1], 0, self.depth - 1)]

    def read(self, side: int, across: Sequence[Affine], deep: Sequence[Affine]) -> State:
        """For each depth, the elements in those rows or columns. If the last is beyond the matrix, zeros."""
        return self.elements.guarded(
            self.within(side, across, deep),
            lambda: [self.element(side, x, k) for k in deep for x in across],
            lambda: [self.zero] * (len(across) * len(deep)),
        )

    def deliver(self, row: Affine, totals: Mapping[Affine, ir.Value]) -> None:
        """Stores the sums of some neighbouring columns, or what the epilogue makes of them, if they exist."""
        columns = list(totals)
        if self.extents[RIGHT] % len(columns):
            for column, total in totals.items():
                self.deliver(row, {column: total})
            return
        inside = [Interval(row, 0, self.extents[LEFT] - 1), Interval(columns[-1], 0, self.extents[RIGHT] - 1)]
        self.elements.guarded(inside, partial(self._store, row, totals), tuple)

    def _store(self, row: Affine, totals: Mapping[Affine, ir.Value]) -> State:
        strides, (rows, columns) = c_strides(self.product.shape), self.matrices.outer
        start = self._along(self.batch, self.matrices.batch, strides) + self._along(row, rows, strides)
        values = {start + self._along(column, columns, strides): total for column, total in totals.items()}
        if self.tiles.splits > 1:
            partials = self.draft.memory(Slot("scratch", 0), self.product.dtype)
            self.draft.store(partials, {self.split * self.product.size + k: x for k, x in values.items()})
            return ()
        for flat, total in values.items():
            self.elements.bind(self.place, flat, total)
        self.elements.store(self.body.epilogue, list(values))
        return ()
