"""Tuples, lists, ranges and iterators: their lengths and items, and loops over them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from masago.frontend import flow, spans, tables, turns
from masago.frontend.arithmetic import apply, extreme, to_index
from masago.frontend.context import MAX_ARRAY_UNROLLING, arrays, current, refuse
from masago.frontend.failures import error, fail
from masago.frontend.flow import Outcome
from masago.frontend.joins import usable
from masago.frontend.scalars import compute, is_knowable, pin, present
from masago.frontend.spans import Span, Visit
from masago.frontend.values import (
    Captured,
    Composite,
    FrozenList,
    Local,
    LocalDict,
    LocalList,
    Maybe,
    Owner,
    Reference,
    Scalar,
    Scope,
    Table,
    Whole,
    describe,
    is_number,
    is_plain_number,
    make_tuple,
)

_SHORT_RANGE = 8  # a range up to this long is unrolled...
_MAX_COPIES = 64  # ...unless that, with the loops around it, would repeat its body more often than this
_SHORT_SEQUENCE = 32  # a longer sequence of captured or literal numbers is read as a table
_OUT_OF_RANGE = "index {} is out of range for a sequence of length {}"


@dataclass(frozen=True, eq=False)
class Iterator(Composite):
    """What can be consumed once. `owner` has a slot in the store after that."""

    owner: Owner


@dataclass(frozen=True, eq=False)
class Zip(Iterator):
    sequences: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Reversed(Iterator):
    sequence: Any


@dataclass(frozen=True, eq=False)
class Generator(Iterator):
    """A comprehension that has not run. `expand(generator, visit, unroll)` runs it."""

    owner: Scope
    node: ast.expr
    first: Any
    expand: Callable[[Generator, Visit, bool], Outcome]


class _UnrollingWanted(Exception):
    """A tuple is indexed at run time within a loop that is short enough to unroll instead."""


def as_seen(value: Any) -> Any:
    """An element function sees the arrays of the `jit` function around it as tables."""
    as_table = current().as_table
    return as_table(value) if as_table and isinstance(value, Whole) else value


def new_list(contents: tuple[Any, ...]) -> LocalList:
    result = LocalList()
    current().store[result.slot] = contents
    return result


def new_dict(contents: dict[Any, Any]) -> LocalDict:
    result = LocalDict()
    current().store[result.slot] = contents
    return result


def entries(value: Any) -> Any:
    """A dict that the function made, as it is now; any other value as it is."""
    return _contents(value) if isinstance(value, LocalDict) else value


def rewrite(target: Any, contents: tuple[Any, ...] | dict[Any, Any]) -> None:
    if not isinstance(target, Local) or target.merged:
        kind = "dict" if isinstance(contents, dict) else "list"
        raise refuse(
            f"This {kind} cannot be changed, because which {kind} a name refers to depends on the data.",
            f"Change a copy, made with `{kind}(...)`.",
        )
    current().store[target.slot] = contents


def is_list(value: Any) -> bool:
    return isinstance(value, LocalList | FrozenList) or is_captured(value, list)


def is_tuple(value: Any) -> bool:
    return isinstance(value, tuple) or is_captured(value, tuple)


def is_captured(value: Any, kind: type) -> bool:
    return isinstance(value, Captured) and isinstance(value.example, kind)


def _contents(sequence: Any) -> Any:
    """The items of a list as they are now; any other sequence as it is."""
    if isinstance(sequence, Local):
        contents = current().store[sequence.slot]
        name = "this dict" if isinstance(sequence, LocalDict) else "this list"
        return usable(contents.value if isinstance(contents, Maybe) else contents, name)
    return sequence.items if isinstance(sequence, FrozenList) else sequence


def _consume(iterator: Iterator) -> None:
    store, slot = current().store, (iterator.owner, "<consumed>")
    if slot in store:
        raise refuse("This iterator may have been consumed already.", "Keep its items with `tuple(...)`.")
    store[slot] = True


def as_sequence(value: Any) -> Any:
    """An iterable as something with a `length` and an `item` at each place."""
    value = entries(as_seen(present(value)))
    if isinstance(value, Generator):
        return items(value)
    if isinstance(value, Iterator):
        _consume(value)
        return value
    if isinstance(value, range):
        return Span(value.start, value.stop, value.step)
    if isinstance(value, dict | str):
        return tuple(value)
    if any(is_captured(value, kind) for kind in (dict, set, frozenset)):
        return current().captures.fetch("tuple({})", value)
    if isinstance(value, Span | Table | Whole) or is_tuple(value) or is_list(value):
        return value
    raise refuse(
        f"A sequence is needed here, but this is {describe(value)}.",
        "Use a range, a tuple, a list or a captured array. Read a window at offsets, as in `v[-1]`.",
    )


def length(sequence: Any) -> Any:
    match _contents(sequence):
        case tuple() as contents:
            return len(contents)
        case Span():
            return spans.length(sequence)
        case Table():
            return tables.shape(sequence)[0]
        case Whole():
            return arrays().operate(len, sequence)
        case Zip(_, parts):
            return reduce(partial(extreme, min), map(length, parts)) if parts else 0
        case Reversed(_, inner):
            return length(inner)
    return current().captures.fetch("len({})", sequence)


def item(sequence: Any, place: Any) -> Any:
    """The item at a place from 0 that is in range."""
    contents = _contents(sequence)
    match contents:
        case Span():
            return spans.item(contents, place)
        case Table():
            return tables.row(contents, place)
        case Whole():
            return arrays().subscript(contents, place)
        case Zip(_, parts):
            return tuple(item(part, place) for part in parts)
        case Reversed(_, inner):
            return item(inner, apply(operator.sub, apply(operator.sub, length(inner), 1), place))
        case Captured() if not isinstance(place, Scalar):
            return current().captures.fetch("{}[{}]", contents, place)
        case tuple() if is_knowable(place):
            return contents[pin(place, "An index")]
    if isinstance(contents, Captured) or _is_long_literal(contents):
        table = current().captures.sequence_table(contents)
        if table:
            return item(as_seen(table), place)
    options = items(contents)
    if not options:
        fail(error(IndexError, _OUT_OF_RANGE, place, 0))
    _prefer_unrolling()
    _prefer_rounds(options)
    chosen = options[0]
    for k, option in enumerate(options[1:], 1):
        chosen = select(apply(operator.eq, place, k), option, chosen)
    return chosen


def select(truth: Any, a: Any, b: Any) -> Any:
    return flow.choose(truth, lambda: a, lambda: b)


def _prefer_unrolling() -> None:
    if current().in_short_loop:
        raise _UnrollingWanted


def _prefer_rounds(options: Sequence[Any]) -> None:
    if len(options) <= turns.LONGEST_ROUND and any(isinstance(x, Whole) for x in options):
        turns.ask_for_rounds()


def _is_long_literal(contents: tuple[Any, ...]) -> bool:
    return len(contents) > _SHORT_SEQUENCE and all(map(is_plain_number, contents))


def _place(sequence: Any, index: Any) -> Any:
    """A Python index as a place from 0."""
    index, count = to_index(index), length(sequence)
    if isinstance(index, Scalar) or isinstance(count, Scalar):
        return tables.in_range(index, count, _OUT_OF_RANGE)
    if not pin(compute(_is_within, (index, count)), "An index"):
        fail(error(IndexError, _OUT_OF_RANGE, index, count))
    return index if is_plain_number(index) and index >= 0 else apply(operator.mod, index, count)


def _is_within(index: int, count: int) -> bool:
    return -count <= index < count


def subscript(sequence: Any, key: Any) -> Any:
    if not isinstance(key, tables.Slice):
        return item(sequence, _place(sequence, key))
    part = items(sequence)[static(key, "A slice")]
    return new_list(part) if is_list(sequence) else part


def assign_item(target: Any, key: Any, value: Any) -> None:
    contents = list(items(target))
    if isinstance(key, tables.Slice):
        contents[static(key, "A slice")] = items(value)
    elif is_knowable(place := _place(target, key)):
        contents[pin(place, "An index")] = value
    else:
        _prefer_unrolling()
        _prefer_rounds(contents)
        contents = [select(apply(operator.eq, place, k), value, old) for k, old in enumerate(contents)]
    rewrite(target, tuple(contents))


def items(iterable: Any) -> tuple[Any, ...]:
    """All the items. Their number must be known at compile time."""
    contents = _contents(iterable)
    if isinstance(contents, tuple):
        return tuple(contents)
    collected = new_list(())

    def collect(value: Any) -> Outcome:
        rewrite(collected, (*_contents(collected), value))
        return flow.leave()

    flow.resume(iterate(iterable, collect, unroll=True))
    result: tuple[Any, ...] = _contents(collected)
    del current().store[collected.slot]
    return result


def static(value: Any, what: str) -> Any:
    """The value as an ordinary Python object, under guards. `what` says what needs it at compile time."""
    if is_number(value):
        return pin(value, what)
    if isinstance(value, tables.Slice | Span):
        bounds = (static(part, what) for part in (value.start, value.stop, value.step))
        return (range if isinstance(value, Span) else slice)(*bounds)
    if isinstance(value, Reference) and value.type.size <= MAX_ARRAY_UNROLLING:
        if not value.type.shape:
            return pin(arrays().only_element(value, current().store), what)
        return np.array([static(part, what) for part in items(value)])
    if is_list(value) or is_tuple(value) or isinstance(value, Iterator | Table):
        found = [static(part, what) for part in items(value)]
        if is_tuple(value):
            return make_tuple(type(value.example if isinstance(value, Captured) else value), found)
        return np.array(found) if isinstance(value, Table) and not value.source.python else found
    if isinstance(value := entries(value), dict):
        return {key: static(part, what) for key, part in value.items()}
    if isinstance(value, Captured | Composite | Whole | tables.Window):
        raise refuse(
            f"{what} must be known at compile time, and cannot be {describe(value)}.",
            "Use numbers, strings and tuples of them.",
        )
    return value


def iterate(iterable: Any, visit: Visit, unroll: bool = False) -> Outcome:
    """Visits each item in turn. Any way out of `visit` but the next statement ends the iteration."""
    if isinstance(iterable, Generator):
        _consume(iterable)
        return iterable.expand(iterable, visit, unroll)
    sequence = as_sequence(iterable)
    unrolled, counted = partial(_unrolled, sequence, visit), partial(_counted, sequence, visit)
    if unroll or _is_short(sequence):
        return unrolled()
    count = length(sequence)
    if not is_knowable(count):
        return counted()
    context = current()
    if not is_plain_number(count) or count * context.copies > _MAX_COPIES:
        return flow.loop_or_unroll(counted, unrolled)
    if count <= _SHORT_RANGE:
        return unrolled()

    def counted_unless_indexing() -> Outcome:
        outer, context.in_short_loop = context.in_short_loop, True
        try:
            return counted()
        except _UnrollingWanted:
            raise refuse("This loop indexes a tuple or a list.", "Make the loop shorter.") from None
        finally:
            context.in_short_loop = outer

    return flow.loop_or_unroll(counted_unless_indexing, unrolled)


def _is_short(sequence: Any) -> bool:
    """Whether it is, or runs beside, a tuple or a list that is best taken item by item."""
    match _contents(sequence):
        case tuple() as contents:
            return not _is_long_literal(contents)
        case Captured():
            return bool(current().captures.pin(f"len({{}}) <= {_SHORT_SEQUENCE}", sequence))
        case Zip(_, parts):
            return any(map(_is_short, parts))
        case Reversed(_, inner):
            return _is_short(inner)
    return False


def _unrolled(sequence: Any, visit: Visit) -> Outcome:
    context, count = current(), pin(length(sequence), "The length of this sequence")
    flow.count_iteration(count)

    def iteration(place: int) -> Outcome:
        context.count_step()
        outcome = visit(item(sequence, place))
        if isinstance(sequence, LocalList) and flow.NEXT in outcome:
            context.store = outcome[flow.NEXT].store
            if length(sequence) != count:
                raise refuse("This list changes its length in a loop over it.", "Loop over a copy.")
        return outcome

    outer, context.copies = context.copies, context.copies * max(count, 1)
    try:
        return flow.sequence(partial(iteration, place) for place in range(count))
    finally:
        context.copies = outer


def _counted(sequence: Any, visit: Visit) -> Outcome:
    if isinstance(sequence, Span):
        return spans.loop(sequence, visit, _unrolled)
    return spans.loop(Span(0, length(sequence), 1), lambda place: visit(item(sequence, place)), _unrolled)
