"""Softmax, and the normalisation layers as they are in inference."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

import masago as mg
from masago import nn
from masago.onnx.operators.arithmetic import widened
from masago.onnx.operators.layout import elementwise, in_layout, per_channel
from masago.onnx.operators.shapes import along
from masago.onnx.operators.table import Operator, among, operator

_FEW_CLASSES = 4


def _softmax(x: Any, axis: int) -> Any:
    """Over a few classes it is written out, so that it is a map and fuses with its neighbours."""
    if not 0 < x.shape[axis] <= _FEW_CLASSES:
        return nn.softmax(x, axis)
    classes = [along(x, axis, slice(k, k + 1)) for k in range(x.shape[axis])]
    top = reduce(mg.maximum, classes)
    return mg.exp(x - top) / reduce(mg.add, [mg.exp(logit - top) for logit in classes])


def _log_softmax(x: Any, axis: int) -> Any:
    """The greatest class's 1 is left out of the sum, where it would round the others away."""
    shifted = x - x.max(axis, keepdims=True)
    is_top = shifted == 0
    rest = mg.where(is_top, 0, mg.exp(shifted)).sum(axis, keepdims=True)
    return shifted - mg.log1p(is_top.sum(axis, x.dtype, keepdims=True) - 1 + rest)


def _class_axes(x: Any, *, opset: int, axis: int | None = None) -> range:
    first = normalize_axis_index((1 if opset < 13 else -1) if axis is None else axis, x.ndim)
    return range(first, x.ndim if opset < 13 else first + 1)


def _over_classes(name: str, function: Any) -> None:
    def rounded(x: Any, axis: int) -> Any:
        return function(widened(x), axis).astype(x.dtype, copy=False)

    @operator(name, folds=False, mixes=_class_axes)
    def normalised(xp: Any, x: Any, *, opset: int, axis: int | None = None) -> Any:
        first, *others = _class_axes(x, opset=opset, axis=axis)
        if others:
            return rounded(x.reshape(*x.shape[:first], math.prod(x.shape[first:])), first).reshape(x.shape)
        return in_layout(lambda order, x: rounded(x, order.index(first)), x)


_over_classes("Softmax", _softmax)
_over_classes("LogSoftmax", _log_softmax)


def scale_and_shift(xp: Any, *statistics: Any, epsilon: float) -> tuple[Any, Any]:
    gain, bias, mean, variance = statistics
    scale = gain / xp.sqrt(variance + epsilon)
    return scale, bias - mean * scale


def channel_affine(xp: Any, x: Any, scale: Any, shift: Any) -> Any:
    scale, shift = (per_channel(values.astype(x.dtype, copy=False), x) for values in (scale, shift))
    return elementwise(lambda x, scale, shift: x * scale + shift, x, scale, shift)


CHANNEL_AFFINE = Operator("ChannelAffine", channel_affine)


@operator("BatchNormalization", training_mode=among(0))
def batch_norm(
    xp: Any, x: Any, *statistics: Any, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0
) -> Any:
    return channel_affine(xp, x, *scale_and_shift(xp, *statistics, epsilon=epsilon))


def _standardised(xp: Any, x: Any, axes: range, epsilon: float) -> tuple[Any, Any, Any]:
    """With the mean and the inverse of the deviation, in at least float32."""

    def mean(x: Any) -> Any:
        return in_layout(lambda order, x: x.mean(tuple(map(order.index, axes)), keepdims=True), x)

    wide = widened(x)
    centre = mean(wide)
    offset = elementwise(xp.subtract, wide, centre)
    inverse = 1 / xp.sqrt(mean(elementwise(xp.square, offset)) + epsilon)
    return elementwise(xp.multiply, offset, inverse).astype(x.dtype, copy=False), centre, inverse


@operator("InstanceNormalization")
def instance_norm(xp: Any, x: Any, scale: Any, bias: Any, epsilon: float = 1e-5) -> Any:
    return channel_affine(xp, _standardised(xp, x, range(2, x.ndim), epsilon)[0], scale, bias)


@operator("GroupNormalization")
def group_norm(
    xp: Any, x: Any, scale: Any, bias: Any, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    y = _standardised(xp, x.reshape(len(x), num_groups, -1), range(2, 3), epsilon)[0]
    # Before opset 21, a whole group had one scale.
    return channel_affine(xp, y.reshape(len(x), scale.size, -1), scale, bias).reshape(x.shape)


@operator("LayerNormalization")
def layer_norm(
    xp: Any,
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    y, *statistics = _standardised(xp, x, range(normalize_axis_index(axis, x.ndim), x.ndim), epsilon)
    y = y * scale if bias is None else y * scale + bias
    return [y, *(value.astype(xp.float32) for value in statistics)][:outputs]


@operator("LpNormalization", p=among(1, 2))
def lp_norm(xp: Any, x: Any, axis: int = -1, p: int = 2) -> Any:
    total = (abs(widened(x)) ** p).sum(axis, keepdims=True)
    return xp.where(total == 0, 0, x / (total if p == 1 else xp.sqrt(total))).astype(x.dtype, copy=False)


@operator("LRN", folds=False)
def local_response_norm(
    xp: Any, x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    def compute(order: tuple[int, ...], x: Any) -> Any:
        widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in order]
        sums = mg.sliding_window_view(mg.pad(mg.square(widened(x)), widths), size, order.index(1)).sum(-1)
        return (x / (bias + alpha / size * sums) ** beta).astype(x.dtype, copy=False)

    return in_layout(compute, x)
