"""`pad` and `roll`. Each is a stencil that reads one element, so it fuses as any stencil does."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, get_args

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from masago import ir
from masago.array import creation, parts
from masago.array.core import Array
from masago.array.late import Late
from masago.array.making import Rule, build, function_of
from masago.array.types import ArrayType, new_type
from masago.device import Device
from masago.graph import Access, Boundary, Map, Shape
from masago.ir.dtypes import INT64, DType
from masago.runtime import devices, settings
from masago.runtime.settings import in_force

BOUNDARIES: tuple[Boundary, ...] = get_args(Boundary)

_LITERALS = int, float, str, tuple, list


@lru_cache(maxsize=1 << 12)
def _shift_rule(
    source: ArrayType, shape: Shape, origin: Shape, boundary: Boundary, device: Device | None
) -> Rule:
    centre = (ir.const(0, INT64),) * len(shape)
    function = function_of("shift", [], lambda: ir.add(ir.Read(centre, (ir.Value(source.dtype),), 0)))
    accesses = (Access("window", source.view, boundary),)
    return Rule(
        Map(shape, source.dtype, function, accesses, 0, origin=origin), new_type(shape, source.dtype, device)
    )


def _as_element(value: Any, dtype: DType) -> Any:
    """As `np.pad` converts it: an integer may wrap, but NaN is never an integer."""
    if isinstance(value, Late):
        return value.as_number(dtype)
    element = np.empty(1, dtype)
    element[:] = np.asarray(value)[()]
    return element.item()


def _shifted(a: Array, shape: Shape, origin: Shape, boundary: Boundary, fill: Any = 0) -> Array:
    if shape == a.shape and not any(origin):
        return a.copy()
    a = parts.readable(a)
    numbers = (_as_element(fill, a.dtype),) if boundary == "constant" else ()
    device = a._type.device or devices.named(None)
    return build(_shift_rule(a._type, shape, origin, boundary, device), (a._cell[0],), numbers)


def _key(name: str, array: Any, first: Any, second: Any, fill: Any = 0) -> tuple[Any, ...] | None:
    """A loop pads or rolls alike in every step. Arguments go by their text, in which 1.0 is not 1."""
    if type(array) is not Array:
        return None
    if type(fill) is int and (type(second) is str or type(second) is int):
        if type(first) is int:
            return name, array._type, first, second, fill
        if type(first) is list or type(first) is tuple:
            for pair in first:
                if not (type(pair) is tuple and len(pair) == 2 and type(pair[0]) is type(pair[1]) is int):
                    break
            else:
                return name, array._type, tuple(first), second, fill
    known = type(first) in _LITERALS and type(second) in _LITERALS and type(fill) in _LITERALS
    return (name, array._type, repr((first, second, fill))) if known else None


def _remember(key: tuple[Any, ...] | None, a: Array, result: Array) -> Array:
    """Keeps the rule and the numbers of a result that one node makes of the array's."""
    node = result._cell[0]
    if key and node.operands == (a._cell[0],) and not parts.is_small_view(a._type):
        settings.current().rules.keep(key, (Rule(node.operation, result._type), node.numbers))
    return result


def _pairs(values: Any, ndim: int) -> list[list[Any]]:
    """A number for each side of each axis."""
    if type(values) in (int, float):
        return [[values, values]] * ndim
    pairs: list[list[Any]] = np.broadcast_to(values, (ndim, 2)).tolist()
    return pairs


def _padding(shape: Shape, pad_width: Any, mode: Boundary) -> tuple[list[list[int]], Shape, Shape]:
    """The widths, and the shape and the origin of the result."""
    if mode not in BOUNDARIES:
        raise ValueError(f"pad: the mode is one of {', '.join(BOUNDARIES)}, not {mode!r}")
    if isinstance(pad_width, dict):
        by_axis = dict(zip(normalize_axis_tuple([*pad_width], len(shape)), pad_width.values(), strict=True))
        pad_width = [_pairs(by_axis.get(axis, 0), 1)[0] for axis in range(len(shape))]
    widths = _pairs(pad_width, len(shape))
    if not all(type(width) is int for pair in widths for width in pair):
        raise TypeError("pad: the widths must be integers")
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError("pad: the widths cannot be negative")
    if mode != "constant" and any(
        extent == 0 and any(pair) for extent, pair in zip(shape, widths, strict=True)
    ):
        raise ValueError(f"pad: an empty axis cannot be extended in mode {mode!r}")
    padded = tuple(extent + before + after for extent, (before, after) in zip(shape, widths, strict=True))
    return widths, padded, tuple(-before for before, _ in widths)


def pad(array: Any, pad_width: Any, mode: Boundary = "constant", *, constant_values: Any = 0) -> Array:
    """The array with more elements before and after on each axis, as `np.pad` gives it."""
    key = _key("pad", array, pad_width, mode, constant_values)
    if key and (known := in_force()[0].rule_for(key)):
        return build(known[0], (array._cell[0],), known[1])
    a = creation.beside(array, ())
    widths, shape, origin = _padding(a.shape, pad_width, mode)
    if shape == a.shape and np.ndim(constant_values) == 0:
        return creation.array(a)
    if mode != "constant" or np.ndim(constant_values) == 0:
        return _remember(key, a, _shifted(a, shape, origin, mode, constant_values))
    for axis, fills in enumerate(_pairs(constant_values, a.ndim)):
        for side, fill in enumerate(fills):
            one_side = [[0, 0] for _ in widths]
            one_side[axis][side] = widths[axis][side]
            a = _shifted(a, *_padding(a.shape, one_side, mode)[1:], mode, fill)
    return a


def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    """The array with its elements moved along axes. Those that leave at one end come in at the other."""
    key = _key("roll", a, shift, axis)
    if key and (known := in_force()[0].rule_for(key)):
        return build(known[0], (a._cell[0],))
    x = creation.beside(a, ())
    if axis is None:
        return roll(x, shift, 0) if x.ndim == 1 else roll(x.ravel(), shift, 0).reshape(x.shape)
    return _remember(key, x, _shifted(x, x.shape, _rolled_origin(x.shape, shift, axis), "wrap"))


def _rolled_origin(shape: Shape, shift: Any, axis: Any) -> Shape:
    axes = normalize_axis_tuple(axis, len(shape), allow_duplicate=True)
    totals = [0] * len(shape)
    for distance, along in (
        [(shift, axes[0])] if type(shift) is int and len(axes) == 1 else np.broadcast(shift, axes)
    ):
        totals[along] -= int(distance)
    # The shorter way round leaves the most elements in the interior.
    return tuple((total + n // 2) % max(n, 1) - n // 2 for total, n in zip(totals, shape, strict=True))
