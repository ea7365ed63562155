"""Views, and assignment through them.

NumPy itself works out each view, on an array that has the right strides and no memory, so the rules
and the error messages are NumPy's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from operator import index
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from masago import lazy
from masago.array import creation, elementwise, parts
from masago.array.core import Array
from masago.array.making import Rule, build, wrap
from masago.array.types import ArrayType, array_type, as_shape, common_shape, new_type
from masago.graph import Shape, View
from masago.runtime.bounded import Bounded
from masago.runtime.settings import in_force

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from masago.array import gathering, scattering
else:
    lazy.defer(globals(), "masago.array.gathering", "masago.array.scattering")

_BYTE = np.zeros(1, np.uint8)
_new = object.__new__
_boxes: Bounded[tuple[Any, ...], ArrayType] = Bounded(1 << 12)  # by the whole, and the bounds of two slices
_known_box = _boxes.get


class _NotAView(IndexError):
    """A key has an array in it. Looking for one beforehand would slow every slice."""


def _derive(view: View, change: Callable[[NDArray[Any]], NDArray[Any]]) -> View:
    """`change` must only make a view: the array that it gets cannot be read."""
    made = change(as_strided(_BYTE, view.shape, view.strides, writeable=False))
    moved = made.__array_interface__["data"][0] - _BYTE.__array_interface__["data"][0]
    return View(made.shape, made.strides, view.offset + moved if made.size else 0, view.base_size)


def viewed(a: Array, view: View) -> Array:
    """Another view of the same elements. A scalar has none to share, so it gives a copy."""
    if a._type.role == "scalar":
        return wrap(
            [a._cell[0]], array_type(view, a.dtype, a._type.device, "array" if view.shape else "scalar")
        )
    return wrap(a._cell, a._type.viewed(view))


def _is_array(part: Any) -> bool:
    if isinstance(part, Array | np.ndarray):
        return bool(part.ndim) or part.dtype == bool
    return isinstance(part, bool | np.bool_ | list | tuple | range)


def has_arrays(key: Any) -> bool:
    return any(map(_is_array, key if type(key) is tuple else (key,)))


def _plain(part: Any) -> Any:
    """One part of an index, in a form that can be hashed."""
    if type(part) is int or part is None or part is Ellipsis:
        return part
    if type(part) is slice:
        return tuple([x if x is None else index(x) for x in (part.start, part.stop, part.step)])
    if _is_array(part):
        raise _NotAView
    try:
        return index(part)
    except TypeError:
        raise IndexError(
            f"only integers, integer arrays, slices, ... and None are valid indices, not {part!r}"
        ) from None


@lru_cache(maxsize=1 << 12)
def _indexed(type: ArrayType, *plain: Any) -> tuple[ArrayType, bool]:
    """The type of the view, and whether NumPy would give a scalar."""
    key = [slice(*part) if isinstance(part, tuple) else part for part in plain]
    found = _derive(type.view, lambda dummy: dummy[(*key, ...) if ... not in key else tuple(key)])
    return type.viewed(found), not found.shape and ... not in key


def select(whole: ArrayType, key: Any) -> tuple[ArrayType, bool]:
    return _indexed(whole, *map(_plain, key)) if type(key) is tuple else _indexed(whole, _plain(key))


@lru_cache(maxsize=1 << 12, typed=True)
def _sliced(whole: ArrayType, *bounds: Any) -> ArrayType:
    """For the start, stop and step of each slice. An unusual case is a `TypeError`, and is not kept."""
    if whole.role == "scalar" or not all(x is None or type(x) is int for x in bounds):
        raise TypeError
    return _indexed(whole, *(bounds[k : k + 3] for k in range(0, len(bounds), 3)))[0]


def _quickly(whole: ArrayType, key: Any) -> ArrayType | None:
    """A stencil written with slices has many of them in each step, so one to three are spelt out."""
    try:
        if type(key) is slice:
            return _sliced(whole, key.start, key.stop, key.step)
        if type(key) is not tuple:
            return None
        if len(key) == 2:
            x, y = key
            if type(x) is type(y) is slice:
                return _sliced(whole, x.start, x.stop, x.step, y.start, y.stop, y.step)
        elif len(key) == 3:
            x, y, z = key
            if type(x) is type(y) is type(z) is slice:
                return _sliced(
                    whole, x.start, x.stop, x.step, y.start, y.stop, y.step, z.start, z.stop, z.step
                )
    except TypeError:
        pass
    return None


def get_item(a: Array, key: Any) -> Array:
    if type(key) is tuple and len(key) == 2:
        x, y = key
        if type(x) is slice and type(y) is slice and x.step is None and y.step is None:
            # The commonest key of all is looked up with no call. 1.0 would be found as 1.
            i, j = x.start, x.stop
            k, m = y.start, y.stop
            if (
                (i is None or type(i) is int)
                and (j is None or type(j) is int)
                and (k is None or type(k) is int)
                and (m is None or type(m) is int)
            ):
                name = a._type, i, j, k, m
                part = _new(Array)
                part._cell = a._cell
                part._type = _known_box(name) or _boxes.keep(name, select(a._type, key)[0])
                return part
    if found := _quickly(a._type, key):
        part = _new(Array)  # `wrap`, without the call
        part._cell, part._type = a._cell, found
        return part
    try:
        found, is_scalar = select(a._type, key)
    except _NotAView:
        found = None
    if found is None:
        return gathering.get_item(a, key)
    part = viewed(a, found.view) if found.role == "scalar" else wrap(a._cell, found)
    if not is_scalar:
        return part
    scalar = parts.readable(part)
    return elementwise.cast(part, a.dtype) if scalar is part else scalar


def set_item(a: Array, key: Any, value: Any) -> None:
    """A loop assigns alike in every step, so the usual assignments have their rules kept."""
    try:
        target, cell = _quickly(a._type, key) or select(a._type, key)[0], a._cell
    except _NotAView:
        target = None
    if target is None:
        return scattering.set_item(a, key, value)
    old, given = cell[0], type(value) is Array
    if given and value._cell is cell and value._type is target and target.role == "array":
        return  # the second half of `a[key] += b`
    source_moves = given and parts.moves_as_a_source(value._type, value._cell[0])
    if not (source_moves or (target.is_small_part and parts.moves(target, old))):
        rules = in_force()[0].rules
        alike = target, value._type if given else type(value), old.operation.shape
        known = rules.get(alike) or rules.keep(alike, _Assignment(*alike))
        if known.update and (given or known.low <= value <= known.high) and parts.fuses(old, known.update):
            if not given:
                value = build(known.source, (), (value,))
            elif known.source:
                value = build(known.source, (value._cell[0],))
            cell[0] = build(known.update, (old, value._cell[0]))._cell[0]
            return
    assign(wrap(cell, target), value)


class _Assignment:
    """The rules that put a number, or an array of the target's shape, in a part. Otherwise it has none."""

    def __init__(self, target: ArrayType, value: ArrayType | type, base: Shape) -> None:
        self.update = self.source = None
        self.low, self.high = elementwise.plain_range(target.dtype)
        if target.role != "array" or not 0 < target.size < target.view.base_size:
            return
        made = new_type(target.shape, target.dtype, target.device)
        if isinstance(value, ArrayType):
            if (value.shape, value.device) != (target.shape, target.device) or value.view == target.view:
                return
            if not value.is_whole or value.dtype is not target.dtype:
                # It is not watched as a small result, because it is only a step towards the large one.
                self.source = Rule(elementwise.cast_operation(value, target.dtype), made)
        elif value is int or (value is float and target.dtype.kind == "f"):
            self.source = creation.constant_rule(made)
        else:
            return
        self.update = parts.update_rule(target, base, False)


def require_writable(type: ArrayType) -> None:
    if type.role == "scalar":
        raise TypeError("a scalar cannot be assigned to; mg.asarray(x) makes an array of it")
    if type.role != "array":
        raise ValueError("assignment destination is read-only; assign to a .copy() of it")


def assign(target: Array, value: Any) -> None:
    """Replaces the node in the target's cell, so every view of it sees the change, and nothing else does."""
    type, cell = target._type, target._cell
    require_writable(type)
    if isinstance(value, Array) and value._cell is cell and value._type.view == type.view:
        return
    new = creation.filled(type.shape, value, type.dtype, type.device)
    if type.is_whole:
        cell[0] = new._cell[0]
    elif type.size:
        if new._cell[0] is cell[0]:
            new = elementwise.cast(new, type.dtype)  # a node of its own, which can be stored first
        cell[0] = parts.updated(cell[0], type, new._cell[0])


def stretched(a: Array, shape: Shape) -> Array:
    """`a` broadcast to a shape, as the value of an assignment is."""
    view = a._type.view
    if view.shape == shape:
        return a
    while len(view.shape) > len(shape) and view.shape[0] == 1:
        view = view._replace(shape=view.shape[1:], strides=view.strides[1:])
    if len(view.shape) > len(shape) or any(
        x not in (1, y) for x, y in zip(view.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"could not broadcast input array from shape {a.shape} into shape {shape}")
    return wrap(a._cell, array_type(view.broadcast(shape), a.dtype, a._type.device, "read-only"))


def broadcast_to(array: Any, shape: Any) -> Array:
    """A read-only view of the array, stretched to a shape."""
    a = creation.beside(array, ())
    view = _derive(a._type.view, lambda dummy: np.broadcast_to(dummy, as_shape(shape)))
    return wrap(a._cell, array_type(view, a.dtype, a._type.device, "read-only"))


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    """A read-only view of every window along the axes, by default all. The windows' own axes come last."""
    a = creation.beside(x, ())
    view = _derive(a._type.view, lambda dummy: stride_tricks.sliding_window_view(dummy, window_shape, axis))
    return wrap(a._cell, array_type(view, a.dtype, a._type.device, "read-only"))


def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    """Views of the arrays, stretched to their common shape."""
    found = [creation.beside(x, arrays) for x in arrays]
    shape = common_shape("broadcast_arrays", (x.shape for x in found))
    return tuple(stretched(x, shape) for x in found)


@lru_cache(maxsize=1 << 12)
def _reshaped(view: View, shape: Shape) -> View:
    return _derive(view, lambda dummy: dummy.reshape(shape, copy=False))


def reshape(a: Any, shape: Any) -> Array:
    """The elements in C order, in another shape: a view wherever NumPy's would be."""
    x = creation.beside(a, ())
    extents = tuple(map(index, shape)) if np.iterable(shape) else (index(shape),)
    packed = _reshaped(View.whole(x.shape), extents)  # raises if the sizes differ
    try:
        return viewed(x, _reshaped(x._type.view, extents))
    except ValueError:
        return viewed(x.copy(), packed)


def ravel(a: Any) -> Array:
    """The elements in C order, on one axis: a view if they are contiguous."""
    x = creation.beside(a, ())
    return reshape(x if x._type.view.is_contiguous else x.copy(), -1)


def _rearranged(a: Any, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Array:
    x = creation.beside(a, ())
    return viewed(x, _derive(x._type.view, change))


def transpose(a: Any, axes: Any = None) -> Array:
    """A view with the axes in another order, by default the reverse."""
    return _rearranged(a, lambda dummy: dummy.transpose(axes))


def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    """A view with two axes exchanged."""
    return _rearranged(a, lambda dummy: dummy.swapaxes(axis1, axis2))


def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    """A view with some axes moved to new places."""
    return _rearranged(a, lambda dummy: np.moveaxis(dummy, source, destination))


def squeeze(a: Any, axis: Any = None) -> Array:
    """A view without the given axes of length 1, by default all of them."""
    return _rearranged(a, lambda dummy: dummy.squeeze(axis))


def expand_dims(a: Any, axis: Any) -> Array:
    """A view with new axes of length 1."""
    x = creation.beside(a, ())
    return reshape(x, np.expand_dims(np.broadcast_to(_BYTE[0], x.shape), axis).shape)


def flip(m: Any, axis: Any = None) -> Array:
    """A view with the given axes reversed, by default all of them."""
    x = creation.beside(m, ())
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return get_item(x, tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim)))


METHODS: dict[str, Callable[..., Any]] = {"__getitem__": get_item, "__setitem__": set_item}
