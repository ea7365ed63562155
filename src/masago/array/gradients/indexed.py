"""The rules for writes at indices and for sorts, and the transpose of a read at indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from masago import ir
from masago.array import creation, gathering, scattering, sorting
from masago.array.core import Array
from masago.array.gradients import views
from masago.array.gradients.terms import Formula, Term, elementwise, on_arrays, whole, zeros
from masago.autodiff.derivatives import CHOICES, is_chosen
from masago.autodiff.elements import Unsupported
from masago.graph import Scatter, Sort, View
from masago.graph.routines import Compute
from masago.ir.dtypes import INT32

if TYPE_CHECKING:
    from masago.array.gradients.routines import RoutineSweep


def keys_of(formula: Formula, table: Term, index: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """The indices of a read, but for the last ones that only run through a row, which is scattered whole."""
    count, rank = 0, len(formula.shape)
    while (
        count < min(len(index) - 1, rank)
        and index[~count] is formula.index[~count]
        and table.shape[~count] == formula.shape[~count]
        and not formula.origin
        and not formula.varies(index[:~count], range(rank - count - 1, rank))
    ):
        count += 1
    return index[: len(index) - count]


def pull_gather(sweep: RoutineSweep, table: Term, cotangent: Term, keys: Sequence[Term]) -> None:
    axes = range(len(cotangent.shape) - (len(table.shape) - len(keys)))
    keys = [key.seen(key.view.permute(tuple(axes))) for key in keys]
    old = sweep.cotangents.pop(table.value, None) if table.view.is_whole else None
    base = old.reshape(table.shape) if old else zeros(table.shape, table.dtype)
    sweep.add_read(table, views.scattered(base, keys, cotangent))


def _rows(table: Term, keys: Term) -> Term:
    return on_arrays(gathering.get_item, table, keys)


def pull_scatter(sweep: RoutineSweep, instr: Compute, scatter: Scatter) -> None:
    (old, new, places), offset = instr.args[:3], instr.args[-1]
    rows, row, total = scatter.rows, scatter.row, sweep.total(instr.results[0])
    view = View(rows.shape + row.shape, rows.strides + row.strides, 0, rows.base_size)
    keys, written = whole(places, (scatter.count,)), whole(new, (scatter.count, row.size))

    def by_rows(array: ir.Value) -> Term:
        return views.part_of(array, view, offset).reshape((rows.size, row.size))

    cotangent = by_rows(total)
    op = (
        next((x.op for x in scatter.combine.body.instrs if isinstance(x, ir.Apply)), "")
        if scatter.combine
        else None
    )
    if op == "add":
        sweep.add(new, _rows(cotangent, keys))
        sweep.add(old, whole(total, scatter.shape))
        return
    # Which of the new elements, and of the old ones, are in the result.
    if op is None:
        numbers = on_arrays(lambda keys: creation.arange(1, keys.size + 1, dtype=INT32), keys)
        last = on_arrays(_assigned, zeros((rows.size,), INT32), keys, numbers)
        wins = _across(elementwise(lambda a, b: ir.emit("eq", a, b), _rows(last, keys), numbers), row.size)
        stays = _across(elementwise(lambda a: ir.emit("eq", a, 0), last), row.size)
    elif op in CHOICES:
        best = by_rows(instr.results[0])
        wins, stays = (
            elementwise(is_chosen, written, _rows(best, keys)),
            elementwise(is_chosen, by_rows(old), best),
        )
        ones = [elementwise(lambda x: ir.cast(x, INT32), x) for x in (stays, wins)]
        cotangent = elementwise(
            lambda g, n: g / ir.cast(n, g.dtype), cotangent, views.scattered(ones[0], [keys], ones[1])
        )
    else:
        raise Unsupported("there is no rule for `multiply.at`", "Use `add.at` on the logarithms.")
    sweep.add(new, elementwise(_where, wins, _rows(cotangent, keys)))
    sweep.add(
        old, views.with_part(whole(total, scatter.shape), view, offset, elementwise(_where, stays, cotangent))
    )


def _where(condition: ir.Value, cotangent: ir.Value) -> ir.Value:
    return ir.select(condition, cotangent, 0)


def _across(column: Term, width: int) -> Term:
    return column.seen(column.view._replace(shape=(*column.shape, width), strides=(*column.view.strides, 0)))


def _assigned(a: Array, keys: Array, values: Array) -> Array:
    a = a.copy()
    scattering.set_item(a, keys, values)
    return a


def pull_sort(sweep: RoutineSweep, instr: Compute, sort: Sort) -> None:
    def unsorted(a: Array, cotangent: Array) -> Array:
        result = creation.zeros_like(cotangent)
        scattering.put_along_axis(result, sorting.argsort(a, descending=sort.descending), cotangent, -1)
        return result

    operand = Term(instr.args[0], sort.accesses[0].view)
    sweep.add_read(
        operand, on_arrays(unsorted, operand, sweep.cotangents[instr.results[0]].reshape(sort.shape))
    )
