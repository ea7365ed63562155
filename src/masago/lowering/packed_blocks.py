"""A thread's block of narrow elements, held several to a word and computed together."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from masago import ir
from masago.ir.dtypes import BOOL, FLOAT16, LIMITS, UINT8, UINT32, DType
from masago.ir.ranges import Ranges
from masago.lowering.blocks import Block, Row
from masago.lowering.byte_lanes import ONES, DoesNotPack, Packed, Packer, all_bits, numbers
from masago.lowering.half_lanes import HalfPacker
from masago.lowering.legalise.retyping import from_bits, to_words
from masago.lowering.positions import Place, Positions
from masago.lowering.realigning import shuffled
from masago.schedule.blocking import Blocking
from masago.schedule.pipelines import Read, Step
from masago.schedule.repeats import Repeat
from masago.schedule.terms import Field

Fetcher: TypeAlias = Callable[[Read], ir.Value]
# By the value that stands for it in the code of one lane:
Words: TypeAlias = Mapping[ir.Value, tuple[Field, ir.Value]]  # each word that is read
Tests: TypeAlias = Mapping[ir.Value, Sequence[ir.Value]]  # each test of the position, in each lane


def _word(lanes: Iterable[ir.Value]) -> ir.Value:
    return to_words(list(lanes))[0]


class PackedBlock(Block, ABC):
    """The block is cut into as many equal parts as a word has lanes. Slot x has position x of each part.

    A step that does not pack is computed a lane at a time.
    """

    lanes: int
    elements: tuple[DType, ...]

    def __init__(self, positions: Positions, blocking: Blocking, numbers: Sequence[ir.Value]) -> None:
        super().__init__(positions, blocking, numbers)
        if blocking.vector < self.lanes or not {*map(self.pipeline.dtype, self.pipeline.fields)} <= {
            *self.elements
        }:
            raise DoesNotPack
        self.width, self._bits = blocking.vector // self.lanes, 32 // self.lanes
        self._unpacked: set[Step] = set()

    def _lane(self, field: Field, word: ir.Value, lane: int) -> ir.Value:
        return from_bits(word >> self._bits * lane, self.pipeline.dtype(field))

    def dtype(self, field: Field) -> DType:
        return UINT32

    def beside(self, field: Field, value: ir.Value, blocks: int) -> ir.Value:
        threads, lanes = divmod(blocks, self.lanes)
        word, bits = shuffled(value, threads), self._bits * lanes
        return word >> bits | shuffled(value, threads + 1) << 32 - bits if lanes else word

    def carry(self, repeat: Repeat) -> None:
        if 2 * len(self._unpacked) > repeat.first + repeat.period:
            raise DoesNotPack

    def load(self, field: Field, row: Row) -> list[ir.Value]:
        values, vector = super().load(field, row), self.blocking.vector
        return [_word(values[y * vector + x : (y + 1) * vector : self.width]) for y, x in self.slots]

    def store(self, field: Field, row: Row, values: Sequence[ir.Value]) -> None:
        rows = (values[start : start + self.width] for start in range(0, len(values), self.width))
        lanes = [self._lane(field, word, k) for row in rows for k in range(self.lanes) for word in row]
        super().store(field, row, lanes)

    def compute(self, step: Step, row: Row, y: int, x: int, fetch: Fetcher) -> list[ir.Value]:
        places = [self._settled(row, y, x + lane * self.width) for lane in range(self.lanes)]
        if not step.formulas.uses_position:
            with suppress(DoesNotPack):
                return self._together(step, places, fetch)
        self._unpacked.add(step)
        if 2 * len(self._unpacked) > len(self.pipeline.steps):
            raise DoesNotPack

        def alone(lane: int) -> list[ir.Value]:
            return self.positions.values(
                step, places[lane], lambda read: self._lane(read.field, fetch(read), lane)
            )

        return [_word(lanes) for lanes in zip(*map(alone, range(self.lanes)), strict=True)]

    def _together(self, step: Step, places: Sequence[Sequence[Place]], fetch: Fetcher) -> list[ir.Value]:
        words, differing = {}, {}
        tests, *others = (self.positions.tests(step, at) for at in places)
        for key, test in tests.items():
            if any(other[key] is not test for other in others):
                tests[key] = ir.Value(BOOL)
                differing[tests[key]] = [test, *(other[key] for other in others)]

        def stand_in(read: Read) -> ir.Value:
            words[value := ir.Value(self.pipeline.dtype(read.field))] = read.field, fetch(read)
            return value

        scalar = ir.prune(ir.nested(lambda: self.positions.values(step, places[0], stand_in, tests)))
        return self._packed(step, scalar, words, differing)

    @abstractmethod
    def _packed(self, step: Step, scalar: ir.Block, words: Words, tests: Tests) -> list[ir.Value]:
        """Emits the code of one lane for whole words."""


class ByteBlock(PackedBlock):
    """Speeds a cellular automaton threefold. A first step may get any bytes, and so seldom packs."""

    lanes, elements, first_steady = 4, (BOOL, UINT8), 1

    def __init__(self, positions: Positions, blocking: Blocking, numbers: Sequence[ir.Value]) -> None:
        super().__init__(positions, blocking, numbers)
        self._most = {field: LIMITS[self.pipeline.dtype(field)][1] for field in self.pipeline.fields}
        self._bounded: set[Field] = set()

    def beside(self, field: Field, value: ir.Value, blocks: int) -> ir.Value:
        # What comes from before the subgroup may be anything, and must not carry into the higher lanes.
        word = super().beside(field, value, blocks)
        return word & self._most[field] * ONES if blocks < 0 else word

    def carry(self, repeat: Repeat) -> None:
        super().carry(repeat)
        bounds = [self._most[field] for field in repeat.carried]
        if any(self._most[field] > most for field, most in zip(repeat.following, bounds, strict=True)):
            raise DoesNotPack
        self._most.update(zip(repeat.left, bounds, strict=True))

    def _packed(self, step: Step, scalar: ir.Block, words: Words, tests: Tests) -> list[ir.Value]:
        packed = {value: Packed(word, self._most[field]) for value, (field, word) in words.items()}
        packed |= {value: Packed(_word(lanes), 1) for value, lanes in tests.items()}
        ranges = Ranges(scalar, {value: (0, numbers(x)[1]) for value, x in packed.items()})
        for field, result in zip(step.fields, scalar.yields, strict=True):
            # The slots' code differs where only some can be on a border, and the bound is for them all.
            so_far = self._most[field] if field in self._bounded else 0
            self._most[field] = max(so_far, all_bits(ranges.of(result)[1]))
            self._bounded.add(field)
        packer = Packer(packed)
        return [numbers(packer.spread(value))[0] for value in packer.inline(scalar)]


class HalfBlock(PackedBlock):
    lanes, elements = 2, (FLOAT16,)

    def _packed(self, step: Step, scalar: ir.Block, words: Words, tests: Tests) -> list[ir.Value]:
        packer = HalfPacker({value: word for value, (_, word) in words.items()}, tests, self.draft.target)
        return list(map(packer.spread, packer.inline(scalar)))
