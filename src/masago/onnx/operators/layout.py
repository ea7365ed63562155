"""Images always have ONNX's axes, but may be views of arrays whose channels are last.

A convolution makes them so. masago's results are in C order, so an operator keeps that layout by working on
the array behind the view.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import masago as mg


def to_last(x: Any) -> Any:
    return x.transpose(0, *range(2, x.ndim), 1)


def to_first(x: Any) -> Any:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def is_channels_last(x: Any) -> bool:
    if not isinstance(x, mg.Array) or x.ndim != 4 or x.shape[1] == 1:
        return False
    return any(
        size > 1 and 0 < x.strides[1] < step for size, step in zip(x.shape[2:], x.strides[2:], strict=True)
    )


def in_layout(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(order, *arrays)`, where the arrays' axes are ONNX's in that order. They may broadcast."""
    rank = max(x.ndim for x in arrays)
    if rank != 4 or not any(map(is_channels_last, arrays)):
        return function(tuple(range(rank)), *arrays)
    return to_first(function((0, 2, 3, 1), *(to_last(x[(None,) * (4 - x.ndim)]) for x in arrays)))


def elementwise(function: Callable[..., Any], *arrays: Any) -> Any:
    return in_layout(lambda _, *laid: function(*laid), *arrays)


def per_channel(values: Any, x: Any) -> Any:
    return values.reshape(-1, *[1] * (x.ndim - 2))
