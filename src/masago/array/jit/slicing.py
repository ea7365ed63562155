"""Subscripts under `jit`. An index that comes at run time moves a view, or makes it ragged."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from masago import ir
from masago.array import creation, gathering, indexing, scattering, zipped
from masago.array.core import Array
from masago.array.jit import polynomials, ragged, shifts, staging
from masago.array.jit.inputs import Fields, inputs, needs_fixed_shape
from masago.array.jit.ragged import Ragged, Run, as_int
from masago.errors import CompileError
from masago.frontend import arithmetic, sequences, tables, turns
from masago.frontend.context import current, refuse
from masago.frontend.failures import check, error, fail
from masago.frontend.scalars import compute, kind_of, lower, on_host, pin, present
from masago.frontend.spans import Span, UnevenEnd
from masago.frontend.tables import Slice
from masago.frontend.values import (
    Deferred,
    HostNumber,
    OrNone,
    Reference,
    Scalar,
    Whole,
    is_number,
    make_tuple,
)
from masago.ir.dtypes import BOOL, INT64

_FAR = 1 << 62  # beyond the end of any axis
_SIGNS = {":": slice(None), "n": None, ".": ...}
_OUT_OF_BOUNDS = "index {} is out of bounds for axis %d with size {}"
_SAME_LENGTH = (
    "Keep the slice's length the same in every iteration, for example by padding the array; or work on the "
    "whole array and select with `mg.where`."
)


def subscript(array: Any, key: Any) -> Any:
    if isinstance(array, Fields):
        fields = [subscript(field, key) for field in array.fields]
        if isinstance(fields[0], Ragged):
            raise needs_fixed_shape()
        is_whole = isinstance(fields[0], Whole)
        return Fields(array.kind, tuple(fields)) if is_whole else make_tuple(array.kind, fields)
    if not ragged.has_shape(array):
        array = staging.run(creation.asarray, array)
    if has_arrays(key):
        return staging.run(_gather, *_split(array, key))
    part, is_scalar = _part(array, key)
    return staging.only_element(part, current().store) if is_scalar else part


def assign_item(array: Any, key: Any, value: Any) -> None:
    if has_arrays(key):
        part, form, *indices = _split(array, key)
        values = (
            sequences.items(value) if isinstance(array, Fields) and sequences.is_tuple(value) else [value]
        )
        staging.run(_scatter, part, form, *indices, *values)
    elif isinstance(array, Fields):
        if sequences.is_tuple(value):
            staging.run(_assign_fields, _parts(array, key), *sequences.items(value))
        else:
            staging.run(_assign_fields, _parts(array, key), value)
    else:
        target, value = _part(array, key)[0], value if value is None else present(value)
        is_ragged = isinstance(target, Ragged) or isinstance(value, Ragged)
        ragged.store(target, ragged.fitted(value, target) if is_ragged else value)


def at(ufunc: np.ufunc, array: Any, key: Any, values: Any, /) -> None:
    part, form, *indices = _split(array, key) if has_arrays(key) else (_part(array, key)[0], ".")
    staging.run(_combine, part, values, ufunc, form, *indices)


def _items(key: Any) -> list[Any]:
    given = sequences.items(key) if sequences.is_tuple(key) else (key,)
    return [x if x is None else present(x) for x in given]


def has_arrays(key: Any) -> bool:
    return any(map(_is_array, _items(key)))


def _split(array: Any, key: Any) -> tuple[Any, ...]:
    """For a key with arrays: the view that its slices make, the form of the rest of it, and its indices."""
    given = _items(key)
    form = "".join(
        "i" if _is_array(x) or is_number(x) else "n" if x is None else "." if x is ... else ":" for x in given
    )
    slices = [slice(None) if sign == "i" else x for x, sign in zip(given, form, strict=True) if sign != "n"]
    indices = [x for x, sign in zip(given, form, strict=True) if sign == "i"]
    return _parts(array, tuple(slices)), form, *indices


def _is_array(part: Any) -> bool:
    if isinstance(part, Reference):
        return bool(part.type.shape) or part.type.dtype is BOOL
    return isinstance(part, Whole | Span | range) or sequences.is_list(part) or sequences.is_tuple(part)


def _key(form: str, indices: Sequence[Any]) -> tuple[Any, ...]:
    remaining = iter(indices)
    return tuple(next(remaining) if sign == "i" else _SIGNS[sign] for sign in form)


def _gather(a: Any, form: str, *indices: Any) -> Any:
    return gathering.get_item(a, _key(form, indices))


def _scatter(target: Any, form: str, *operands: Any) -> None:
    """The operands are the indices, and then one value or one for each field."""
    given = operands[form.count("i") :]
    values = zipped.matching(target, given[0] if len(given) == 1 else given)
    values = [x.copy() if isinstance(x, Array) else x for x in values]  # they may be the fields themselves
    for field, value in zip(zipped.leaves(target), values, strict=True):
        scattering.set_item(field, _key(form, operands), value)


def _combine(target: Any, values: Any, ufunc: np.ufunc, form: str, *indices: Any) -> None:
    scattering.at(ufunc, target, _key(form, indices), values)


def _parts(array: Any, key: Any) -> Any:
    if isinstance(array, Fields):
        return Fields(array.kind, tuple(_parts(field, key) for field in array.fields))
    return _part(array, key)[0]


def _assign_fields(target: Any, *operands: Any) -> None:
    target[...] = operands[0] if len(operands) == 1 else operands


def _part(whole: Reference | Ragged, key: Any) -> tuple[Any, bool]:
    """The view, and whether NumPy would give a scalar."""
    given = [*map(_known, _items(key))]
    array, own = ragged.padded_of(whole), ragged.runs_of(whole)
    view = array.type.view
    counted = sum(part is not None and part is not ... for part in given)
    fixed, axis, moves = [], 0, []
    runs: list[Run | None] = []  # of the view's axes; None where all of one counts
    for part in given:
        if part is None or part is ...:
            fixed.append(part)
            skipped = 0 if part is None else max(len(view.shape) - counted, 0)
            runs += [None] if part is None else own[axis : axis + skipped]
            axis += skipped
            continue
        start = None
        if counted > len(view.shape) or axis >= len(view.shape):
            part = 0  # NumPy says what is wrong
        elif isinstance(part, Slice | slice):
            part, start, run = _sliced(part, own[axis], view.shape[axis])
            runs.append(run)
        elif is_number(part) and not own[axis].covers(view.shape[axis]):
            first, _, step = own[axis].values
            place = tables.in_range(part, own[axis].length, _OUT_OF_BOUNDS % axis)
            part, start = 0, as_int(first + lower(place) * step)
        elif is_number(part):
            part, start = _index(
                part, axis, view.shape[axis], is_row=counted < len(view.shape) or _has_slice(given)
            )
        if start is not None:
            moves.append(lower(start) * view.strides[axis])
        fixed.append(part)
        axis += 1
    with staging.Stage().running():
        found, is_scalar = indexing.select(array.type, tuple(fixed))
    offset = array.offset
    for move in moves:
        offset = Scalar(move if offset is None else lower(offset) + move, True)
    kept = [run or Run(0, n) for run, n in zip((*runs, *own[axis:]), found.shape, strict=True)]
    result = ragged.part_of(staging.moving(array, found.view, offset), kept)
    if isinstance(result, Ragged) and array.python:
        raise needs_fixed_shape()
    return result, is_scalar


def _sliced(part: Slice | slice, run: Run, extent: int) -> tuple[slice, Any, Run | None]:
    """A slice that is known now, how much further on the real one starts, and what counts of it."""
    step = 1 if part.step is None else pin(part.step, "The step of a slice")
    if not (step and extent):
        return slice(None, None, step), None, None
    if isinstance(part, Slice):
        shifts.unroll_if_shifted(part, step, extent)
        start, stop = map(_or_far, (part.start, part.stop), (-_FAR, _FAR) if step > 0 else (_FAR, -_FAR))
        part = Slice(start, stop, part.step)
    if is_whole := run.covers(extent):
        if found := _slice(part, step, extent) if isinstance(part, Slice) else (part, None):
            return found[0], found[1], None
    elif part.start is None and part.stop is None and step == 1:
        return slice(None), None, run
    start, length, stride = run.values
    first, covered = _ends(part, step, length)
    distance = min(abs(step), extent)
    count = ir.emit("max", covered, 0)
    count = ir.emit("quot", count + (distance - 1), distance)
    place = start + first * stride
    place = ir.emit("max", ir.emit("min", place if step > 0 else extent - 1 - place, extent - 1), 0)
    run = Run(as_int(place), as_int(count), as_int(ir.emit("min", stride * distance, extent)))
    if step < 0:
        return slice(None, None, -1), None, run
    most = polynomials.greatest_distance(part.start, part.stop) if is_whole and _has_two_ends(part) else None
    if most is None or not 0 < most < extent:
        return slice(None), None, run
    # A window that only the ends of the axis shorten is padded to its usual length, and costs no more.
    _require_length(ok := covered <= most, part, most, extent)
    first = ir.emit("min", place, extent - most)
    return (
        slice(0, most),
        as_int(first),
        Run(as_int(place - first), as_int(ir.select(ok, count, 0)), run.step),
    )


def _or_far(end: Any, far: int) -> Any:
    """For an end that is None in some trips, as `k - r or None` is."""
    if not isinstance(end, OrNone):
        return end
    if current().could_specialise and not current().specialise:  # the host may know which it is
        raise refuse("This end of a slice may be None.", "Give it as a number.")
    return _known(sequences.select(end.present, end.value, far))


def _ends(part: Slice | slice, step: int, length: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Where a slice starts on an axis, and how far it is from there to its end."""
    low = ir.const(0 if step > 0 else -1, INT64)
    high = length + low

    def bounded(end: Any, default: ir.Value) -> ir.Value:
        if end is None:
            return default
        value = lower(end if isinstance(end, Scalar | HostNumber) else max(min(int(end), _FAR), -_FAR))
        return ir.emit("min", ir.emit("max", ir.select(value < 0, value + length, value), low), high)

    first, stop = map(bounded, (part.start, part.stop), (low, high) if step > 0 else (high, low))
    return first, stop - first if step > 0 else first - stop


def _has_slice(parts: list[Any]) -> bool:
    return any(isinstance(part, Slice) for part in parts)


def _known(part: Any) -> Any:
    """One part of an index, in the form that is known earliest."""
    part = present(part) if part is not None else None
    if isinstance(part, Reference) and not part.type.shape and part.type.dtype is not BOOL:
        part = staging.only_element(part, current().store)
    if isinstance(part, Slice):
        given = part.start, part.stop
        # A loop is first tried with its counter as a literal, which must not fix the value of the other end.
        stays = current().loops and any(isinstance(end, HostNumber) for end in given)
        start, stop = (x if isinstance(x, OrNone) or (stays and _is_literal(x)) else _known(x) for x in given)
        return Slice(start, stop, _known(part.step))
    if not is_number(part):
        return (
            inputs().pin("{}", part)
            if sequences.is_captured(part, slice)
            else sequences.static(part, "An index")
        )
    if kind_of(part).dtype.kind not in "iu":
        fail(error(IndexError, "only integers, slices, ... and None are valid indices, not {!r}", part))
    part = arithmetic.to_index(part)
    if isinstance(part, Scalar) and isinstance(part.value, ir.Const):
        return int(lower(part).value)  # type: ignore[attr-defined]
    known = on_host(part)
    return part if known is None else known


def _is_literal(end: Any) -> bool:
    return isinstance(end, Scalar) and isinstance(end.value, ir.Const) and kind_of(end).type is int


def _index(index: Any, axis: int, extent: int, is_row: bool) -> tuple[int, Any]:
    """The index that is known now, and how much further on the real one is."""
    if not isinstance(index, Scalar | HostNumber):
        return index, None
    # A boundary that a loop sets fuses with the loop's stencils only if its place is known.
    if (
        isinstance(index, HostNumber)
        and is_row
        and current().loops
        and pin(compute(shifts.is_boundary, (index, extent)), "")
    ):
        return pin(index, "An index"), None
    if isinstance(index, Scalar) and is_row:
        shifts.unroll_if_boundary(index, extent)
    if isinstance(index, Scalar) and is_row and extent <= turns.LONGEST_ROUND:
        turns.ask_for_rounds()
    message = _OUT_OF_BOUNDS % axis
    if extent == 0:
        fail(error(IndexError, message, index, extent))
    if isinstance(index, Scalar) and polynomials.stays_within(index, extent - 1):
        return 0, _clamped(index, extent - 1)
    return 0, tables.in_range(index, extent, message)


def _clamped(index: Scalar, greatest: int) -> Any:
    """An index that needs no check, which would keep a loop's control from running ahead of its kernels.

    That control may still look at trips that will not be made.
    """
    return as_int(ir.emit("max", ir.emit("min", lower(index, INT64), greatest), 0))


def _is_boundary(first: int, length: int, step: int, extent: int) -> bool:
    """Whether a slice has only rows at one end of its axis."""
    return length > 0 and all(shifts.is_boundary(first + k * step, extent) for k in range(length))


def _slice(part: Slice, step: int, extent: int) -> tuple[slice, Any] | None:
    """A slice that is known now, and how much further on the real one starts; None if its length varies."""
    ends = part.start, part.stop
    if any(isinstance(end, Scalar) for end in ends):
        if not (found := _moving_slice(part, step, extent)):
            return None
        first, length = found
    elif all(isinstance(end, HostNumber) for end in ends):
        first, length = compute(_first_and_length, (*ends, step, extent))
        length = pin(length, "The length of a slice")
        # A shifted read, as in a stencil, or the ghost cells that a loop sets.
        if 2 * length > extent or (
            current().loops and pin(compute(_is_boundary, (first, length, step, extent)), "A slice")
        ):
            return sequences.static(part, "A slice"), None
    else:
        return sequences.static(part, "A slice"), None
    if length == 0:
        return slice(0, 0), None
    span = (length - 1) * abs(step)
    if step > 0:
        return slice(0, span + 1, step), first
    return slice(span, None, step), Scalar(lower(first) - span, True)


def _first_and_length(start: int, stop: int, step: int, extent: int) -> tuple[int, int]:
    places = range(extent)[start:stop:step]
    return places.start, len(places)


def _is_uneven(first: int, last: int, distance: int, step: int, extent: int, length: int) -> bool:
    return any(_first_and_length(x, x + distance, step, extent)[1] != length for x in (first, last))


def _has_two_ends(part: Slice | slice) -> bool:
    """Whether they may move together."""
    return not any(end is None or _is_literal(end) for end in (part.start, part.stop))


def _moving_slice(part: Slice, step: int, extent: int) -> tuple[Scalar, int] | None:
    distance = polynomials.distance(part.start, part.stop) if _has_two_ends(part) else None
    if distance is None or distance * step < 0:  # then one end may count from each end of the axis
        return None
    length = min(len(range(0, distance, step)), len(range(0, extent, abs(step))))
    if found := polynomials.at_the_ends(part.start):
        loop, *starts = found
        if pin(compute(_is_uneven, (*starts, distance, step, extent, length)), "A slice"):
            if loop in current().uneven:
                return None
            raise UnevenEnd(loop)
    is_forward = step > 0 and 0 < distance <= extent
    if is_forward and all(polynomials.stays_within(end, extent) for end in (part.start, part.stop)):
        return _clamped(part.start, extent - distance), length
    first, covered = _ends(part, step, ir.const(extent, INT64))
    ok = covered <= length * abs(step)
    ok = ok & (covered > (length - 1) * abs(step)) if length else ok
    _require_length(ok, part, length, extent)
    return Scalar(ir.select(ok, first, 0 if step > 0 else extent - 1), True), length


def _require_length(ok: ir.Value, part: Slice | slice, length: int, extent: int) -> None:
    clipped = partial(_clipped, length, extent, current().position())
    check(ok, Deferred(clipped, (part.start, part.stop), {}))


def _clipped(length: int, extent: int, position: Any, start: int, stop: int) -> CompileError:
    problem = (
        f"This slice was compiled for {length} elements, but {start}:{stop} of {extent} has another number."
    )
    return CompileError(problem, _SAME_LENGTH, position)
