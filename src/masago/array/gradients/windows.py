"""The transpose of a window's reads, which is a stencil that reads at the opposite offsets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from masago import ir
from masago.array.gradients import views
from masago.array.gradients.terms import Formula, Term, read_at
from masago.autodiff.derivatives import chain
from masago.graph import Access, Boundary, Shape, View

if TYPE_CHECKING:
    from masago.array.gradients.routines import RoutineSweep


class Scaled(NamedTuple):
    """The cotangent of a read: a term times a number."""

    term: Term
    factor: ir.Value


def _gathered(shape: Shape, origin: Shape, boundary: Boundary, reads: dict[Shape, Scaled]) -> Term:
    """The sum of the cotangents. Those that are scaled alike are summed first."""
    reach = [(min(0, -max(along)), max(0, -min(along))) for along in zip(*reads, strict=True)]
    formula = Formula(shape, origin if any(origin) else None, reach)
    windows = {term: formula.window(term, boundary) for term in dict.fromkeys(x.term for x in reads.values())}
    alike: dict[Scaled, list[ir.Value]] = defaultdict(list)
    with formula.builder:
        for offsets, x in reads.items():
            alike[x].append(read_at(windows[x.term], tuple(-k for k in offsets), x.term.dtype))
        sums = {x: sum(rest, first) for x, (first, *rest) in alike.items()}
        first, *rest = [chain(ir.cast(total, x.factor.dtype), x.factor) for x, total in sums.items()]
        total = sum(rest, first)
    return formula.terms([total])[0]


def pull_window(
    outer: RoutineSweep,
    array: Term,
    access: Access,
    fill: ir.Value | None,
    origin: Shape,
    reads: dict[Shape, Scaled],
) -> None:
    shape, boundary = next(iter(reads.values())).term.shape, access.boundary
    assert boundary
    if fill not in outer.active and (boundary == "constant" or (boundary == "wrap" and shape == array.shape)):
        outer.add_read(array, _gathered(array.shape, tuple(-x for x in origin), boundary, reads))
        return
    # First the cotangent of the padded array that the window reads, whose margins then go to their sources.
    margins = [
        (max(0, -start - min(along)), max(0, start + max(along) + length - extent))
        for along, start, length, extent in zip(
            zip(*reads, strict=True), origin, shape, array.shape, strict=True
        )
    ]
    padded = tuple(extent + sum(pair) for extent, pair in zip(array.shape, margins, strict=True))
    start = tuple(-x - before for x, (before, _) in zip(origin, margins, strict=True))
    total = _gathered(padded, start, "constant", reads)
    for axis, margin in enumerate(margins):
        (before, after), extent = margin, array.shape[axis]
        folded = total.seen(views.along(total.view, axis, before, extent, 1))
        if fill is not None:
            for first, length in ((0, before), (before + extent, after)):
                if length:
                    outer.add_sum(fill, total.seen(views.along(total.view, axis, first, length, 1)))
        elif any(margin):
            places, base = np.pad(np.arange(extent), margin, boundary).tolist(), View.whole(folded.shape)
            for low, high in ((0, before), (before + extent, len(places))):
                for first, length, step in _runs(places, low, high):
                    part = total.seen(views.along(total.view, axis, first, length, 1))
                    into = views.along(base, axis, places[first], length, step)
                    folded = folded + views.added(None, into, None, part).reshape(base.shape)
        total = folded
    outer.add_read(array, total)


def _runs(places: Sequence[int], first: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Cuts a part of the places into evenly spaced runs: where each starts, its length and its step."""
    while first < end:
        step, length = places[first + 1] - places[first] if first + 1 < end else 1, 1
        while first + length < end and places[first + length] == places[first] + step * length:
            length += 1
        yield first, length, step
        first += length
