"""Elementwise operators, activations, reductions and products."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce, wraps
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import masago as mg
from masago import nn
from masago.onnx.operators.layout import elementwise, in_layout
from masago.onnx.operators.shapes import along
from masago.onnx.operators.table import F, among, operator, require_room


def pointwise(name: str, **options: Any) -> Callable[[F], F]:
    """Adds an operator whose inputs broadcast, and whose result keeps their layout."""

    def register(function: F) -> F:
        @operator(name, mixes=lambda *_, **__: (), **options)
        @wraps(function)
        def laid_out(xp: Any, *inputs: Any, **attributes: Any) -> Any:
            arrays = [x for x in inputs if x is not None]
            require_room(xp, np.broadcast_shapes(*(x.shape for x in arrays)))

            def compute(*laid: Any) -> Any:
                given = iter(laid)
                return function(xp, *(x if x is None else next(given) for x in inputs), **attributes)

            return elementwise(compute, *arrays)

        return function

    return register


def _unary(name: str) -> Callable[..., Any]:
    return lambda xp, x: getattr(xp, name)(x)


def _folded(name: str) -> Callable[..., Any]:
    return lambda xp, *operands: reduce(getattr(xp, name), operands)


for (
    _name
) in "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Sign Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    pointwise(_name)(_unary(_name.lower()))
for _name, _ufunc in {
    "Neg": "negative", "Not": "logical_not", "Round": "rint", "Reciprocal": "reciprocal", "IsNaN": "isnan",
}.items():  # fmt: skip
    pointwise(_name)(_unary(_ufunc))
for _name, _ufunc in {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Sum": "add", "Max": "maximum", "Min": "minimum",
    "And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "Equal": "equal", "Less": "less",
    "LessOrEqual": "less_equal", "Greater": "greater", "GreaterOrEqual": "greater_equal",
}.items():  # fmt: skip
    pointwise(_name)(_folded(_ufunc))

pointwise("Mean")(lambda xp, *operands: reduce(xp.add, operands) / len(operands))
pointwise("Where")(lambda xp, condition, x, y: xp.where(condition, x, y))
pointwise("Mod")(lambda xp, a, b, fmod=0: xp.fmod(a, b) if fmod else a % b)
pointwise("Relu")(lambda xp, x: xp.maximum(x, 0))
pointwise("LeakyRelu")(lambda xp, x, alpha=0.01: xp.where(x < 0, x * alpha, x))
pointwise("PRelu")(lambda xp, x, slope: xp.where(x < 0, x * slope, x))
pointwise("ThresholdedRelu")(lambda xp, x, alpha=1.0: xp.where(x > alpha, x, 0))
pointwise("Elu")(lambda xp, x, alpha=1.0: xp.where(x < 0, alpha * xp.expm1(x), x))
pointwise("Celu")(lambda xp, x, alpha=1.0: xp.where(x < 0, alpha * xp.expm1(x / alpha), x))
pointwise("Sigmoid", folds=False)(lambda xp, x: nn.sigmoid(x))
pointwise("Swish", folds=False)(lambda xp, x, alpha=1.0: x * nn.sigmoid(alpha * x))
pointwise("HardSigmoid")(lambda xp, x, alpha=0.2, beta=0.5: xp.clip(alpha * x + beta, 0, 1))
pointwise("HardSwish")(lambda xp, x: x * xp.clip(x * (1 / 6) + 0.5, 0, 1))
pointwise("Softplus")(lambda xp, x: xp.logaddexp(x, 0))
pointwise("Softsign")(lambda xp, x: x / (1 + abs(x)))
pointwise("Mish")(lambda xp, x: x * xp.tanh(xp.logaddexp(x, 0)))


@pointwise("Selu")
def selu(xp: Any, x: Any, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    return gamma * xp.where(x > 0, x, alpha * xp.expm1(x))


@pointwise("Erf", folds=False)
def erf(xp: Any, x: Any) -> Any:
    return mg.map(math.erf, x, dtype=x.dtype)


@pointwise("Gelu", folds=False, approximate=among("none", "tanh"))
def gelu(xp: Any, x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(xp, x * math.sqrt(0.5)))


@pointwise("Div")
def divide(xp: Any, a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - xp.fmod(a, b)) // b  # integers round towards zero


@pointwise("Pow")
def power(xp: Any, x: Any, y: Any) -> Any:
    if x.dtype.kind == "f" or y.dtype.kind != "f":
        return x ** y.astype(x.dtype)
    return (x**y).astype(x.dtype)


@pointwise("Clip")
def clip(xp: Any, x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else xp.maximum(x, min)
    return x if max is None else xp.minimum(x, max)


@pointwise("IsInf")
def is_infinite(xp: Any, x: Any, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return xp.isinf(x) & xp.where(x < 0, bool(detect_negative), bool(detect_positive))


@pointwise("Cast")
def cast(xp: Any, x: Any, to: Any, saturate: int = 1, round_mode: str = "up") -> Any:
    """The other attributes concern only 8-bit floats."""
    return x.astype(to)


@operator("CastLike", descriptions="like")
def cast_like(xp: Any, x: Any, like: Any, saturate: int = 1, round_mode: str = "up") -> Any:
    return elementwise(lambda x: x.astype(like.dtype), x)


def widened(x: Any) -> Any:
    """float16 would overflow in a sum of squares or of exponentials."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _extreme(xp: Any, x: Any, greatest: bool, **where: Any) -> Any:
    if x.size:
        return x.max(**where) if greatest else x.min(**where)
    return xp.full(x.sum(**where).shape, limit(x.dtype, not greatest), x.dtype)


def limit(dtype: np.dtype[Any], greatest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if greatest else np.iinfo(dtype).min
    return greatest if dtype.kind == "b" else math.inf if greatest else -math.inf


def _log_sum_exp(xp: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    top = _extreme(xp, x, True, axis=axis, keepdims=True)
    top = xp.where(xp.isfinite(top), top, 0)
    total = xp.log(xp.exp(x - top).sum(axis=axis, keepdims=True)) + top
    return total if keepdims else total.squeeze(axis)


def _reduction(name: str, function: Callable[..., Any]) -> None:
    @operator(f"Reduce{name}", "axes")
    def reduced(xp: Any, x: Any, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        axes = normalize_axis_tuple(axes or (() if noop_with_empty_axes else range(x.ndim)), x.ndim)

        def compute(order: tuple[int, ...], x: Any) -> Any:
            return function(xp, widened(x), axis=tuple(map(order.index, axes)), keepdims=True).astype(x.dtype)

        result = in_layout(compute, x)
        return result if keepdims else result.squeeze(axes)


_reduction("Sum", lambda xp, x, **where: x.sum(**where))
_reduction("Mean", lambda xp, x, **where: x.mean(**where))
_reduction("Prod", lambda xp, x, **where: x.prod(**where))
_reduction("Max", partial(_extreme, greatest=True))
_reduction("Min", partial(_extreme, greatest=False))
_reduction("L1", lambda xp, x, **where: abs(x).sum(**where))
_reduction("L2", lambda xp, x, **where: xp.sqrt((x * x).sum(**where)))
_reduction("SumSquare", lambda xp, x, **where: (x * x).sum(**where))
_reduction("LogSum", lambda xp, x, **where: xp.log(x.sum(**where)))
_reduction("LogSumExp", _log_sum_exp)


def _position(name: str) -> None:
    @operator(name)
    def position(xp: Any, x: Any, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        find = partial(getattr(xp, name.lower()), axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - find(xp.flip(x, axis)) if select_last_index else find(x)


_position("ArgMax")
_position("ArgMin")


@operator("CumSum", "axis")
def running_sum(xp: Any, x: Any, axis: Any, exclusive: int = 0, reverse: int = 0) -> Any:
    (axis,) = normalize_axis_tuple(axis, x.ndim)
    x = xp.flip(x, axis) if reverse else x
    if exclusive:
        x = along(xp.pad(x, [(int(k == axis), 0) for k in range(x.ndim)]), axis, slice(-1))
    sums = xp.cumsum(x, axis, x.dtype)
    return xp.flip(sums, axis) if reverse else sums


operator("Einsum", folds=False)(lambda xp, *operands, equation: xp.einsum(equation, *operands))
operator("MatMul", folds=False)(lambda xp, a, b: a @ b)


@operator("Gemm", folds=False)
def gemm(
    xp: Any,
    a: Any,
    b: Any,
    c: Any = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else alpha * y
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else beta * c)
    return y.astype(a.dtype, copy=False)
