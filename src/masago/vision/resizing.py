"""Pillow's bilinear resize, whose triangle of weights widens as a picture shrinks.

The weights are computed where they are used, which is quicker than gathering them. Rows are blended first:
that pass reads whole lines, and leaves less for the second, which has to gather.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import masago as mg

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


def resize(image: Any, height: int, width: int) -> mg.Array:
    """An image of (rows, columns) or (rows, columns, channels) at a new size, in the same dtype."""
    resized: mg.Array = _resize(image, height, width)
    return resized


@mg.jit
def _resize(image: Any, height: int, width: int) -> Any:
    image = mg.asarray(image)
    if image.ndim not in (2, 3) or not image.size:
        raise ValueError("resize takes an image of (rows, columns) or (rows, columns, channels), not empty")
    if image.dtype not in (mg.uint8, mg.uint16, mg.int8, mg.int16, mg.float16, mg.float32):
        raise TypeError("resize takes integers of 8 or 16 bits, float16 or float32; convert with astype")
    if height < 1 or width < 1:
        raise ValueError(f"cannot resize to {height} rows and {width} columns")
    pixels = image.reshape(*image.shape[:2], -1)
    channels = pixels.shape[2]
    sample = sampler(pixels, height, width)
    resized = mg.fromfunction(
        lambda row, place: sample(0, place % channels, row, place // channels), (height, width * channels)
    )
    if image.dtype.kind != "f":
        resized = mg.floor(resized + _HALF)
    return resized.astype(image.dtype).reshape(height, width, *image.shape[2:])


def planes(image: Any, height: int, width: int, windows: Any = None) -> Any:
    """Parts of an image at one size, as float32 of (windows, channels, height, width).

    `windows` has a float32 row of x, y, w and h for each part, in fractions. The default is the whole.
    """
    count = 1 if windows is None else len(windows)
    return mg.fromfunction(sampler(image, height, width, windows), (count, image.shape[2], height, width))


def sampler(image: Any, height: int, width: int, windows: Any = None) -> Callable[..., Any]:
    """Blends the rows, and gives the element function that blends the columns."""
    rows, columns, channels = image.shape
    # `jit` passes numbers to kernels as arguments, but compiles a shape in.
    count, height, width = mg.empty((1 if windows is None else len(windows), height, width), bool).shape
    row_taps, column_taps = _taps(rows, height), _taps(columns, width)
    ratio, whole = columns // width, windows is None and columns % width == 0

    def span(k: int, axis: int, length: int) -> tuple[Any, Any]:
        origin, extent = (_ZERO, _ONE) if windows is None else (windows[k, axis], windows[k, axis + 2])
        return origin * length, extent * length

    def down(k: int, channel: int, row: int, column: int) -> Any:
        triangle = _triangle(row, *span(k, 1, rows), height, rows)
        return _blend(lambda at: image[min(max(at, 0), rows - 1), column, channel], triangle, rows, row_taps)

    short = mg.fromfunction(down, (count, channels, height, columns))

    def across(k: int, channel: int, row: int, column: int) -> Any:
        def read(at: int) -> Any:
            if whole:  # an index that is not clamped lets a CPU load vectors, where it would gather
                return short[k, channel, row, at] if 0 <= at < columns else _ZERO
            return short[k, channel, row, min(max(at, 0), columns - 1)]

        if whole:
            triangle = (
                ratio * column - ratio // 2,
                np.float32(ratio // 2 + (ratio - 1) / 2),
                np.float32(ratio),
            )
        else:
            triangle = _triangle(column, *span(k, 0, columns), width, columns)
        return _blend(read, triangle, columns, column_taps)

    return across


def _taps(before: int, after: int) -> Sequence[int]:
    """Element functions unroll a loop over a tuple."""
    count = max(math.ceil(2 * before / after), 2)
    return tuple(range(count)) if count <= 16 else range(count)


def _triangle(index: int, origin: Any, extent: Any, after: int, before: int) -> tuple[int, Any, Any]:
    """The first input that counts, the distance from there to the peak, and half the base."""
    scale = extent * np.float32(1 / after)
    centre = origin + (np.float32(index) + _HALF) * scale - _HALF
    reach = max(scale, _ONE)
    first = np.floor(centre - reach) + _ONE
    return int(np.clip(np.int32(first), -before, before)), centre - first, reach


def _blend(read: Any, triangle: tuple[int, Any, Any], length: int, taps: Sequence[int]) -> Any:
    first, peak, reach = triangle
    total = weights = _ZERO
    for tap in taps:
        weight = reach - abs(np.float32(tap) - peak)
        weight = weight if weight > 0 and 0 <= first + tap < length else _ZERO
        value = np.float32(read(first + tap))
        total += weight * value if weight else _ZERO  # a NaN beyond the triangle must not spread
        weights += weight
    return total * (_ONE / weights)
