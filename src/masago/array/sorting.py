"""`sort` and `argsort`. They are always stable, with NaN last and the two zeros equal."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from masago.array import creation, indexing, parts
from masago.array.core import Array
from masago.array.making import Rule, build, function_of
from masago.array.types import ArrayType, new_type
from masago.array.zipped import Zipped
from masago.graph import Access, Sort
from masago.ir.dtypes import INT64


@lru_cache(maxsize=1 << 12)
def _rule(rows: ArrayType, places: bool, descending: bool) -> Rule:
    dtype = INT64 if places else rows.dtype
    function = function_of("argsort" if places else "sort", [rows.dtype], lambda x: [x])
    accesses, axis = (Access("element", rows.view),), len(rows.shape) - 1
    operation = Sort(rows.shape, dtype, function, accesses, 0, axis, places, descending)
    return Rule(operation, new_type(rows.shape, dtype, rows.device), [rows])


def _sorted(a: Any, axis: Any, kind: Any, order: Any, stable: Any, descending: Any, places: bool) -> Array:
    if isinstance(a, Zipped):
        raise TypeError("arrays of tuples cannot be sorted; index each field with the argsort of one")
    if not (kind is None and order is None):
        np.empty(0).sort(kind=kind, order=order, stable=stable)  # for its errors
    x = a if type(a) is Array else creation.beside(a, ())
    if axis is None or (places and not x.ndim):
        x, axis = x.ravel(), -1 if axis is None else axis
    axis = normalize_axis_index(axis, x.ndim)
    is_last = axis == x.ndim - 1
    rows = parts.readable(x if is_last else x.swapaxes(axis, -1))
    result = build(_rule(rows._type, places, bool(descending)), (rows._cell[0],))
    return result if is_last else result.swapaxes(axis, -1).copy()


def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """A copy that is sorted along an axis, or flattened and sorted. NaN is last in either direction."""
    return _sorted(a, axis, kind, order, stable, descending, places=False)


def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """The indices that sort an array along an axis. Equal elements keep their order, in either direction."""
    return _sorted(a, axis, kind, order, stable, descending, places=True)


def sort_in_place(a: Array, axis: int, kind: str | None, order: None, **options: Any) -> None:
    indexing.assign(a, sort(a, normalize_axis_index(axis, a.ndim), kind, order, **options))
