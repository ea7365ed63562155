"""The choices that a `with` block or the environment makes: device, precision, debugging, profiling."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from masago.ir.dtypes import FLOAT32, FLOAT64, DType
from masago.runtime.bounded import Bounded


class Choices(NamedTuple):
    device: str  # a name, resolved only when it is needed
    float_dtype: DType  # what stands for float64 unless `dtype=` names it
    debug: bool = False


class Settings:
    """One object for each set of choices, with what has been worked out under them."""

    __slots__ = ("choices", "rule_for", "rules")

    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.rules: Bounded[tuple[Any, ...], Any] = Bounded(1 << 14)
        self.rule_for = self.rules.get  # CPython calls a method of a subclass of dict more slowly


_settings_for = cache(Settings)


def _float_dtype(bits: int | str) -> DType:
    if str(bits) not in ("32", "64"):
        raise ValueError(f"the precision (mg.precision or MASAGO_PRECISION) is 32 or 64, not {bits!r}")
    return FLOAT32 if str(bits) == "32" else FLOAT64


# The process's own settings are a variable's default, so that new threads have them too.
_default = [
    _settings_for(
        Choices(
            os.environ.get("MASAGO_DEVICE") or "auto", _float_dtype(os.environ.get("MASAGO_PRECISION") or 64)
        )
    )
]
active: ContextVar[list[Settings]] = ContextVar("settings", default=_default)
in_force = active.get  # `in_force()[0]` is `current()`, for where a call of that costs too much


def current() -> Settings:
    return active.get()[0]


@contextmanager
def changed(**choices: Any) -> Iterator[None]:
    token = active.set([_settings_for(current().choices._replace(**choices))])
    try:
        yield
    finally:
        active.reset(token)


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Within the block, 32 makes float32 of all that would be float64, unless `dtype=` names it."""
    with changed(float_dtype=_float_dtype(bits)):
        yield


def set_precision(bits: int) -> None:
    """Sets the precision for the process or, inside a block of settings, until that block ends."""
    active.get()[0] = _settings_for(current().choices._replace(float_dtype=_float_dtype(bits)))


@contextmanager
def debug() -> Iterator[None]:
    """Within the block, element functions run in the interpreter, so `print` and `breakpoint()` work."""
    with changed(debug=True):
        yield
