"""From a file to checked steps and constants. No other file is ever opened."""

from __future__ import annotations

import copy
import inspect
import os
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto

from masago.errors import ModelError
from masago.onnx.operators import OPERATORS
from masago.onnx.operators.table import dtype_of
from masago.onnx.steps import Step

OLDEST_OPSET = 9
_MOST_NODES = 2**20
_STANDARD = ("", "ai.onnx")


class Port(NamedTuple):
    """An input or an output, as the model declares it. A symbolic size is a string, or else `None`."""

    name: str
    shape: tuple[int | str | None, ...]
    dtype: np.dtype[Any]


@dataclass
class Graph:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: dict[str, Any]
    steps: list[Step]

    def __post_init__(self) -> None:
        taken = {*self.constants, *(x.name for x in self.inputs), *(x for s in self.steps for x in s.outputs)}
        self.new_names = (name for k in count() if (name := f"made {k}") not in taken)

    def add(self, constant: Any) -> str:
        name = next(self.new_names)
        self.constants[name] = constant
        return name

    def uses(self) -> Counter[str]:
        return Counter([*(x.name for x in self.outputs), *(x for step in self.steps for x in step.inputs)])


def parse(source: str | os.PathLike[str] | bytes | onnx.ModelProto) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    contents = source if isinstance(source, bytes) else Path(source).read_bytes()
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(contents)
    except DecodeError:
        raise ModelError("it is truncated, damaged or not an ONNX model") from None
    if not model.HasField("graph"):
        raise ModelError("it has no graph, so it is not an ONNX model" if contents else "it is empty")
    return model


def read(model: onnx.ModelProto) -> Graph:
    _refuse_external_data(model)
    try:
        _require_few_nodes(model)
        onnx.checker.check_model(_completed(model))
        return _graph(onnx.inliner.inline_local_functions(model) if model.functions else model)
    except ModelError:
        raise
    except (onnx.checker.ValidationError, ValueError, TypeError, RuntimeError) as error:
        _require_operators(model)  # the checker stops at the first that it does not know
        raise ModelError(f"it is damaged: {' '.join(str(error).split())}") from None


def _completed(model: onnx.ModelProto) -> onnx.ModelProto:
    """With what the checker insists on, but edited models often lack and no result depends on."""
    shapeless = [k for k, x in enumerate(model.graph.output) if not x.type.tensor_type.HasField("shape")]
    if model.graph.name and model.ir_version != 3 and not shapeless:
        return model
    whole = copy.deepcopy(model)
    whole.graph.name = "graph"
    whole.ir_version = max(model.ir_version, 4)  # before that, each weight had to be an input too
    for k in shapeless:
        whole.graph.output[k].type.tensor_type.shape.SetInParent()
    return whole


def _refuse_external_data(message: Any) -> None:
    """Wherever a tensor may be. This comes before the checker, which would look for the files."""
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            raise ModelError(
                f"the tensor {message.name!r} is in an external data file, which masago does not read; "
                "if you trust the model, pass onnx.load(path) instead"
            )
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _refuse_external_data(part)


def _require_few_nodes(model: onnx.ModelProto) -> None:
    """Functions that each call the next twice grow exponentially when they are inlined."""
    bodies = {(x.domain, x.name, x.overload): x.node for x in model.functions}

    @cache
    def inlined(key: tuple[str, str, str]) -> int:
        return total(bodies[key]) if key in bodies else 1

    def total(nodes: Any) -> int:
        graphs = [graph for x in nodes for a in x.attribute for graph in (a.g, *a.graphs)]
        return sum(inlined((x.domain, x.op_type, x.overload)) for x in nodes) + sum(
            total(x.node) for x in graphs
        )

    if total(model.graph.node) > _MOST_NODES:
        raise ModelError(f"it has more than {_MOST_NODES} nodes")


def _require_operators(model: onnx.ModelProto) -> None:
    local = {(x.domain, x.name) for x in model.functions}
    missing = {
        str(x.op_type) if x.domain in _STANDARD else f"{x.domain}.{x.op_type}"
        for x in model.graph.node
        if (x.domain not in _STANDARD or x.op_type not in OPERATORS) and (x.domain, x.op_type) not in local
    }
    if missing:
        raise ModelError(f"it needs operators that masago lacks: {', '.join(sorted(missing))}")


def _graph(model: onnx.ModelProto) -> Graph:
    _require_operators(model)
    graph = model.graph
    opset = max((x.version for x in model.opset_import if x.domain in _STANDARD), default=0)
    if opset < OLDEST_OPSET:
        raise ModelError(
            f"its opset is {opset}, and masago needs {OLDEST_OPSET} or later; see onnx.version_converter"
        )
    if graph.sparse_initializer:
        raise ModelError("it has sparse tensors, which masago lacks")
    steps = [_step(node, opset) for node in graph.node]
    if lacking := sorted({x for step in steps for x in _lacking(step)}):
        raise ModelError(f"it needs what masago lacks: {', '.join(lacking)}")
    constants = {x.name: _array(x) for x in graph.initializer}
    inputs = tuple(_port(x) for x in graph.input if x.name not in constants)
    return Graph(inputs, tuple(map(_port, graph.output)), constants, steps)


def _port(value: onnx.ValueInfoProto) -> Port:
    if not value.type.HasField("tensor_type"):
        raise ModelError(f"{value.name!r} is not a tensor, and masago has no sequences, maps or optionals")
    type = value.type.tensor_type
    sizes = (x.dim_value if x.HasField("dim_value") else x.dim_param or None for x in type.shape.dim)
    return Port(value.name, tuple(None if x == -1 else x for x in sizes), dtype_of(type.elem_type))


def _array(tensor: TensorProto) -> Any:
    dtype_of(tensor.data_type)
    return onnx.numpy_helper.to_array(tensor)


def _attribute(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.name == "to":
        return dtype_of(value)
    if isinstance(value, TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


def _given(names: Any) -> tuple[str, ...]:
    """Without those that are left out at the end."""
    return tuple(names[: max((k + 1 for k, name in enumerate(names) if name), default=0)])


def _step(node: onnx.NodeProto, opset: int) -> Step:
    operator, outputs = OPERATORS[node.op_type], _given(node.output)
    attributes = {x.name: _attribute(x) for x in node.attribute}
    context = {"opset": opset, "outputs": len(outputs)}
    attributes |= {name: x for name, x in context.items() if name in operator.parameters}
    label = f"{node.op_type} node {node.name or ', '.join(outputs)!r}"
    return Step(label, operator, _given(node.input), outputs, attributes)


def _lacking(step: Step) -> list[str]:
    """The options of a step that its operator does not have."""
    operator, name = step.operator, step.operator.name
    found = [f"{name} with {x}" for x in step.attributes if x not in operator.parameters]
    found += [
        f"{name} with {key}={value!r}"
        for key, value in step.attributes.items()
        if key in operator.choices and not operator.choices[key](value)
    ]
    if len(step.outputs) > 1 and "outputs" not in operator.parameters:
        found.append(f"{name} with {len(step.outputs)} outputs")
    if not found:
        inspect.signature(operator.function).bind(np, *step.inputs, **step.attributes)
    return found
