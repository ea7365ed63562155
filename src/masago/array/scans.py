"""Running totals along an axis, and the selection of elements by a mask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from masago import ir
from masago.array import calls, creation, interpreter, parallel, parts, reading, reductions
from masago.array.core import Array
from masago.array.late import staging
from masago.array.making import Rule, build, build_all, function_of
from masago.array.types import ArrayType, common_device, new_type
from masago.array.zipped import Operand, Zipped, assemble, leaves, transform
from masago.frontend.context import refuse
from masago.graph import Access, Compaction, Scan
from masago.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, Number, canonical
from masago.ir.ranges import NARROW
from masago.runtime import settings
from masago.schedule.tiling import power_above


@lru_cache(maxsize=1 << 12)
def _scan_rules(
    function: ir.Function, elements: tuple[ArrayType, ...], tables: tuple[ArrayType, ...], axis: int
) -> list[Rule]:
    shape, device = elements[0].shape, common_device(elements + tables)
    accesses = (*(Access("element", x.view) for x in elements), *(Access("table", x.view) for x in tables))
    commutes = reductions.commutative_identity(function) is not None
    return [
        Rule(Scan(shape, dtype, function, accesses, output, axis, commutes), new_type(shape, dtype, device))
        for output, dtype in enumerate(function.result_dtypes)
    ]


def running(
    function: ir.Function,
    elements: Sequence[Array],
    axis: int,
    numbers: tuple[Number, ...] = (),
    tables: Sequence[Array] = (),
) -> list[Array]:
    """Scans arrays of one shape together, with an associative function of 2k values to k."""
    elements = [parts.readable(x) for x in elements]
    types, table_types = tuple([x._type for x in elements]), tuple([x._type for x in tables])
    operands = tuple([x._cell[0] for x in (*elements, *tables)])
    return build_all(_scan_rules(function, types, table_types, axis), operands, numbers)


def _along(operand: Any, axis: Any) -> tuple[Any, int]:
    """With no axis, NumPy scans the flattened array."""
    if operand.ndim != 1 and (axis is None or not operand.ndim):
        operand = operand.reshape(-1)
    return operand, 0 if axis is None else normalize_axis_index(axis, operand.ndim)


def scan(function: Callable[..., Any], array: Any, axis: int | None = None) -> Any:
    """The running totals along an axis, or of the flattened array, with a function of two.

    The function must be associative, and need not be commutative. The first total is the first element.
    """
    (operand,), _ = parallel.inputs_of("scan", (array,), [])
    operand, axis = _along(operand, axis)
    if settings.current().choices.debug:
        return interpreter.scan(function, operand, axis)
    operand, call = parallel.settle_dtypes("scan", function, operand, [x.dtype for x in leaves(operand)])
    inputs = leaves(operand)
    tables, _ = calls.captured(call, inputs, None)
    return assemble(call.trace.result, iter(running(call.trace.function, inputs, axis, call.scalars, tables)))


def _accumulated(ufunc: np.ufunc, a: Any, axis: Any, dtype: Any, out: Any) -> Any:
    plain = type(a) is Array and out is None and (axis is None or type(axis) is int)
    rules, key = settings.in_force()[0].rules, (ufunc, "accumulate", a._type, axis, dtype) if plain else ()
    if plain and (rule := rules.get(key)):
        return build(rule, (a._cell[0],))
    x, axis = _along(creation.beside(a, ()), axis)
    dtype = reductions.total_dtype(ufunc, x.dtype, out) if dtype is None else canonical(dtype)
    working = FLOAT32 if dtype is FLOAT16 else dtype
    terms = x.astype(dtype, copy=False).astype(working, copy=False)
    (result,) = running(reductions.combiner(ufunc, working)[0], [terms], axis)
    node = result._cell[0]
    if plain and working is dtype and node.operands == (a._cell[0],):
        rules.keep(key, Rule(node.operation, result._type))  # one node did it all
    return reductions.finished(result.astype(dtype, copy=False), x, (), False, out)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """The running sums along an axis, or of the flattened array."""
    return _accumulated(np.add, a, axis, dtype, out)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """The running products along an axis, or of the flattened array."""
    return _accumulated(np.multiply, a, axis, dtype, out)


@lru_cache(maxsize=1 << 12)
def _compaction_rules(types: tuple[ArrayType, ...], room: int) -> list[Rule]:
    function = function_of("filter", [x.dtype for x in types], lambda _, *fields: fields)
    accesses, device = tuple(Access("element", x.view) for x in types), common_device(types)
    return [
        Rule(
            Compaction((room,), dtype, function, accesses, output, 0), new_type((room,), dtype, device), types
        )
        for output, dtype in enumerate(function.result_dtypes)
    ]


def selected(mask: Array, operand: Operand) -> Any:
    """On one axis and in C order, the elements where a bool array of the same shape is true."""
    if staging.get():
        raise refuse(
            "The length of this result depends on the data, and under `jit` every shape must be known.",
            "Keep the shape with `mg.where(mask, a, fill)`, or select outside the compiled function.",
        )
    total = reductions.sum(mask, dtype=INT32 if mask.size <= NARROW else INT64)
    reading.eval(mask, total)  # stored, so that the places are sure to agree with the count
    count = int(total)
    # The result is the start of a longer array, so that most new counts need no new plan.
    room = min(power_above(count), mask.size) if count else 0
    inputs = [parts.readable(_along(x, None)[0]) for x in (mask, *leaves(operand))]
    rules = _compaction_rules(tuple([x._type for x in inputs]), room)
    results = iter(build_all(rules, tuple([x._cell[0] for x in inputs])))
    return transform(operand, lambda _: next(results)[:count])


def filter(function: Callable[..., Any], array: Any) -> Any:
    """The elements for which the function is true, on one axis and in order. It waits for their number."""
    (operand,), _ = parallel.inputs_of("filter", (array,), [])
    mask = parallel.map(function, operand)
    if isinstance(mask, Zipped):
        raise TypeError("filter: the function must return one truth value, not a tuple")
    return selected(mask.astype(BOOL, copy=False), operand)
