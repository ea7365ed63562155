"""A GPU thread's block of a tile: where it lies, and how it is loaded, computed, lent and stored."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from masago import ir
from masago.ir.dtypes import BOOL, INT32, INT64, DType
from masago.lowering.draft import thread_index
from masago.lowering.legalise.retyping import WORD_BYTES
from masago.lowering.positions import Place, Positions
from masago.lowering.realigning import elements_of, load_narrow, moved_up, shuffled
from masago.schedule.blocking import Blocking
from masago.schedule.pipelines import Read, Step
from masago.schedule.repeats import Repeat
from masago.schedule.terms import Field

Row: TypeAlias = ir.Value | None  # of the sweep, if there is one


class Block:
    """Lists of values go through `slots`, each of which is a (y, x) in the block."""

    first_steady = 0  # the first step whose code would serve later ones

    def __init__(self, positions: Positions, blocking: Blocking, numbers: Sequence[ir.Value]) -> None:
        self.positions, self.pipeline, self.draft = positions, positions.pipeline, positions.draft
        self.blocking = blocking
        self.has_rows = len(numbers) - blocking.swept > 1
        self.width = blocking.vector
        self._all_slots = self.slots
        if blocking.swept:
            length = self.draft.limit(blocking.tile[0], "sweep")
            self.top = numbers[0] * length
            self.bottom = ir.emit(
                "min", self.top + length, self.draft.limit(self.pipeline.extents[0], "rows")
            )

        local = thread_index("local", blocking.threads)
        # On each axis that is not swept: its start on the grid, and the slots of it that the tile stores.
        self._starts: list[Place] = []
        self._stored: list[tuple[ir.Value, ir.Value]] = []
        across = [(local // blocking.lanes, blocking.rows), (local % blocking.lanes, blocking.vector)]
        for axis, (thread, extent) in enumerate(across[1 - self.has_rows :], start=blocking.swept):
            number, tile, start = numbers[axis], blocking.tile[axis], blocking.start(axis)
            self._starts.append(
                Place(number * tile + thread * extent + start, 0, math.gcd(extent, tile, start))
            )
            first: ir.Value = ir.const(blocking.margins[axis], INT64)
            end = first + tile
            if axis in blocking.flush:
                last = self.draft.limit(blocking.counts(self.pipeline)[axis] - 1, f"end{axis}")
                first, end = (
                    ir.select(number > 0, first, 0),
                    ir.select(number < last, end, blocking.spans[axis]),
                )
            self._stored.append((first - thread * extent, end - thread * extent))

    @property
    def slots(self) -> list[tuple[int, int]]:
        return list(itertools.product(range(self.blocking.rows), range(self.width)))

    def dtype(self, field: Field) -> DType:
        return self.pipeline.graph[field.place].operation.dtype

    def beside(self, field: Field, value: ir.Value, blocks: int) -> ir.Value:
        """The value of the same slot, so many blocks further along x."""
        return shuffled(value, blocks)

    def carry(self, repeat: Repeat) -> None:
        """Called once the first round's code has been made the body of a loop."""

    def compute(
        self, step: Step, row: Row, y: int, x: int, fetch: Callable[[Read], ir.Value]
    ) -> list[ir.Value]:
        return self.positions.values(step, self._settled(row, y, x), fetch)

    def _places(self, row: Row, y: int, x: int) -> list[Place]:
        across = map(Place.moved, self._starts, (y, x)[1 - self.has_rows :])
        return [*([] if row is None else [Place(row)]), *across]

    def _settled(self, row: Row, y: int, x: int) -> list[Place]:
        return [self.positions.settled(*entry) for entry in enumerate(self._places(row, y, x))]

    def _longest_run(self, field: Field) -> int:
        """How many of the block's elements one access can move."""
        return min(
            max(self.draft.target.vector_bytes // self.pipeline.itemsize(field), 1), self.blocking.vector
        )

    def _run_length(self, field: Field) -> int:
        """The same, as far as each row's start is aligned."""
        return math.gcd(self._longest_run(field), self.pipeline.extents_of(field.shape)[-1])

    def _row_start(self, field: Field, across: Sequence[ir.Value]) -> ir.Value:
        return self.positions.address(field, [*across, ir.const(0, INT64)])

    def load(self, field: Field, row: Row) -> list[ir.Value]:
        positions, length, vector = self.positions, self._run_length(field), self.blocking.vector
        itemsize, is_inside = self.pipeline.itemsize(field), bool(positions.inner_axes)
        in_words = length * itemsize < WORD_BYTES <= vector * itemsize
        in_words &= is_inside or not self.pipeline.rings[-1]
        lasts = [extent - 1 for extent in self.pipeline.extents_of(field.shape)]
        lasts[-1] -= length - 1
        values: list[ir.Value] = []
        for y, x in self._all_slots[:: vector if in_words else length]:
            at = inside = [place.value for place in self._settled(row, y, x)]
            if not is_inside:
                inside = [positions.clamped(value, 0, last) for value, last in zip(at, lasts, strict=True)]
            if in_words:
                last = None if is_inside else self.draft.size(math.prod(field.shape) - 1)
                address = self._row_start(field, inside[:-1]) + at[-1]
                values += load_narrow(positions.elements.memory(field.place), address, vector, last)
            else:
                values += positions.load(field, inside, length)
        return values

    def store(self, field: Field, row: Row, values: Sequence[ir.Value]) -> None:
        length, longest, vector = self._run_length(field), self._longest_run(field), self.blocking.vector
        if (
            self.blocking.realigns
            and length < longest
            and longest * self.pipeline.itemsize(field) >= WORD_BYTES
        ):
            for y in range(self.blocking.rows):
                self._store_realigned(field, row, y, values[y * vector : (y + 1) * vector])
            return
        for start in range(0, len(values), length):
            y, x = self._all_slots[start]
            at = [place.value for place in self._places(row, y, x)]
            owned = self._owns(row, y) & self.positions.exists(field, at)
            ir.branch(owned, partial(self.positions.store, field, at, values[start : start + length]))

    def _store_realigned(self, field: Field, row: Row, y: int, values: Sequence[ir.Value]) -> None:
        """Each thread stores the aligned run that ends within its own."""
        positions, length = self.positions, self._longest_run(field)
        *across, x = (place.value for place in self._places(row, y, 0))
        extents = self.pipeline.extents_of(field.shape)
        inside = (
            across
            if positions.inner_axes
            else [*map(positions.clamped, across, (0, 0), (n - 1 for n in extents))]
        )
        distance = ir.cast(self._row_start(field, inside), INT32) & length - 1
        units = moved_up(values, distance, length)
        owned = self._owns(row, y) & positions.exists(field, [*across, ir.const(0, INT64)])
        each = len(units) * length // len(values)
        for run in range(len(values) // length):
            start = x - ir.cast(distance, INT64) + run * length
            ir.branch(owned, partial(self._store_run, field, across, start, units[run * each :][:each]))

    def _store_run(
        self, field: Field, across: Sequence[ir.Value], start: ir.Value, units: Sequence[ir.Value]
    ) -> None:
        """At the ends of a row, only some of it exists."""
        store, width = self.positions.store, self.draft.size(self.pipeline.extents_of(field.shape)[-1])
        if self.positions.inner_axes:
            return store(field, [*across, start], units)

        def one_by_one() -> None:
            for k, value in enumerate(elements_of(units, self.pipeline.dtype(field))):
                ir.branch(
                    (start + k >= 0) & (start + k < width),
                    partial(store, field, [*across, start + k], [value]),
                )

        is_whole = (start >= 0) & (start + self._longest_run(field) <= width)
        ir.branch(is_whole, partial(store, field, [*across, start], units), one_by_one)

    def _owns(self, row: Row, y: int) -> ir.Value:
        """Whether a row of the block lies in the tile. Along x, a tile is made of whole blocks."""
        owned = ir.const(True, BOOL) if row is None else (row >= self.top) & (row < self.bottom)
        for (first, end), slot in zip(self._stored, (y, 0)[1 - self.has_rows :], strict=True):
            owned &= (first <= slot) & (end > slot)
        return owned
