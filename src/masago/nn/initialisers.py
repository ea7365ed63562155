"""Random weights, of shape (inputs, outputs) or (outputs, inputs, *window)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import masago as mg
from masago import random
from masago.nn.layers import pair


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """How many inputs reach an output, and how many outputs an input reaches."""
    if len(shape) < 2 or min(shape) < 1:
        raise ValueError(f"a weight has at least two axes, and none is empty; the shape is {shape}")
    if len(shape) == 2:
        return shape[0], shape[1]
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


def he_normal(key: int, shape: Sequence[int], dtype: Any = mg.float32) -> Any:
    """Normal weights that keep the variance of a layer's input through `relu`."""
    return random.normal(key, shape, std=math.sqrt(2 / _fans(shape)[0]), dtype=dtype)


def glorot_uniform(key: int, shape: Sequence[int], dtype: Any = mg.float32) -> Any:
    """Uniform weights for a layer that `tanh`, `sigmoid` or `softmax` follows."""
    limit = math.sqrt(6 / sum(_fans(shape)))
    return random.uniform(key, shape, -limit, limit, dtype=dtype)


def init_linear(key: int, inputs: int, outputs: int, dtype: Any = mg.float32) -> dict[str, Any]:
    """The parameters for `linear(x, **parameters)`: He's weights, and a bias of zeros."""
    return {"weight": he_normal(key, (inputs, outputs), dtype), "bias": mg.zeros(outputs, dtype)}


def init_conv2d(
    key: int, inputs: int, outputs: int, size: Any, groups: int = 1, dtype: Any = mg.float32
) -> dict[str, Any]:
    """The parameters for `conv2d(x, **parameters)`: He's weights, and a bias of zeros."""
    if groups < 1 or inputs % groups or outputs % groups:
        raise ValueError(f"{inputs} inputs and {outputs} outputs cannot be split into {groups} groups")
    shape = (outputs, inputs // groups, *pair("window", size))
    return {"weight": he_normal(key, shape, dtype), "bias": mg.zeros(outputs, dtype)}
