"""A node of a model, bound to the function that computes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import masago as mg
from masago.errors import ModelError
from masago.onnx import joins
from masago.onnx.operators import Operator


@dataclass(frozen=True)
class Step:
    label: str
    operator: Operator
    inputs: tuple[str, ...]  # an empty name is an input that is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    def _names(self, role: str) -> Iterator[str]:
        return (name for k, name in enumerate(self.inputs) if name and self.operator.role(k) == role)

    @property
    def operands(self) -> list[str]:
        """The inputs whose elements it computes with."""
        return list(self._names("operand"))

    @property
    def settings(self) -> list[str]:
        """The inputs that set a shape, an axis or the like, which the host must know."""
        return list(self._names("setting"))

    def run(self, values: Mapping[str, Any], on_host: bool) -> dict[str, Any]:
        def given(place: int, name: str) -> Any:
            if not name:
                return None
            value, role = values[name], self.operator.role(place)
            if role == "setting" and self.operator.parameters[place] not in self.operator.descriptions:
                return value.tolist()
            if on_host or role != "operand" or isinstance(value, mg.Array | joins.Joined):
                return value
            if value.size == 1:  # a number in the kernel, and not a buffer
                return mg.full(value.shape, value.flat[0], value.dtype)
            return mg.asarray(value)

        try:
            with np.errstate(all="ignore"):
                inputs = [given(k, name) for k, name in enumerate(self.inputs)]
                if on_host:
                    results = [*map(np.asarray, self.operator.results(np, inputs, self.attributes))]
                else:
                    results = joins.results(self.operator, inputs, self.attributes)
            return dict(zip(self.outputs, results, strict=True))
        except (ValueError, TypeError, LookupError, ArithmeticError, MemoryError) as error:
            raise ModelError(f"{self.label}: {error}") from error
