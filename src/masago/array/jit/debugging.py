"""`mg.debug()`: a `jit` function called by Python itself, on masago's copies of its NumPy arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from masago.array import creation
from masago.array.core import Array
from masago.array.jit.inputs import copy_back
from masago.frontend.values import is_named_tuple, make_tuple


def replaced(value: Any, replace: Any) -> Any:
    """Nested lists, tuples and dicts with their leaves replaced. What does not change is not copied."""
    kind = type(value)
    if kind not in (list, tuple, dict) and not is_named_tuple(kind):
        return replace(value)
    old = list(value.values() if kind is dict else value)
    new = [replaced(item, replace) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if kind is dict:
        return dict(zip(value, new, strict=True))
    return new if kind is list else make_tuple(kind, new)


def interpret(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    copies: dict[int, tuple[Any, Array, Any]] = {}

    def to_masago(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in copies:
            array = creation.asarray(value)
            copies[id(value)] = value, array, array._cell[0]
        return copies[id(value)][1]

    args, keywords = replaced((args, keywords), to_masago)
    try:
        result = function(*args, **keywords)
    finally:
        for original, array, node in copies.values():
            if array._cell[0] is not node:
                copy_back(original, array)
    originals = {id(array): original for original, array, _ in copies.values()}
    return replaced(result, lambda value: originals.get(id(value), value))
