"""The rule for a map: the sweep through its function, and then the transposes of its reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from masago import ir
from masago.array.gradients import indexed, views
from masago.array.gradients.terms import Formula, Term, whole
from masago.autodiff.elements import ElementSweep, Sources
from masago.graph import Access, Boundary, Map, Shape, View
from masago.graph.routines import Compute
from masago.ir.dtypes import INT64

if TYPE_CHECKING:
    from masago.array.gradients.routines import RoutineSweep


def _read(source: int, place: Shape, like: Term) -> ir.Value:
    return ir.add(ir.Read(tuple(ir.const(x, INT64) for x in place), (ir.Value(like.dtype),), source))[0]


def pull_map(outer: RoutineSweep, instr: Compute, operation: Map) -> None:
    function, shape, count = operation.function, operation.shape, operation.element_count
    operands = [Term(x, access.view) for x, access in zip(instr.operands, operation.accesses, strict=True)]
    arrays, accesses, numbers = operands[count:], operation.accesses[count:], list(instr.numbers)
    fills = [numbers.pop() if access.boundary == "constant" else None for access in reversed(accesses)][::-1]

    formula = Formula(shape, operation.origin, operation.reach)
    elements = {formula.element(term): term for term in operands[:count]}
    for term, access, fill in zip(arrays, accesses, fills, strict=True):
        formula.window(term, access.boundary, fill)
    sources = Sources(
        sum(access.kind == "window" for access in accesses),
        operation.reach,
        {k for k, term in enumerate(arrays) if term.value in outer.active or fills[k] in outer.active},
    )
    varying = [x for x in dict.fromkeys(numbers) if x in outer.active]
    sweep = ElementSweep(
        {*varying, *(x for x, term in elements.items() if term.value in outer.active)}, sources
    )
    cotangents = {x: outer.cotangents[x].reshape(shape) for x in instr.results if x in outer.cotangents}
    with formula.builder:
        for read in function.body.walk():
            if isinstance(read, ir.Read) and sources.is_active(read):
                for place in sources.places(read):
                    if (read.source, place) not in sources.fixed:
                        sources.fixed[read.source, place] = _read(read.source, place, arrays[read.source])
        sweep.active.update(sources.fixed.values())
        args = [*map(formula.element, operands[:count]), *formula.index * operation.indexed, *numbers]
        body = sweep.replay(function.body, zip(function.params, args, strict=True))
        seeds: list[ir.Value | None] = [None] * len(body.yields)
        for result, call in zip(instr.results, instr.operations, strict=True):
            assert isinstance(call, Map)
            sweep.stored[body.yields[call.output]] = formula.element(whole(result, shape))
            if result in cotangents:
                seeds[call.output] = formula.element(cotangents[result])
        sweep.back_through(body, seeds)
    gathers = [
        (arrays[source], (cotangent, *indexed.keys_of(formula, arrays[source], index)))
        for source, (cotangent, *index) in sweep.gathered
    ]
    inputs = [x for x in (*elements, *varying, *sources.fixed.values()) if x in sweep.cotangents]
    wanted = [*(sweep.cotangents[x] for x in inputs), *(x for _, values in gathers for x in values)]
    terms = dict(zip(wanted, formula.terms(wanted), strict=True))
    found = {x: terms[sweep.cotangents[x]] for x in inputs}
    for value in inputs:
        if value in elements:
            outer.add_read(elements[value], found[value])
        elif value in varying:
            outer.add_sum(value, found[value])
    for source, (array, access) in enumerate(zip(arrays, accesses, strict=True)):
        reads = {place: found[x] for (k, place), x in sources.fixed.items() if k == source and x in found}
        if access.kind == "window" and reads:
            _pull_window(outer, array, access, fills[source], operation.origin or (0,) * len(shape), reads)
        for place, cotangent in reads.items() if access.kind == "table" else ():
            offset = array.view.offset + sum(map(int.__mul__, place, array.view.strides))
            outer.add_read(array.seen(View((), (), offset, array.view.base_size).broadcast(shape)), cotangent)
    for table, (value, *keys) in gathers:
        indexed.pull_gather(outer, table, terms[value], [terms[key] for key in keys])


def _gathered(shape: Shape, origin: Shape, boundary: Boundary, reads: dict[Shape, Term]) -> Term:
    """The stencil that sums the cotangents of a window's reads, each from the opposite offset."""
    reach = [(min(0, -max(along)), max(0, -min(along))) for along in zip(*reads, strict=True)]
    formula = Formula(shape, origin if any(origin) else None, reach)
    windows = {term: formula.window(term, boundary) for term in dict.fromkeys(reads.values())}
    with formula.builder:
        first, *rest = [_read(windows[x], tuple(-k for k in offsets), x) for offsets, x in reads.items()]
        total = sum(rest, first)
    return formula.terms([total])[0]


def _pull_window(
    outer: RoutineSweep,
    array: Term,
    access: Access,
    fill: ir.Value | None,
    origin: Shape,
    reads: dict[Shape, Term],
) -> None:
    shape, boundary = next(iter(reads.values())).shape, access.boundary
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
