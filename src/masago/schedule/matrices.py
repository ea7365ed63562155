"""A product seen as a batch of matrix products, with what its operands' elements cost to compute."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

from masago.graph import Excerpt, Graph, Product, Shape
from masago.schedule.reads import cost, reindexes
from masago.schedule.stages import Body

LEFT, RIGHT = 0, 1  # the side that has the rows, and the one that has the columns
PACKING = 4  # additions, to fetch an element of an operand

_NARROW = 256  # columns and depth
_READ, _DIVISION = 4, 10  # additions: for a boundary test, and for a coordinate


class Matrices(NamedTuple):
    """The axes of a product's views, by what they are to its matrices. Those of length 1 are left out."""

    product: Product
    batch: Shape
    outer: tuple[Shape, Shape]  # of the rows and of the columns, which include the result's last if they can
    depth: Shape
    operands: tuple[int, int]  # which is on each side
    costs: tuple[int, int] = 0, 0  # for each side, the additions that an element takes beyond its load

    @staticmethod
    def of(product: Product) -> Matrices:
        views = [access.view for access in product.accesses]
        long = [axis for axis, extent in enumerate(product.source_shape) if extent > 1]
        kept = [axis for axis in long if axis not in product.axes]
        own = [tuple(x for x in kept if views[k].strides[x] and not views[1 - k].strides[x]) for k in (0, 1)]
        right = int(own[1][-1:] >= own[0][-1:])
        batch = tuple(axis for axis in kept if axis not in own[0] + own[1])
        depth = tuple(axis for axis in long if axis in product.axes)
        return Matrices(product, batch, (own[1 - right], own[right]), depth, (1 - right, right))

    @staticmethod
    def computed_in(body: Body) -> Matrices:
        """With the costs of the kernel's prologues, and of finding the place of a depth with several axes."""
        assert body.product
        matrices, operands = Matrices.of(body.product), body.graph[body.reductions[0]].operands
        left, right = (
            _prologue_cost(body.graph, operands[k]) + _DIVISION * matrices._breaks(side)
            for side, k in enumerate(matrices.operands)
        )
        return matrices._replace(costs=(left, right))

    def _breaks(self, side: int) -> int:
        """How many of the depth's axes do not go on where the next one ends."""
        steps = zip(pairwise(self.strides(side, self.depth)), self.shape(self.depth)[1:], strict=True)
        return sum(outer != inner * extent for (outer, inner), extent in steps)

    def shape(self, axes: Shape) -> Shape:
        return tuple(self.product.source_shape[axis] for axis in axes)

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """Of the batch, the rows, the columns and the depth."""
        batch, rows, columns, depth = (
            math.prod(self.shape(x)) for x in (self.batch, *self.outer, self.depth)
        )
        return batch, rows, columns, depth

    @property
    def work(self) -> int:
        """In additions. Where there are few rows, it is mostly that of fetching the operands."""
        batch, rows, columns, depth = self.extents
        return batch * depth * (rows * columns + PACKING * (rows + columns))

    def strides(self, side: int, axes: Shape) -> Shape:
        return tuple(self.product.accesses[self.operands[side]].view.strides[axis] for axis in axes)

    def run(self, axes: Shape, strides: Shape) -> int:
        """How many elements of the last of the axes lie at even steps."""
        length = 1
        for extent, stride in zip(self.shape(axes)[::-1], strides[::-1], strict=True):
            if stride != strides[-1] * length:
                break
            length *= extent
        return length

    def runs_deep(self, side: int) -> bool:
        """Whether that side's neighbours in memory lie along the depth, and not along its rows or columns."""
        across, deep = (self.strides(side, axes[-1:]) for axes in (self.outer[side], self.depth))
        return not across or 0 < abs(deep[0]) < abs(across[0])

    @property
    def is_plain_sum(self) -> bool:
        """Whether tiles would share nothing, and the sums run along memory, as a reduction's like to."""
        _, rows, _, _ = self.extents
        return rows == 1 and self.runs_deep(RIGHT)


def _prologue_cost(graph: Graph, place: int) -> int:
    needed, total = {place}, 0
    for node in reversed(range(place + 1)):
        if node in needed and not isinstance(operation := graph[node].operation, Excerpt):
            needed.update(graph[node].operands)
            total += _READ * len(graph[node].operands) * reindexes(operation) + cost(operation) * bool(
                graph[node].operands
            )
    return total


def keeps_prologue(product: Product, operand: int) -> bool:
    """Whether tiles can compute each element of that operand about once, however many products it is in."""
    matrices = Matrices.of(product)
    _, _, columns, depth = matrices.extents
    return matrices.operands[LEFT] == operand and not matrices.is_plain_sum and max(columns, depth) <= _NARROW
