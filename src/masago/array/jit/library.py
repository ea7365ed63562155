"""masago's functions of arrays, found under their own names and under NumPy's."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import masago

# NumPy's `fromfunction` passes whole arrays of floats, so masago's does not stand for it.
_ONLY_MASAGO = {"fromfunction"}
_EVALUATED = {"neighbourhood", "grad", "value_and_grad", "stop_gradient"}  # they are in the registry
_SYNONYMS = {"amin": "min", "amax": "max", "around": "round"}

DESCRIPTIONS = (np.shape, np.ndim, np.size)

_FUNCTIONS: dict[int, Callable[..., Any]] = {}
for _name in {*masago.__all__, *_SYNONYMS} - _EVALUATED:
    _function = getattr(masago, _SYNONYMS.get(_name, _name))
    if inspect.isfunction(_function):
        _FUNCTIONS[id(_function)] = _function
        if _name not in _ONLY_MASAGO and hasattr(np, _name):
            _FUNCTIONS[id(getattr(np, _name))] = _function
_FUNCTIONS[id(np.lib.stride_tricks.sliding_window_view)] = masago.sliding_window_view


def function_for(function: object) -> Callable[..., Any] | None:
    return _FUNCTIONS.get(id(function))


def knows(function: object) -> bool:
    return id(function) in _FUNCTIONS or any(function is x for x in (print, *DESCRIPTIONS))


@cache
def parameter_names(function: Callable[..., Any]) -> tuple[list[str], str]:
    """The names of a function's positional parameters, and the name for any further arguments."""
    code = getattr(function, "__code__", None)
    if code is None:
        return [], "operands"
    rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :]
    return list(code.co_varnames[: code.co_argcount]), rest[0] if code.co_flags & inspect.CO_VARARGS else ""
