"""Makes one step of convolutions that read the same images alike, as a detector's heads do.

The images are then read once, by one kernel.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from masago.onnx.folding import prune
from masago.onnx.operators import OPERATORS
from masago.onnx.operators.windows import SEPARABLE_CONVOLUTIONS
from masago.onnx.reading import Graph
from masago.onnx.steps import Step

_MOST_OUTPUTS = 32  # of a head. More channels give a kernel enough work of its own.


class _Head(NamedTuple):
    """A convolution, or a depthwise one with an activation and a pointwise one."""

    steps: list[Step]
    parameters: list[Any]  # each convolution's weight and bias


def merge(graph: Graph) -> None:
    uses = graph.uses()
    readers = {name: step for step in graph.steps for name in step.inputs[:1] if uses[name] == 1}
    families: dict[Any, list[_Head]] = defaultdict(list)
    for step in graph.steps:
        if head := _head(graph, step, readers):
            weight = head.parameters[0]
            kinds = [(x.operator.name, sorted(x.attributes.items())) for x in head.steps]
            families[step.inputs[0], weight.shape[1:], weight.dtype, repr(kinds)].append(head)
    replaced: dict[int, list[Step]] = {}
    for heads in families.values():
        if len(heads) > 1 and heads[0].steps[0].inputs[0] not in graph.constants:
            replaced |= {id(step): [] for head in heads for step in head.steps}
            replaced[id(heads[0].steps[0])] = (_stacked if len(heads[0].steps) == 1 else _grouped)(
                graph, heads
            )
    graph.steps = [new for step in graph.steps for new in replaced.get(id(step), [step])]
    prune(graph)


def _parameters(graph: Graph, step: Step | None) -> list[Any]:
    """A 2-D convolution's weight and bias, if they are constants."""
    if not step or step.operator.name != "Conv" or not all(x in graph.constants for x in step.inputs[1:]):
        return []
    weight, *bias = (graph.constants[x] for x in step.inputs[1:])
    found = [weight, bias[0] if bias else np.zeros(weight.shape[:1], weight.dtype)]
    return found if weight.ndim == 4 and weight.size and found[1].shape == weight.shape[:1] else []


def _head(graph: Graph, step: Step, readers: dict[str, Step]) -> _Head | None:
    if not (own := _parameters(graph, step)):
        return None
    groups, reader = step.attributes.get("group", 1), readers.get(step.outputs[0])
    if groups == 1:
        return _Head([step], own) if len(own[0]) <= _MOST_OUTPUTS else None
    if own[0].shape[:2] != (groups, 1) or own[0].dtype != np.float32 or not reader:
        return None
    last = readers.get(reader.outputs[0]) if reader.operator.name == "Relu" else None
    if not (last and (other := _parameters(graph, last))) or other[0].shape[1:] != (groups, 1, 1):
        return None
    options = last.attributes
    is_plain = {*options.get("strides", ()), options.get("group", 1)} == {1} and not any(
        options.get("pads", ())
    )
    return _Head([step, reader, last], own + other) if is_plain and len(other[0]) <= _MOST_OUTPUTS else None


def _stacked(graph: Graph, heads: list[_Head]) -> list[Step]:
    first, both = heads[0].steps[0], next(graph.new_names)
    parameters = [graph.add(np.concatenate(x)) for x in zip(*(x.parameters for x in heads), strict=True)]
    split = {"axis": 1, "split": [len(x.parameters[0]) for x in heads], "outputs": len(heads)}
    return [
        replace(first, inputs=(first.inputs[0], *parameters), outputs=(both,)),
        Step(first.label, OPERATORS["Split"], (both,), tuple(x.steps[0].outputs[0] for x in heads), split),
    ]


def _grouped(graph: Graph, heads: list[_Head]) -> list[Step]:
    first = heads[0].steps[0]
    filters, biases, weights, shifts = zip(*(x.parameters for x in heads), strict=True)
    sizes = [len(x) for x in shifts]
    parameters = (
        np.stack([x[:, 0].transpose(1, 2, 0) for x in filters], 2),
        np.stack(biases),
        np.stack([np.pad(x[:, :, 0, 0].T, ((0, 0), (0, max(sizes) - len(x)))) for x in weights]),
        np.stack([np.pad(x, (0, max(sizes) - len(x))) for x in shifts]),
    )
    window = {name: x for name, x in first.attributes.items() if name not in ("group", "kernel_shape")}
    inputs = (first.inputs[0], *map(graph.add, parameters))
    outputs = tuple(x.steps[-1].outputs[0] for x in heads)
    return [Step(first.label, SEPARABLE_CONVOLUTIONS, inputs, outputs, window | {"sizes": sizes})]
