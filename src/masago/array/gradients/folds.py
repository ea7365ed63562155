"""The rules for products, reductions and scans."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

from masago import ir
from masago.array import products, reductions, scans
from masago.array.gradients import views
from masago.array.gradients.terms import Formula, Term, elementwise, on_arrays, summed, whole
from masago.autodiff.derivatives import CHOICES, is_chosen
from masago.graph import Call, Product, Reduce, Scan, View
from masago.graph.routines import Compute
from masago.ir.dtypes import FLOAT16, FLOAT32

if TYPE_CHECKING:
    from masago.array.gradients.routines import RoutineSweep


def _spread(term: Term, operation: Reduce) -> Term:
    """A term with an element for each result, repeated along the axes that are folded."""
    shape = operation.source_shape
    term = term.reshape(tuple(1 if axis in operation.axes else n for axis, n in enumerate(shape)))
    return term.seen(term.view.broadcast(shape))


def _operands(instr: Compute, operation: Call) -> list[Term]:
    return [Term(x, access.view) for x, access in zip(instr.operands, operation.accesses, strict=True)]


def pull_product(sweep: RoutineSweep, instr: Compute, operation: Product) -> None:
    """Each operand gets one product, which lies in memory as the operand does."""
    cotangent, operands = _spread(sweep.cotangents[instr.results[0]], operation), _operands(instr, operation)
    labels = range(len(operation.source_shape))
    for own, other in zip(operands, reversed(operands), strict=True):
        if own.value in sweep.active:
            kept = views.in_memory_order(own.view)
            pair = (other, cotangent) if kept and cotangent.view.strides[kept[-1]] else (cotangent, other)
            found = on_arrays(lambda a, b, kept=kept: products.contract(a, labels, b, labels, kept), *pair)
            sweep.add_read(own.seen(own.view.permute(kept)), found)


def _only_op(operation: Call) -> str | None:
    """The operation of a function that is just one, which commutes."""
    if reductions.commutative_identity(operation.function) is None:
        return None
    return cast(ir.Apply, operation.function.body.instrs[0]).op


def pull_reduce(sweep: RoutineSweep, instr: Compute, operation: Reduce) -> None:
    op = _only_op(operation)
    if op != "add" and op not in CHOICES:
        sweep.pull_instead(instr, lambda: _as_tree(instr, operation))
        return
    (operand,), cotangent = _operands(instr, operation), sweep.cotangents[instr.results[0]]
    if op == "add":
        sweep.add_read(operand, _spread(cotangent, operation))
        return
    best = _spread(whole(instr.results[0], operation.shape), operation)
    counted = FLOAT32 if operand.dtype is FLOAT16 else operand.dtype
    ties = summed(elementwise(lambda x, y: ir.cast(is_chosen(x, y), counted), operand, best), operation.axes)
    share = elementwise(
        lambda g, n: ir.cast(ir.cast(g, counted) / n, g.dtype), cotangent.reshape(ties.shape), ties
    )
    spread = _spread(share, operation)
    sweep.add_read(
        operand, elementwise(lambda x, y, g: ir.select(is_chosen(x, y), g, 0), operand, best, spread)
    )


def _combined(instr: Compute, operation: Call, left: list[Term], right: list[Term]) -> list[Term]:
    """The function of a fold, as a map over pairs."""
    formula, function = Formula(left[0].shape), operation.function
    for table in _operands(instr, operation)[operation.element_count :]:
        formula.table(table)
    with formula.builder:
        args = [*map(formula.element, left + right), *instr.numbers]
        results = ir.Rewriter(zip(function.params, args, strict=True)).inline(function.body)
    return formula.terms(results)


def _as_tree(instr: Compute, operation: Reduce) -> list[ir.Value]:
    """The same fold as maps, each of which joins neighbours. That serves for any associative function."""
    rank = len(operation.source_shape)
    order = (*(axis for axis in range(rank) if axis not in operation.axes), *operation.axes)
    length = math.prod(operation.source_shape[axis] for axis in operation.axes)
    operands = _operands(instr, operation)[: operation.element_count]
    level = [x.seen(x.view.permute(order)).reshape((operation.size, length)) for x in operands]

    def part(start: int, count: int, step: int) -> list[Term]:
        return [x.seen(views.along(x.view, 1, start, count, step)) for x in level]

    tail: list[Term] = []  # the fold of the elements that have had no neighbour
    while length:
        if length % 2:
            last = part(length - 1, 1, 1)
            tail = _combined(instr, operation, last, tail) if tail else last
        length //= 2
        if length:
            level = _combined(instr, operation, part(0, length, 2), part(1, length, 2))
    return [tail[call.output].stored() for call in instr.operations if isinstance(call, Reduce)]


def pull_scan(sweep: RoutineSweep, instr: Compute, scan: Scan) -> None:
    if _only_op(scan) != "add":
        sweep.pull_instead(instr, lambda: _by_doubling(instr, scan))
        return

    def backwards(term: Term) -> Term:
        return term.seen(views.flipped(term.view, [scan.axis]))

    cotangent = backwards(sweep.cotangents[instr.results[0]].reshape(scan.shape))
    totals = on_arrays(lambda a: scans.cumsum(a, scan.axis), cotangent)
    sweep.add_read(_operands(instr, scan)[0], backwards(totals))


def _by_doubling(instr: Compute, scan: Scan) -> list[ir.Value]:
    """The same scan as maps, each of which joins the totals that lie twice as far apart as the last one's."""
    level, axis, length = _operands(instr, scan)[: scan.element_count], scan.axis, scan.shape[scan.axis]
    for power in range((length - 1).bit_length()):
        distance = 1 << power
        left, right = (
            [x.seen(views.along(x.view, axis, start, length - distance, 1)) for x in level]
            for start in (0, distance)
        )
        region = views.along(View.whole(scan.shape), axis, distance, length - distance, 1)
        totals = _combined(instr, scan, left, right)
        level = [
            views.with_part(x, region, None, new).reshape(scan.shape)
            for x, new in zip(level, totals, strict=True)
        ]
    return [level[call.output].stored() for call in instr.operations if isinstance(call, Scan)]
