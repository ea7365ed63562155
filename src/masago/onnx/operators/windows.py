"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

import masago as mg
from masago import nn
from masago.onnx.operators.arithmetic import limit, widened
from masago.onnx.operators.layout import elementwise, in_layout, per_channel, to_first, to_last
from masago.onnx.operators.shapes import pad
from masago.onnx.operators.table import OPERATORS, Operator, among, operator, require_room

_PADDINGS = among("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_MOST_TAPS = 25  # of a window that is written out, so that it is a map


class Axis(NamedTuple):
    """How windows lie along one spatial axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def count(self, ceil_mode: int) -> int:
        spare = self.before + self.size + self.after - self.reach
        count = (-(-spare // self.stride) if ceil_mode else spare // self.stride) + 1
        count -= bool(ceil_mode) and (count - 1) * self.stride >= self.before + self.size
        if count < 1:
            raise ValueError(
                f"a window that spans {self.reach} does not fit in {spare + self.reach} elements"
            )
        return count


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    small = total // 2
    return (small, total - small) if auto_pad == "SAME_UPPER" else (total - small, small)


def _axes(x: Any, taps: Sequence[int], strides: Any, dilations: Any, pads: Any, auto_pad: str) -> list[Axis]:
    rank = x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if (len(taps), len(strides), len(dilations), len(pads) / 2) != (rank,) * 4:
        raise ValueError(f"its window, strides, dilations or pads do not suit an input of shape {x.shape}")
    if min(*taps, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("its window, strides and dilations must be positive, and its pads not negative")
    axes = list(map(Axis, x.shape[2:], taps, strides, dilations, pads[:rank], pads[rank:]))
    if not auto_pad.startswith("SAME"):
        return axes
    totals = [max((-(-a.size // a.stride) - 1) * a.stride + a.reach - a.size, 0) for a in axes]
    return [Axis(*a[:4], *_halves(total, auto_pad)) for a, total in zip(axes, totals, strict=True)]


def _convolved(x: Any, weight: Any, bias: Any, axes: list[Axis], groups: int) -> Any:
    if len(axes) == 1:
        return _convolved(x[:, :, None], weight[:, :, None], bias, [Axis(1, 1, 1, 1), *axes], groups)[:, :, 0]
    if len(axes) == 3:
        windows = _windows(x, tuple(range(5)), axes, 0, 0)
        windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
        y = mg.einsum("ngizyxdhw,goidhw->ngozyx", windows, weight.reshape(groups, -1, *weight.shape[1:]))
        y = y.reshape(len(x), -1, *y.shape[3:])
        return y if bias is None else y + per_channel(bias, y)
    y = nn.conv2d(
        to_last(x),
        weight,
        bias,
        stride=[a.stride for a in axes],
        padding=[(a.before, a.after) for a in axes],
        dilation=[a.dilation for a in axes],
        groups=groups,
        channels_last=True,
    )
    return to_first(y)


@operator("Conv", folds=False, auto_pad=_PADDINGS, kernel_shape=lambda taps: len(taps) <= 3)
def convolution(
    xp: Any,
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    return _convolved(x, weight, bias, _axes(x, weight.shape[2:], strides, dilations, pads, auto_pad), group)


@operator("ConvTranspose", folds=False, auto_pad=_PADDINGS, kernel_shape=lambda taps: len(taps) <= 3)
def transposed_convolution(
    xp: Any,
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    """A convolution by the flipped filter, of the input with zeros between its elements."""
    taps = weight.shape[2:]
    axes, x = _axes(x, taps, strides, dilations, pads, "NOTSET"), to_last(x)
    for k, a in enumerate(axes):
        full = (a.size - 1) * a.stride + a.reach + (output_padding[k] if output_padding else 0)
        before, after = a.before, a.after
        if output_shape or auto_pad.startswith("SAME"):
            total = full - (output_shape[k - len(axes)] if output_shape else a.size * a.stride)
            before, after = _halves(total, auto_pad) if total > 0 else (0, total)
        head, tail = x.shape[: k + 1], x.shape[k + 2 :]
        x = _padded(mg.expand_dims(x, k + 2), k + 2, 0, a.stride - 1).reshape(*head, a.size * a.stride, *tail)
        x = _padded(x, k + 1, a.reach - 1 - before, full - after - a.size * a.stride)
    grouped = weight.reshape(group, -1, *weight.shape[1:]).swapaxes(1, 2)
    flipped = mg.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, weight.ndim)))
    x = to_first(x)
    return _convolved(x, flipped, bias, _axes(x, taps, None, dilations, None, "NOTSET"), group)


def _padded(x: Any, axis: int, before: int, after: int) -> Any:
    return pad(mg, x, [before, after], axes=[axis])


def _windows(x: Any, order: tuple[int, ...], axes: list[Axis], ceil_mode: int, fill: Any) -> Any:
    """Of an array whose axes are ONNX's in that order. Further axes lie within a window."""
    widths, starts = [(0, 0)] * 2, [slice(None)] * 2
    for a in axes:
        last = (a.count(ceil_mode) - 1) * a.stride
        widths.append((a.before, max(last + a.reach - a.before - a.size, 0)))
        starts.append(slice(0, last + 1, a.stride))
    x = mg.pad(x, [widths[k] for k in order], constant_values=fill)
    every = mg.sliding_window_view(x, [a.reach for a in axes], tuple(map(order.index, range(2, x.ndim))))
    return every[(*(starts[k] for k in order), *(slice(None, None, a.dilation) for a in axes))]


def separable_convolutions(
    xp: Any,
    x: Any,
    filters: Any,
    biases: Any,
    weights: Any,
    shifts: Any,
    *,
    sizes: list[int],
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> list[Any]:
    """Several depthwise convolutions of `x`, each with a Relu and a pointwise one, as a batch of products.

    The filters have the axes (row, column, head, channel), and the weights (head, channel, output).
    """
    taps = filters.shape[:2]
    axes = _axes(x, taps, strides, dilations, pads, auto_pad)
    if x.shape[1] != filters.shape[3]:
        raise ValueError(f"its weight is for {filters.shape[3]} channels, not {x.shape[1]}")
    windows = _windows(to_last(x), (0, 2, 3, 1), axes, 0, 0)[None]
    terms = [windows[..., i, j] * filters[i, j][:, None, None, None] for i, j in np.ndindex(taps)]
    hidden = nn.relu(reduce(mg.add, terms) + biases[:, None, None, None])
    y = mg.einsum("gnyxi,gio->gnyxo", hidden, weights) + shifts[:, None, None, None]
    return [to_first(y[head, ..., :size]) for head, size in enumerate(sizes)]


SEPARABLE_CONVOLUTIONS = Operator("SeparableConvolutions", separable_convolutions, folds=False)


def _pooled(x: Any, axes: list[Axis], ceil_mode: int, fill: Any, combine: Any, fold: Any) -> Any:
    def compute(order: tuple[int, ...], x: Any) -> Any:
        windows = _windows(x, order, axes, ceil_mode, fill)
        taps = windows.shape[x.ndim :]
        if math.prod(taps) > _MOST_TAPS:
            return fold(windows, tuple(range(x.ndim, windows.ndim)))
        return reduce(combine, [windows[(..., *tap)] for tap in np.ndindex(taps)])

    return in_layout(compute, x)


@operator("MaxPool", folds=False, auto_pad=_PADDINGS)
def max_pool(
    xp: Any,
    x: Any,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Any:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    return _pooled(x, axes, ceil_mode, limit(x.dtype, greatest=False), mg.maximum, mg.max)


@operator("AveragePool", folds=False, auto_pad=_PADDINGS)
def average_pool(
    xp: Any,
    x: Any,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    sums = _pooled(widened(x), axes, ceil_mode, 0, mg.add, mg.sum)

    def counted(a: Axis) -> Any:
        """How many elements each window along the axis has."""
        places = np.arange(a.count(ceil_mode))[:, None] * a.stride + np.arange(a.taps) * a.dilation - a.before
        first, end = (-a.before, a.size + a.after) if count_include_pad else (0, a.size)
        return ((first <= places) & (places < end)).sum(1)

    require_room(np, [a.count(ceil_mode) + a.taps for a in axes])
    counts = reduce(np.multiply.outer, map(counted, axes)).astype(sums.dtype)
    divisor = counts.flat[0] if counts.min() == counts.max() else mg.asarray(counts)
    return elementwise(lambda sums, divisor: (sums / divisor).astype(x.dtype, copy=False), sums, divisor)


def _global(name: str, reduction: str) -> None:
    operator(name)(
        lambda xp, x: OPERATORS[reduction].function(xp, x, range(2, x.ndim), noop_with_empty_axes=1)
    )


_global("GlobalAveragePool", "ReduceMean")
_global("GlobalMaxPool", "ReduceMax")
