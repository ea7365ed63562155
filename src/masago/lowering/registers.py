"""A pipeline on a GPU: each thread keeps a block of every field in its registers.

What a step reads beyond the block is shuffled in from the thread that has it. The threads at the edges of
a workgroup get nonsense that way, which spreads inwards by each step's reach; the halo is what it spoils.
A sweep keeps each value for as many rows as some step still reads it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from masago import ir
from masago.device import Target
from masago.ir.dtypes import BOOL, INT32
from masago.lowering.blocks import Block, Row
from masago.lowering.byte_lanes import DoesNotPack
from masago.lowering.draft import Draft, Lowered
from masago.lowering.packed_blocks import ByteBlock, HalfBlock
from masago.lowering.positions import Positions, grid_of, tile_numbers
from masago.lowering.realigning import shuffled
from masago.lowering.round_numbers import RoundNumbers
from masago.schedule.blocking import Blocking, round_up
from masago.schedule.pipelines import Pipeline, Read, Step
from masago.schedule.repeats import Repeat, longest_repeat
from masago.schedule.terms import Field
from masago.schedule.tiling import ceil_div


class Cell(NamedTuple):
    """A field's value as a thread sees it: so many rows of the sweep ago, and relative to its block."""

    field: Field
    age: int
    y: int
    x: int


def lower_in_registers(pipeline: Pipeline, blocking: Blocking, target: Target) -> Lowered:
    draft, counts, inner = Draft(target), blocking.counts(pipeline), _inner_tiles(pipeline, blocking)

    def fill(group: Sequence[ir.Value]) -> None:
        batch, numbers = tile_numbers(pipeline, counts, group, draft)

        def run(kind: type[Block], positions: Positions) -> None:
            _Tile(kind(positions, blocking, numbers)).run()

        def code(interior: bool) -> ir.Block:
            positions = Positions(pipeline, draft, batch, len(counts) * interior)
            for kind in (ByteBlock, HalfBlock):
                with suppress(DoesNotPack):
                    return ir.nested(partial(run, kind, positions))
            return ir.nested(partial(run, Block, positions))

        # Where all tiles run at once, those at the border set the time.
        has_interior = blocking.tiles(pipeline) > target.cores and all(first <= last for first, last in inner)
        inside: ir.Value = ir.const(has_interior, BOOL)
        for axis, (number, (first, last)) in enumerate(zip(numbers, inner, strict=True)):
            inside &= number >= draft.limit(first, f"first{axis}")
            inside &= number <= draft.limit(max(last, 0), f"last{axis}")
        ir.current().join(inside, code(True) if has_interior else ir.Block(), code(False))

    work = blocking.covered(pipeline) * pipeline.cost
    return draft.finish(blocking.threads, grid_of(pipeline, counts), work, fill)


def _inner_tiles(pipeline: Pipeline, blocking: Blocking) -> list[tuple[int, int]]:
    """For each axis, the first and the last tile whose threads all stay in the interior."""
    reaches = [
        (blocking.start(axis), blocking.start(axis) + span - 1) for axis, span in enumerate(blocking.spans)
    ]
    reaches[-1] = reaches[-1][0] - blocking.overhang, reaches[-1][1]
    if blocking.swept:
        start, lags = pipeline.sweep[0], pipeline.lags.values()
        rows = round_up(blocking.trips(pipeline), blocking.unroll) + blocking.ahead
        reaches[0] = start - max(lags), start + rows - 1 - min(lags)
    axes = zip(pipeline.on_grid(pipeline.interior), reaches, blocking.tile, strict=True)
    return [(ceil_div(first - low, tile), (last - high) // tile) for (first, last), (low, high), tile in axes]


class _Tile:
    def __init__(self, block: Block) -> None:
        self.block, self.pipeline, self.blocking, self.slots = (
            block,
            block.pipeline,
            block.blocking,
            block.slots,
        )
        self.cells: dict[Cell, ir.Value] = {}
        self.wanted = {
            step: [
                self._cell(step, y, x, read)
                for read in self.pipeline.reads(step, block.positions.box)
                for y, x in self.slots
            ]
            for step in self.pipeline.steps
        }
        # For each place in or beside the block, the least and the greatest age at which it is at hand.
        self.ages: dict[Cell, tuple[int, int]] = {}
        for cell in itertools.chain(*self.wanted.values()):
            self._note(cell)
        for cell, (first, _) in list(self.ages.items()):
            self._note(self._in_column(cell)._replace(age=first))
            self._note(self._in_block(cell)._replace(age=first))
        read = {cell.field for cell in self.ages}
        self.inputs = [field for field in self.pipeline.inputs if field in read]

    def _cell(self, step: Step, y: int, x: int, read: Read) -> Cell:
        age = self.pipeline.age(step, read) if self.blocking.swept else 0
        return Cell(
            read.field, age, y + (read.offsets[-2] if self.block.has_rows else 0), x + read.offsets[-1]
        )

    def _in_column(self, cell: Cell) -> Cell:
        return cell._replace(x=cell.x % self.block.width)

    def _in_block(self, cell: Cell) -> Cell:
        return cell._replace(y=cell.y % self.blocking.rows, x=cell.x % self.block.width)

    def _note(self, cell: Cell) -> None:
        first, last = self.ages.get(cell._replace(age=0), (cell.age, cell.age))
        first = 0 if cell == self._in_block(cell) else min(first, cell.age)
        self.ages[cell._replace(age=0)] = first, max(last, cell.age)

    def _borrow_rows(self, cells: Iterable[Cell]) -> None:
        """They come from other subgroups, so those that come together share a barrier."""
        for cell in [self._in_column(cell) for cell in cells if cell not in self.cells]:
            if cell not in self.cells and (own := self._in_block(cell)) in self.cells:
                self.cells[cell] = shuffled(
                    self.cells[own], cell.y // self.blocking.rows * self.blocking.lanes
                )

    def _borrow(self, cells: Sequence[Cell]) -> None:
        self._borrow_rows(cells)
        for cell in cells:
            if cell not in self.cells:
                self.cells[cell] = self.block.beside(
                    cell.field, self.cells[self._in_column(cell)], cell.x // self.block.width
                )

    def run(self) -> None:
        if self.blocking.swept:
            self._sweep()
        else:
            self._advance(None, [value for field in self.inputs for value in self.block.load(field, None)])

    def _sweep(self) -> None:
        pipeline, blocking, block = self.pipeline, self.blocking, self.block
        spans = ((cell, range(first, last)) for cell, (first, last) in self.ages.items())
        kept = [cell._replace(age=age) for cell, ages in spans for age in ages]  # at the end of a row
        per_row = len(self.inputs) * len(self.slots)

        def loaded(row: ir.Value) -> list[ir.Value]:
            return [value for field in self.inputs for value in block.load(field, row - pipeline.lags[field])]

        def trip(row: ir.Value, *state: ir.Value) -> list[ir.Value]:
            held, queue = list(state[: len(kept)]), list(state[len(kept) :])
            for later in range(blocking.unroll):
                self.cells = {cell._replace(age=cell.age + 1): x for cell, x in zip(kept, held, strict=True)}
                queue += loaded(row + later + blocking.ahead)
                self._advance(row + later, queue[:per_row])
                del queue[:per_row]
                self._borrow(kept)
                held = [self.cells[cell] for cell in kept]
            return [row + blocking.unroll, *held, *queue]

        start, end = block.top + pipeline.sweep[0], block.bottom + pipeline.sweep[1]
        blank = [ir.const(0, block.dtype(cell.field)) for cell in kept]
        early = [value for later in range(blocking.ahead) for value in loaded(start + later)]
        ir.loop([start, *blank, *early], lambda row, *_: row < end, trip, rolled=True)

    def _advance(self, row: Row, arrived: Sequence[ir.Value]) -> None:
        """Computes the block of each step, on the next row if there is a sweep."""
        self.cells.update(zip(self._own(self.inputs), arrived, strict=True))
        if row is not None:
            self._borrow_rows(cell for cell in itertools.chain(*self.wanted.values()) if cell.age)
        steps = self.pipeline.steps
        if self.blocking.rolled and (
            repeat := longest_repeat(self.pipeline, self.blocking.rolled, self.block.first_steady)
        ):
            self._steps(steps[: repeat.first], row)
            self._rounds(repeat)
            steps = steps[repeat.end :]
        self._steps(steps, row)

    def _steps(self, steps: Sequence[Step], row: Row) -> None:
        for step in steps:
            own_row = None if row is None else row - self.pipeline.lags[step.fields[0]]
            self._compute(step, own_row)
            self._store(step.fields, own_row)

    def _compute(self, step: Step, row: Row) -> None:
        self._borrow(self.wanted[step])
        for y, x in self.slots:
            values = self.block.compute(step, row, y, x, partial(self._read, step, y, x))
            self.cells.update(zip((Cell(field, 0, y, x) for field in step.fields), values, strict=True))

    def _store(self, fields: Iterable[Field], row: Row) -> None:
        for field in fields:
            if field in self.pipeline.outputs:
                self.block.store(field, row, [self.cells[cell] for cell in self._own([field])])

    def _own(self, fields: Iterable[Field]) -> list[Cell]:
        return [Cell(field, 0, y, x) for field in fields for y, x in self.slots]

    def _held(self, fields: Iterable[Field]) -> list[ir.Value]:
        """An input that is read only at the border has not been loaded in the interior."""
        return [self.cells.get(x, ir.const(0, self.block.dtype(x.field))) for x in self._own(fields)]

    def _rounds(self, repeat: Repeat) -> None:
        """The code is that of the first round."""
        steps, before = self.pipeline.steps[repeat.first :][: repeat.period], self.cells
        carried, following = repeat.carried, repeat.following
        numbers = RoundNumbers(self.block.draft, repeat)

        def one_round(number: ir.Value, *state: ir.Value) -> list[ir.Value]:
            self.cells = {cell: x for cell, x in before.items() if cell.field not in carried}
            self.cells.update(zip(self._own(carried), state, strict=True))
            with numbers.of_round(number):
                for step in steps:
                    self._compute(step, None)
            return [number + 1, *self._held(following)]

        start = self._held(carried)
        _, *state = ir.loop(
            [ir.const(0, INT32), *start], lambda number, *_: number < repeat.rounds, one_round, rolled=True
        )
        left = repeat.left
        self.block.carry(repeat)
        self.cells = before | dict(zip(self._own(left), state, strict=True))
        made = {field for step in self.pipeline.steps[repeat.first : repeat.end] for field in step.fields}
        self._store([field for field in dict.fromkeys(left) if field in made], None)

    def _read(self, step: Step, y: int, x: int, read: Read) -> ir.Value:
        return self.cells[self._cell(step, y, x, read)]
