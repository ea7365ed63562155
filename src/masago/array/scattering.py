"""Writes at indices that are arrays: assignment, `put_along_axis`, `ufunc.at` and `scatter_add`."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from masago import ir
from masago.array import creation, elementwise, indexing, parts, selections, sorting
from masago.array.core import Array
from masago.array.making import Rule, build, function_of
from masago.array.selections import Selection
from masago.array.types import ArrayType, common_device, new_type
from masago.device import Device
from masago.frontend import ufuncs
from masago.graph import Scatter, Shape, View
from masago.ir.dtypes import DType, canonical
from masago.schedule.scatters import gpu_method

# The order in which these take their values matters only to rounding.
_ORDERLESS = np.add, np.subtract, np.multiply, np.minimum, np.maximum
_WIDEST_LOAD = 16  # elements
_FEW_BINS = 16  # for so few, a masked sum of all the values for each is quicker than a scatter
_VALUES_A_BIN = 256


@cache
def _combining(ufunc: np.ufunc, dtype: DType) -> ir.Function:
    return function_of(ufunc.__name__, [dtype, dtype], lambda *pair: ufuncs.apply(ufunc, pair))


@lru_cache(maxsize=1 << 12)
def _scatter_rule(
    part: ArrayType,
    indexed: int,
    count: int,
    alignment: int,
    base: Shape,
    ufunc: np.ufunc | None,
    device: Device | None,
) -> Rule:
    shape, strides, _, size = part.view
    region = View((count, *shape[indexed:]), (0, *strides[indexed:]), 0, size)
    rows = View(shape[:indexed], strides[:indexed], 0, size)
    combine = _combining(ufunc, part.dtype) if ufunc else None
    operation = Scatter(base, part.dtype, region, True, rows, combine, alignment)
    return Rule(operation, new_type(base, part.dtype, device))


def _row_numbers(selected: Selection) -> Array:
    """For each write, its row in the C order of the indexed axes."""
    extents = selected.part.shape[: len(selected.indices)]
    dtype = selections.index_dtype(math.prod(extents))
    first, *others = (x.astype(dtype, copy=False) for x in selected.indices)
    for index, extent in zip(others, extents[1:], strict=True):
        first = first * extent + index
    return creation.filled(selected.index_shape, first, dtype, first._type.device)


def _by_rows(selected: Selection, values: Any, device: Device | None) -> Array:
    """The values, broadcast, with the axes of the indices first."""
    dtype, shape, place = selected.part.dtype, selected.shape, selected.place
    new = creation.filled(shape, values, dtype, device)
    if place:
        count = len(selected.index_shape)
        new = indexing.moveaxis(new, range(place, place + count), range(count))
    return elementwise.cast(new, dtype)  # a node of its own, which can be stored first if it is the target's


def _add_to_few_bins(part: Array, keys: Array, new: Array) -> None:
    """The sums are siblings, so one kernel takes them all in one pass over the values."""
    numbers = creation.count_up(part.size, keys.dtype, keys._type.device).reshape(part.shape)
    # By subtracting, a bin that gets nothing keeps the sign of its zero.
    result, negated = part, -new.reshape(keys.shape)
    for number in range(part.size):
        total = elementwise.where(keys == number, negated, 0).sum(dtype=part.dtype)
        result = elementwise.where(numbers == number, part - total, result)
    indexing.assign(part, result)


def _scatter(a: Array, selected: Selection, values: Any, ufunc: np.ufunc | None = None) -> None:
    indexing.require_writable(a._type)
    part, indexed, count = selected.part, len(selected.indices), math.prod(selected.index_shape)
    device = common_device(x._type for x in (part, *selected.indices))
    new = _by_rows(selected, values, device)
    if not new.size:
        return
    keys, bins = _row_numbers(selected), math.prod(part.shape[:indexed])
    is_crowded = bins <= _FEW_BINS and count >= _VALUES_A_BIN * bins and new.size == count
    if ufunc is np.add and is_crowded and part.dtype.kind != "b":
        return _add_to_few_bins(part, keys, new)
    old, offset = a._cell[0], part._type.view.offset
    alignment = math.gcd(offset, _WIDEST_LOAD)
    rule = _scatter_rule(
        parts.from_start(part._type), indexed, count, alignment, old.operation.shape, ufunc, device
    )
    operands = [new, keys]
    assert isinstance(rule.operation, Scatter)
    if gpu_method(rule.operation) == "sorted":
        narrow = keys.astype(canonical(np.min_scalar_type(bins - 1)))  # which takes the fewest passes
        operands.append(sorting.argsort(narrow.reshape(-1)).copy())
    a._cell[0] = build(rule, (old, *(x._cell[0] for x in operands)), (offset,))._cell[0]


def set_item(a: Array, key: Any, value: Any) -> None:
    _scatter(a, selections.selection(a, key), value)


def _written(name: str, a: Any) -> Array:
    if not isinstance(a, Array):
        raise TypeError(f"{name} writes to a masago array, not to {type(a).__name__}; use mg.asarray first")
    return a


def put_along_axis(arr: Array, indices: Any, values: Any, axis: int | None) -> None:
    """Assigns the values to the elements that `take_along_axis` would read."""
    a = _written("put_along_axis", arr)
    if axis is not None:
        return _scatter(a, selections.along_axis(a, indices, axis), values)
    flat = a.reshape(-1)
    put_along_axis(flat, indices, values, 0)
    if flat._cell is not a._cell:
        a[...] = flat.reshape(a.shape)


def at(ufunc: np.ufunc, a: Any, key: Any, values: Any, /) -> None:
    """Combines the values with `a[key]` in place, each of them even where an index repeats."""
    name = f"{ufunc.__name__}.at"
    if ufunc not in _ORDERLESS:
        raise TypeError(f"masago has no {name}, only `at` of {', '.join(x.__name__ for x in _ORDERLESS)}")
    a = _written(name, a)
    dtype = elementwise.promoted([a.dtype, elementwise.operand_type(values)])
    if not np.can_cast(dtype, a.dtype, "same_kind"):
        raise TypeError(f"cannot cast the {dtype} result of {name} to {a.dtype} by the rule 'same_kind'")
    if not indexing.has_arrays(key):
        a[key] = elementwise.call_ufunc(ufunc, a[key], values)
    elif ufunc is np.subtract:  # which is not associative
        _scatter(a, selections.selection(a, key), -creation.beside(values, (a,), a.dtype), np.add)
    else:
        _scatter(a, selections.selection(a, key), values, ufunc)


def scatter_add(a: Any, key: Any, values: Any, /) -> Array:
    """A copy of `a`, after `np.add.at(copy, key, values)`. Every run on one device gives the same bits."""
    result = creation.array(creation.beside(a, (*(key if type(key) is tuple else (key,)), values)))
    at(np.add, result, key, values)
    return result
