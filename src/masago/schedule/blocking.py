"""Cuts a pipeline's grid into tiles, each of which a workgroup computes alone, with its halo.

A tile may be swept: gone through row by row along the first axis, with only the last few rows of each
field at hand. On a GPU those are in registers. Each thread has a block of `rows` by `vector` positions, and
a workgroup is `height` subgroups, one above the other. On a CPU they are in a scratch buffer.
"""

from __future__ import annotations

import math
from operator import add
from typing import NamedTuple

from masago.graph import Shape
from masago.schedule.pipelines import Pipeline
from masago.schedule.tiling import ceil_div


class Blocking(NamedTuple):
    tile: Shape  # how much of each axis a workgroup stores
    swept: bool
    lanes: int
    margins: Shape = ()  # on a GPU, how far before the tile the threads start on each axis
    vector: int = 1
    rows: int = 1
    height: int = 1
    unroll: int = 1  # of the sweep, so that its windows can turn without moving
    ahead: int = 0  # how many rows early the inputs are loaded
    # The axes whose first and last tiles go without a halo at the array's edge, and store that much more.
    flush: tuple[int, ...] = ()
    # In a row that is not aligned, whether each store moves back to be so, by less than a vector.
    realigns: bool = False
    rolled: int = 0  # if not 0, the steps that repeat are a loop, with so many of their periods in a trip

    @property
    def threads(self) -> int:
        return self.lanes * self.height

    @property
    def spans(self) -> Shape:
        """On a GPU, how far the threads reach on each axis that is not swept."""
        return (0, self.height * self.rows, self.lanes * self.vector)[-len(self.tile) :]

    @property
    def overhang(self) -> int:
        """How far before its own positions a tile may store."""
        return (self.vector - 1) * self.realigns

    def counts(self, pipeline: Pipeline) -> Shape:
        """Of tiles, on each axis."""
        beyond = (0, 0, self.overhang)[-len(self.tile) :]
        counts = list(map(ceil_div, map(add, pipeline.extents, beyond), self.tile))
        for axis in self.flush:
            extent = max(pipeline.extents_of(field.shape)[axis] for field in pipeline.fields) + beyond[axis]
            counts[axis] = 1 + max(ceil_div(extent - self.spans[axis], self.tile[axis]), 0)
        return tuple(counts)

    def start(self, axis: int) -> int:
        """On a GPU, the position of the first tile's first thread."""
        return 0 if axis in self.flush else -self.margins[axis]

    def tiles(self, pipeline: Pipeline) -> int:
        return math.prod(self.counts(pipeline)) * pipeline.batch_size

    def trips(self, pipeline: Pipeline) -> int:
        """Of a sweep."""
        return self.tile[0] + pipeline.sweep[1] - pipeline.sweep[0] if self.swept else 1

    def covered(self, pipeline: Pipeline) -> int:
        """On a GPU, how many positions are computed, halos included."""
        return self.tiles(pipeline) * self.trips(pipeline) * self.threads * self.rows * self.vector


def round_up(n: int, unit: int) -> int:
    return ceil_div(n, unit) * unit


def even_share(extent: int, most: int, unit: int = 1) -> int:
    """The length of the fewest equal tiles that cover an axis."""
    return round_up(ceil_div(extent, ceil_div(extent, most)), unit)
