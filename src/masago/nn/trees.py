"""Nested lists, tuples and dicts, in which anything else but `None` is a leaf."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A structure like `tree`, with `function` of each of its leaves and of the others' in the same place."""
    if tree is None:
        return None
    for other in others:
        if not _alike(tree, other):
            raise ValueError("the structures differ in their nesting, their lengths or their keys")
    if isinstance(tree, dict):
        return {key: tree_map(function, tree[key], *[other[key] for other in others]) for key in tree}
    if not isinstance(tree, list | tuple):
        return function(tree, *others)
    items = [tree_map(function, tree[k], *[other[k] for other in others]) for k in range(len(tree))]
    if isinstance(tree, list):
        return items
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def _alike(tree: Any, other: Any) -> bool:
    if isinstance(tree, dict):
        return isinstance(other, dict) and len(tree) == len(other) and all(key in other for key in tree)
    if isinstance(tree, list | tuple):
        return isinstance(other, list | tuple) and len(tree) == len(other)
    return not (other is None or isinstance(other, list | tuple | dict))
