"""Steps of gradient descent. Each gives new parameters and a new state, and changes nothing."""

from __future__ import annotations

from typing import Any, NamedTuple

import masago as mg
from masago.nn.trees import tree_map


class AdamState(NamedTuple):
    mean: Any  # moving averages of the gradients,
    square: Any  # and of their squares
    # The same averages of 1, by which the others are divided. They equal 1 - beta**steps, but need no power.
    mean_weight: Any
    square_weight: Any


def _zeros(parameter: Any) -> Any:
    """In float16, the square of a usual gradient would be 0."""
    a = mg.asarray(parameter)
    return mg.zeros_like(a, mg.float32 if a.dtype == mg.float16 else a.dtype)


def _averaged(old: Any, keep: Any, new: Any, share: Any) -> Any:
    _check_shapes(old, new)
    return (keep * old + share * new).astype(old.dtype, copy=False)


def _moved(parameter: Any, step: Any) -> Any:
    _check_shapes(parameter, step)
    if parameter.dtype.kind != "f":
        raise TypeError(f"a parameter must have a float dtype, not {parameter.dtype}")
    return mg.asarray(parameter - step, parameter.dtype)


def _check_shapes(parameter: Any, gradient: Any) -> None:
    if parameter.shape != gradient.shape:
        raise ValueError(f"a parameter has shape {parameter.shape}, but its gradient has {gradient.shape}")


def sgd_state(params: Any) -> Any:
    """The first state of `sgd` with momentum: velocities of zero."""
    return tree_map(_zeros, params)


def sgd(params: Any, grads: Any, state: Any = None, *, rate: Any, momentum: Any = 0.0) -> tuple[Any, Any]:
    """`velocity = momentum * velocity + gradient`, and then `parameter -= rate * velocity`."""
    params, grads = tree_map(mg.asarray, params), tree_map(mg.asarray, grads)
    if state is not None:
        grads = state = tree_map(lambda v, g: _averaged(v, momentum, g, 1), state, grads)
    elif momentum != 0:
        raise ValueError("sgd: momentum needs a state; start with nn.sgd_state(params)")
    return tree_map(lambda p, g: _moved(p, rate * g), params, grads), state


def adam_state(params: Any) -> AdamState:
    """The first state of `adam`."""
    dtypes: list[Any] = []
    mean = tree_map(_zeros, params)
    tree_map(lambda x: dtypes.append(x.dtype), mean)
    dtype = mg.float64 if any(x == mg.float64 for x in dtypes) else mg.float32
    return AdamState(mean, tree_map(_zeros, params), mg.zeros((), dtype), mg.zeros((), dtype))


def adam(
    params: Any,
    grads: Any,
    state: AdamState,
    *,
    rate: Any = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
) -> tuple[Any, AdamState]:
    """A step of Kingma and Ba's Adam, with its correction of the averages' bias."""
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise ValueError(f"adam: the betas must be at least 0 and less than 1, not {beta1} and {beta2}")
    if not isinstance(state, tuple | list) or len(state) != len(AdamState._fields):
        raise ValueError("adam needs a state; start with nn.adam_state(params)")
    mean, square, mean_weight, square_weight = state
    params, grads = tree_map(mg.asarray, params), tree_map(lambda g, m: mg.asarray(g, m.dtype), grads, mean)
    mean = tree_map(lambda m, g: _averaged(m, beta1, g, 1 - beta1), mean, grads)
    square = tree_map(lambda s, g: _averaged(s, beta2, g * g, 1 - beta2), square, grads)
    mean_weight = mg.asarray(beta1 * mean_weight + (1 - beta1))
    square_weight = mg.asarray(beta2 * square_weight + (1 - beta2))

    def update(parameter: Any, m: Any, s: Any) -> Any:
        return _moved(parameter, rate / mean_weight * m / (mg.sqrt(s / square_weight) + eps))

    return tree_map(update, params, mean, square), AdamState(mean, square, mean_weight, square_weight)
