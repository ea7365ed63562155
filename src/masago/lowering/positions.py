"""The values of a pipeline's steps at a position of its grid, whoever holds the fields that they read.

A halo may lie outside the arrays. What is computed there is never chosen, so it only has to be harmless.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from masago import ir
from masago.device import ALIGNMENT
from masago.graph import Access, Map, Shape, c_strides
from masago.ir.dtypes import BOOL, INT64
from masago.lowering.affine import Affine, dot
from masago.lowering.draft import Draft
from masago.lowering.elements import Elements, Inliner
from masago.schedule.blocking import round_up
from masago.schedule.pipelines import Pipeline, Read, Step
from masago.schedule.terms import Choice, Fetch, Field, Fill, Gather, Result, Term

# For the axis and the threshold of each choice, whether the position reaches it.
Tests: TypeAlias = dict[tuple[int, int], ir.Value]


class Place(NamedTuple):
    """A position on one axis of the grid: `base`, a multiple of `unit`, plus a `slot` below `unit`."""

    base: ir.Value
    slot: int = 0
    unit: int = 1

    @property
    def value(self) -> ir.Value:
        return self.base + self.slot

    def moved(self, distance: int) -> Place:
        units, slot = divmod(self.slot + distance, self.unit)
        return Place(self.base + units * self.unit, slot, self.unit)


class Positions:
    def __init__(self, pipeline: Pipeline, draft: Draft, batch: ir.Value, inner_axes: int) -> None:
        """On the grid's first `inner_axes` axes, every position is within the pipeline's interior."""
        self.pipeline, self.draft, self.batch, self.inner_axes = pipeline, draft, batch, inner_axes
        self.elements = Elements(pipeline.graph, draft)
        split = pipeline.batch + inner_axes
        self.box = pipeline.interior[:split] + pipeline.whole[split:]
        self.bounds = pipeline.on_grid(self.box)
        self._needed = {step: step.formulas.needed(self.box) for step in pipeline.steps}

    def settled(self, axis: int, place: Place) -> Place:
        """On a ring, the position that a halo's stands for. In the interior, the position with its bounds."""
        extent, (first, last) = self.pipeline.extents[axis], self.bounds[axis]
        if axis < self.inner_axes:
            return place._replace(base=ir.assume(place.base, first - place.slot, last - place.slot))
        if not self.pipeline.rings[axis]:
            return place
        # Whole turns make it positive, for which the remainder is cheaper.
        low, high = self.pipeline.halo[axis]
        turns = self.draft.size(round_up(high - 2 * low + 1, extent))
        if extent % place.unit:
            return Place((place.value + turns) % self.draft.size(extent))
        return place._replace(base=(place.base + turns) % self.draft.size(extent))

    def clamped(self, value: ir.Value, first: int, last: int) -> ir.Value:
        """As tests, which are dropped where the value's range settles them."""
        low, high = self.draft.size(first), self.draft.size(last)
        return ir.assume(ir.select(value < low, low, ir.select(value > high, high, value)), first, last)

    def address(self, field: Field, coordinates: Sequence[ir.Value]) -> ir.Value:
        address = self.batch
        for coordinate, extent in zip(coordinates, self.pipeline.extents_of(field.shape), strict=True):
            address = address * self.draft.size(extent) + ir.assume(coordinate, 0, extent - 1)
        return address

    def exists(self, field: Field, coordinates: Sequence[ir.Value]) -> ir.Value:
        """Whether a field has an element at coordinates that are not negative."""
        exists: ir.Value = ir.const(True, BOOL)
        extents = self.pipeline.extents_of(field.shape)
        for coordinate, extent in list(zip(coordinates, extents, strict=True))[self.inner_axes :]:
            exists &= coordinate < self.draft.size(extent)
        return exists

    def store(self, field: Field, coordinates: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        ir.add(ir.Store((self.address(field, coordinates), *values), (), self.elements.memory(field.place)))

    def prefetch(self, field: Field, coordinates: Sequence[ir.Value], count: int) -> None:
        """Asks for the cache lines of so many elements."""
        memory, address = self.elements.memory(field.place), self.address(field, coordinates)
        for start in range(0, count, ALIGNMENT // memory.dtype.itemsize):
            ir.add(ir.Prefetch((address + start,), (), memory))

    def load(self, field: Field, coordinates: Sequence[ir.Value], count: int = 1) -> Sequence[ir.Value]:
        return ir.load(self.elements.memory(field.place), self.address(field, coordinates), count)

    def tests(self, step: Step, at: Sequence[Place]) -> Tests:
        terms = (step.formulas.terms[number] for number in self._needed[step])
        return {
            (x.axis, x.threshold): self._reaches(x.axis, x.threshold, at)
            for x in terms
            if isinstance(x, Choice)
        }

    def values(
        self, step: Step, at: Sequence[Place], fetch: Callable[[Read], ir.Value], tests: Tests | None = None
    ) -> list[ir.Value]:
        """The step's fields, at a settled position."""
        formulas, found, tests = step.formulas, {}, tests or self.tests(step, at)
        for number in self._needed[step]:
            match term := formulas.terms[number]:
                case Fetch():
                    found[number] = fetch(self.pipeline.read(step, term))
                case Choice():
                    found[number] = _chosen(term, formulas.terms, tests, found)
                case Fill():
                    found[number] = self.elements.fill(step.places[term.place], term.source)
                case Gather():
                    within = [self.coordinate(axis, 0, *ends, at) for axis, ends in enumerate(term.box)]
                    flat = dot(within, term.index.strides) + term.index.constant
                    found[number] = self.elements.at(step.places[term.place], flat)
                case Result():
                    found[number] = _StepInliner(self, step.places[term.place], term, at, found).result()
        return [found[root] for root in formulas.roots]

    def _own(self, axis: int, at: Sequence[Place]) -> ir.Value:
        """The position on one of the arrays' own axes."""
        pipeline, size = self.pipeline, self.draft.size
        if axis < pipeline.batch:
            stride = c_strides(pipeline.shape[: pipeline.batch])[axis]
            return self.batch // size(stride) % size(pipeline.shape[axis])
        *across, x = (place.value for place in at)
        return (*across, x // pipeline.channels, x % pipeline.channels)[axis - pipeline.batch]

    def coordinate(self, axis: int | None, offset: int, first: int, last: int, at: Sequence[Place]) -> Affine:
        """The position on an axis plus an offset, held within bounds."""
        if axis is None or first == last:
            return Affine((), offset if axis is None else first)
        value = self.clamped(self._own(axis, at) + self.draft.size(offset), first, last)
        return self.draft.indexer.variable(value, first, last)

    def _reaches(self, axis: int, threshold: int, at: Sequence[Place]) -> ir.Value:
        """Whether the position is at least the threshold, if it is within the arrays."""
        on_grid = axis - self.pipeline.batch
        if not 0 <= on_grid < len(at):
            return self._own(axis, at) >= self.draft.size(threshold)
        (base, slot, unit), (first, last) = at[on_grid], self.bounds[on_grid]
        threshold *= self.pipeline.channels if on_grid == len(at) - 1 else 1
        first, last = first + (slot - first) % unit, last - (last - slot) % unit
        if not first < threshold <= last:
            return ir.const(threshold <= first, BOOL)
        return base >= self.draft.size(threshold + (slot - threshold) % unit - slot)


def _chosen(choice: Choice, terms: Sequence[Term], tests: Tests, found: dict[int, ir.Value]) -> ir.Value:
    within = tests[choice.axis, choice.threshold]
    if choice.below not in found or choice.above not in found:
        return found[choice.above if choice.above in found else choice.below]
    # A region's edges are choices with the same outside, and take one selection between them.
    outside, inside = choice.below, choice.above
    while isinstance(inner := terms[inside], Choice) and outside in (inner.below, inner.above):
        inside = inner.above if outside == inner.below else inner.below
        if inside not in found:
            return found[outside]
        reaches = tests[inner.axis, inner.threshold]
        within &= reaches if outside == inner.below else ~reaches
    return ir.select(within, found[inside], found[outside])


class _StepInliner(Inliner):
    def __init__(
        self, positions: Positions, place: int, term: Result, at: Sequence[Place], found: dict[int, ir.Value]
    ) -> None:
        super().__init__(positions.elements, place, Affine())
        self.positions, self.term, self.at, self.found = positions, term, at, found
        self.reads = dict(term.reads)

    def result(self) -> ir.Value:
        args = [self.found[element] for element in self.term.elements]
        key = (self.elements.call_of[self.place], *args, *(self.found[x] for x in self.reads.values()))
        position = (self.term.index, *self.at) if self.term.index else ()
        return ir.current().remember((key, position), lambda: self.run(args))[self.operation.output]

    def coordinates(self) -> list[Affine]:
        assert isinstance(self.operation, Map)
        starts = self.origin or [0] * len(self.operation.shape)
        return [
            self.positions.coordinate(*coordinate, start, start + extent - 1, self.at)
            for coordinate, start, extent in zip(self.term.index, starts, self.operation.shape, strict=True)
        ]

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        # A step's checks have been proved needless.
        return () if isinstance(instr, ir.Check) else super().rewrite(instr, args)

    def read_window(self, source: int, access: Access, offsets: Sequence[ir.Value]) -> ir.Value:
        fixed: Shape = tuple(int(x.value) for x in offsets if isinstance(x, ir.Const))
        return self.found[self.reads[source, fixed]]


def tile_numbers(
    pipeline: Pipeline, counts: Shape, group: Sequence[ir.Value], draft: Draft
) -> tuple[ir.Value, list[ir.Value]]:
    """A workgroup's place in the batch, and the number of its tile on each axis."""
    x, y, z = group
    if len(counts) < 3:
        return z if pipeline.batch_size > 1 else ir.const(0, INT64), [y, x][-len(counts) :]
    if pipeline.batch_size == 1:
        return ir.const(0, INT64), [z, y, x]
    return z // draft.size(counts[0]), [z % draft.size(counts[0]), y, x]


def grid_of(pipeline: Pipeline, counts: Shape) -> tuple[int, int, int]:
    z, y, x = (1, 1, *counts)[-3:]
    return x, y, z * pipeline.batch_size
