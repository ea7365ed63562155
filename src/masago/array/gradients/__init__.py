"""`grad` and its kin. The rest of this package is imported when there is a function to differentiate.

`tracing` has `jit`'s evaluator make a routine of the function, and `routines` sweeps back through that.
`maps`, `windows`, `folds`, `indexed` and `views` have the rules for arrays, and emit them through `terms`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from masago import lazy
from masago.array.jit import jit_as
from masago.array.jit.debugging import replaced
from masago.frontend import registry
from masago.frontend.values import Builtin, Partial
from masago.runtime import settings

T = TypeVar("T")


def grad(
    function: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of `function`, whose result is one float, by an argument.

    The argument may be an array, a float, or nested lists, tuples and dicts of them, and its gradient has the
    same form. A tuple as `argnums` gives a tuple of gradients. With `has_aux`, `function` returns
    `(result, aux)`, and this gives `(gradient, aux)`.
    """
    return _compiled(function, argnums, has_aux, False)


def value_and_grad(
    function: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but it gives `(result, gradient)`; with `has_aux`, `((result, aux), gradient)`."""
    return _compiled(function, argnums, has_aux, True)


def stop_gradient(x: T) -> T:
    """A copy of an array or a number, or of nested ones, which `grad` takes for a constant."""
    copied: T = replaced(x, lambda leaf: leaf.copy() if hasattr(leaf, "__array__") else leaf)
    return copied


def _compiled(
    function: Callable[..., Any], argnums: Any, has_aux: bool, with_value: bool
) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"grad takes a function, not {type(function).__name__!r}")
    return jit_as(function, partial(_differentiate, function, argnums, bool(has_aux), with_value))


def _differentiate(
    function: Any, argnums: Any, has_aux: bool, with_value: bool, /, *args: Any, **keywords: Any
) -> Any:
    """Python runs it only under `mg.debug()`, which cannot apply to a function that is differentiated."""
    with settings.changed(debug=False):
        return _compiled(function, argnums, has_aux, with_value)(*args, **keywords)


def _deferred(name: str) -> Builtin:
    return Builtin(lambda *args, **named: getattr(lazy.load(f"{__name__}.tracing"), name)(*args, **named))


def _maker(with_value: bool) -> Builtin:
    return Builtin(
        lambda function, argnums=0, has_aux=False: Partial(
            _differentiate, (function, argnums, has_aux, with_value), {}
        )
    )


registry.define(_differentiate, _deferred("differentiate"))
registry.define(stop_gradient, _deferred("stop_gradient"))
registry.define(grad, _maker(False))
registry.define(value_and_grad, _maker(True))
