"""ONNX's backend interface, for its test suite and for tools that take a backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import masago as mg
from masago.errors import ModelError
from masago.onnx import reading
from masago.onnx.model import Model, load


def _device(name: str | None) -> str | None:
    """ONNX writes "CPU" and "CUDA:1". masago's own names are taken too."""
    return name and name.lower()


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """From a dict, a sequence or one array, to NumPy arrays that can also be indexed by name."""
        if isinstance(inputs, Mapping):
            results = self.model(**inputs)
        else:
            results = self.model(*inputs) if isinstance(inputs, list | tuple) else self.model(inputs)
        outputs = base.namedtupledict("Outputs", [port.name for port in self.model.outputs])
        return outputs(*(x.numpy() for x in results))


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str | None = None, **options: Any) -> bool:
        try:
            reading.read(model)
        except ModelError:
            return False
        return device is None or cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str | None = None, **options: Any) -> Prepared:
        return Prepared(load(model, device=_device(device)))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str | None = None, **options: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str | None = None,
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(x) for name, x in given.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        # The checker wants a type for each output, but the results do not depend on it.
        outputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in node.output if name
        ]
        opset = helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", ports, outputs), opset_imports=[opset])
        return cls.run_model(model, arrays, device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            mg.zeros(0, mg.float32, device=_device(device))
        except (mg.DeviceError, ValueError):
            return False
        return True


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
