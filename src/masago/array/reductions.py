"""NumPy's reductions along any axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from masago import ir
from masago.array import creation, elementwise, indexing, parts
from masago.array.core import Array
from masago.array.making import Rule, build, build_all, function_of
from masago.array.types import ArrayType, common_device, float_dtype, new_type
from masago.device import Device
from masago.frontend import ufuncs
from masago.graph import Access, Reduce, Shape
from masago.ir.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    LIMITS,
    UINT64,
    DType,
    Number,
    canonical,
)
from masago.runtime.settings import in_force


def reduced_axes(a: Array, axis: Any) -> Shape:
    if axis is None or (not a.ndim and axis in (0, -1)):
        return tuple(range(a.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, a.ndim)))


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def count(a: Array, axes: Shape) -> int:
    return math.prod(a.shape[axis] for axis in axes)


def identity_of(op: str, dtype: DType) -> Number | None:
    """The identity of an IR operation that is associative and commutative; of any other, None."""
    low, high = LIMITS.get(dtype, (-math.inf, math.inf))
    identities = {"add": 0, "or": 0, "xor": 0, "mul": 1, "and": -1 if low else high}
    return (identities | {"max": low, "maximum": low, "min": high, "minimum": high}).get(op)


@lru_cache(maxsize=1 << 12)
def _rules(
    function: ir.Function,
    elements: tuple[ArrayType, ...],
    tables: tuple[ArrayType, ...],
    axes: Shape,
    identity: tuple[Number, ...] | None,
    device: Device | None,
) -> list[Rule]:
    views = [x.view for x in elements]
    shape = kept_shape(views[0].shape, axes)
    if identity is not None:
        # The order is free, so the axes are visited as they lie in memory, if the result's stay in order.
        order = tuple(sorted(range(len(views[0].shape)), key=lambda axis: -abs(views[0].strides[axis])))
        kept = [axis for axis in order if axis not in axes]
        if views[0].is_transposed and kept == sorted(kept):
            views, axes = [view.permute(order) for view in views], tuple(sorted(map(order.index, axes)))
    accesses = (*(Access("element", view) for view in views), *(Access("table", x.view) for x in tables))
    return [
        Rule(
            Reduce(shape, dtype, function, accesses, output, axes, identity),
            new_type(shape, dtype, device, scalar=True),
            elements,
        )
        for output, dtype in enumerate(function.result_dtypes)
    ]


def fold(
    function: ir.Function,
    elements: Sequence[Array],
    axes: Shape,
    identity: tuple[Number, ...] | None,
    numbers: tuple[Number, ...] = (),
    tables: Sequence[Array] = (),
) -> list[Array]:
    """Folds arrays of one shape together, along axes that are not empty."""
    elements = [parts.readable(x) for x in elements]
    types, table_types = tuple([x._type for x in elements]), tuple([x._type for x in tables])
    rules = _rules(function, types, table_types, axes, identity, common_device(types + table_types))
    return build_all(rules, tuple([x._cell[0] for x in (*elements, *tables)]), numbers)


def finished(result: Any, a: Array, axes: Shape, keepdims: bool, out: Any = None) -> Any:
    if keepdims:
        result = result.reshape(tuple(1 if axis in axes else extent for axis, extent in enumerate(a.shape)))
    if out is None:
        return result
    result = result.astype(elementwise.output_dtype("the reduction", out))
    if out.shape != result.shape:
        raise ValueError(f"the reduction has shape {result.shape}, but `out` has shape {out.shape}")
    return elementwise.write_result("the reduction", result, out)


def _widened(dtype: DType, out: Any) -> DType:
    """The dtype to work in when none is named, which also holds all that `out` can."""
    return (
        dtype
        if out is None
        else elementwise.promoted([dtype, elementwise.output_dtype("the reduction", out)])
    )


def total_dtype(ufunc: np.ufunc, dtype: DType, out: Any) -> DType:
    """NumPy adds and multiplies integers and bools in 64 bits."""
    widens = ufunc in (np.add, np.multiply) and dtype.kind != "f"
    return _widened((UINT64 if dtype.kind == "u" else INT64) if widens else dtype, out)


@cache
def combiner(ufunc: np.ufunc, dtype: DType) -> tuple[ir.Function, Number | None]:
    function = function_of(ufunc.__name__, [dtype, dtype], lambda a, b: ufuncs.apply(ufunc, (a, b)))
    return function, commutative_identity(function)


def commutative_identity(function: ir.Function) -> Number | None:
    """The identity of a function of two values that is just one commutative operation."""
    match function.body.instrs, function.params:
        case [ir.Apply() as only], (a, b) if (
            set(only.args) == {a, b} and only.results == function.body.yields
        ):
            return identity_of(only.op, a.dtype)
    return None


def _reduce(ufunc: np.ufunc, a: Array, axes: Shape, dtype: DType, initial: Any = None) -> Array:
    if count(a, axes) == 0:
        if initial is None and ufunc.identity is None:
            raise ValueError(f"zero-size array to reduction operation {ufunc.__name__} which has no identity")
        value = ufunc.identity if initial is None else initial
        return elementwise.cast(creation.full_like(a, value, dtype, shape=kept_shape(a.shape, axes)), dtype)
    working = FLOAT32 if dtype is FLOAT16 else dtype
    function, identity = combiner(ufunc, working)
    terms = a.astype(dtype, copy=False).astype(working, copy=False)
    (result,) = fold(function, [terms], axes, None if identity is None else (identity,))
    if initial is not None:
        result = elementwise.call_ufunc(ufunc, creation.full_like(result, initial, dtype), result)
    return result.astype(dtype, copy=False)


def _reduction(ufunc: np.ufunc, a: Any, axis: Any, dtype: Any, out: Any, keepdims: bool, initial: Any) -> Any:
    x = a if type(a) is Array else creation.beside(a, ())
    plain = out is None and initial is None and (axis is None or type(axis) is int)
    rules, key = in_force()[0].rules, (ufunc, "reduce", x._type, axis, dtype, keepdims)
    if plain and (rule := rules.get(key)):
        return build(rule, (x._cell[0],))
    if dtype is None:
        dtype = total_dtype(ufunc, x.dtype, out)
    axes = reduced_axes(x, axis)
    result = finished(_reduce(ufunc, x, axes, canonical(dtype), initial), x, axes, keepdims, out)
    node = result._cell[0] if plain else None
    if node and isinstance(node.operation, Reduce) and node.operands == (x._cell[0],):
        rules.keep(key, Rule(node.operation, result._type, [x._type]))  # one node did it all
    return result


def _accumulation(ufunc: np.ufunc, doc: str) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
    ) -> Any:
        return _reduction(ufunc, a, axis, dtype, out, keepdims, initial)

    function.__doc__ = doc
    return function


def _selection(ufunc: np.ufunc, doc: str, dtype: DType | None = None) -> Callable[..., Any]:
    def function(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
    ) -> Any:
        return _reduction(ufunc, a, axis, dtype, out, keepdims, initial)

    function.__doc__ = doc
    return function


sum = _accumulation(np.add, "The sum along the axes, by default all of them.")
prod = _accumulation(np.multiply, "The product along the axes, by default all of them.")
min = _selection(np.minimum, "The least element along the axes, or NaN if there is one.")
max = _selection(np.maximum, "The greatest element along the axes, or NaN if there is one.")
any = _selection(np.logical_or, "Whether any element along the axes is true.", BOOL)
all = _selection(np.logical_and, "Whether every element along the axes is true.", BOOL)


def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """The mean along the axes, by default all of them."""
    x = creation.beside(a, ())
    return divided_sum(x, count(x, reduced_axes(x, axis)), axis, dtype, out, keepdims)


def divided_sum(
    x: Array, divisor: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    axes = reduced_axes(x, axis)
    natural = x.dtype if x.dtype.kind == "f" else float_dtype()
    dtype = _widened(natural, out) if dtype is None else canonical(dtype)
    total = _reduce(np.add, x, axes, FLOAT32 if dtype is FLOAT16 else dtype)
    if dtype.kind != "f":
        total = total.astype(FLOAT64)  # named, because the precision in force must not touch integers
    return finished((total / divisor).astype(dtype, copy=False), x, axes, keepdims, out)


@cache
def _chooser(op: str, dtype: DType, index_dtype: DType) -> ir.Function:
    """Of two (value, index) pairs, the one that NumPy would meet first among the best. NaN is best."""

    def choose(a: ir.Value, i: ir.Value, b: ir.Value, j: ir.Value) -> list[ir.Value]:
        a_nan, b_nan = ir.emit("ne", a, a), ir.emit("ne", b, b)
        better = ((b > a) if op == "max" else (b < a)) | (b_nan & ~a_nan)
        second = better | ((ir.emit("eq", a, b) | (a_nan & b_nan)) & (j < i))
        return [ir.select(second, b, a), ir.select(second, j, i)]

    return function_of("arg" + op, [dtype, index_dtype] * 2, choose)


def _position_of(op: str) -> Callable[..., Any]:
    def function(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
        x = creation.beside(a, ())
        axes = reduced_axes(x, axis if axis is None else index(axis))
        length = count(x, axes)
        if length == 0:
            raise ValueError(f"attempt to get arg{op} of an empty sequence")
        places = creation.count_up(length, INT32 if length < 2**31 else INT64, x._type.device)
        places = indexing.stretched(
            places.reshape([n if k in axes else 1 for k, n in enumerate(x.shape)]), x.shape
        )
        worst = identity_of(op, x.dtype)
        assert worst is not None
        _, found = fold(
            _chooser(op, x.dtype, places.dtype), [x, places], axes, (worst, LIMITS[places.dtype][1])
        )
        return finished(found.astype(INT64, copy=False), x, axes, keepdims, out)

    function.__doc__ = f"The index of the first {op}imum along an axis, or in the flattened array."
    return function


argmax, argmin = _position_of("max"), _position_of("min")

METHODS: dict[str, Callable[..., Any]] = {
    "sum": sum, "prod": prod, "mean": mean, "min": min, "max": max,
    "any": any, "all": all, "argmin": argmin, "argmax": argmax,
}  # fmt: skip
for _name, _function in METHODS.items():
    _function.__name__ = _function.__qualname__ = _name  # for help, for error messages and for pickle
