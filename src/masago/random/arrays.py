"""Arrays of random numbers. An element's counter is its position in C order."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import masago as mg
from masago.random import draws


def _integer(value: Any, name: str) -> int:
    if isinstance(value, list | tuple | float | None):
        raise TypeError(f"{name} must be an integer; the key comes first, and then the shape")
    return operator.index(value)


def _drawn(draw: Callable[[int, int], Any], key: int, shape: Any, dtype: Any) -> Any:
    key = _integer(key, "the key")
    extents = shape if isinstance(shape, list | tuple) else (shape,)
    if any(extent < 0 for extent in extents):
        raise ValueError(f"negative dimensions are not allowed: {shape}")
    flat = mg.fromfunction(lambda counter: draw(key, counter), (math.prod(extents),), dtype=dtype)
    return flat.reshape(extents)


def bits(key: int, shape: Any = ()) -> Any:
    """Random uint64, no two of which are equal."""
    return _drawn(draws.bits_at, key, shape, np.uint64)


def uniform(key: int, shape: Any = (), low: Any = 0, high: Any = 1, *, dtype: Any = np.float32) -> Any:
    """Floats from `low` up to `high`. Unless those are 0 and 1, one may round to `high`."""
    real = draws.float_type(dtype)
    unit = _drawn(lambda key, counter: draws.uniform_at(key, counter, real), key, shape, real)
    return mg.full_like(unit, low + (high - low) * unit)


def normal(key: int, shape: Any = (), mean: Any = 0, std: Any = 1, *, dtype: Any = np.float32) -> Any:
    """Floats from a normal distribution."""
    real = draws.float_type(dtype)
    standard = _drawn(lambda key, counter: draws.normal_at(key, counter, real), key, shape, real)
    return mg.full_like(standard, mean + std * standard)


def integers(key: int, shape: Any, low: int, high: int, *, dtype: Any = np.int64) -> Any:
    """Integers that are at least `low` and less than `high`, with each as likely as any other."""
    low, high = _integer(low, "`low`"), _integer(high, "`high`")
    limits = np.iinfo(dtype)
    if low >= high:
        raise ValueError(f"there is no integer from {low} up to {high}")
    if low < limits.min or high - 1 > limits.max:
        raise ValueError(f"the integers from {low} up to {high} do not all fit in {limits.dtype}")
    most = np.uint64(high - 1 - low)
    offsets = _drawn(lambda key, counter: draws.up_to(key, counter, most), key, shape, np.uint64)
    return mg.asarray(offsets.astype(dtype) + low)  # both may wrap, and then the sum is still right


def permutation(key: int, x: Any) -> Any:
    """The integers below `x` in a random order; or, of an array, a copy with its first axis shuffled."""
    if np.ndim(x) == 0:
        return mg.argsort(bits(key, operator.index(x)))  # there are no ties to favour an order
    a = mg.asarray(x)
    return a[permutation(key, len(a))]
