"""Indices that are arrays: what they select, by NumPy's rules, and the check that they are in range."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from masago import ir
from masago.array import creation, indexing, parts
from masago.array.core import Array
from masago.array.late import Late, staging
from masago.array.making import Rule, build, function_of, upload, user_origin
from masago.array.types import ArrayType, common_device, new_type
from masago.device import Device
from masago.errors import Position
from masago.frontend import context
from masago.graph import Access, Map, Shape
from masago.ir.dtypes import INT32, INT64, LIMITS, DType
from masago.ir.ranges import NARROW
from masago.runtime.profiling import position

_OUT_OF_BOUNDS = "index {} is out of bounds for axis {} with size {}"
_line_of = lru_cache(maxsize=1 << 12)(position)


class Selection(NamedTuple):
    """`part[indices]`, with the axes of the indices moved to follow `place` others."""

    part: Array  # a view, whose first axes are those that the indices are for
    indices: tuple[Array, ...]  # from 0, and in range
    index_shape: Shape  # to which they broadcast
    place: int

    @property
    def row_shape(self) -> Shape:
        return self.part.shape[len(self.indices) :]

    @property
    def shape(self) -> Shape:
        row = self.row_shape
        return (*row[: self.place], *self.index_shape, *row[self.place :])


def index_dtype(count: int) -> DType:
    return INT32 if count <= NARROW else INT64


def as_index(value: Any) -> Any:
    """An integer array, masago's or NumPy's."""
    if isinstance(value, Late):
        value = creation.filled((), value, np.dtype(value.kind), None)
    elif not isinstance(value, Array | np.ndarray):
        value = np.asarray(value)
        value = value if value.size else value.astype(INT64)
    if value.dtype.kind == "b":
        raise IndexError(
            "masago arrays take integers, integer arrays, slices, ... and None as indices, not bools or "
            "masks; select with mg.where(mask, a, b)"
        )
    if value.dtype.kind not in "iu":
        raise IndexError(f"arrays used as indices must be of integer type, not {value.dtype}")
    return value


@lru_cache(maxsize=1 << 12)
def _check_rule(index: ArrayType, axis: int, dtype: DType, where: Position | None) -> Rule:
    """Its number is the length of the axis."""
    site = ir.Site(lambda found: IndexError(_OUT_OF_BOUNDS.format(found[0], axis, found[1])), where)

    def from_zero(given: ir.Value, length: ir.Value) -> list[ir.Value]:
        wide = dtype if np.can_cast(given.dtype, dtype) else INT64
        given, limit = ir.cast(given, wide), ir.cast(length, wide)
        ok = (given >= -limit) & (given < limit)
        ir.add(ir.Check((ok, given, length), (), site))
        place = ir.cast(given, dtype)
        return [ir.select(ok, ir.select(place < 0, place + length, place), 0)]

    function = function_of("index", [index.dtype, dtype], from_zero)
    operation = Map(index.shape, dtype, function, (Access("element", index.view),), 0)
    return Rule(operation, new_type(index.shape, dtype, index.device), [index])


def _checked(index: Any, axis: int, length: int, device: Device | None) -> Array:
    """The index, counted from 0. The host checks its own data at once, and then no kernel has to."""
    dtype = index_dtype(length)
    if isinstance(index, np.ndarray):
        index = index.astype(INT64, copy=False)
        least = index.min()
        if least < -length or index.max() >= length:
            wrong = index[(index < -length) | (index >= length)][0]
            raise IndexError(_OUT_OF_BOUNDS.format(wrong, axis, length))
        index = index % length if least < 0 else index
        if not index.ndim:
            return creation.filled((), int(index), dtype, device)
        return upload(index.astype(dtype), device)
    if length == 0:
        raise IndexError(f"every index is out of bounds for axis {axis} with size 0")
    index = parts.readable(index)
    least, most = LIMITS[index.dtype]
    if least == 0 and most < length:
        return creation.beside(index, ())
    where = context.current().position() if staging.get() else _line_of(user_origin())
    return build(_check_rule(index._type, axis, dtype, where), (index._cell[0],), (length,))


@lru_cache(maxsize=1 << 12)
def _common_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed}"
        ) from None


def _indices(a: Array, given: dict[int, Any], shape: Shape) -> tuple[Array, ...]:
    """For some of the array's axes. As in NumPy, arrays that select nothing are not checked."""
    device = common_device(x._type for x in (a, *given.values()) if isinstance(x, Array))
    return tuple(
        creation.filled(index.shape, 0, INT32, device)
        if 0 in shape and index.ndim
        else _checked(index, axis, a.shape[axis], device)
        for axis, index in given.items()
    )


@lru_cache(maxsize=1 << 12)
def _indexed_first(type: ArrayType, axes: Shape) -> ArrayType:
    return type.viewed(type.view.permute((*axes, *(k for k in range(len(type.shape)) if k not in axes))))


def selection(a: Array, key: Any) -> Selection:
    """Beside an array, an integer counts as one too."""
    key = key if type(key) is tuple else (key,)
    given = {k: as_index(x) for k, x in enumerate(key) if not (x is None or x is ... or isinstance(x, slice))}
    basic = tuple([slice(None) if k in given else x for k, x in enumerate(key)])
    type_of_part = indexing.select(a._type, basic)[0]
    skipped = a.ndim - sum(x is not None and x is not ... for x in key)
    axes, by_axis = [], {}
    for k, index in given.items():
        axes.append(k + (skipped - 1) * (... in basic[:k]))
        by_axis[axes[-1] - basic[:k].count(None)] = index
    shape = _common_shape(*[x.shape for x in given.values()])
    together = max(given) - min(given) < len(given)
    part = indexing.viewed(a, _indexed_first(type_of_part, tuple(axes)).view)
    return Selection(part, _indices(a, by_axis, shape), shape, axes[0] if together else 0)


def along_axis(a: Array, indices: Any, axis: int) -> Selection:
    """What `take_along_axis` reads, and `put_along_axis` writes."""
    index = as_index(indices)
    if index.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    axis = normalize_axis_index(axis, a.ndim)
    shapes = [
        index.shape if k == axis else tuple(n if j == k else 1 for j in range(a.ndim))
        for k, n in enumerate(a.shape)
    ]
    shape = _common_shape(*shapes)
    (checked,) = _indices(a, {axis: index}, shape)
    every = [
        checked if k == axis else creation.count_up(n, INT64, checked._type.device).reshape(shapes[k])
        for k, n in enumerate(a.shape)
    ]
    return Selection(a, tuple(every), shape, 0)
