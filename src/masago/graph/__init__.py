"""Immutable array nodes: inputs, maps, reductions and updates, joined through views."""

from masago.graph.nodes import Entry, Graph, Node, Origin, entries, flatten, in_order, outside_references
from masago.graph.operations import (
    Access,
    Boundary,
    Call,
    Collective,
    Compaction,
    Excerpt,
    Map,
    Operation,
    Product,
    Reduce,
    Scan,
    Scatter,
    Sort,
    Update,
    input_like,
    input_of,
    is_input,
)
from masago.graph.views import Shape, Span, View, c_strides, unravel

__all__ = [
    "Access", "Boundary", "Call", "Collective", "Compaction", "Entry", "Excerpt", "Graph", "Map", "Node",
    "Operation", "Origin", "Product", "Reduce", "Scan", "Scatter", "Shape", "Sort", "Span", "Update", "View",
    "c_strides", "entries", "flatten", "in_order", "input_like", "input_of", "is_input", "outside_references",
    "unravel",
]  # fmt: skip
