"""Finds the loops that go through a stencil's offsets. Unrolled, their slices are fixed reads, and fuse."""

from __future__ import annotations

from typing import Any

from masago import ir
from masago.array.jit import polynomials
from masago.frontend.context import refuse
from masago.frontend.scalars import compute, lower, pin
from masago.frontend.spans import length
from masago.frontend.tables import Slice
from masago.frontend.values import OrNone, Scalar
from masago.schedule.shifts import MAX_REACH


def unroll_if_shifted(part: Slice, step: int, extent: int) -> None:
    """Refuses, and so has the loop unrolled, if the slice is nearly all of its axis in every trip."""
    loop, ends = None, []
    for given in (part.start, part.stop):
        end = given.value if isinstance(given, OrNone) else given
        if not isinstance(end, Scalar):
            ends += [end, end]
        elif isinstance(known := lower(end), ir.Const):
            ends += [int(known.value)] * 2
        elif found := polynomials.at_the_ends(end):
            loop, *values = found
            ends += values
        else:
            return
    if loop is None or step != 1:
        return
    defaults = 0, 0, extent, extent
    numbers: list[Any] = [
        default if end is None else end for end, default in zip(ends, defaults, strict=True)
    ]
    if pin(compute(_is_shifted, (*numbers, length(loop), extent)), "A slice"):
        raise refuse("This loop goes through a stencil's offsets.", "Loop over a tuple of them.")


def _is_shifted(first: int, last: int, first_stop: int, last_stop: int, trips: int, extent: int) -> bool:
    size, other = (
        len(range(extent)[x : stop or None]) for x, stop in ((first, first_stop), (last, last_stop))
    )
    return size == other and extent - size < min(size, 2 * MAX_REACH + 1) and trips <= 2 * MAX_REACH + 1
