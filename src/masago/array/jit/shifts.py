"""Finds the loops that go through a stencil's offsets. Unrolled, their slices are fixed reads, and fuse.

Either way the result is the same, so the choice is made with the numbers of this call, and has no guard.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from masago import ir
from masago.array.jit.inputs import inputs
from masago.array.parts import EDGE
from masago.frontend.context import MAX_UNROLLING, current, refuse
from masago.frontend.scalars import lower
from masago.frontend.tables import Slice
from masago.frontend.values import HostNumber, OrNone, Scalar
from masago.schedule.shifts import MAX_REACH

Formula: TypeAlias = Callable[[dict[ir.Value, int]], Any]

_WIDEST = 2 * MAX_REACH + 1
_MOST_LAYERS = 8  # of ghost cells, or of a sponge
_FOLDS: dict[str, Callable[..., Any]] = {name: op.fold for name, op in ir.OPS.items() if op.fold} | {
    "cast": int,
    "select": lambda test, a, b: a if test else b,
    "quot": lambda a, b: math.trunc(a / b),
    "rem": lambda a, b: int(math.fmod(a, b)),
}


def is_boundary(index: int, extent: int) -> bool:
    layers = min(max(extent // _MOST_LAYERS, EDGE), _MOST_LAYERS)
    return -extent <= index < extent and not layers <= index % extent < extent - layers


def unroll_if_shifted(part: Slice, step: int, extent: int) -> None:
    """Refuses, and so has the loop unrolled, if the slice is nearly all of its axis in every trip."""

    def is_shifted(start: int | None, stop: int | None) -> bool:
        covered = len(range(extent)[start:stop:step]) * abs(step)
        return extent - covered < min(covered, _WIDEST)

    if _holds_in_every_trip(is_shifted, (part.start, part.stop)):
        raise refuse("This loop goes through a stencil's offsets.", "Loop over a tuple of them.")


def unroll_if_boundary(index: Scalar, extent: int) -> None:
    """The same, for a loop within the time steps that goes through the rows at an end of a long axis."""
    is_likely = current().loops > 1 and extent > _WIDEST
    if is_likely and _holds_in_every_trip(lambda place: is_boundary(place, extent), (index,)):
        raise refuse("This loop goes through the layers of a boundary.", "Loop over a tuple of them.")


def _holds_in_every_trip(test: Callable[..., bool], numbers: Sequence[Any]) -> bool:
    """False unless the counters of short loops are all that the host lacks to know the numbers."""
    formulas = _Formulas()
    try:
        found = [*map(formulas.of_number, numbers)]
        counts = [*map(len, formulas.loops.values())]
        if (
            not counts
            or max(counts) > _WIDEST
            or not 0 < math.prod(counts) * current().copies <= MAX_UNROLLING
        ):
            return False
        trips = (
            dict(zip(formulas.loops, x, strict=True)) for x in itertools.product(*formulas.loops.values())
        )
        return all(test(*(formula(trip) for formula in found)) for trip in trips)
    except (LookupError, ArithmeticError, ValueError):  # it comes from the data, or fails in some trip
        return False


class _Formulas:
    """Numbers as functions of the loops' counters."""

    def __init__(self) -> None:
        self.loops: dict[ir.Value, range] = {}
        self._left = 200  # a number that takes more operations is no offset

    def of_number(self, number: Any) -> Formula:
        if isinstance(number, OrNone):
            present, value = map(self.of_number, (number.present, number.value))
            return lambda trip: value(trip) if present(trip) else None
        return self._of(lower(number)) if isinstance(number, Scalar) else lambda trip: _example(number)

    def _of(self, value: ir.Value) -> Formula:
        self._left -= 1
        if isinstance(value, ir.Const):
            return lambda trip: value.value
        if value in inputs().numbers:
            return self.of_number(inputs().numbers[value])
        if span := current().counters.get(value):
            self.loops[value] = range(*map(_example, (span.start, span.stop, span.step)))
            return operator.itemgetter(value)
        if value in inputs().lookups:
            element, place = inputs().lookups[value]
            at = self.of_number(place)
            return lambda trip: element(at(trip)).item()
        instr = ir.current().definition(value)
        if instr is None or value.dtype.kind == "f" or self._left < 0:
            raise LookupError
        fold, operands = _FOLDS[instr.op], [*map(self._of, instr.args)]
        return lambda trip: fold(*(operand(trip) for operand in operands))


def _example(number: Any) -> Any:
    return number.example if isinstance(number, HostNumber) else number
