"""Reads and writes of small parts of large arrays, as in a loop over rows or batches.

Such a part is found through an offset that comes at run time, so every trip of the loop has the same
plan, and costs only the part. That needs the array in memory. Large parts, and parts of an array that is
still to be computed, keep their offsets in their views, and fuse, unless a loop keeps moving them.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from masago.array.core import Array
from masago.array.late import staging
from masago.array.making import Rule, build, function_of, user_origin
from masago.array.types import ArrayType, new_type
from masago.graph import Access, Collective, Excerpt, Node, Operation, Origin, Reduce, Shape, Update, View
from masago.runtime.bounded import Bounded
from masago.runtime.tapes import DEEP

_SMALL = 8  # a part is small if the array is this many times as large
_LONG = 1 << 22  # from this many elements, aligned loads save more than a new plan costs
EDGE = 2  # a part that comes within this many rows of an end of an axis is taken for a boundary
# Small writes in a row fuse up to this weight: the faces, edges and corners of a 3-D grid, and a source.
_FUSED_WRITES = 36
_INNER_WRITE = 6  # the weight of one that is not on a boundary, and so may be the start of a loop over rows
_FIXED_OFFSETS = 8  # of one line's parts of one shape

_fixed_parts: Bounded[ArrayType, None] = Bounded(1 << 12)
_offset_counts: Bounded[tuple[Origin, ArrayType], int] = Bounded(1 << 12)


def is_in_memory(node: Node) -> bool:
    """Whether it is stored now, or is sure to be."""
    operation = node.operation
    return (
        node.buffer is not None
        or isinstance(operation, Reduce | Collective)
        or (isinstance(operation, Update) and operation.moving)
    )


def moves(part: ArrayType, node: Node) -> bool:
    """Whether a small part's offset is to come at run time."""
    if node.buffer is not None and staging.get():
        return False  # a constant of a compiled function, which always takes the same parts of it
    return is_in_memory(node) or _wanders(part, node)


def _wanders(part: ArrayType, node: Node) -> bool:
    """Whether this line has had many offsets in a long chain, as a source that moves over a grid has."""
    if part in _fixed_parts or staging.get():
        return False
    site = user_origin(), from_start(part)
    count = _offset_counts.get(site, 0)
    if node.depth >= DEEP and count < _FIXED_OFFSETS:
        _fixed_parts.keep(part, None)
        _offset_counts.keep(site, count + 1)
    return count >= _FIXED_OFFSETS


@lru_cache(maxsize=1 << 12)
def from_start(type: ArrayType) -> ArrayType:
    return type.viewed(type.view._replace(offset=0))


@lru_cache(maxsize=1 << 12)
def excerpt_rule(part: ArrayType) -> Rule:
    function = function_of("excerpt", [part.dtype], lambda x: [x])
    operation = Excerpt(part.shape, part.dtype, function, (Access("element", part.view),), 0)
    return Rule(operation, new_type(part.shape, part.dtype, part.device, scalar=True), [part])


def excerpt(node: Node, part: ArrayType, offset: Any) -> Array:
    return build(excerpt_rule(part), (node,), (offset,))


def is_small_view(type: ArrayType) -> bool:
    small = not type.shape or type.size * _SMALL <= type.view.base_size
    return small and not type.is_whole and 0 < type.size < _LONG


def readable(a: Array) -> Array:
    """An array with the values that `a` has now, in the form that is cheapest to plan for."""
    type, node = a._type, a._cell[0]
    if type.is_whole or not is_small_view(type) or not moves(type, node):
        return a
    return excerpt(node, from_start(type), type.view.offset)


@lru_cache(maxsize=1 << 12)
def update_rule(target: ArrayType, base: Shape, moving: bool) -> Rule:
    # After a reshape, the node's own shape may not be the one of which the target is a slice.
    base = next((x for x in (base, target.view.implied_base()) if target.view.as_box(x) is not None), base)
    return Rule(Update(base, target.dtype, target.view, moving), new_type(base, target.dtype, target.device))


def _placing(view: View, base: Shape) -> list[tuple[bool, bool]]:
    """For each axis of the base, whether the view comes near an end of it, and whether it is thin there."""
    found = []
    for span, extent in zip(view.as_box(base) or (), base, strict=False):
        low, high = sorted((span.start, span.start + span.step * (span.length - 1)))
        found.append((low < EDGE or high >= extent - EDGE, 2 * (high - low) < extent - 1))
    return found


@lru_cache(maxsize=1 << 12)
def _may_move(part: ArrayType, base: Shape) -> bool:
    """Whether it is small, and not a face, edge or corner, of which an array has only a few."""
    return is_small_view(part) and not all(near for near, _ in _placing(part.view, base) or [(False, False)])


def moves_as_a_source(part: ArrayType, node: Node) -> bool:
    """As `moves`, for a part that is assigned to an array that is still to be computed."""
    return _may_move(part, node.operation.shape) and moves(part, node)


@lru_cache(maxsize=1 << 12)
def _weight(operation: Operation) -> int:
    """How much of `_FUSED_WRITES` it takes up, if it writes a small part."""
    if not (isinstance(operation, Update) and operation.region.is_small_part):
        return 0
    return 1 if (True, True) in _placing(operation.region, operation.shape) else _INNER_WRITE


def fuses(node: Node, update: Rule) -> bool:
    """Whether the update of a pending node does not end a long run of small writes."""
    weight = total = _weight(update.operation)
    while weight and (operands := node.operands):
        weight = _weight(node.operation)
        node, total = operands[0], total + weight
    return total <= _FUSED_WRITES


def updated(old: Node, target: ArrayType, new: Node) -> Node:
    """`old`, with the elements that the target shows replaced by those of `new`."""
    if not (target.is_small_part and moves(target, old)):
        rule = update_rule(target, old.operation.shape, False)
        if fuses(old, rule):
            return build(rule, (old, new))._cell[0]
    return moved_into(old, from_start(target), new, target.view.offset)


def moved_into(old: Node, target: ArrayType, new: Node, offset: Any) -> Node:
    return build(update_rule(target, old.operation.shape, True), (old, new), (offset,))._cell[0]
