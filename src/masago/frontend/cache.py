"""Keeps traces, each with the program that tells whether it is valid for a call."""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Hashable
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from masago.frontend.signature import Call, Inlined, Signature, Trace

if TYPE_CHECKING:
    from masago.frontend.captures import Replay

_MAX_FUNCTIONS = 1024
_MAX_VARIANTS = 32  # of one function on one signature, as for different helpers or reaches

# The keys only narrow the search: each trace's guards check the whole function, its code included.
_traces: dict[Hashable, tuple[tuple[Replay, Trace], ...]] = {}
_writing = allocate_lock()


def recall(
    function: Any, signature: Signature
) -> tuple[Trace, tuple[tuple[Any, ...], tuple[Any, ...]]] | None:
    """A trace that is still valid, with its scalars and tables."""
    identity = function.__code__ if type(function) is FunctionType else identity_of(function)
    for replay, known in _traces.get((id(identity), signature), ()):
        if captured := replay(function):
            return known, captured
    return None


def trace(function: Any, signature: Signature) -> Call:
    """The function as IR, with the numbers and arrays that it has captured as they are now."""
    if known := recall(function, signature):
        return Call(known[0], *known[1])
    if isinstance(function, Inlined):
        return function.trace(signature)
    if not callable(function):
        raise TypeError(f"an element function must be callable, but this is {type(function).__name__!r}")
    # The evaluator is large, and is imported when there is something to evaluate.
    from masago.frontend.tracing import trace_anew

    identity = identity_of(function)
    call, replay = trace_anew(function, identity, signature)
    key = id(identity), signature
    with _writing:
        _traces[key] = ((replay, call.trace), *_traces.pop(key, ()))[:_MAX_VARIANTS]
        if len(_traces) > _MAX_FUNCTIONS:
            del _traces[next(iter(_traces))]
    return call


def identity_of(function: Any) -> object:
    """What stays the same when an equal function is made anew: its code object, if it has one."""
    if isinstance(function, FunctionType):
        return function.__code__
    if isinstance(function, MethodType):
        return identity_of(function.__func__)
    if isinstance(function, partial):
        return identity_of(function.func)
    method = type(function).__call__
    return method.__code__ if isinstance(method, FunctionType) else function
