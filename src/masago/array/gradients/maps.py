"""The rule for a map: the sweep through its function, and then the transposes of its reads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from masago import ir
from masago.array.gradients import indexed, windows
from masago.array.gradients.terms import Formula, Term, read_at, whole
from masago.autodiff.elements import ElementSweep, Sources
from masago.graph import Map, View
from masago.graph.routines import Compute

if TYPE_CHECKING:
    from masago.array.gradients.routines import RoutineSweep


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
                        sources.fixed[read.source, place] = read_at(read.source, place, read.results[0].dtype)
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
    # What depends only on a seed is linear in it, unless that array is one of the function's own as well.
    own = {*operands, *(whole(x, shape) for x in instr.results)}
    only_seeds = [term for term in cotangents.values() if term not in own]
    windowed = dict.fromkeys(sweep.cotangents[x] for x in sources.fixed.values() if x in found)
    scaled = {
        x: windows.Scaled(*formula.as_multiple(x, only_seeds) or (terms[x], ir.const(1, x.dtype)))
        for x in windowed
    }
    for value in inputs:
        if value in elements:
            outer.add_read(elements[value], found[value])
        elif value in varying:
            outer.add_sum(value, found[value])
    for source, (array, access) in enumerate(zip(arrays, accesses, strict=True)):
        reads = {place: x for (k, place), x in sources.fixed.items() if k == source and x in found}
        if access.kind == "window" and reads:
            pulled = {place: scaled[sweep.cotangents[x]] for place, x in reads.items()}
            windows.pull_window(
                outer, array, access, fills[source], operation.origin or (0,) * len(shape), pulled
            )
        for place, value in reads.items() if access.kind == "table" else ():
            offset = array.view.offset + sum(map(int.__mul__, place, array.view.strides))
            outer.add_read(
                array.seen(View((), (), offset, array.view.base_size).broadcast(shape)), found[value]
            )
    for table, (value, *keys) in gathers:
        indexed.pull_gather(outer, table, terms[value], [terms[key] for key in keys])
