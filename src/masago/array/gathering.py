"""Reads at indices that are arrays. A gather is a map that reads a table, so it fuses as any map does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from masago import ir
from masago.array import creation, elementwise, indexing, selections
from masago.array.core import Array
from masago.array.late import Late
from masago.array.making import Rule, build, function_of
from masago.array.selections import Selection
from masago.array.types import ArrayType, common_device, new_type
from masago.graph import Access, Map, Shape, View
from masago.ir.dtypes import INT64


@lru_cache(maxsize=1 << 12)
def _gather_rule(table: ArrayType, indices: tuple[ArrayType, ...], index_shape: Shape, place: int) -> Rule:
    count, row = len(indices), table.shape[len(indices) :]
    shape = (*row[:place], *index_shape, *row[place:])

    def gather(*params: ir.Value) -> Sequence[ir.Value]:
        own = params[count:]
        at = (*(ir.cast(x, INT64) for x in params[:count]), *own[:place], *own[place + len(index_shape) :])
        return ir.add(ir.Read(at, (ir.Value(table.dtype),), 0))

    def stretched(view: View) -> View:
        strides = (*[0] * place, *view.broadcast(index_shape).strides, *[0] * (len(row) - place))
        return view._replace(shape=shape, strides=strides)

    function = function_of("gather", [*(x.dtype for x in indices), *[INT64] * len(shape)], gather)
    accesses = (*(Access("element", stretched(x.view)) for x in indices), Access("table", table.view))
    return Rule(
        Map(shape, table.dtype, function, accesses, 0, indexed=True),
        new_type(shape, table.dtype, common_device((table, *indices)), scalar=True),
        (*indices, table),
    )


def gathered(selected: Selection) -> Array:
    part, indices, index_shape, place = selected
    rule = _gather_rule(part._type, tuple([x._type for x in indices]), index_shape, place)
    return build(rule, tuple([x._cell[0] for x in (*indices, part)]))


def get_item(a: Array, key: Any) -> Array:
    return gathered(selections.selection(a, key))


def take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    """The elements at the indices along an axis, or by default of the flattened array.

    An index out of range is an error, unless the mode is "wrap" or "clip".
    """
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: the mode is one of raise, wrap and clip, not {mode!r}")
    x = creation.beside(a, (indices,))
    x = x.reshape(-1) if axis is None or not x.ndim else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    if not isinstance(indices, Late) and getattr(indices, "dtype", None) == "bool":
        indices = indices.astype(INT64)  # not a mask, as it would be in a subscript
    index = selections.as_index(indices)
    if mode == "raise" or not (length := x.shape[axis]):
        return elementwise.write_result("take", get_item(x, (*[slice(None)] * axis, index)), out)
    # These cannot fail, so their kernels have no checks.
    index = creation.beside(index, (x,), INT64)
    index = index % length if mode == "wrap" else index.clip(0, length - 1)
    selected = Selection(indexing.moveaxis(x, axis, 0), (index,), index.shape, axis)
    return elementwise.write_result("take", gathered(selected), out)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    """From each line along an axis, the elements that the same line of `indices` names."""
    x = creation.beside(arr, (indices,))
    return gathered(selections.along_axis(x.reshape(-1) if axis is None else x, indices, axis or 0))
