"""The transpose of a read through a view, which adds to the elements that the view shows."""

from __future__ import annotations

from collections.abc import Sequence

from masago import ir
from masago.array import parts, scattering
from masago.array.gradients.terms import Formula, Term, computed, on_arrays, summed, whole, zeros
from masago.array.types import array_type
from masago.graph import Shape, View
from masago.ir.dtypes import INT64

_MOST_SLICES = 32  # the cotangents of windows that overlap more along an axis are scattered


def flipped(view: View, axes: list[int]) -> View:
    offset = view.offset + sum((view.shape[axis] - 1) * view.strides[axis] for axis in axes)
    strides = tuple(-stride if axis in axes else stride for axis, stride in enumerate(view.strides))
    return view._replace(strides=strides, offset=offset)


def _at(view: View, axis: int, place: int) -> View:
    others = tuple(k for k in range(len(view.shape)) if k != axis)
    return view.permute(others)._replace(offset=view.offset + place * view.strides[axis])


def along(view: View, axis: int, start: int, length: int, step: int) -> View:
    shape, strides = list(view.shape), list(view.strides)
    shape[axis], strides[axis] = length, strides[axis] * step
    return View(tuple(shape), tuple(strides), view.offset + start * view.strides[axis], view.base_size)


def in_memory_order(view: View) -> Shape:
    """The axes along which the view moves, from the longest stride to the shortest."""
    axes = [axis for axis, extent in enumerate(view.shape) if extent > 1 and view.strides[axis]]
    return tuple(sorted(axes, key=lambda axis: -abs(view.strides[axis])))


def _overlapping_axis(view: View) -> int | None:
    """Of a view in memory order, the shortest axis among the first that may show an element twice."""
    span = 0
    for axis in reversed(range(len(view.shape))):
        if view.strides[axis] <= span:
            return min((axis, axis + 1), key=view.shape.__getitem__)
        span += (view.shape[axis] - 1) * view.strides[axis]
    return None


def part_of(array: ir.Value, view: View, offset: ir.Value | None) -> Term:
    """What the view shows, further on by the offset if there is one."""
    term = Term(array, view)
    if offset is None or isinstance(offset, ir.Const):
        return (
            term.seen(view._replace(offset=view.offset + int(offset.value))) if offset is not None else term
        )
    operation = parts.excerpt_rule(parts.from_start(array_type(view, term.dtype, None, "array"))).operation
    return computed([operation], array, offset + view.offset)[0]


def with_part(base: Term, view: View, offset: ir.Value | None, part: Term) -> Term:
    """The base, with other elements where the view shows them."""
    target = array_type(view, base.dtype, None, "array")
    target, numbers = (target, ()) if offset is None else (parts.from_start(target), (offset + view.offset,))
    operation = parts.update_rule(target, base.shape, offset is not None).operation
    return computed([operation], base.stored(), part.stored(), *numbers)[0]


def scattered(base: Term, keys: Sequence[Term], values: Term) -> Term:
    return on_arrays(lambda a, values, *keys: scattering.scatter_add(a, keys, values), base, values, *keys)


def _places(view: View, offset: ir.Value | None) -> Term:
    """The number in the base of each of the view's elements."""
    formula = Formula(view.shape)
    with formula.builder:
        place = (ir.const(0, INT64) if offset is None else offset) + view.offset
        for index, stride in zip(formula.index, view.strides, strict=True):
            place += index * stride
    return formula.terms([place])[0]


def added(total: Term | None, view: View, offset: ir.Value | None, cotangent: Term) -> Term:
    """The cotangent of an array, with that of a read through the view, which has the view's shape, added."""
    moving = in_memory_order(view)
    cotangent = summed(cotangent, tuple(axis for axis in range(len(view.shape)) if axis not in moving))
    order = tuple(map(sorted(moving).index, moving))
    view, seen = view.permute(moving), cotangent.view.permute(order)
    backwards = [axis for axis, stride in enumerate(view.strides) if stride < 0]
    view, cotangent = flipped(view, backwards), cotangent.seen(flipped(seen, backwards))
    if (axis := _overlapping_axis(view)) is not None:
        if view.shape[axis] > _MOST_SLICES or offset is not None:
            base = (total or zeros((), cotangent.dtype)).reshape((view.base_size,))
            return scattered(base, [_places(view, offset)], cotangent)
        # Each slice goes into zeros of its own, so that their sum is one kernel.
        first, *rest = (
            added(None, _at(view, axis, place), None, cotangent.seen(_at(cotangent.view, axis, place)))
            for place in range(view.shape[axis])
        )
        cotangent = sum(rest, first)
    elif not view.is_whole:
        if total is not None and (offset is not None or view.is_small_part):
            base = whole(total.stored(), total.shape)
            return with_part(base, view, offset, part_of(base.value, view, offset) + cotangent)
        cotangent = with_part(zeros(view.implied_base(), cotangent.dtype), view, offset, cotangent)
    return cotangent if total is None else total + cotangent
