"""Pillow's bilinear resize, whose triangle of weights widens as a picture shrinks.

The weights are computed where they are used, which is quicker than gathering them. Rows are blended first:
that pass reads whole lines, and leaves less for the second, which has to gather.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import masago as mg

# The greatest ratio at which a sum of bytes, with weights of 2 * ratio**2 in all, fits 16 bits.
_MOST_EXACT = 11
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


def planar_rows(image: Any, height: int, width: int, windows: Any = None) -> Any:
    """Parts of an image at one size, as float32 of (windows, height, channels, width).

    `windows` has a float32 row of x, y, w and h for each part, in fractions. The default is the whole.
    With the rows outermost, each of a CPU's cores keeps the same part of the picture from kernel to kernel.
    """
    sample, count = sampler(image, height, width, windows), 1 if windows is None else len(windows)
    shape = count, height, image.shape[2], width
    return mg.fromfunction(lambda k, row, channel, column: sample(k, channel, row, column), shape)


def sampler(image: Any, height: int, width: int, windows: Any = None) -> Callable[..., Any]:
    """Blends the rows, and gives the element function that blends the columns."""
    rows, columns, channels = image.shape
    # `jit` passes numbers to kernels as arguments, but compiles a shape in.
    count, height, width = mg.empty((1 if windows is None else len(windows), height, width), bool).shape
    is_whole = windows is None and rows % height == 0 and columns % width == 0
    if is_whole and image.dtype == mg.uint8 and max(rows // height, columns // width) <= _MOST_EXACT:
        return _exact_sampler(image, height, width)
    down, across = _blender(rows, height, windows, 1), _blender(columns, width, windows, 0)
    short = mg.fromfunction(
        lambda k, row, channel, column: down(lambda at: image[at, column, channel], k, row),
        (count, height, channels, columns),
    )
    return lambda k, channel, row, column: across(lambda at: short[k, row, channel, at], k, column)


def _exact_sampler(image: Any, height: int, width: int) -> Callable[..., Any]:
    """For bytes at whole ratios, whose weights are whole too.

    Columns are summed at every place, which is quicker than gathering the terms of those that are wanted.
    """
    rows, columns, channels = image.shape
    down, across = rows // height, columns // width
    short = _sums(image.reshape(rows, -1).astype(mg.uint16), down, 0, 1, down)
    sums = _sums(
        short if 2 * down * across <= _MOST_EXACT else short.astype(mg.int32), across, 1, channels, 1
    )

    def sample(_: int, channel: int, row: int, column: int) -> Any:
        total = np.float32(sums[row, across * column * channels + channel])
        return total / (_weight(row, height, down) * _weight(column, width, across))

    return sample


def _sums(lines: Any, ratio: int, axis: int, spacing: int, step: int) -> Any:
    """Along an axis, with twice the triangle's weights."""
    length, before = lines.shape[axis], ratio // 2
    widths = (before * spacing, 2 * ratio * spacing)
    padded = mg.pad(lines, (widths, (0, 0)) if axis == 0 else ((0, 0), widths))
    terms = [
        (2 * ratio - abs(2 * (tap - before) - ratio + 1))
        * padded[(slice(None),) * axis + (slice(tap * spacing, tap * spacing + length, step),)]
        for tap in range(2 * ratio)
    ]
    return sum(terms[1:], terms[0])


def _weight(index: int, count: int, ratio: int) -> Any:
    """The total of those weights. The first and the last triangle reach beyond the picture."""
    lost = np.float32(ratio // 2 * (ratio - ratio // 2))
    return (
        np.float32(2 * ratio**2) - (lost if index == 0 else _ZERO) - (lost if index == count - 1 else _ZERO)
    )


def _blender(before: int, after: int, windows: Any, axis: int) -> Callable[..., Any]:
    """The function that gives one place along an axis of one window, from another that reads the inputs."""
    count = max(math.ceil(2 * before / after), 2)
    taps = tuple(range(count)) if count <= 16 else range(count)  # a loop over a tuple is unrolled
    # At a whole ratio the weights are constants and the reads evenly spaced, so a CPU need not gather.
    ratio, is_whole = before // after, windows is None and before % after == 0

    def triangle(k: int, index: int) -> tuple[int, Any, Any]:
        """The first input that counts, the distance from there to the peak, and half the base."""
        if is_whole:
            return ratio * index - ratio // 2, np.float32(ratio // 2 + (ratio - 1) / 2), np.float32(ratio)
        origin, extent = (_ZERO, _ONE) if windows is None else (windows[k, axis], windows[k, axis + 2])
        scale = extent * np.float32(before / after)
        centre = origin * before + (np.float32(index) + _HALF) * scale - _HALF
        reach = max(scale, _ONE)
        first = np.floor(centre - reach) + _ONE
        return int(np.clip(np.int32(first), -before, before)), centre - first, reach

    def blend(read: Any, k: int, index: int) -> Any:
        first, peak, reach = triangle(k, index)
        total = weights = _ZERO
        for tap in taps:
            at, weight = first + tap, reach - abs(np.float32(tap) - peak)
            weight = weight if weight > 0 and 0 <= at < before else _ZERO
            if is_whole:
                value = np.float32(read(at)) if 0 <= at < before else _ZERO
            else:  # a gather is quicker with no mask
                value = np.float32(read(min(max(at, 0), before - 1)))
            total += weight * value if weight else _ZERO  # a NaN beyond the triangle must not spread
            weights += weight
        return total * (_ONE / weights)

    return blend
