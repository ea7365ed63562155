"""Joins the values that several paths bring to one place.

A `Layout` is the type of the joined value. Each path takes its own value apart into the layout's IR
values, a branch or a loop carries those, and the layout builds one value from what comes out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from masago import ir
from masago.frontend.cells import Heap, Place, Source
from masago.frontend.context import arrays, current, refuse, worded
from masago.frontend.scalars import bits_of, choices_of, common_kind, low_bits, lower, may_wrap
from masago.frontend.values import (
    ALL_BITS,
    Captured,
    Cell,
    Composite,
    Conflict,
    FrozenList,
    Kind,
    Local,
    LocalDict,
    LocalList,
    Maybe,
    OrNone,
    Owner,
    Reference,
    Scalar,
    Slot,
    Store,
    describe,
    is_array,
    is_number,
    is_plain_number,
    is_unsized,
    make_tuple,
)
from masago.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType

_MAX_JOINED_ITEMS = 256  # of a captured tuple or list

# The value of a path on which nothing can read it.
_ABSENT: Any = object()
_UNBOUND = Maybe(False, _ABSENT)


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Scalar):
        return a.value is b.value and a.python == b.python
    if is_plain_number(a):
        return repr(a) == repr(b)
    return isinstance(a, Conflict) or (isinstance(a, str | range | np.dtype) and bool(a == b))


@dataclass(frozen=True, eq=False)
class _Fixed:
    """The same on every path, and in need of no carrying."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fixed) and _same(self.value, other.value)


@dataclass(frozen=True)
class _Number:
    kind: Kind
    choices: frozenset[Any] | None
    bits: int = ALL_BITS
    wraps: bool = False
    mutable: bool = False

    @property
    def dtypes(self) -> tuple[DType, ...]:
        if self.wraps:
            return self.kind.dtype, BOOL
        twice = self.choices is not None and self.kind.dtype is FLOAT64
        return (FLOAT64, FLOAT32) if twice else (self.kind.dtype,)


@dataclass(frozen=True)
class _Parts:
    shape: type | tuple[Any, ...]  # a class, or the keys of a dict
    parts: tuple[_Layout, ...]


@dataclass(frozen=True)
class _Array:
    place: Place
    type: Any
    offset: _Layout


_Layout: TypeAlias = _Fixed | _Number | _Parts | _Array


def usable(value: Any, name: str) -> Any:
    if isinstance(value, Conflict):
        if value.are_arrays and not current().arrays:
            raise refuse(
                f"At run time, {name} is one of several arrays, and an element function cannot choose one.",
                "Choose the array outside it, or choose between elements, as in `a[i] if test else b[i]`.",
            )
        raise refuse(
            f"Depending on the data, {name} is {value.first} or {value.second}, and no one type holds both.",
            worded(
                "Give it numbers, or sequences of one length, on every path and in every iteration.",
                "Keep its shape, dtype and length the same on every path and in every iteration. To collect "
                "a loop's results, assign to an array made before it, as in `out[i] = x`.",
            ),
        )
    return value


def _split(value: Any, store: Store) -> tuple[type | tuple[Any, ...], tuple[Any, ...]] | None:
    if isinstance(value, Captured) and type(value.example) is dict and current().arrays:
        keys = current().captures.pin("tuple({})", value)
        value = {key: current().captures.fetch("{}[{}]", value, key) for key in keys}
    if isinstance(value, Captured) and isinstance(value.example, tuple | list):
        captures = current().captures
        if captures.pin(f"len({{}}) <= {_MAX_JOINED_ITEMS}", value):
            value = (
                captures.items(value)
                if isinstance(value.example, tuple)
                else FrozenList(captures.items(value))
            )
    if isinstance(value, LocalDict):
        value = store[value.slot]
        value = value.value if isinstance(value, Maybe) else value
    if isinstance(value, tuple):
        return type(value), value
    if isinstance(value, dict):
        return tuple(value), tuple(value.values())
    if isinstance(value, Composite):
        return type(value), tuple(vars(value).values())
    if isinstance(value, LocalList):
        items = store[value.slot]
        return FrozenList, (items.value if isinstance(items, Maybe) else items,)
    return None


def _as_maybe(value: Any) -> Any:
    return value if isinstance(value, Maybe) or value is _ABSENT else Maybe(True, value)


def _as_or_none(value: Any) -> Any:
    if isinstance(value, OrNone):
        return value
    return OrNone(False, _ABSENT) if value is None else OrNone(True, value)


class Layout:
    """The joined type of the stores of several paths through a construct that began at the time `since`.

    With `forget`, what was created since then does not outlive the paths, as at the end of a loop's body.
    """

    def __init__(self, stores: Sequence[Store], since: int, forget: bool = False) -> None:
        self._since, self._forget = since, forget
        self.heap = Heap(stores, since)
        slots = {slot: None for store in stores for slot in store if not (forget and slot[0].born > since)}
        self.slots: dict[Slot, _Layout] = {
            slot: self._join([(store.get(slot, _UNBOUND), store) for store in stores])
            for slot in slots
            if not isinstance(slot[0], Cell)
        }
        self.heap.settle()
        self.dtypes = self.heap.dtypes + [dtype for x in self.slots.values() for dtype in _dtypes(x)]

    @property
    def loses_something(self) -> bool:
        """Whether a later use of some variable or array could be refused."""
        return any(kept.lost for kept in self.heap.kept.values()) or any(
            isinstance(x.value, Conflict) if isinstance(x, _Fixed) else isinstance(x, _Number) and x.mutable
            for x in self.slots.values()
        )

    def equals(self, other: Layout) -> bool:
        return self.slots == other.slots and self.heap.key == other.heap.key

    def take_apart(self, store: Store | None) -> list[ir.Value | None]:
        """A path's IR values, with None where it has none. It emits the conversions."""
        if store is None:
            return [None] * len(self.dtypes)
        leaves: list[ir.Value | None] = []
        sources: dict[int, Source] = {}
        current().store = store  # for the checks of the conversions
        for slot, layout in self.slots.items():
            _take_apart(layout, store.get(slot, _UNBOUND), store, leaves, sources)
        return self.heap.take_apart(sources, store) + leaves

    def build(self, values: Iterator[ir.Value]) -> Store:
        store, cells = self.heap.build(values)
        return store | {slot: _build(layout, values, cells) for slot, layout in self.slots.items()}

    def _join(self, found: list[tuple[Any, Store]]) -> _Layout:
        found = [pair for pair in found if pair[0] is not _ABSENT]
        values = [value for value, _ in found]
        first = values[0]
        if len(values) > 1 and all(value is first for value in values):
            return _Fixed(first)
        for value in values:
            if isinstance(value, Conflict):
                return _Fixed(value)
        if any(isinstance(value, Maybe) for value in values):
            found = [(_as_maybe(value), store) for value, store in found]
        elif all(_same(first, value) for value in values) and self._survives(first):
            return _Fixed(first)
        elif any(value is None or isinstance(value, OrNone) for value in values):
            found = [(_as_or_none(value), store) for value, store in found]
        elif all(map(is_number, values)):
            return _join_numbers(values, self._forget)
        elif current().arrays and all(isinstance(value, Reference) for value in values):
            return self._join_arrays(found)
        elif current().arrays and all(map(is_unsized, values)):
            return _join_numbers([x if is_number(x) else _as_number(x) for x in values], self._forget)
        return self._join_parts(found)

    def _join_arrays(self, found: list[tuple[Reference, Store]]) -> _Layout:
        common = arrays().common_type([reference for reference, _ in found])
        if common is None:
            return _conflict(found)
        type, dtype, shape = common
        sources = [(_source(reference, type), store) for reference, store in found]
        offsets = [(arrays().offset_as(reference, type) or 0, store) for reference, store in found]
        return _Array(self.heap.place(sources, dtype, shape), type, self._join(offsets))

    def _survives(self, value: Any) -> bool:
        """Whether the value, as it is, means the same after the construct."""
        if isinstance(value, Scalar) or (self._forget and isinstance(value, Owner)):
            return value.born < self._since
        if isinstance(value, Reference):
            return not current().arrays  # an element function only reads it
        return not isinstance(value, tuple | dict | Composite)

    def _join_parts(self, found: list[tuple[Any, Store]]) -> _Layout:
        splits = [split for value, store in found if (split := _split(value, store))]
        if len(splits) < len(found) or len({(shape, len(parts)) for shape, parts in splits}) > 1:
            return _conflict(found)
        known = len(self.heap.sources)
        parts = tuple(
            self._join([(part, store) for part, (_, store) in zip(column, found, strict=True)])
            for column in zip(*(parts for _, parts in splits), strict=True)
        )
        for part in parts:
            if isinstance(part, _Fixed) and isinstance(part.value, Conflict):
                while len(self.heap.sources) > known:  # nothing can reach the arrays in its other parts
                    self.heap.sources.popitem()
                return part
        return _Parts(splits[0][0], parts)


def _conflict(found: Sequence[tuple[Any, Store]]) -> _Layout:
    names = list(dict.fromkeys(describe(value) for value, _ in found))
    are_arrays = all(is_array(value) for value, _ in found)
    return _Fixed(Conflict(names[0], names[1] if len(names) > 1 else "another", are_arrays))


def _as_number(reference: Reference) -> Scalar:
    example = Scalar(ir.Value(reference.type.dtype), False)
    example.mutable = True
    return example


def _source(reference: Reference, type: Any) -> Source:
    return Source(reference.cell, reference if arrays().offset_as(reference, type) is None else None)


def _join_numbers(numbers: list[Any], in_loop: bool) -> _Layout:
    kind = common_kind(numbers)
    if kind is None:
        return _Fixed(Conflict("a signed integer", "a uint64"))
    each = [found for number in numbers if (found := choices_of(number)) is not None]
    choices = frozenset().union(*each) if len(each) == len(numbers) else None
    if kind.type is not int:
        scalars = [x for x in numbers if isinstance(x, Scalar)]
        wraps = kind.dtype.kind in "iu" and current().arrays and any(may_wrap(x, kind.dtype) for x in scalars)
        return _Number(kind, choices, wraps=bool(wraps), mutable=any(x.mutable for x in scalars))
    bits = ALL_BITS if in_loop else max(map(bits_of, numbers))
    return _Number(kind, choices, bits, any(may_wrap(number, kind.dtype) for number in numbers))


def _dtypes(layout: _Layout) -> Sequence[DType]:
    if isinstance(layout, _Parts):
        return [dtype for part in layout.parts for dtype in _dtypes(part)]
    if isinstance(layout, _Array):
        return _dtypes(layout.offset)
    return layout.dtypes if isinstance(layout, _Number) else ()


def _take_apart(
    layout: _Layout, value: Any, store: Store, leaves: list[ir.Value | None], sources: dict[int, Source]
) -> None:
    if isinstance(layout, _Fixed):
        return
    if value is _ABSENT:
        leaves += [None] * len(_dtypes(layout))
    elif isinstance(layout, _Array):
        if isinstance(layout.place, int):
            sources[layout.place] = _source(value, layout.type)
        _take_apart(layout.offset, arrays().offset_as(value, layout.type) or 0, store, leaves, sources)
    elif isinstance(layout, _Number):
        value = arrays().only_element(value, store) if isinstance(value, Reference) else value
        leaves += (
            low_bits(value, layout.kind.dtype) if layout.wraps else [lower(value, x) for x in layout.dtypes]
        )
    else:
        if layout.shape in (Maybe, OrNone):
            value = _as_maybe(value) if layout.shape is Maybe else _as_or_none(value)
        elif isinstance(value, Local):
            value.merged = True
        split = _split(value, store)
        assert split
        for part, item in zip(layout.parts, split[1], strict=True):
            _take_apart(part, item, store, leaves, sources)


def _build(layout: _Layout, values: Iterator[ir.Value], cells: Sequence[Cell]) -> Any:
    if isinstance(layout, _Fixed):
        return layout.value
    if isinstance(layout, _Array):
        cell = cells[layout.place] if isinstance(layout.place, int) else layout.place
        return arrays().placed(Reference(cell, layout.type, _build(layout.offset, values, cells)))
    if isinstance(layout, _Number):
        scalar = Scalar(next(values), layout.kind.python, layout.bits)
        scalar.choices, scalar.mutable = layout.choices, layout.mutable
        if layout.wraps:
            scalar.wrapped = next(values)
        elif len(layout.dtypes) > 1:
            scalar.single = next(values)
        return scalar
    parts = [_build(part, values, cells) for part in layout.parts]
    if isinstance(layout.shape, tuple):
        return dict(zip(layout.shape, parts, strict=True))
    return make_tuple(layout.shape, parts) if issubclass(layout.shape, tuple) else layout.shape(*parts)
