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


def _windows(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, fill: Any, first: int = 2) -> Any:
    """A view of the padded images, whose rows are axis `first`. The last two axes lie within a window."""
    if x.ndim != 4:
        axes = "channel, row, column" if first == 2 else "row, column, channel"
        raise ValueError(f"images have the axes (batch, {axes}), not the shape {x.shape}")
    size, stride, dilation = pair("window", size), pair("stride", stride), pair("dilation", dilation)
    rows, columns = _widths(padding)
    x = mg.pad(x, ((0, 0),) * first + (rows, columns) + ((0, 0),) * (2 - first), constant_values=fill)
    reach, padded = ((size[0] - 1) * dilation[0] + 1, (size[1] - 1) * dilation[1] + 1), x.shape[first:][:2]
    if reach[0] > padded[0] or reach[1] > padded[1]:
        raise ValueError(f"a window that spans {reach} does not fit in padded images of {padded}")
    every = mg.sliding_window_view(x, reach, (first, first + 1))[..., :: dilation[0], :: dilation[1]]
    return every[:, :, :: stride[0], :: stride[1]] if first == 2 else every[:, :: stride[0], :: stride[1]]


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> Any:
    """The cross-correlation of images with a weight of shape (outputs, inputs / groups, rows, columns).

    With `channels_last`, the images and the result have the axes (batch, row, column, channel).
    """
    x, weight = mg.asarray(x), mg.asarray(weight)
    if weight.ndim != 4:
        raise ValueError(f"conv2d: a weight has the axes (output, input, row, column), not {weight.shape}")
    outputs, inputs, height, width = weight.shape
    windows = _windows(x, (height, width), stride, padding, dilation, 0, 1 if channels_last else 2)
    channels = x.shape[3 if channels_last else 1]
    if groups < 1 or outputs % groups or channels != inputs * groups:
        raise ValueError(
            f"conv2d: a weight of shape {weight.shape} does not suit {channels} channels in {groups} groups"
        )
    y = _depthwise(windows, weight, channels_last) if inputs == 1 and channels == outputs else None
    if y is None:
        y = _grouped(windows, weight, groups, channels_last)
    if bias is None:
        return y
    bias = mg.asarray(bias)
    if bias.shape != (outputs,):
        raise ValueError(f"conv2d: {outputs} outputs need a bias of shape ({outputs},), not {bias.shape}")
    return y + (bias if channels_last else bias[:, None, None])


def _depthwise(windows: Any, weight: Any, channels_last: bool) -> Any:
    """A small window's sum is written out, so that it is a map, and can fuse into the next product."""
    _, _, height, width = weight.shape
    most_taps = 25  # not a global, which `jit` would test at run time
    if height * width > most_taps or mg.float16 in (windows.dtype, weight.dtype):
        return None
    taps = weight[:, 0] if channels_last else weight[:, :, None]
    terms = [windows[..., i, j] * taps[..., i, j] for i in range(height) for j in range(width)]
    return sum(terms[1:], terms[0])


def _grouped(windows: Any, weight: Any, groups: int, channels_last: bool) -> Any:
    outputs, inputs, height, width = weight.shape
    weight = weight.reshape(groups, outputs // groups, inputs, height, width)
    if channels_last:
        places = windows.shape[:3]
        windows = windows.reshape(*places, groups, inputs, height, width)
        # The sum runs over the channels last, as they lie in memory.
        y = mg.einsum("nyxghwi,goihw->nyxgo", mg.moveaxis(windows, 4, 6), weight)
        return y.reshape(*places, outputs)
    batch, _, rows, columns = windows.shape[:4]
    windows = windows.reshape(batch, groups, inputs, rows, columns, height, width)
    return mg.einsum("ngiyxhw,goihw->ngoyx", windows, weight).reshape(batch, outputs, rows, columns)


def max_pool2d(x: Any, size: Any, *, stride: Any = None, padding: Any = 0, dilation: Any = 1) -> Any:
    """The greatest element of each window. The stride is by default the window's size."""
    x = mg.asarray(x)
    kind = x.dtype.kind
    least = -mg.inf if kind == "f" else mg.iinfo(x.dtype).min if kind == "i" else 0
    return _windows(x, size, size if stride is None else stride, padding, dilation, least).max((4, 5))


def avg_pool2d(x: Any, size: Any, *, stride: Any = None, padding: Any = 0, dilation: Any = 1) -> Any:
    """The mean of each window, in which padding counts as zeros. The stride is by default its size."""
    return _windows(as_floats(x), size, size if stride is None else stride, padding, dilation, 0).mean((4, 5))
