"""Dense layers, convolution and pooling. Images are NCHW: batch, channel, row, column."""

from __future__ import annotations

import operator
from typing import Any

import masago as mg
from masago.nn.activations import as_floats


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """`x @ weight + bias`, for a weight of shape (inputs, outputs)."""
    y = mg.matmul(x, weight)
    return y if bias is None else y + bias


def pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    """One integer for both sides, or two."""
    both = value if isinstance(value, list | tuple) else (value, value)
    if len(both) != 2 or any(isinstance(x, str | float | None) or x < least for x in both):
        raise ValueError(f"the {name} is an integer of at least {least}, or two of them, not {value}")
    return operator.index(both[0]), operator.index(both[1])


def _widths(padding: Any) -> list[tuple[int, int]]:
    """Before and after, for the rows and for the columns."""
    axes = padding if isinstance(padding, list | tuple) else (padding, padding)
    if len(axes) != 2:
        raise ValueError(
            f"the padding is p, (rows, columns) or ((top, bottom), (left, right)), not {padding}"
        )
    return [pair("padding", widths, 0) for widths in axes]


def _windows(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, fill: Any) -> Any:
    """A view of the padded images. Its last axes: a window's row and column, then those within it."""
    if x.ndim != 4:
        raise ValueError(f"images have the axes (batch, channel, row, column), not the shape {x.shape}")
    size, stride, dilation = pair("window", size), pair("stride", stride), pair("dilation", dilation)
    rows, columns = _widths(padding)
    if sum(rows) + sum(columns) > 0:
        x = mg.pad(x, ((0, 0), (0, 0), rows, columns), constant_values=fill)
    reach = (size[0] - 1) * dilation[0] + 1, (size[1] - 1) * dilation[1] + 1
    if reach[0] > x.shape[2] or reach[1] > x.shape[3]:
        raise ValueError(f"a window that spans {reach} does not fit in padded images of {x.shape[2:]}")
    every = mg.sliding_window_view(x, reach, (2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """The cross-correlation of images with a weight of shape (outputs, inputs / groups, rows, columns)."""
    x, weight = mg.asarray(x), mg.asarray(weight)
    if weight.ndim != 4:
        raise ValueError(f"conv2d: a weight has the axes (output, input, row, column), not {weight.shape}")
    outputs, inputs, height, width = weight.shape
    windows = _windows(x, (height, width), stride, padding, dilation, 0)
    batch, channels, rows, columns = windows.shape[:4]
    if groups < 1 or outputs % groups or channels != inputs * groups:
        raise ValueError(
            f"conv2d: a weight of shape {weight.shape} does not suit {channels} channels in {groups} groups"
        )
    y = mg.einsum(
        "ngiyxhw,goihw->ngoyx",
        windows.reshape(batch, groups, inputs, rows, columns, height, width),
        weight.reshape(groups, outputs // groups, inputs, height, width),
    ).reshape(batch, outputs, rows, columns)
    if bias is None:
        return y
    bias = mg.asarray(bias)
    if bias.shape != (outputs,):
        raise ValueError(f"conv2d: {outputs} outputs need a bias of shape ({outputs},), not {bias.shape}")
    return y + bias[:, None, None]


def max_pool2d(x: Any, size: Any, *, stride: Any = None, padding: Any = 0, dilation: Any = 1) -> Any:
    """The greatest element of each window. The stride is by default the window's size."""
    x = mg.asarray(x)
    kind = x.dtype.kind
    least = -mg.inf if kind == "f" else mg.iinfo(x.dtype).min if kind == "i" else 0
    return _windows(x, size, size if stride is None else stride, padding, dilation, least).max((4, 5))


def avg_pool2d(x: Any, size: Any, *, stride: Any = None, padding: Any = 0, dilation: Any = 1) -> Any:
    """The mean of each window, in which padding counts as zeros. The stride is by default its size."""
    return _windows(as_floats(x), size, size if stride is None else stride, padding, dilation, 0).mean((4, 5))
