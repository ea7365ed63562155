"""Calls of functions that are written in Python. They are all inlined."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from masago.errors import CompileError
from masago.frontend import flow, prelude, registry, scopes, source, sourceless
from masago.frontend.calls import Args, Keywords, call, cannot_call, dispatch
from masago.frontend.captures import FetchError
from masago.frontend.context import current, refuse
from masago.frontend.expressions import evaluate
from masago.frontend.flow import NEXT, RETURN, Outcome
from masago.frontend.joins import usable
from masago.frontend.statements import RESULT, execute_block
from masago.frontend.values import CapturedFunction, Closure, Scope, Whole, is_number, now

_INLINED_PACKAGES = "masago.nn.", "masago.random."
_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dispatch.register
def _call_closure(function: Closure, args: Args, keywords: Keywords) -> Any:
    return _inline(function.node, function.scope, args, keywords, function.defaults.__getitem__)


@dispatch.register(CapturedFunction)
@dispatch.register(FunctionType)
def _call_function(function: Any, args: Args, keywords: Keywords) -> Any:
    """A bare `FunctionType` is the prelude's, which never changes and so needs no guards."""
    outermost = Scope(function)
    real = scopes.real_function(outermost)
    code = real.__code__
    if code in registry.wrappers:
        return call(current().captures.fetch("{}.__wrapped__", function), *args, **keywords)
    if function is real and real.__module__ != prelude.__name__:  # one of masago's, on whole arrays
        raise cannot_call(function)
    if code.co_flags & _SUSPENDING:
        raise refuse(
            f"`{code.co_name}` cannot be compiled, because it is a generator or a coroutine.",
            "Return a tuple or a generator expression from an ordinary function.",
        )
    node = source.find(code, real.__globals__)
    if node is None:
        return sourceless.call_on_proxies(function, args, keywords)

    def default(name: str) -> Any:
        positional = code.co_varnames[: code.co_argcount]
        table = "__defaults__" if name in positional else "__kwdefaults__"
        key = positional.index(name) - len(positional) if name in positional else name
        try:
            if function is real:
                return getattr(real, table)[key]
            return current().captures.fetch(f"{{}}.{table}[{{}}]", function, key)
        except (FetchError, TypeError, IndexError):
            raise KeyError(name) from None

    try:
        return _inline(node, outermost, args, keywords, default)
    except CompileError as error:
        is_meant_to_compile = function is real or str(real.__module__).startswith(_INLINED_PACKAGES)
        if is_meant_to_compile or scopes.is_users(code) or current().file is None:
            raise
        raise cannot_call(function) from error  # the details of a library would mean nothing to its user


def _inline(
    node: source.Definition, parent: Scope, args: Args, keywords: Keywords, default: Callable[[str], Any]
) -> Any:
    context, since = current(), now()
    context.count_step()
    name = node.name if isinstance(node, ast.FunctionDef) else "<lambda>"
    scope = Scope(parent.function, parent, scopes.local_names(node))
    for parameter, value in _bind(name, node.args, args, keywords, default).items():
        context.store[scope, parameter] = value
    outer, context.file = context.file, scopes.user_file(scope)
    try:
        with context.nested():
            result = evaluate(node.body, scope) if isinstance(node, ast.Lambda) else _run(node, scope)
    finally:
        context.file = outer
    if _is_data(result):
        scopes.close(since)
    return usable(result, f"the result of `{name}`")


def _run(node: ast.FunctionDef, scope: Scope) -> Any:
    def return_none() -> Outcome:
        current().store[scope, RESULT] = None
        return flow.leave(RETURN)

    outcome = flow.proceed(execute_block(node.body, scope), NEXT, return_none)
    flow.resume(flow.redirect(outcome, RETURN))
    return current().store.pop((scope, RESULT))


def _is_data(value: Any) -> bool:
    """Whether the value surely holds no function or generator, which could still use the call's variables."""
    if isinstance(value, tuple):
        return all(map(_is_data, value))
    return value is None or is_number(value) or isinstance(value, Whole)


def _bind(
    name: str, parameters: ast.arguments, args: Args, keywords: Keywords, default: Callable[[str], Any]
) -> dict[str, Any]:
    def mismatch(problem: str) -> Exception:
        return refuse(f"`{name}` {problem}.", f"Call it with ({ast.unparse(parameters)}), or change these.")

    positional = [parameter.arg for parameter in parameters.posonlyargs + parameters.args]
    named = [parameter.arg for parameter in parameters.args + parameters.kwonlyargs]
    bound = dict(zip(positional, args, strict=False))
    if parameters.vararg:
        bound[parameters.vararg.arg] = args[len(positional) :]
    elif len(args) > len(positional):
        raise mismatch(f"takes {len(positional)} positional arguments, but gets {len(args)}")
    others = {word: value for word, value in keywords.items() if word not in named}
    if parameters.kwarg:
        bound[parameters.kwarg.arg] = others
    elif others:
        raise mismatch(f"has no argument `{next(iter(others))}`")
    for parameter in dict.fromkeys(positional + named):
        if parameter in keywords and parameter in named:
            if parameter in bound:
                raise mismatch(f"gets two values for `{parameter}`")
            bound[parameter] = keywords[parameter]
        elif parameter not in bound:
            try:
                bound[parameter] = default(parameter)
            except KeyError:
                raise mismatch(f"gets no value for `{parameter}`") from None
    return bound
