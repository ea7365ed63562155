"""A pipeline: kernels that read each other at fixed offsets, as steps on one grid of one to three axes.

Leading axes along which nothing is read at an offset are a batch. A short last axis, such as a picture's
colours, is joined with the one before it.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

from masago.graph import Graph, Shape
from masago.ir.dtypes import DType
from masago.schedule.halos import Reach, overhangs
from masago.schedule.shifts import MAX_REACH, SHORT_AXIS, formulas_of
from masago.schedule.stages import Body, Stage
from masago.schedule.terms import Box, Choice, Fetch, Field, Formulas, hull


class Read(NamedTuple):
    field: Field
    offsets: Shape  # on the grid


def step_formulas(stage: Stage) -> Formulas:
    """For a stage that is known to have them."""
    formulas = formulas_of(stage.body.graph, stage.body.outputs)
    assert formulas is not None
    return formulas


class Step:
    def __init__(self, stage: Stage) -> None:
        self.body, self.formulas = stage.body, step_formulas(stage)
        self.places = stage.places  # for each entry of the formulas' graph, its place in the pipeline's
        self.fields = [Field(place, self.formulas.shape) for place in stage.outputs]

    def field(self, fetch: Fetch) -> Field:
        return Field(self.places[fetch.field.place], fetch.field.shape)


class Pipeline:
    def __init__(self, body: Body) -> None:
        self.graph: Graph = body.graph
        self.steps = [Step(stage) for stage in body.steps]
        made = [field for step in self.steps for field in step.fields]
        self.outputs = [field for field in made if field.place in body.outputs]
        fetches = [(step, fetch) for step in self.steps for fetch in step.formulas.fetches]
        self.inputs = [
            x for x in dict.fromkeys(step.field(fetch) for step, fetch in fetches) if x not in made
        ]
        self.fields = self.inputs + made
        self.shape = tuple(map(max, zip(*(field.shape for field in made), strict=True)))

        axes = range(len(self.shape))
        even = [all(field.shape[axis] == self.shape[axis] for field in self.fields) for axis in axes]
        moved = [any(fetch.offsets[axis] for _, fetch in fetches) or not even[axis] for axis in axes]
        rings = frozenset().union(*(step.formulas.rings for step in self.steps))
        self.batch = moved.index(True) if any(moved) else axes[-1]  # how many axes it has
        joins = self.batch < axes[-1] and even[-1]
        self.channels = self.shape[-1] if joins and self.shape[-1] <= SHORT_AXIS else 1
        self.extents = self.extents_of(self.shape)
        self.rings = [self.batch + axis in rings for axis in range(len(self.extents))]
        self.is_possible = len(self.extents) <= 3 and all(even[axis] for axis in rings)

    @property
    def batch_size(self) -> int:
        return math.prod(self.shape[: self.batch])

    def extents_of(self, shape: Shape) -> Shape:
        """An array's extents on the grid."""
        return shape[self.batch :] if self.channels == 1 else (*shape[self.batch : -2], shape[-2] * shape[-1])

    def read(self, step: Step, fetch: Fetch) -> Read:
        offsets = fetch.offsets[self.batch :]
        if self.channels > 1:
            offsets = (*offsets[:-2], offsets[-2] * self.channels + offsets[-1])
        return Read(step.field(fetch), offsets)

    def reads(self, step: Step, box: Box | None = None) -> list[Read]:
        """What the step reads, at positions within a box of the arrays' own axes."""
        formulas = step.formulas
        terms = formulas.fetches if box is None else (formulas.terms[x] for x in formulas.needed(box))
        return [self.read(step, term) for term in terms if isinstance(term, Fetch)]

    def dtype(self, field: Field) -> DType:
        return self.graph[field.place].operation.dtype

    def itemsize(self, field: Field) -> int:
        return self.dtype(field).itemsize

    @cached_property
    def cost(self) -> int:
        return sum(step.formulas.cost for step in self.steps)

    @cached_property
    def whole(self) -> Box:
        return tuple((0, extent - 1) for extent in self.shape)

    @cached_property
    def interior(self) -> Box:
        """Positions that every field has, and at which each choice made near a border goes the same way."""
        box = list(self.whole)
        for axis in range(self.batch, self.batch + len(self.extents)):
            extent = min(field.shape[axis] for field in self.fields)
            terms = (term for step in self.steps for term in step.formulas.terms)
            thresholds = {
                0,
                extent,
                *(x.threshold for x in terms if isinstance(x, Choice) and x.axis == axis),
            }
            near = min(extent // 4, 2 * MAX_REACH)
            box[axis] = (
                max(x for x in thresholds if x <= near),
                min(x for x in thresholds if x >= extent - near) - 1,
            )
        return tuple(box)

    def on_grid(self, box: Box) -> Box:
        *rest, (first, last) = box[self.batch : self.batch + len(self.extents)]
        return (*rest, (first * self.channels, (last + 1) * self.channels - 1))

    @cached_property
    def halos(self) -> dict[Field, Box]:
        """For each field and axis, the least and greatest offset from a tile at which it is needed."""
        ends = []
        for axis, extent in enumerate(self.extents):
            ring = extent if self.rings[axis] else None
            forwards = [(step.fields, self._reaches(step, axis)) for step in self.steps]
            backwards = [(fields, [x.mirrored() for x in reaches]) for fields, reaches in forwards]
            ends.append([overhangs(steps, self.outputs, ring) for steps in (backwards, forwards)])
        return {field: tuple((-low[field], high[field]) for low, high in ends) for field in self.fields}

    def _reaches(self, step: Step, axis: int) -> list[Reach]:
        reads = ((self.read(step, fetch), box) for fetch, box in step.formulas.fetches.items())
        return list(
            {Reach(field, offsets[axis], *self.on_grid(box)[axis]) for (field, offsets), box in reads}
        )

    @cached_property
    def reach(self) -> Shape:
        """For each axis, the longest offset of any read."""
        offsets = [read.offsets for step in self.steps for read in self.reads(step)]
        return tuple(max((abs(x[axis]) for x in offsets), default=0) for axis in range(len(self.extents)))

    @cached_property
    def halo(self) -> Box:
        return hull(self.halos.values())

    @cached_property
    def lags(self) -> dict[Field, int]:
        """In a sweep along the first axis, how far behind the sweep each field's newest row is."""
        lags: dict[Field, int] = {}
        latest: dict[Field, int] = {}
        for step in self.steps:
            reads = self.reads(step)
            lag = max((lags.get(field, 0) + offsets[0] for field, offsets in reads), default=0)
            lags |= dict.fromkeys(step.fields, lag)
            for field, offsets in reads:
                latest[field] = min(lag - offsets[0], latest.get(field, lag - offsets[0]))
        return lags | {field: latest[field] for field in self.inputs}

    def age(self, step: Step, read: Read) -> int:
        """How many rows ago the sweep made the row that is read."""
        return self.lags[step.fields[0]] - read.offsets[0] - self.lags[read.field]

    @cached_property
    def oldest(self) -> dict[Field, int]:
        """The greatest age at which each field is read."""
        oldest = dict.fromkeys(self.fields, 0)
        for step in self.steps:
            for read in self.reads(step):
                oldest[read.field] = max(oldest[read.field], self.age(step, read))
        return oldest

    @cached_property
    def sweep(self) -> tuple[int, int]:
        """How far from a tile's first row its sweep starts, and how far from its last row it ends."""
        start = min(self.halos[field][0][0] + self.lags[field] for field in self.fields)
        return start, max(self.lags[field] for field in self.outputs)

    def traffic(self, loads: float) -> float:
        """The bytes that go to and from memory, if each input is loaded so many times."""
        sizes = {field: math.prod(field.shape) * self.itemsize(field) for field in self.fields}
        return loads * sum(map(sizes.__getitem__, self.inputs)) + sum(map(sizes.__getitem__, self.outputs))
