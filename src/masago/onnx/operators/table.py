"""The table of operators.

Each is a function of `xp`, which is NumPy for constants and shapes and otherwise masago, then of the node's
inputs in order, and of its attributes by name. So what was an attribute in one opset and is an input in the
next is one parameter. A parameter called `opset` or `outputs` gets the version or the number of results.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import onnx

from masago.errors import ModelError

F = TypeVar("F", bound=Callable[..., Any])

_DTYPES: dict[int, np.dtype[Any]] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
}
_MOST_HOST_ELEMENTS = 2**26


@dataclass(frozen=True)
class Operator:
    name: str
    function: Callable[..., Any]
    settings: tuple[str, ...] = ()  # inputs that arrive as Python numbers and lists
    descriptions: tuple[str, ...] = ()  # inputs that arrive as they are, for their shapes or dtypes
    folds: bool = True  # whether it works with NumPy too
    choices: Mapping[str, Callable[[Any], bool]] = field(default_factory=dict)  # tests of attributes
    # From the same arguments but `xp`, the axes along which an element of the result needs other places.
    mixes: Callable[..., Iterable[int]] | None = None  # None if it may be any, or they may move

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)[1:]

    def results(self, xp: Any, inputs: Iterable[Any], attributes: Mapping[str, Any]) -> list[Any]:
        found = self.function(xp, *inputs, **attributes)
        return found if isinstance(found, list) else [found]

    def role(self, place: int) -> str:
        name = self.parameters[place] if place < len(self.parameters) else None
        return (
            "setting" if name in self.settings else "description" if name in self.descriptions else "operand"
        )


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    settings: str = "",
    descriptions: str = "",
    folds: bool = True,
    mixes: Callable[..., Iterable[int]] | None = None,
    **choices: Callable[[Any], bool],
) -> Callable[[F], F]:
    def register(function: F) -> F:
        roles = tuple(settings.split()), tuple(descriptions.split())
        OPERATORS[name] = Operator(name, function, *roles, folds, choices, mixes)
        return function

    return register


def among(*values: Any) -> Callable[[Any], bool]:
    return values.__contains__


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in _DTYPES:
        kinds = onnx.TensorProto.DataType
        raise ModelError(f"masago has no dtype {kinds.Name(code) if code in kinds.values() else code}")
    return _DTYPES[code]


def require_room(xp: Any, shape: Iterable[int]) -> None:
    """A few bytes of a model can describe a constant that would exhaust the host's memory."""
    if xp is np and (size := math.prod(shape)) > _MOST_HOST_ELEMENTS:
        raise ValueError(
            f"it would make a constant of {size} elements, and the limit is {_MOST_HOST_ELEMENTS}"
        )
