"""The operations that run a user's element function: `fromfunction`, `map`, `stencil` and `reduce`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import index as as_int
from typing import Any

import numpy as np

from masago import frontend
from masago.array import calls, creation, elementwise, interpreter, reductions
from masago.array.core import Array
from masago.array.late import Late
from masago.array.padding import BOUNDARIES
from masago.array.types import as_shape
from masago.array.zipped import Operand, Zipped, aligned, assemble, describe, leaves, matching, transform
from masago.frontend import Element, Index, Window
from masago.graph import Shape
from masago.ir.dtypes import DType, Number
from masago.runtime import devices, settings

_MODES = (*BOUNDARIES, "keep", "fill")
USUAL_STENCIL = "stencil", "constant", 0, None, False, None  # the key of a call with no options


def _element(array: Array) -> Element:
    return Element(array.dtype)


def _debugging() -> bool:
    return settings.current().choices.debug


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = None, device: str | None = None
) -> Any:
    """The array of `function(i, j, ...)` for each index. `dtype` is the result's."""
    extents = as_shape(shape)
    key = ["fromfunction", extents, dtype, device]
    if (result := calls.as_before(function, (), key)) is not None:
        return result
    if _debugging():
        return interpreter.fromfunction(function, extents, dtype, devices.named(device))
    signature = calls.signature_for([Index(len(extents), spread=True)], dtype)
    call, precedent = frontend.trace(function, signature), calls.precedent_for(key, signature)
    where = devices.named(device) if device else None
    return calls.mapped(call, (), extents, indexed=True, device=where, precedent=precedent)


def inputs_of(name: str, arrays: tuple[Any, ...], key: list[Any]) -> tuple[list[Operand], list[Array]]:
    if not arrays:
        raise TypeError(f"{name} needs at least one array after the function")
    if any(callable(x) for x in arrays):
        raise TypeError(f"{name} takes the function first, and then arrays")
    operands = aligned(name, arrays)
    if any(x is not y for x, y in zip(operands, arrays, strict=True)):
        key.clear()
    return operands, [x for operand in operands for x in leaves(operand)]


def map(function: Callable[..., Any], *arrays: Any, index: bool = False, dtype: Any = None) -> Any:
    """`function` of each element of the arrays, which are broadcast.

    With `index`, its last argument is the element's index: an int in 1-D, else a tuple.
    """
    key = ["map", index, dtype]
    if (result := calls.as_before(function, arrays, key)) is not None:
        return result
    operands, inputs = inputs_of("map", arrays, key)
    if _debugging():
        return interpreter.map(function, operands, index, dtype)
    shape = inputs[0].shape
    arguments = [*(describe(x, _element) for x in operands), *[Index(len(shape), spread=False)] * bool(index)]
    signature = calls.signature_for(arguments, dtype)
    return calls.mapped(
        frontend.trace(function, signature),
        inputs,
        shape,
        bool(index),
        precedent=calls.precedent_for(key, signature),
    )


def stencil(
    function: Callable[..., Any],
    *arrays: Any,
    mode: str = "constant",
    cval: Any = 0,
    radius: Any = None,
    index: bool = False,
    dtype: Any = None,
) -> Any:
    """`function` of a window on each array, read at offsets from the element: `v[-1, 0]`.

    Beyond the array, the modes "constant" (`cval`), "edge", "wrap", "reflect" and "symmetric" are those of
    `np.pad`. In "keep", an element whose window leaves the array keeps the first array's value, and in "fill"
    it becomes `cval`. A tuple as `cval` has a value for each array, or in "fill" for each result.
    Offsets that depend on data need a `radius`, which sets the window: one number, or one for each axis.
    """
    # A float goes by its digits, because 0.0 equals -0.0.
    key = (
        ["stencil", mode, cval.hex() if type(cval) is float else cval, radius, index, dtype]
        if (type(cval) is int or type(cval) is float) and (radius is None or type(radius) is int)
        else []
    )
    if key and (result := calls.as_before(function, arrays, key)) is not None:
        return result
    if mode not in _MODES:
        raise ValueError(f"stencil: the mode is one of {', '.join(_MODES)}, not {mode!r}")
    operands, inputs = inputs_of("stencil", arrays, key)
    shape = inputs[0].shape
    if radius is not None:
        radius = tuple([as_int(x) for x in (radius if np.iterable(radius) else [radius] * len(shape))])
        if any(x < 0 for x in radius):
            raise ValueError(f"stencil: the radius {radius} cannot be negative")
        if len(radius) != len(shape):
            raise ValueError(f"stencil: the radius {radius} is not for an array of {len(shape)} axes")
    if _debugging():
        return interpreter.stencil(function, operands, mode, cval, radius, index, dtype)
    windows = [describe(x, lambda array: Window(array.dtype, len(shape))) for x in operands]
    signature = calls.signature_for(
        [*windows, *[Index(len(shape), spread=False)] * bool(index)], dtype, radius
    )
    call = frontend.trace(function, signature)
    if mode in BOUNDARIES:
        fills = fill_values(operands, cval) if mode == "constant" else ()
        return calls.mapped(
            call,
            inputs,
            shape,
            bool(index),
            mode,
            fills=fills,
            precedent=calls.precedent_for(key, signature, fills),
        )
    reach = [(-x, x) for x in radius] if radius else call.trace.reach or ((0, 0),) * len(shape)
    inner = tuple(max(extent + low - high, 0) for extent, (low, high) in zip(shape, reach, strict=True))
    origin = tuple(-low for low, _ in reach)
    precedent = calls.precedent_for(key, signature, framed=True)
    interior = calls.mapped(call, inputs, inner, bool(index), "edge", origin, precedent=precedent)
    result = framed(interior, origin, operands, mode, cval, dtype)
    if precedent:
        calls.keep_frames(precedent, call.trace, leaves(result), inputs, filled=mode == "fill")
    return result


def fill_values(operands: Sequence[Operand], cval: Any) -> tuple[Number, ...]:
    """What each array is taken to hold beyond its edges."""
    together = operands[0] if len(operands) == 1 else Zipped(tuple, operands)
    values = matching(together, cval)
    if any(np.ndim(value) for value in values):
        raise ValueError("stencil: cval is a number, or a tuple with one for each array")
    return tuple(
        value.as_number(x.dtype) if isinstance(value, Late) else np.asarray(value, x.dtype).item()
        for x, value in zip(leaves(together), values, strict=True)
    )


def framed(
    interior: Operand, origin: Shape, operands: Sequence[Operand], mode: str, cval: Any, dtype: Any
) -> Any:
    """A stencil's interior, within the border that mode "keep" or "fill" gives it."""
    first, results = operands[0], leaves(interior)
    if mode == "fill":
        borders = matching(interior, cval)
    else:
        # Several results keep the values of as many arrays.
        inputs = [x for operand in operands for x in leaves(operand)]
        borders = inputs[: len(results)] if len(inputs) >= len(results) else matching(interior, first)
    region = tuple(slice(start, start + extent) for start, extent in zip(origin, interior.shape, strict=True))
    remaining = iter(borders)

    def frame(part: Array) -> Array:
        border = next(remaining)
        wide = part.dtype
        if dtype is None and not (type(border) is int and border in (0, 1)):  # which even a bool holds
            wide = elementwise.promoted([wide, elementwise.operand_type(border)])
        if mode == "keep" and wide.kind in "iu" and not np.can_cast(border.dtype, wide):
            # What is kept must fit the dtype, as the function's results must.
            border = border.copy()
            border[region] = 0
            border = map(lambda kept: kept, border, dtype=wide)
        whole = creation.full_like(part, border, wide, shape=first.shape)
        whole[region] = part
        return whole

    return transform(interior, frame)


def reduce(
    function: Callable[..., Any], array: Any, axis: Any = None, *, initial: Any = None, keepdims: bool = False
) -> Any:
    """Folds the elements along the axes, by default all of them, with a function of two.

    The function must be associative, and need not be commutative. `initial` goes before the first element.
    """
    (operand,), inputs = inputs_of("reduce", (array,), [])
    axes = reductions.reduced_axes(inputs[0], axis)
    is_empty = reductions.count(inputs[0], axes) == 0
    if is_empty and initial is None:
        raise ValueError("reduce of an empty sequence with no initial value")
    if _debugging():
        result = interpreter.reduce(function, operand, axes, initial)
    else:
        result = _folded(function, operand, axes, initial, is_empty)
    return transform(result, lambda x: reductions.finished(x, inputs[0], axes, keepdims), scalars=True)


def _folded(function: Callable[..., Any], operand: Operand, axes: Shape, initial: Any, is_empty: bool) -> Any:
    inputs = leaves(operand)
    dtypes = [x.dtype for x in inputs]
    if initial is not None:
        starts = matching(operand, initial)
        dtypes = [
            elementwise.promoted([x, elementwise.operand_type(y)])
            for x, y in zip(dtypes, starts, strict=True)
        ]
    operand, call = settle_dtypes("reduce", function, operand, dtypes)
    inputs = leaves(operand)
    shape = reductions.kept_shape(operand.shape, axes)
    if initial is not None:
        values = iter(starts)
        start = transform(operand, lambda x: creation.full_like(x, next(values), shape=shape))
        if is_empty:
            return transform(start, lambda x: elementwise.cast(x, x.dtype))
    identity = reductions.commutative_identity(call.trace.function)
    tables, _ = calls.captured(call, inputs, None)
    totals = reductions.fold(
        call.trace.function, inputs, axes, None if identity is None else (identity,), call.scalars, tables
    )
    if initial is None:
        return assemble(call.trace.result, iter(totals))
    return calls.mapped(call, [*leaves(start), *totals], shape, indexed=False)


def settle_dtypes(
    name: str, function: Callable[..., Any], operand: Operand, dtypes: Sequence[DType]
) -> tuple[Operand, frontend.Call]:
    """Widens the elements until the function gives back the type that it takes."""
    while True:
        wanted = iter(dtypes)
        widened = transform(operand, lambda x: x.astype(next(wanted), copy=False))  # noqa: B023
        call = frontend.trace(function, calls.signature_for([describe(widened, _element)] * 2))
        results = call.trace.function.result_dtypes
        if list(results) == list(dtypes):
            return widened, call
        wider = [elementwise.promoted(pair) for pair in zip(dtypes, results, strict=False)]
        if len(results) != len(dtypes) or wider == list(dtypes):
            taken, given = (", ".join(str(x) for x in types) for types in (dtypes, results))
            raise TypeError(
                f"{name}: the function must return what it takes, but makes ({given}) of two ({taken})"
            )
        dtypes = wider


def neighbourhood(ndim: int, distance: int = 1, directions: int | None = None) -> tuple[Shape, ...]:
    """The offsets within `distance` with at most `directions` non-zero coordinates, centre included."""
    if min(as_int(ndim), as_int(distance), directions or 0) < 0:
        raise ValueError("neighbourhood: the arguments cannot be negative")
    offsets = itertools.product(range(-distance, distance + 1), repeat=ndim)
    return tuple(x for x in offsets if directions is None or ndim - x.count(0) <= directions)


frontend.register_pure(neighbourhood)
