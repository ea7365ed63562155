"""What needs no device: constants, batch norm, and which steps the host works out for each set of shapes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from masago.errors import ModelError
from masago.onnx.operators.normalisation import CHANNEL_AFFINE, scale_and_shift
from masago.onnx.reading import Graph
from masago.onnx.steps import Step

_SPARE_ELEMENTS = 2**28  # that folding may make beyond a few copies of the file's own


def simplify(graph: Graph) -> None:
    prune(graph)
    _fold_constants(graph)
    _fold_batch_norms(graph)
    prune(graph)


def prune(graph: Graph) -> None:
    wanted, kept = {x.name for x in graph.outputs}, []
    for step in reversed(graph.steps):
        if wanted.intersection(step.outputs):
            kept.append(step)
            wanted.update(step.inputs)
    graph.steps = kept[::-1]
    graph.constants = {name: x for name, x in graph.constants.items() if name in wanted}


def _fold_constants(graph: Graph) -> None:
    kept, room = [], _SPARE_ELEMENTS + 8 * sum(x.size for x in graph.constants.values())
    for step in graph.steps:
        if step.operator.folds and all(name in graph.constants for name in step.inputs if name):
            graph.constants |= step.run(graph.constants, on_host=True)
            size = sum(graph.constants[name].size for name in step.outputs)
            room += -size if step.inputs else 8 * size
            if room < 0:
                raise ModelError("the constants that it computes would take too much memory")
        else:
            kept.append(step)
    graph.steps = kept


def _fold_batch_norms(graph: Graph) -> None:
    """Each goes into the convolution before it, or else becomes one product and one sum."""
    constants = graph.constants
    uses = graph.uses()

    def has_constant_parameters(step: Step) -> bool:
        return all(name in constants for name in step.inputs[1:])

    convolutions = {x.outputs[0]: x for x in graph.steps if x.operator.name == "Conv"}
    for place, step in enumerate(graph.steps):
        if step.operator.name != "BatchNormalization" or not has_constant_parameters(step):
            continue
        source, statistics = step.inputs[0], [constants[name] for name in step.inputs[1:]]
        channels = (statistics[0].size,)
        if any(x.shape != channels for x in statistics):
            raise ModelError(f"{step.label}: its parameters have the shapes {[x.shape for x in statistics]}")
        epsilon = step.attributes.get("epsilon", 1e-5)
        with np.errstate(all="ignore"):
            scale, shift = scale_and_shift(np, *(x.astype(np.float64) for x in statistics), epsilon=epsilon)
            before = convolutions.get(source)
            if before and uses[source] == 1 and has_constant_parameters(before):
                weight, *bias = (constants[name] for name in before.inputs[1:])
                if weight.shape[:1] != channels or any(x.shape != channels for x in bias):
                    raise ModelError(f"{step.label}: its {scale.size} channels do not suit {before.label}")
                folded = (weight.T * scale).T, sum(bias) * scale + shift
                inputs = (before.inputs[0], *(graph.add(x.astype(weight.dtype)) for x in folded))
                graph.steps[place] = replace(before, inputs=inputs, outputs=step.outputs)
            else:
                inputs = (source, *(graph.add(x.astype(statistics[0].dtype)) for x in (scale, shift)))
                graph.steps[place] = replace(step, operator=CHANNEL_AFFINE, inputs=inputs, attributes={})


def known_inputs(graph: Graph) -> set[str]:
    """The inputs whose values set a shape, an axis or the like."""
    needs: dict[str, Step] = {}
    for step in reversed(graph.steps):
        needs |= dict.fromkeys(step.settings, step)
        for user in [needs[name] for name in step.outputs if name in needs][:1]:
            if not step.operator.folds:
                raise _depends_on_data(user, step.label)
            needs |= dict.fromkeys(step.operands, user)
    for port in graph.inputs:
        if port.name in needs and len(port.shape) > 1:
            raise _depends_on_data(needs[port.name], f"the input {port.name!r}")
    return {x.name for x in graph.inputs if x.name in needs}


def _depends_on_data(step: Step, source: str) -> ModelError:
    return ModelError(f"the shape of {step.label} depends on the elements of {source}")


def host_steps(graph: Graph, known: set[str]) -> list[bool]:
    """For each step, whether it needs only constants, shapes and known inputs."""
    on_host, found = {*graph.constants, *known}, []
    for step in graph.steps:
        found.append(step.operator.folds and on_host.issuperset(step.operands))
        on_host.update(step.outputs if found[-1] else ())
    return found
