"""Executes statements. Each gives an outcome: the ways out of it, as `flow` describes."""

from __future__ import annotations

import ast
import importlib
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from masago.frontend import flow, operators, scopes, sequences
from masago.frontend.attributes import attribute
from masago.frontend.calls import call
from masago.frontend.context import arrays, current, refuse, worded
from masago.frontend.expressions import (
    OPERATORS,
    assign,
    closure,
    condition,
    evaluate,
    located,
    unsupported,
)
from masago.frontend.failures import check, fail
from masago.frontend.flow import BREAK, CONTINUE, NEXT, RETURN, Outcome
from masago.frontend.scalars import pin
from masago.frontend.values import Deferred, HostNumber, Owner, Scope, Whole, describe

RESULT = "<result>"

# A longer chain of `elif` is laid out flat, so that its length is not bounded by the limit on nesting.
_NESTED_ARMS = 8


def execute_block(block: Sequence[ast.stmt], scope: Scope) -> Outcome:
    return flow.sequence([partial(located, _execute, node, scope) for node in block])


def _execute(node: ast.stmt, scope: Scope) -> Outcome:
    match node:
        case ast.If():
            return _if(node, scope)
        case ast.While() | ast.For():
            return _loop(node, scope)
        case ast.Return(value):
            result = value and evaluate(value, scope)
            current().store[scope, RESULT] = result
            return flow.leave(RETURN)
        case ast.Break():
            return flow.leave(BREAK)
        case ast.Continue():
            return flow.leave(CONTINUE)
        case ast.Raise(exception):
            fail(_exception(exception and evaluate(exception, scope)))
        case ast.Assert() if __debug__:
            return _assert(node, scope)
    _execute_simple(node, scope)
    return flow.leave()


def _execute_simple(node: ast.stmt, scope: Scope) -> None:
    match node:
        case ast.Assign(targets, value):
            result = evaluate(value, scope)
            for target in targets:
                assign(target, result, scope)
        case ast.AugAssign():
            _augment(node, scope)
        case ast.AnnAssign(target, _, value):
            if value:
                assign(target, evaluate(value, scope), scope)
        case ast.Expr(value):
            evaluate(value, scope)
        case ast.FunctionDef(name):
            decorators = [evaluate(decorator, scope) for decorator in node.decorator_list]
            function = closure(node, scope)
            for decorator in reversed(decorators):
                function = call(decorator, function)
            current().store[scopes.slot(scope, name)] = function
        case ast.Import() | ast.ImportFrom():
            _import(node, scope)
        case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
            for name in scopes.target_names(targets):
                current().store.pop(scopes.slot(scope, name), None)
        case ast.Global(names):
            scope.globals.update(names)
        case ast.Pass() | ast.Nonlocal() | ast.Assert():
            pass
        case _:
            raise unsupported(node)


def _augment(node: ast.AugAssign, scope: Scope) -> None:
    function, target = OPERATORS[type(node.op)], node.target

    def combined(old: Any) -> Any:
        operand = evaluate(node.value, scope)
        if not sequences.is_list(old):
            return operators.apply_in_place(function, old, operand)
        if function is operator.add:
            call(attribute(old, "extend"), operand)
        else:
            sequences.rewrite(old, sequences.items(operators.apply(function, old, operand)))
        return old

    if isinstance(target, ast.Subscript):
        container, key = evaluate(target.value, scope), evaluate(target.slice, scope)
        old = operators.subscript(container, key)
        new = combined(old)
        is_copy = isinstance(container, Whole) and arrays().has_arrays(key)
        if is_copy or not (new is old and isinstance(old, Whole)) or sequences.is_tuple(container):
            operators.assign_item(container, key, new)
    else:
        old = evaluate(target, scope)
        new = combined(old)
        if not (new is old and isinstance(old, Whole)):  # an array has changed in place
            assign(target, new, scope)


def _requirement(test: ast.expr, scope: Scope) -> Any:
    """A condition that may end in an exception. Under `jit`, the host settles as much of it as it knows.

    A check among the kernels would keep them from fusing.
    """
    context = current()
    before, context.settles = context.settles, context.arrays is not None
    try:
        truth = condition(test, scope)
        return pin(truth, "A condition") if context.settles and isinstance(truth, HostNumber) else truth
    finally:
        context.settles = before


def _test_of(node: ast.If, scope: Scope) -> Any:
    raises = any(isinstance(block[-1], ast.Raise) for block in (node.body, node.orelse) if block)
    return (_requirement if raises else condition)(node.test, scope)


def _if(node: ast.If, scope: Scope) -> Outcome:
    arms = [node]
    while len(rest := arms[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        arms.append(rest[0])
    if len(arms) <= _NESTED_ARMS:
        then, orelse = (partial(execute_block, block, scope) for block in (node.body, node.orelse))
        return flow.branch(_test_of(node, scope), then, orelse)
    done = Owner()

    def try_arm(arm: ast.If) -> Outcome:
        return flow.branch(
            _test_of(arm, scope), lambda: flow.redirect(execute_block(arm.body, scope), NEXT, done)
        )

    steps = [*(partial(try_arm, arm) for arm in arms), partial(execute_block, arms[-1].orelse, scope)]
    return flow.redirect(flow.sequence(steps), done)


def _loop(node: ast.While | ast.For, scope: Scope) -> Outcome:
    broken = Owner()  # this loop's own `break`, as against one in its `else`

    def body() -> Outcome:
        return flow.redirect(flow.redirect(execute_block(node.body, scope), CONTINUE), BREAK, broken)

    if isinstance(node, ast.For):
        target = node.target

        def visit(value: Any) -> Outcome:
            assign(target, value, scope)
            return body()

        outcome = sequences.iterate(evaluate(node.iter, scope), visit)
    else:
        test = partial(condition, node.test, scope)
        outcome = flow.loop_or_unroll(partial(flow.loop, test, body), partial(flow.unrolled_loop, test, body))
    if node.orelse:
        outcome = flow.proceed(outcome, NEXT, partial(execute_block, node.orelse, scope))
    return flow.redirect(outcome, broken)


def _exception(value: Any) -> Deferred:
    if isinstance(value, type) and issubclass(value, BaseException):
        return Deferred(value, (), {})
    if isinstance(value, Deferred) and isinstance(value.function, type):
        return value
    raise refuse(
        f"{worded('An element', 'A compiled')} function cannot raise {describe(value)}.",
        'Make the exception in the `raise` statement, as in `raise ValueError("...")`.',
    )


def _assert(node: ast.Assert, scope: Scope) -> Outcome:
    def exception() -> Deferred:
        return Deferred(AssertionError, (evaluate(node.msg, scope),) if node.msg else (), {})

    ok = _requirement(node.test, scope)
    if ok is False or (node.msg and not isinstance(node.msg, ast.Constant)):
        return flow.branch(ok, flow.leave, lambda: fail(exception()))
    check(ok, exception())
    return flow.leave()


def _import(node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
    package = scopes.real_function(scope).__globals__.get("__package__")
    for alias in node.names:
        name = alias.asname or alias.name.partition(".")[0]
        try:
            if isinstance(node, ast.ImportFrom):
                module = importlib.import_module("." * node.level + (node.module or ""), package)
                value = attribute(module, alias.name)
            else:
                module = importlib.import_module(alias.name)
                value = module if alias.asname else importlib.import_module(name)
        except ImportError as error:
            raise refuse(
                f"This import fails: {error}.", "Install the module, or correct its name."
            ) from error
        current().store[scopes.slot(scope, name)] = value
