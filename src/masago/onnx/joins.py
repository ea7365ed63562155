"""Puts off a concatenation, while the operators after it can work on each piece.

A detector joins its heads, and then decodes them by slicing and joining again. Piece by piece, all of that is
elementwise, and fuses into the one kernel that writes the result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import masago as mg
from masago.onnx.operators import OPERATORS, Operator
from masago.onnx.operators.shapes import along, sliced_ranges

_MOST_PIECES = 8


class Joined:
    def __init__(self, pieces: Sequence[Any], axis: int) -> None:
        self.pieces, self.axis = pieces, axis
        ends = list(accumulate(x.shape[axis] for x in pieces))
        self.ranges = list(map(range, [0, *ends], ends))
        first = pieces[0]
        self.shape = (*first.shape[:axis], ends[-1], *first.shape[axis + 1 :])
        self.ndim, self.dtype = first.ndim, first.dtype
        self.size = sum(x.size for x in pieces)

    @cached_property
    def whole(self) -> Any:
        return OPERATORS["Concat"].function(mg, *map(whole, self.pieces), axis=self.axis)


def whole(value: Any) -> Any:
    return value.whole if isinstance(value, Joined) else value


def results(operator: Operator, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    joined = next((x for x in inputs if isinstance(x, Joined)), None)
    if joined and (columns := _cut(operator, inputs, attributes, joined)):
        found = [results(operator, pieces, attributes) for pieces in zip(*columns, strict=True)]
        return [Joined(pieces, joined.axis) for pieces in zip(*found, strict=True)]
    if joined and operator.name == "Slice":
        ranges = sliced_ranges(*inputs, **attributes)
        if list(ranges) == [joined.axis] and ranges[joined.axis] in joined.ranges:
            return [joined.pieces[joined.ranges.index(ranges[joined.axis])]]
    if operator.name == "Concat" and _can_wait(inputs, attributes["axis"]):
        return [Joined([*map(whole, inputs)], attributes["axis"] % inputs[0].ndim)]
    return operator.results(mg, map(whole, inputs), attributes)


def _can_wait(pieces: Sequence[Any], axis: int) -> bool:
    """Pieces that do not match are joined at once, for the error."""
    if not 1 < len(pieces) <= _MOST_PIECES or not all(-x.ndim <= axis < x.ndim for x in pieces):
        return False
    return len({(x.dtype, x.shape[:axis], x.shape[axis:][1:]) for x in pieces}) == 1


def _cut(
    operator: Operator, inputs: Sequence[Any], attributes: Mapping[str, Any], joined: Joined
) -> list[Sequence[Any]] | None:
    """Each input's part for each piece, if the operator can take them one at a time."""
    if not operator.mixes or {joined.axis, joined.axis - joined.ndim} & {
        *operator.mixes(*inputs, **attributes)
    }:
        return None
    columns: list[Sequence[Any]] = []
    for x in inputs:
        if isinstance(x, Joined):
            if (x.ndim, x.axis, x.ranges) != (joined.ndim, joined.axis, joined.ranges):
                return None
            columns.append(x.pieces)
        elif not isinstance(x, mg.Array) or (axis := joined.axis - joined.ndim + x.ndim) < 0:
            columns.append([x] * len(joined.pieces))
        elif x.ndim > joined.ndim:
            return None
        elif x.shape[axis] == joined.shape[joined.axis]:
            columns.append([along(x, axis, slice(part.start, part.stop)) for part in joined.ranges])
        elif x.shape[axis] == 1 and operator.name != "Concat":
            columns.append([x] * len(joined.pieces))
        else:
            return None
    return columns
