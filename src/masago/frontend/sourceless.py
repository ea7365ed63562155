"""Calls a function whose source cannot be had: Python runs it, on proxies of the evaluator's values.

Its globals and closure variables are proxies too. So captures are guarded, `math.sin` works and
`random.random()` is refused just as they are with source; only branches on the data are out of reach.
"""

from __future__ import annotations

import dis
import linecache
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, GeneratorType
from typing import Any

from masago.errors import CompileError, Position
from masago.frontend import arithmetic, operators, scopes, sequences, source
from masago.frontend.attributes import attribute
from masago.frontend.calls import Args, Keywords, call, mapping
from masago.frontend.context import current, refuse
from masago.frontend.failures import PathEnded
from masago.frontend.scalars import is_knowable, pin
from masago.frontend.tables import Slice
from masago.frontend.values import Builtin, CapturedFunction, Scope, is_plain_number, make_tuple

_REMEDY = "Define the function in a file or a notebook cell; if its file was edited, import it again."
_EFFECTS = {"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "PUSH_EXC_INFO"}


def call_on_proxies(function: Any, args: Args, keywords: Keywords) -> Any:
    context, captures = current(), current().captures
    code = scopes.real_function(Scope(function)).__code__
    _refuse_what_proxies_miss(code)
    cells = tuple(CellType(_wrap(scopes.load_outer(function, name))) for name in code.co_freevars)
    clone = FunctionType(code, _Globals(function), closure=cells)
    if isinstance(function, CapturedFunction):
        defaults = captures.fetch("{}.__defaults__", function)
        named = captures.fetch("{}.__kwdefaults__", function)
    else:
        defaults, named = function.__defaults__, function.__kwdefaults__
    clone.__defaults__ = defaults and _wrap(sequences.items(defaults))
    clone.__kwdefaults__ = named and _wrap(mapping(named))
    outer = context.place
    try:
        with context.nested():
            return _run(clone, *args, **keywords)
    finally:
        context.place = outer


def _no_source(code: CodeType, problem: str) -> CompileError:
    edited = linecache.getlines(code.co_filename)
    reason = "its file no longer matches it" if edited else "its source cannot be found"
    return refuse(f"`{code.co_name}` {problem}, which cannot be compiled because {reason}.", _REMEDY)


def _refuse_what_proxies_miss(code: CodeType) -> None:
    for inner in source.nested_code(code):
        for before, step in pairwise(dis.get_instructions(inner)):
            if step.opname == "IS_OP" and (before.opname, before.argval) != ("LOAD_CONST", None):
                raise _no_source(code, "compares identities")
            if step.opname in _EFFECTS or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars):
                raise _no_source(code, "imports, catches exceptions or assigns outside itself")


def _run(function: FunctionType, /, *args: Any, **keywords: Any) -> Any:
    try:
        return _unwrap(function(*_wrap(args), **_wrap(keywords)))
    except (CompileError, PathEnded, RecursionError):
        raise
    except Exception as error:
        raise _no_source(function.__code__, f"raised {error!r} on stand-ins for its arguments") from error


class _Globals(dict[str, Any]):
    def __init__(self, function: Any) -> None:
        self.function = function

    def __missing__(self, name: str) -> Any:
        return _wrap(scopes.load_outer(self.function, name))


def _wrap(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_wrap, value))
    if isinstance(value, dict):
        return {key: _wrap(item) for key, item in value.items()}
    return value if value is None or isinstance(value, str) or is_plain_number(value) else _Proxy(value)


def _unwrap(value: Any) -> Any:
    match value:
        case _Proxy():
            return sequences.as_seen(vars(value)["_value"])
        case tuple():
            return make_tuple(type(value), map(_unwrap, value))
        case list() | GeneratorType():
            return sequences.new_list(tuple(map(_unwrap, value)))
        case dict():
            return {key: _unwrap(item) for key, item in value.items()}
        case slice():
            return Slice(*_unwrap((value.start, value.stop, value.step)))
        case FunctionType():
            return Builtin(lambda *args, **keywords: _run(value, *args, **keywords))
    return value


def _delegate(operation: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **keywords: Any) -> Any:
        caller = sys._getframe(1)
        if scopes.is_users(caller.f_code):
            current().place = Position(caller.f_code.co_filename, caller.f_lineno)
        return _wrap(operation(*_unwrap(args), **_unwrap(keywords)))

    return method


def _decided(number: Any) -> Any:
    if not is_knowable(number):
        raise _no_source(sys._getframe(3).f_code, "branches or loops on the data")
    return pin(number, "A condition")


def _refuse_text(value: Any, *_: Any) -> None:
    raise _no_source(sys._getframe(2).f_code, "formats a value")


class _Proxy:
    __array_ufunc__ = None  # a NumPy scalar on the left defers to the reflected operator

    def __init__(self, value: Any) -> None:
        vars(self)["_value"] = value

    def __setattr__(self, name: str, value: Any) -> None:
        raise _no_source(sys._getframe(1).f_code, "assigns to an attribute")

    def __iter__(self) -> Iterator[Any]:
        return map(_wrap, sequences.items(_unwrap(self)))

    __call__ = _delegate(call)
    __getattr__ = _delegate(attribute)
    __getitem__ = _delegate(operators.subscript)
    __setitem__ = _delegate(operators.assign_item)
    __bool__ = _delegate(lambda value: _decided(operators.truth(value)))
    __index__ = _delegate(lambda value: _decided(arithmetic.to_index(value)))
    __format__ = _delegate(_refuse_text)


def _define_operators() -> None:
    for function in (*arithmetic.UFUNCS, operator.matmul):
        name = function.__name__.rstrip("_")
        setattr(_Proxy, f"__{name}__", _delegate(partial(operators.apply, function)))
        if hasattr(int, f"__r{name}__") or function is operator.matmul:
            setattr(_Proxy, f"__r{name}__", _delegate(partial(_reflected, function)))
        if hasattr(operator, f"i{name}"):
            setattr(_Proxy, f"__i{name}__", _delegate(partial(operators.apply_in_place, function)))


def _reflected(function: arithmetic.Operator, b: Any, a: Any) -> Any:
    return operators.apply(function, a, b)


_define_operators()
