"""Operands whose results all but tie, which only an exact operation rounds rightly, and extreme ones.

Each function gives rows of two operands, and rows of NumPy's results for them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from masago.ir.dtypes import FLOAT16, FLOAT32, UINT16, UINT32, DType

Cases: TypeAlias = tuple[NDArray[Any], NDArray[Any]]

_NEAR_TIES = 1024


def _extremes(dtype: DType) -> list[float]:
    least, most = float(np.finfo(dtype).tiny), float(np.finfo(dtype).max)
    return [0.0, 1.7 * least, 0.3 * least**0.5, 7.0, 5 * most**0.5, 0.9 * most, np.inf, np.nan]


def _divisions(dtype: DType) -> Cases:
    top, least = 2 << np.finfo(dtype).nmant, float(np.finfo(dtype).tiny)
    rows = [(8 * least * (1 - 1 / top), 8.0)]  # a denormal that rounds up to a normal number
    for place in range(2 * _NEAR_TIES):
        divisor, miss = top - 1 - place // 2 * (top // (2 * _NEAR_TIES) - 2), 1 if place % 2 else -1
        midpoint = -miss * pow(divisor, -1, top) % top | top
        rows.append(((divisor * midpoint + miss) // top, divisor))
    rows += [(sign * a, b) for sign in (1, -1) for a in _extremes(dtype) for b in _extremes(dtype)]
    pairs = np.array(rows, dtype)
    return pairs, pairs[:, :1] / pairs[:, 1:]


def _roots(dtype: DType) -> Cases:
    digits = np.finfo(dtype).nmant + 1
    squares = [sign * x for sign in (1, -1) for x in _extremes(dtype)]
    for miss in range(1 - 4 * _NEAR_TIES, 4 * _NEAR_TIES, 8):
        # Bit by bit, a midpoint between two floats whose square is a float but for `miss`.
        midpoint = 1
        for bit in range(3, digits + 2):
            midpoint += ((midpoint**2 - miss) >> bit & 1) << (bit - 1)
        squares.append(max(midpoint, (2 << digits) - midpoint) ** 2 - miss)
    pairs = np.array(squares, dtype).repeat(2).reshape(-1, 2)
    return pairs, np.sqrt(pairs[:, :1])


def _halves(dtype: DType) -> Cases:
    """Every float16, every midpoint between two, and the floats beside those."""
    halves = np.arange(1 << 16, dtype=UINT16).view(FLOAT16).astype(FLOAT32)
    midpoints = np.append((halves[:-1] + halves[1:]) / 2, [65520, -65520, *_extremes(FLOAT32)]).astype(
        FLOAT32
    )
    numbers = np.concatenate([halves, midpoints, *(np.nextafter(midpoints, x) for x in (-np.inf, np.inf))])
    rounded = numbers.astype(FLOAT16)
    results = np.stack([rounded.view(UINT16).astype(UINT32), rounded.astype(FLOAT32).view(UINT32)], axis=1)
    return numbers.view(dtype).repeat(2).reshape(-1, 2), results


def _half_arithmetic(ufunc: np.ufunc, dtype: DType) -> Cases:
    """Every float16, with itself and with others near and far. So few digits make ties common."""
    bits = np.arange(1 << 16, dtype=UINT16)
    others = (bits, bits ^ 0x8001, bits + 0x2C01, bits * 40503)
    pairs = np.stack([np.tile(bits, len(others)), np.concatenate(others)], axis=1).view(dtype)
    a, b = pairs.T
    return pairs, np.stack([ufunc(a, b), b * b + a], axis=1)


OF: dict[str, Callable[[DType], Cases]] = {
    "div": _divisions,
    "sqrt": _roots,
    "pack_half": _halves,
    "add": partial(_half_arithmetic, np.add),
    "sub": partial(_half_arithmetic, np.subtract),
    "mul": partial(_half_arithmetic, np.multiply),
}
