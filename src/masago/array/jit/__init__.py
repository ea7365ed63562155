"""`jit` and `callback`. The rest of this package is imported when there is a function to compile.

`tracing` evaluates a function to a routine, and writes the Python that guards and calls it. `inputs` finds
its arrays, `operations` tells the evaluator what they can do, and `staging` has the plain array code do it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

from masago.frontend import registry
from masago.frontend.cache import identity_of
from masago.plain import Plain
from masago.runtime import settings
from masago.runtime.bounded import Bounded

F = TypeVar("F", bound=Callable[..., Any])

# Gives None if its guards fail, and otherwise runs the routine and gives the result in a tuple.
Variant: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], tuple[Any] | None]

_MAX_VARIANTS = 64  # of one function, as for different shapes

# By the id of the code, so that a function that is made anew finds them. Each guards the whole function.
_variants: Bounded[int, list[Variant]] = Bounded(256)


def jit(function: F) -> F:
    """Compiles a function over arrays whole, with its loops and branches, when it is first called."""
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__!r}")
    return jit_as(function, function)


def jit_as(model: Any, function: F) -> F:
    """For a function that is made from the model. It takes the model's name, and is kept with it."""
    # All that are `Plain` have one code, and their variants should not outlive them.
    variants = [] if isinstance(model, Plain) else _variants.find(id(identity_of(model)), list)

    @wraps(model)
    def jitted(*args: Any, **keywords: Any) -> Any:
        for variant in variants:
            if found := variant(function, args, keywords):
                return found[0]
        return _call_anew(function, variants, args, keywords)

    cast(Any, jitted).__wrapped__ = function
    registry.wrappers.add(cast(Any, jitted).__code__)
    return cast(F, jitted)


def _call_anew(
    function: Any, variants: list[Variant], args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    from masago.array.jit import debugging, tracing

    if settings.current().choices.debug:
        return debugging.interpret(function, args, keywords)
    variant = tracing.compile_variant(function, args, keywords)
    variants[:] = [variant, *variants[: _MAX_VARIANTS - 1]]
    found = variant(function, args, keywords)
    if found is None:
        raise tracing.unstable(function)
    return found[0]


def callback(function: Callable[..., Any], /, *values: Any, **keywords: Any) -> None:
    """Calls `function` on the host. Under `jit` it does so each time the compiled code gets here."""
    function(*values, **keywords)
