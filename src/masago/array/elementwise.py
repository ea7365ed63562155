"""Operations on corresponding elements: NumPy's ufuncs, casts, `where`, `clip` and `round`."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import index
from typing import Any

import numpy as np

from masago import ir
from masago.array import creation, indexing, parts
from masago.array.core import Array
from masago.array.late import Late
from masago.array.making import Rule, build, build_all, function_of
from masago.array.types import ArrayType, common_device, common_shape, float_dtype, new_type, unnamed
from masago.frontend import ufuncs
from masago.frontend.ufuncs import OperandType
from masago.graph import Access, Map, Operation
from masago.ir.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT64,
    INT64,
    LIMITS,
    UINT64,
    DType,
    canonical,
    carrier,
    convert,
)
from masago.runtime import settings
from masago.runtime.settings import in_force

# `a ** 2` and its like compile to a product or a root, as in NumPy.
_SPECIAL_EXPONENTS = (2, 3, 4, 0.5, -1, 1, 0)


@dataclass(eq=False, repr=False)
class Recipe:
    """An elementwise operation, for operands of any types."""

    name: str
    resolve: Callable[[tuple[OperandType, ...]], Sequence[DType]]  # the dtypes that the operands are cast to
    emit: Callable[..., Sequence[ir.Value]]


class Rules:
    """A recipe's rule for each of its results, on operands of given types."""

    __slots__ = ("all", "first", "high", "low", "number_dtypes")

    def __init__(self, recipe: Recipe, operands: Sequence[ArrayType | type]) -> None:
        dtypes = recipe.resolve(tuple(map(_type_in_rule, operands)))
        arrays = [x for x in operands if isinstance(x, ArrayType)]
        order = sorted(range(len(operands)), key=lambda place: not isinstance(operands[place], ArrayType))
        self.number_dtypes = [dtypes[place] for place in order[len(arrays) :]]

        def emit(*params: ir.Value) -> Sequence[ir.Value]:
            return recipe.emit(
                *(ufuncs.convert(params[order.index(k)], dtype) for k, dtype in enumerate(dtypes))
            )

        function = function_of(
            recipe.name, [*(x.dtype for x in arrays), *map(carrier, self.number_dtypes)], emit
        )
        shape, device = common_shape(recipe.name, (x.shape for x in arrays)), common_device(arrays)
        accesses = tuple(Access("element", x.view.broadcast(shape)) for x in arrays)
        self.all = [
            Rule(
                Map(shape, dtype, function, accesses, output),
                new_type(shape, dtype, device, scalar=True),
                arrays,
            )
            for output, dtype in enumerate(function.result_dtypes)
        ]
        self.first = self.all[0]
        self.low, self.high = plain_range(dtypes[order[-1]])


def _type_in_rule(operand: ArrayType | type) -> OperandType:
    if isinstance(operand, ArrayType):
        return operand.dtype
    return operand if operand is int or operand is float else unnamed(operand)


def operand_type(value: Any) -> OperandType:
    """A value's dtype, or for a Python number, which has none, its class."""
    if isinstance(value, Array):
        return value.dtype
    if isinstance(value, Late):
        return _type_in_rule(value.kind)
    return type(value) if type(value) in (int, float) else creation.host_data(value).dtype


def plain_range(dtype: DType) -> tuple[float, float]:
    """The Python numbers that a kernel can be given as they are."""
    if dtype is FLOAT16 or dtype is BOOL:
        return 1, 0
    return LIMITS.get(dtype) or (float(np.finfo(dtype).min), float(np.finfo(dtype).max))


def as_argument(number: Any, dtype: DType) -> Any:
    if isinstance(number, Late):
        return number.as_number(dtype)
    if type(number) is int and dtype.kind in "iu" and not LIMITS[dtype][0] <= number <= LIMITS[dtype][1]:
        raise OverflowError(f"Python integer {number} out of bounds for {dtype}")
    return convert(float(number) if type(number) is int and dtype.kind == "f" else number, dtype)


def _operands(values: Sequence[Any]) -> list[Any]:
    """Arrays, Python ints and floats, and NumPy scalars."""
    found = []
    for value in values:
        if type(value) not in (Array, int, float):
            if isinstance(value, int | float) and not isinstance(value, bool | np.generic):
                value = int(value) if isinstance(value, int) else float(value)
            elif not isinstance(value, Array | Late):
                data = creation.host_data(value)
                value = data[()] if data.ndim == 0 else creation.beside(data, values)
        found.append(parts.readable(value) if isinstance(value, Array) else value)
    return found


def apply(recipe: Recipe, *values: Any) -> list[Array]:
    operands = _operands(values)
    types = [
        x._type if isinstance(x, Array) else x.kind if isinstance(x, Late) else type(x) for x in operands
    ]
    rules: Rules = settings.current().rules.find((recipe, *types), lambda: Rules(recipe, types))
    numbers = [x for x in operands if not isinstance(x, Array)]
    nodes = tuple([x._cell[0] for x in operands if isinstance(x, Array)])
    return build_all(rules.all, nodes, tuple(map(as_argument, numbers, rules.number_dtypes)))


@cache
def recipe_of(ufunc: np.ufunc) -> Recipe:
    return Recipe(
        ufunc.__name__,
        lambda operands: ufuncs.resolve(ufunc, operands, float_dtype())[0],
        lambda *values: ufuncs.apply(ufunc, values),
    )


def power_recipe(exponent: float) -> Recipe | None:
    """The recipe for an exponent that has one of its own."""
    return _special_power(exponent) if exponent in _SPECIAL_EXPONENTS else None


@lru_cache(maxsize=None, typed=True)
def _special_power(exponent: float) -> Recipe:
    return Recipe(
        "power",
        lambda operands: ufuncs.resolve(np.power, (*operands, type(exponent)), float_dtype())[0][:1],
        lambda x: ufuncs.apply(np.power, (x, ir.const(exponent, x.dtype))),
    )


def _comparable(value: Any, other: Any) -> tuple[Any, Any]:
    """NumPy compares an integer array with any Python int, also one that its dtype cannot hold."""
    if not isinstance(other, Array) or other.dtype.kind == "f":
        return value, other
    if type(value) is not int:
        return value.beside(other.dtype) if isinstance(value, Late) else value, other
    for dtype in (other.dtype, INT64, UINT64):
        if LIMITS[dtype][0] <= value <= LIMITS[dtype][1]:
            return value if dtype is other.dtype else dtype.type(value), other
    return np.int8(1 if value > 0 else -1), other & False  # only its sign counts


def call_ufunc(ufunc: np.ufunc, *values: Any, out: Any = None, dtype: Any = None) -> Any:
    if len(values) == ufunc.nargs and out is None:
        values, out = values[: ufunc.nin], values[ufunc.nin :]
    if len(values) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} operands, but {len(values)} were given")
    if ufunc in ufuncs.COMPARISONS:
        left, right = _comparable(*values)
        right, left = _comparable(right, left)
        values = left, right
    if dtype is not None:
        loop = ufunc.resolve_dtypes(
            (*map(operand_type, values), *[None] * ufunc.nout),
            signature=(*[None] * ufunc.nin, *[canonical(dtype)] * ufunc.nout),
        )
        values = tuple(creation.beside(x, values, to) for x, to in zip(values, loop, strict=False))
    recipe = recipe_of(ufunc)
    if ufunc is np.power and isinstance(values[1], Late):
        values = values[0], values[1].known_if_among(_SPECIAL_EXPONENTS)
    if ufunc is np.power and type(values[1]) in (int, float) and isinstance(values[0], Array):
        if values[1] < 0 and type(values[1]) is int and values[0].dtype.kind != "f":
            raise ValueError("Integers to negative integer powers are not allowed.")
        if special := power_recipe(values[1]):
            recipe, values = special, values[:1]
    results: Sequence[Any] = apply(recipe, *values)
    if out is not None:
        targets = out if isinstance(out, tuple) else (out,)
        if len(targets) != len(results):
            raise ValueError(f"{ufunc.__name__}: `out` must have an entry for each of {len(results)} results")
        results = [write_result(ufunc.__name__, x, to) for x, to in zip(results, targets, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def output_dtype(name: str, out: Any) -> DType:
    if not isinstance(out, Array | np.ndarray):
        raise TypeError(f"{name}: `out` must be an array, not {type(out).__name__}")
    return canonical(out.dtype)


def write_result(name: str, result: Array, out: Any) -> Any:
    """`out` with the result in it, or if there is no `out`, the result."""
    if out is None:
        return result
    if not np.can_cast(result.dtype, output_dtype(name, out), "same_kind"):
        raise TypeError(
            f"cannot cast the {result.dtype} result of {name} to {out.dtype} by the rule 'same_kind'"
        )
    if common_shape(name, (result.shape, out.shape)) != out.shape:
        raise ValueError(
            f"{name}: an output of shape {out.shape} cannot hold a result of shape {result.shape}"
        )
    if isinstance(out, Array):
        indexing.assign(out, result)
    else:
        out[...] = result.numpy()
    return out


@cache
def _cast_recipe(dtype: DType) -> Recipe:
    return Recipe("astype", lambda _: (dtype,), lambda x: (x,))


@lru_cache(maxsize=1 << 12)
def cast_operation(x: ArrayType, dtype: DType) -> Operation:
    return Rules(_cast_recipe(dtype), [x]).first.operation


def known_cast(x: ArrayType, dtype: DType) -> Rule | None:
    rules: Rules | None = in_force()[0].rule_for((_cast_recipe(dtype), x))
    return rules.first if rules else None


def cast(x: Any, dtype: DType) -> Array:
    """A new node with the elements of `x` in C order. Without axes, it is a scalar."""
    if type(x) is Array and (rule := known_cast(x._type, dtype)):
        return build(rule, (x._cell[0],))
    return apply(_cast_recipe(dtype), x)[0]


def promoted(operands: Sequence[OperandType]) -> DType:
    """NumPy's common dtype, where `int` and `float` stand for Python scalars."""
    dtype = canonical(np.result_type(*(x(0) if isinstance(x, type) else x for x in operands)))
    return dtype if any(x is FLOAT64 for x in operands) else unnamed(dtype)


_WHERE = Recipe("where", lambda x: (BOOL, *[promoted(x[1:])] * 2), lambda *values: (ir.select(*values),))


def where(condition: Any, x: Any, y: Any, /) -> Array:
    """`x` where the condition holds, else `y`."""
    return apply(_WHERE, condition, x, y)[0]


def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    """`a`, with each element brought within the bounds that are given, under either pair of names."""
    if a_min is not None or a_max is not None:
        if min is not None or max is not None:
            raise ValueError("clip: give a_min and a_max, or min and max, but not both")
        min, max = a_min, a_max
    result: Array = creation.beside(a, (min, max))
    least, most = LIMITS.get(result.dtype, (-math.inf, math.inf))
    min = min.limited(builtins.max, least) if isinstance(min, Late) else min
    max = max.limited(builtins.min, most) if isinstance(max, Late) else max
    if min is not None and not (type(min) is int and min <= least):
        result = call_ufunc(np.maximum, result, min)
    if max is not None and not (type(max) is int and max >= most):
        result = call_ufunc(np.minimum, result, max)
    return write_result("clip", result.copy(), out)


def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    """`a` rounded to a number of decimals, with halves going to the even neighbour."""
    x: Array = creation.beside(a, ())
    decimals = index(decimals)
    scale = float(f"1e{abs(decimals)}")  # infinite where a power would raise
    if x.dtype.kind in "iu":
        # float64 is named, because the precision in force must not touch integers.
        rounded = x.copy() if decimals >= 0 else round(x.astype(FLOAT64), decimals).astype(x.dtype)
    elif decimals > 0:
        rounded = call_ufunc(np.rint, x * scale) / scale
    else:
        rounded = call_ufunc(np.rint, x / scale) * scale if decimals else call_ufunc(np.rint, x)
    return write_result("round", rounded, out)
