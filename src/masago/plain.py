"""Callables that `jit` runs as plain Python, on arrays that have no values yet."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any


class Plain:
    """`jit` calls `function` once for each set of shapes, and records the array operations that it makes.

    Its branches and loops then cost nothing, but only its arguments are guarded: it must read nothing else
    that can change. The arguments are arrays, but for those whose position or name is among `known`, whose
    values it needs.
    """

    def __init__(self, function: Callable[..., Any], known: Collection[int | str] = ()) -> None:
        self.function, self.known = function, known

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords)
