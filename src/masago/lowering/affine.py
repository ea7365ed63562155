"""Index arithmetic, kept symbolic for as long as it can be.

An index is a sum of atoms times whole numbers. With the range of each atom known, most of the division
in going from a flat index to coordinates and back cancels, and most boundary tests are decided before
any code is made. What is left shows plainly whether neighbouring threads read neighbouring elements.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from masago import ir
from masago.graph import Shape
from masago.ir.dtypes import BOOL, INT64

Range: TypeAlias = tuple[int, int]
Terms: TypeAlias = tuple[tuple[int, int], ...]  # (an atom's number, its coefficient), in order of number

# A test is assumed to pass in the interior when at least this share of the indices pass it.
_INTERIOR_SHARE = 0.75
_FARTHEST_ROW = 64  # that a stencil is likely to read


@dataclass(frozen=True, slots=True)
class Affine:
    terms: Terms = ()
    constant: int = 0

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        merged = dict(self.terms)
        for atom, coefficient in other.terms:
            merged[atom] = merged.get(atom, 0) + coefficient
        return Affine(
            tuple(sorted(term for term in merged.items() if term[1])), self.constant + other.constant
        )

    def __mul__(self, factor: int) -> Affine:
        terms = tuple([(atom, coefficient * factor) for atom, coefficient in self.terms]) if factor else ()
        return Affine(terms, self.constant * factor)

    def primitive(self) -> tuple[Terms, int]:
        """The terms without their common factor, and that factor, signed so that the first is positive."""
        factor = math.gcd(*(coefficient for _, coefficient in self.terms)) * (
            1 if self.terms[0][1] > 0 else -1
        )
        return tuple([(atom, coefficient // factor) for atom, coefficient in self.terms]), factor


def dot(coordinates: Sequence[Affine], strides: Sequence[int]) -> Affine:
    return sum(
        (coordinate * stride for coordinate, stride in zip(coordinates, strides, strict=True)), Affine()
    )


class Interval(NamedTuple):
    """The test that low <= value <= high."""

    value: Affine
    low: int
    high: int


class _Variable(NamedTuple):
    value: ir.Value
    bounds: Range


class _Quotient(NamedTuple):
    numerator: Affine
    divisor: int


def _intersect(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), min(a[1], b[1])


class Indexer:
    """The atoms of one kernel, and what is known about them."""

    def __init__(self, number: Callable[[int], ir.Value], shares_rows: bool = True) -> None:
        self.shares_rows = shares_rows  # see `emit`
        self.number = number  # gives a size as an int64: a literal if it is small, else an argument
        self._atoms: list[_Variable | _Quotient] = []
        self._quotients: dict[_Quotient, int] = {}
        self._facts: dict[Terms, Range] = {}
        self._local_facts: list[dict[Terms, Range]] = []
        self._assumed: dict[Terms, Range] | None = None
        self._across: set[int] = set()
        self._tested: Sequence[Affine] = ()
        self._wholes: list[tuple[Affine, Affine]] = []
        self._positional: set[int] = set()  # atoms that are known before a thread's work starts
        # Quotients nest and share their parts, so without this the work on them would be exponential.
        self._numerator_bounds: dict[_Quotient, Range] = {}

    def variable(self, value: ir.Value, low: int, high: int, positional: bool = False) -> Affine:
        if isinstance(value, ir.Const):
            return Affine((), int(value.value))
        if low == high and not positional:
            return Affine((), low)
        return Affine(((self._add(_Variable(value, (low, high)), positional), 1),))

    def _add(self, atom: _Variable | _Quotient, positional: bool) -> int:
        if positional:
            self._positional.add(len(self._atoms))
        self._atoms.append(atom)
        return len(self._atoms) - 1

    def bounds(self, index: Affine) -> Range:
        if not index.terms:
            return index.constant, index.constant
        terms, factor = index.primitive()
        if len(terms) > 1:
            parts = [self.bounds(Affine((term,))) for term in terms]
            found = sum(low for low, _ in parts), sum(high for _, high in parts)
        elif isinstance(atom := self._atoms[terms[0][0]], _Variable):
            found = atom.bounds
        else:
            if atom not in self._numerator_bounds:
                self._numerator_bounds[atom] = self.bounds(atom.numerator)
            low, high = self._numerator_bounds[atom]
            found = low // atom.divisor, high // atom.divisor
        for facts in (self._facts, self._assumed or {}, *self._local_facts):
            found = _intersect(found, facts.get(terms, found))
        low, high = found if factor > 0 else found[::-1]
        return low * factor + index.constant, high * factor + index.constant

    def divmod(self, index: Affine, divisor: int) -> tuple[Affine, Affine]:
        whole = Affine(
            tuple([(atom, factor // divisor) for atom, factor in index.terms if factor % divisor == 0])
        )
        rest = Affine(tuple([term for term in index.terms if term[1] % divisor]), index.constant)
        low, high = self.bounds(rest)
        if low // divisor == high // divisor:
            return whole + low // divisor, rest + -(low // divisor) * divisor
        # Multiples of the divisor leave the numerator, or its coefficients would grow with each division.
        multiples = Affine(tuple([(atom, n // divisor) for atom, n in rest.terms if abs(n) > divisor]))
        rest += multiples * -divisor
        carry, constant = divmod(rest.constant, divisor)
        common = math.gcd(divisor, *(factor for _, factor in rest.terms))
        terms = tuple([(atom, factor // common) for atom, factor in rest.terms])
        atom = _Quotient(Affine(terms, constant // common), divisor // common)
        if atom not in self._quotients:
            self._quotients[atom] = self._add(atom, self._is_positional(rest))
        quotient = Affine(((self._quotients[atom], 1),), carry)
        remainder = rest + quotient * -divisor
        self._record(Interval(remainder, 0, divisor - 1), self._facts)
        return whole + multiples + quotient, remainder

    def coordinates(self, flat: Affine, shape: Shape) -> list[Affine]:
        found = []
        for extent in shape[:0:-1]:
            flat, coordinate = self.divmod(flat, extent)
            found.append(coordinate)
        return [flat, *found[::-1]] if shape else []

    def equate(self, whole: Affine, value: ir.Value) -> None:
        """Gives a value to be emitted in place of a sum, whose last atom has the coefficient 1."""
        self._wholes.append((whole, self.variable(value, *self.bounds(whole)) + whole * -1))

    def opaque(self, index: Affine) -> Affine:
        """The index as one atom. A remainder's terms would mix with others', and no later division cancel."""
        if len(index.terms) < 2:
            return index
        terms, factor = index.primitive()
        whole = Affine(terms)

        def make() -> Affine:
            return self.variable(self.bounded(whole), *self.bounds(whole), self._is_positional(whole))

        return ir.current().remember(("opaque", terms), make) * factor + index.constant

    def emit(self, index: Affine) -> ir.Value:
        """The index as an int64. A shift by whole rows is added to the row, so stencils share code."""
        for whole, difference in self._wholes:
            factor = dict(index.terms).get(whole.terms[-1][0], 0)
            index += difference * factor if set((whole * factor).terms) <= set(index.terms) else 0
        total: ir.Value = ir.const(0, INT64)
        constant = index.constant
        for atom, factor in sorted(index.terms, key=lambda term: -abs(term[1])):
            value = self._emit_atom(atom)
            if (
                self.shares_rows
                and abs(factor) > 16
                and 0 < abs(shift := round(constant / factor)) <= _FARTHEST_ROW
            ):
                value, constant = value + self.number(shift), constant - shift * factor
            total = total + value * self.number(factor)
        return total + self.number(constant)

    def bounded(self, index: Affine) -> ir.Value:
        """The index as an int64 whose range the IR knows too."""
        return ir.assume(self.emit(index), *self.bounds(index))

    def _emit_atom(self, number: int) -> ir.Value:
        atom = self._atoms[number]
        if isinstance(atom, _Variable):
            return atom.value
        return ir.current().remember(atom, lambda: self.bounded(atom.numerator) // self.number(atom.divisor))

    def opposites(self, intervals: Sequence[Interval]) -> Iterator[Interval]:
        """What lies outside each, where that is an interval too."""
        for index, low, high in intervals:
            least, most = self.bounds(index)
            if low <= least and high < most:
                yield Interval(index, high + 1, most)
            elif least < low and most <= high:
                yield Interval(index, least, low - 1)

    def test(self, intervals: Sequence[Interval]) -> ir.Value:
        """Whether all of the intervals hold. In an interior, the likely answer is assumed where it can be."""
        if self._assumed is not None:
            if any(map(self._assume_if_likely, self.opposites(intervals))):
                return ir.const(False, BOOL)
            for interval in intervals:
                self._assume_if_likely(interval)
        result: ir.Value = ir.const(True, BOOL)
        for index, low, high in intervals:
            least, most = self.bounds(index)
            if most < low or least > high or low > high:
                return ir.const(False, BOOL)
            if least < low:
                result &= self.emit(index) >= self.number(low)
            if most > high:
                result &= self.emit(index) <= self.number(high)
        return result

    @contextmanager
    def given(self, intervals: Sequence[Interval]) -> Iterator[None]:
        """For code that runs only where the intervals hold."""
        self._local_facts.append({})
        for interval in intervals:
            self._record(interval, self._local_facts[-1])
        yield
        self._local_facts.pop()
        self._numerator_bounds.clear()

    @contextmanager
    def before_given(self, count: int = 1) -> Iterator[None]:
        """For code that goes ahead of so many of the innermost `given`."""
        self._local_facts, facts = self._local_facts[:-count], self._local_facts[-count:]
        self._numerator_bounds.clear()
        yield
        self._local_facts += facts
        self._numerator_bounds.clear()

    def holds_from_start(self, interval: Interval) -> bool:
        """Whether it is sure to hold, of a value that is known before a thread's work starts."""
        return self._overhang(interval) == 0 and self._is_positional(interval.value)

    def holds_in_all_lanes(self, interval: Interval) -> bool:
        """Whether it holds even for the lanes that have failed a test, while `testing`."""
        if not (self._tested and self._local_facts):
            return False
        with self.before_given(len(self._local_facts)):
            return self.holds_from_start(interval)

    def fails_only_at_edge(self, interval: Interval) -> bool:
        """Whether it holds in an interior, but for the first or the last column."""
        is_across = any(atom in self._across for atom, _ in interval.value.terms)
        return self._overhang(interval) <= (1 if is_across and self._is_likely(interval) else 0)

    def _is_likely(self, interval: Interval) -> bool:
        least, most = self.bounds(interval.value)
        low, high = _intersect((least, most), interval[1:])
        return high - low + 1 >= _INTERIOR_SHARE * (most - least + 1)

    def _overhang(self, interval: Interval) -> int:
        least, most = self.bounds(interval.value)
        return max(interval.low - least, most - interval.high, 0)

    @contextmanager
    def interior(self, across: Affine | None) -> Iterator[list[Interval]]:
        """For code that may assume its tests' likely answers. Afterwards the list has what it assumed.

        A test of the coordinate `across` that fails only at the edge is still made: that is cheaper than
        sending a thread of a team the long way while the others wait.
        """
        self._assumed, self._across = {}, {atom for atom, _ in across.terms} if across else set()
        conditions: list[Interval] = []
        yield conditions
        conditions += [Interval(Affine(terms), *bounds) for terms, bounds in self._assumed.items()]
        self._assumed, self._across = None, set()
        self._numerator_bounds.clear()

    @contextmanager
    def testing(self, coordinates: Sequence[Affine]) -> Iterator[None]:
        """For code in an interior that assumes nothing of a coordinate: its edges may be any width."""
        self._tested = coordinates
        yield
        self._tested = ()

    def tests_of(self, assumed: Sequence[Interval]) -> list[ir.Value]:
        """What must be true for an interior to run."""
        tests: list[ir.Value] = []
        for index, low, high in assumed:
            least, most = self.bounds(index)
            tests += [self.emit(index) >= self.number(low)] if low > least else []
            tests += [self.emit(index) <= self.number(high)] if high < most else []
        return tests

    def guard_of(self, assumed: Sequence[Interval]) -> ir.Value:
        """All those tests as one."""
        guard: ir.Value = ir.const(True, BOOL)
        for test in self.tests_of(assumed):
            guard &= test
        return guard

    def _assume_if_likely(self, interval: Interval) -> bool:
        if not (self._is_likely(interval) and self._is_positional(interval.value)):
            return False
        if not self._overhang(interval):
            return True
        if self.fails_only_at_edge(interval) or any(self.depends_on(interval.value, x) for x in self._tested):
            return False
        assert self._assumed is not None
        self._record(interval, self._assumed)
        return True

    def depends_on(self, index: Affine, variable: Affine) -> bool:
        return any(
            self.depends_on(atom.numerator, variable)
            if isinstance(atom := self._atoms[number], _Quotient)
            else number == variable.terms[0][0]
            for number, _ in index.terms
        )

    def _is_positional(self, index: Affine) -> bool:
        return all(atom in self._positional for atom, _ in index.terms)

    def _record(self, interval: Interval, facts: dict[Terms, Range]) -> None:
        index, low, high = interval
        if index.terms:
            terms, factor = index.primitive()
            ends = low - index.constant, high - index.constant
            low, high = ends if factor > 0 else ends[::-1]
            bounds = -(-low // factor), high // factor
            self._numerator_bounds.clear()
            facts[terms] = _intersect(bounds, facts.get(terms, bounds))
