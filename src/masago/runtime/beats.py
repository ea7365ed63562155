"""A steady loop is cut by the depth of its nodes alone, so that its other nodes cost nothing extra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from masago.graph import Node, Operation


class Mark(NamedTuple):
    """How a field's node is known when it is made. A wrong match costs time, and never changes a result."""

    depth: int
    operation: Operation
    offset: int


class Beat:
    """How to find the next cut like one that a tape has seen."""

    __slots__ = ("deepest", "lag", "length", "marks", "order")

    def __init__(self, roots: Sequence[Node], made: Sequence[Node], length: int) -> None:
        """`made` has the same nodes as `roots`, in the order in which they were made."""
        self.marks = [Mark(node.depth, node.operation, node.offset) for node in made]
        self.deepest = max(mark.depth for mark in self.marks)
        self.order = [made.index(root) for root in roots]
        self.length = length  # how many nodes a tape would list from this cut to the next
        self.lag = 0  # the depth of one step

    def lies_beyond(self, depth: int) -> bool:
        return all(mark.depth > depth for mark in self.marks)
