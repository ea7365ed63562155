"""`load`, and the callable that it gives."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnx

import masago as mg
from masago.errors import ModelError
from masago.onnx import folding, joins, reading, siblings, weights
from masago.onnx.reading import Graph, Port
from masago.plain import Plain


class Model(Plain):
    """Takes arrays by position or by name, and gives a tuple of arrays."""

    def __init__(self, graph: Graph, device: str | None) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        folding.simplify(graph)
        siblings.merge(graph)
        names = folding.known_inputs(graph)
        on_host = folding.host_steps(graph, names)
        self._steps = list(zip(graph.steps, on_host, strict=True))
        self._constants = graph.constants | weights.upload(graph, on_host, device)
        self._device = None if device is None else mg.zeros(0, mg.float32, device=device).device
        places = [k for k, port in enumerate(self.inputs) if port.name in names]
        super().__init__(self._compute, {*names, *places})
        self._compiled = mg.jit(Plain(self.function, self.known))

    def __call__(self, /, *arrays: Any, **named: Any) -> tuple[mg.Array, ...]:
        if self.known or named or not all(isinstance(x, mg.Array) for x in arrays):
            arrays = tuple(self._placed(k, x) for k, x in enumerate(arrays))
            named = {name: self._placed(name, x) for name, x in named.items()}
        results: tuple[mg.Array, ...] = self._compiled(*arrays, **named)
        return results

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(_described, ports)) for ports in (self.inputs, self.outputs))
        return f"<ONNX model ({inputs}) -> ({outputs})>"

    def _placed(self, key: int | str, x: Any) -> Any:
        if key in self.known:
            return np.asarray(x)
        return x if isinstance(x, mg.Array) else mg.asarray(x, device=self._device)

    def _compute(self, /, *arrays: Any, **named: Any) -> tuple[mg.Array, ...]:
        names = [port.name for port in self.inputs]
        if len(arrays) > len(names) or set(named) != set(names[len(arrays) :]):
            raise TypeError(
                f"the model takes {names}, but got {len(arrays)} by position and {list(named)} by name"
            )
        given = dict(zip(names, arrays, strict=False)) | named
        with mg.device(self._device):
            return self._results({port.name: self._accepted(port, given[port.name]) for port in self.inputs})

    def _results(self, values: dict[str, Any]) -> tuple[mg.Array, ...]:
        batch = self._batch(values)
        values |= self._constants
        try:
            for step, on_host in self._steps:
                values |= step.run(values, on_host)
            for port in self.outputs if batch is not None else ():
                if values[port.name].shape[:1] != (batch,):
                    raise ModelError(f"{port.name!r} would have the shape {values[port.name].shape}")
        except ModelError as error:
            if batch is None:
                raise
            raise ModelError(f"the model is made for a batch of 1, and not {batch}: {error}") from None
        return tuple(mg.array(joins.whole(values[port.name])) for port in self.outputs)

    def _accepted(self, port: Port, given: Any) -> Any:
        value: Any
        if port.name in self.known:
            value = np.asarray(given)
            if not value.size or np.can_cast(value.dtype, port.dtype, "same_kind"):
                value = value.astype(port.dtype)
        else:
            value = mg.asarray(given)
        if value.dtype != port.dtype:
            raise TypeError(f"the input {port.name!r} must be {port.dtype}, not {value.dtype}")
        declared = (None, *port.shape[1:]) if _has_batch_of_one(port) else port.shape
        if value.ndim != len(declared) or any(
            isinstance(size, int) and size != found for size, found in zip(declared, value.shape, strict=True)
        ):
            raise ValueError(f"the input {port.name!r} must have the shape {port.shape}, not {value.shape}")
        return value

    def _batch(self, values: dict[str, Any]) -> int | None:
        """The size that the inputs have in place of a declared batch of 1, if any."""
        sizes = {len(values[port.name]) for port in self.inputs if _has_batch_of_one(port)} - {1}
        if len(sizes) > 1:
            raise ValueError(f"the inputs have batches of different sizes: {sorted(sizes)}")
        return sizes.pop() if sizes else None


def _has_batch_of_one(port: Port) -> bool:
    return len(port.shape) > 1 and port.shape[0] == 1


def _described(port: Port) -> str:
    return f"{port.name}: {port.dtype}[{', '.join('?' if x is None else str(x) for x in port.shape)}]"


def load(path: str | os.PathLike[str] | bytes | onnx.ModelProto, *, device: str | None = None) -> Model:
    """The model in a file, in bytes or in an `onnx.ModelProto`, with its weights on the device."""
    try:
        return Model(reading.read(reading.parse(path)), device)
    except ModelError as error:
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else "the model"
        raise ModelError(f"cannot load {name}: {error}") from None
