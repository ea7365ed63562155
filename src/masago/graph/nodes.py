"""The lazy graph, and its flat form, which is what plans are made from and found by."""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount
from types import CodeType
from typing import Any, NamedTuple, TypeAlias
from weakref import ReferenceType

from masago.graph.operations import Operation, input_like
from masago.ir.dtypes import Number

# The user's code and the bytecode offset in it. Its line is worked out only when it is shown.
Origin: TypeAlias = tuple[CodeType, int]


class Node:
    """An array's value, which never changes. Once it has a `buffer`, it lets go of its operands."""

    __slots__ = (
        "__weakref__",
        "buffer",
        "code",
        "depth",
        "numbers",
        "offset",
        "operands",
        "operation",
        "passed",
        "siblings",
    )

    # Nodes are made where it is too hot to call a constructor.
    operation: Operation
    operands: tuple[Node, ...]  # never shared with another node: see `outside_references`
    numbers: tuple[Number, ...]
    code: CodeType
    offset: int
    depth: int  # at least the longest path to a node with a buffer
    buffer: Any
    passed: bool  # whether a kernel has computed it without storing it
    siblings: Sequence[ReferenceType[Node]]  # all results of the same call, if it has several

    @property
    def origin(self) -> Origin:
        return self.code, self.offset

    def store(self, buffer: Any) -> None:
        self.buffer, self.operands, self.depth = buffer, (), 0


class Entry(NamedTuple):
    """A node in a flat graph."""

    operation: Operation
    operands: tuple[int, ...]  # places of earlier entries
    number_count: int
    call: int  # the same for all results of one call


Graph: TypeAlias = tuple[Entry, ...]


def flatten(roots: Sequence[Node]) -> tuple[list[Node], tuple[Any, ...]]:
    """The distinct roots and then all that they need, and a key that equal structures share.

    This runs at every evaluation, so it does as little as it can.
    """
    nodes = list(roots)
    places = {nodes[0]: 0} if len(nodes) == 1 else {node: place for place, node in enumerate(nodes)}
    key: list[Any] = [len(nodes)]
    calls: dict[int, int] = {}
    for node in nodes:  # it grows
        if node.buffer is not None:
            key.append(None)
            continue
        key.append(node.operation)
        for operand in node.operands:
            place = places.get(operand)
            if place is None:
                place = places[operand] = len(nodes)
                nodes.append(operand)
            key.append(place)
        if node.siblings:
            key.append((calls.setdefault(id(node.siblings), len(calls)),))
    return nodes, tuple(key)


def in_order(nodes: Sequence[Node]) -> list[int]:
    """The places of flattened nodes, sorted so that each comes after its operands."""
    places = {node: place for place, node in enumerate(nodes)}
    order: dict[int, None] = {}
    stack = list(reversed(range(len(nodes))))
    while stack:
        missing = [places[x] for x in reversed(nodes[stack[-1]].operands) if places[x] not in order]
        if missing:
            stack += missing
        else:
            order[stack.pop()] = None
    return list(order)


def entries(nodes: Sequence[Node]) -> Graph:
    places = {node: place for place, node in enumerate(nodes)}
    calls: dict[int, int] = {}
    return tuple(
        Entry(
            node.operation,
            tuple(places[operand] for operand in node.operands),
            len(node.numbers),
            calls.setdefault(id(node.siblings or node), place),
        )
        if node.buffer is None
        else Entry(input_like(node.operation), (), 0, place)
        for place, node in enumerate(nodes)
    )


def reference_counts(objects: Sequence[object]) -> list[int]:
    """CPython's counts, which are exact and cost nothing to keep. A stray reference only keeps a value."""
    return list(map(getrefcount, objects))


(ONLY_LISTED,) = reference_counts([object()])  # the count of an object that only the list refers to


def outside_references(nodes: Sequence[Node], place: int) -> int:
    """How many references a node has beside that of the list."""
    return reference_counts([nodes[place]])[0] - ONLY_LISTED - 1  # it is in two lists now
