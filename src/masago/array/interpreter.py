"""`mg.debug()`: element functions called by Python itself, once for each element, in order."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from masago.array import elementwise, parallel, reductions
from masago.array.core import Array
from masago.array.making import upload
from masago.array.types import common_device, float_dtype
from masago.array.zipped import Operand, Zipped, as_tuple, leaves
from masago.device import Device
from masago.graph import Shape
from masago.ir.dtypes import canonical

if TYPE_CHECKING:
    from numpy.typing import NDArray

Reader = Callable[[Shape], Any]


def _arriving(value: Any) -> Any:
    """Bools and narrow integers arrive as Python's own."""
    return value.item() if value.dtype.kind != "f" and value.itemsize <= 2 else value


def _reader(operand: Operand, read: Callable[[NDArray[Any]], Reader]) -> Reader:
    if isinstance(operand, Array):
        one = read(operand.numpy())
        return lambda index: _arriving(one(index))
    fields = operand.unzip()
    readers = [_reader(field, read) for field in fields]
    return lambda index: as_tuple(type(fields), (each(index) for each in readers))


def _collect(results: Sequence[Any], shape: Shape, dtype: Any, device: Device | None) -> Any:
    """An array of the results, of the dtype that holds them all."""
    if results and isinstance(results[0], tuple):
        return Zipped(
            type(results[0]), (_collect(x, shape, dtype, device) for x in zip(*results, strict=True))
        )
    if dtype is None:
        examples = {type(x): x for x in results}.values()
        dtype = (
            elementwise.promoted([elementwise.operand_type(x) for x in examples])
            if results
            else float_dtype()
        )
    numbers = [x.item() if isinstance(x, Array | np.generic) else x for x in results]
    return upload(np.array(numbers, canonical(dtype)).reshape(shape), device)


def _device(operands: Iterable[Operand]) -> Device | None:
    return common_device(x._type for operand in operands for x in leaves(operand))


def _index_argument(place: Shape, wanted: bool) -> list[Any]:
    return [place[0] if len(place) == 1 else place] if wanted else []


def fromfunction(function: Callable[..., Any], shape: Shape, dtype: Any, device: Device | None) -> Any:
    return _collect([function(*place) for place in np.ndindex(shape)], shape, dtype, device)


def map(function: Callable[..., Any], operands: Sequence[Operand], index: bool, dtype: Any) -> Any:
    readers = [_reader(x, lambda data: data.__getitem__) for x in operands]
    shape = operands[0].shape
    results = [
        function(*(read(x) for read in readers), *_index_argument(x, index)) for x in np.ndindex(shape)
    ]
    return _collect(results, shape, dtype, _device(operands))


class _Outside(Exception):
    """The window has left the array, in a mode that then does not call the function."""


class _Window:
    def __init__(self, read: Reader, centre: Shape, radius: Shape | None, seen: set[Shape]) -> None:
        self._read, self._centre, self._radius, self._seen = read, centre, radius, seen

    def __getitem__(self, key: Any) -> Any:
        offsets = tuple(operator.index(x) for x in (key if isinstance(key, tuple) else (key,)))
        if len(offsets) > len(self._centre):
            raise IndexError(f"too many offsets {offsets} for a window of {len(self._centre)} axes")
        offsets += (0,) * (len(self._centre) - len(offsets))
        if self._radius and any(abs(x) > limit for x, limit in zip(offsets, self._radius, strict=True)):
            raise IndexError(f"the offsets {offsets} are beyond the radius {self._radius}")
        self._seen.add(offsets)
        return self._read(tuple(x + y for x, y in zip(self._centre, offsets, strict=True)))


def stencil(
    function: Callable[..., Any],
    operands: Sequence[Operand],
    mode: Any,
    cval: Any,
    radius: Shape | None,
    index: bool,
    dtype: Any,
) -> Any:
    shape, framed = operands[0].shape, mode in ("keep", "fill")
    fills = iter(parallel.fill_values(operands, cval) if mode == "constant" else ())

    def bounded(data: NDArray[Any]) -> Reader:
        fill = data.dtype.type(next(fills, 0))

        def read(place: Shape) -> Any:
            beyond = [(max(-x, 0), max(x + 1 - extent, 0)) for x, extent in zip(place, shape, strict=True)]
            if not np.any(beyond):
                return data[place]
            if framed:
                raise _Outside
            if mode == "constant":
                return fill
            axes = zip(shape, beyond, place, strict=True)
            return data[tuple(np.pad(np.arange(n), widths, mode)[x + widths[0]] for n, widths, x in axes)]

        return read

    readers = [_reader(x, bounded) for x in operands]
    seen = {(0,) * len(shape), *([radius, tuple(-x for x in radius)] if radius else [])}
    results = {}
    for place in np.ndindex(shape):
        windows = [_Window(read, place, radius, seen) for read in readers]
        try:
            results[place] = function(*windows, *_index_argument(place, index))
        except _Outside:
            continue
    if not framed:
        return _collect(list(results.values()), shape, dtype, _device(operands))
    spans = [
        range(-min(x), extent - max(x)) for extent, x in zip(shape, zip(*seen, strict=True), strict=True)
    ]
    inside = [
        x for place, x in results.items() if all(k in span for k, span in zip(place, spans, strict=True))
    ]
    interior = _collect(inside, tuple(len(span) for span in spans), dtype, _device(operands))
    return parallel.framed(interior, tuple(span.start for span in spans), operands, mode, cval, dtype)


def reduce(function: Callable[..., Any], operand: Operand, axes: Shape, initial: Any) -> Any:
    kept = [axis for axis in range(operand.ndim) if axis not in axes]
    read = _reader(operand.transpose([*kept, *axes]), lambda data: data.__getitem__)
    shape = reductions.kept_shape(operand.shape, axes)
    inner = list(np.ndindex(*(operand.shape[axis] for axis in axes)))
    start = [] if initial is None else [initial]
    results = [functools.reduce(function, start + [read(x + y) for y in inner]) for x in np.ndindex(shape)]
    return _collect(results, shape, None, _device([operand]))


def scan(function: Callable[..., Any], operand: Operand, axis: int) -> Any:
    read, shape = _reader(operand, lambda data: data.__getitem__), operand.shape
    totals: dict[Shape, Any] = {}
    for other in np.ndindex(reductions.kept_shape(shape, (axis,))):
        line = [(*other[:axis], k, *other[axis:]) for k in range(shape[axis])]
        totals.update(zip(line, itertools.accumulate([read(x) for x in line], function), strict=True))
    results = [totals[place] for place in np.ndindex(shape)]
    return _collect(results, shape, None, _device([operand])) if results else operand.copy()
