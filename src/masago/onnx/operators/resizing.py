"""`Resize` and `Upsample`. The host works out each axis's places and weights, and the device gathers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import masago as mg
from masago.onnx.operators.layout import in_layout
from masago.onnx.operators.shapes import along, spread
from masago.onnx.operators.table import among, operator, require_room

# Where the result's element `i` lies in the input, for an axis of `old` elements that gets `new`.
_PLACES: dict[str, Callable[[Any, float, int, int], Any]] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (i + 0.5 + (old * scale - new) / 2) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5 if new > 1 else 0.0 * i,
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + 0.5) / scale,
}
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_POLICIES = {"not_larger": min, "not_smaller": max}


def _cubic(distance: Any, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(
        distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4) * (distance < 2)
    )


def _linear(distance: Any) -> Any:
    return np.maximum(1 - distance, 0)


def _taps(places: Any, old: int, kernel: Any, radius: int, stretch: float, exclude_outside: int) -> Any:
    """Indices and weights, with a row for each tap."""
    reach = math.ceil(radius * stretch)
    require_room(np, (2 * reach, len(places)))
    indices = np.floor(places) + np.arange(1 - reach, 1 + reach)[:, None]
    weights = kernel(abs(indices - places) / stretch)
    if exclude_outside:
        weights = weights * ((indices >= 0) & (indices < old))
    return indices.clip(0, old - 1).astype(np.int32), weights / weights.sum(0)


def _nearest(x: Any, axis: int, indices: Any) -> Any:
    old, new = x.shape[axis], len(indices)
    if new % old == 0 and np.array_equal(indices, np.arange(new) * old // new):  # needs no table
        return spread(mg, x, [new // old if k == axis else 1 for k in range(x.ndim)], whole=False)
    if old % new == 0 and np.array_equal(indices, indices[0] + np.arange(new) * (old // new)):
        return along(x, axis, slice(int(indices[0]), None, old // new))
    return mg.take(x, mg.asarray(indices), axis, mode="clip")


def _weighted(x: Any, axis: int, indices: Any, weights: Any) -> Any:
    indices = mg.asarray(indices)
    weights = mg.asarray(weights.astype(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - 1 - axis)))
    return reduce(
        mg.add, [mg.take(x, i, axis, mode="clip") * w for i, w in zip(indices, weights, strict=True)]
    )


def _lengths(olds: list[int], scales: Any, sizes: Any, policy: str) -> tuple[list[float], list[int]]:
    if (
        bool(scales) == bool(sizes)
        or len(scales or sizes) != len(olds)
        or min(*(scales or sizes), *olds) <= 0
    ):
        raise ValueError(f"it needs a positive scale or a size for each of {olds}, not {scales or sizes}")
    if scales:  # in float32, so that a scale of 0.7 makes 7 of 10
        return scales, [int(np.float32(old) * np.float32(x)) for old, x in zip(olds, scales, strict=True)]
    scales = [new / old for new, old in zip(sizes, olds, strict=True)]
    if policy == "stretch":
        return scales, sizes
    scale = _POLICIES[policy](scales)
    return [scale] * len(olds), [int(old * scale + 0.5) for old in olds]


@operator(
    "Resize",
    "roi scales sizes",
    folds=False,
    mode=among("nearest", "linear", "cubic"),
    coordinate_transformation_mode=among(*_PLACES),
    nearest_mode=among(*_ROUNDINGS),
    keep_aspect_ratio_policy=among("stretch", *_POLICIES),
)
def resize(
    xp: Any,
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    if opset < 11:  # the second input was the scales, and there were no options
        scales, coordinate_transformation_mode = roi, "asymmetric"
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    olds = [x.shape[axis] for axis in axes]
    scales, news = _lengths(olds, scales, sizes, keep_aspect_ratio_policy)
    if mode != "nearest" and x.dtype.kind != "f":
        raise TypeError(f"masago interpolates only floats, not {x.dtype}")
    if 0 in news:
        raise ValueError(f"the scales {scales} leave nothing of the shape {x.shape}")
    kernel, radius = (_linear, 1) if mode == "linear" else (partial(_cubic, a=cubic_coeff_a), 2)

    def compute(order: tuple[int, ...], x: Any) -> Any:
        for axis, scale, old, new in zip(map(order.index, axes), scales, olds, news, strict=True):
            if scale == 1:
                continue
            require_room(np, [new])
            places = _PLACES[coordinate_transformation_mode](np.arange(new), scale, old, new)
            if mode == "nearest":
                rounding = nearest_mode if opset >= 11 else "ceil" if scale < 1 else "floor"
                # A place that is whole or half but for rounding counts as such.
                indices = _ROUNDINGS[rounding](places.astype(np.float32))
                x = _nearest(x, axis, indices.clip(0, old - 1).astype(np.int32))
            else:
                stretch = max(1 / scale, 1) if antialias else 1
                x = _weighted(x, axis, *_taps(places, old, kernel, radius, stretch, exclude_outside))
        return x

    return in_layout(compute, x)


@operator("Upsample", "scales", folds=False, mode=among("nearest", "linear"))
def upsample(xp: Any, x: Any, scales: Any, mode: str = "nearest") -> Any:
    return resize(xp, x, scales, opset=9, mode=mode)
