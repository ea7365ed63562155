"""Activations, and the loss of a classifier. No large input overflows them or their gradients."""

from __future__ import annotations

from typing import Any, Literal

import masago as mg


def as_floats(x: Any) -> Any:
    """`x` as an array. Integers and bools become float32, which every device has."""
    a = mg.asarray(x)
    return a if a.dtype.kind == "f" else a.astype(mg.float32)


def relu(x: Any) -> Any:
    """`x` where it is positive or NaN, and otherwise 0. The gradient at 0 is 0."""
    return mg.maximum(x, 0)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    x = as_floats(x)
    negative = x < 0
    small = mg.exp(mg.where(negative, x, -x))  # `abs` would lose the gradient at 0
    return mg.where(negative, small, 1) / (1 + small)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return mg.tanh(as_floats(x))


def _shifted(logits: Any, axis: Any) -> Any:
    """Logits whose greatest is 0. The shift cancels in every result, so it has no gradient to give."""
    x = as_floats(logits)
    return x - mg.stop_gradient(x.max(axis, keepdims=True))


def softmax(x: Any, axis: Any = -1) -> Any:
    """`exp(x)`, scaled to a sum of 1 along the axis."""
    weights = mg.exp(_shifted(x, axis))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x: Any, axis: Any = -1) -> Any:
    """The logarithm of `softmax(x, axis)`, also where that rounds to 0."""
    shifted = _shifted(x, axis)
    return shifted - mg.log(mg.exp(shifted).sum(axis, keepdims=True))


def cross_entropy(logits: Any, labels: Any, reduction: Literal["mean", "sum", "none"] = "mean") -> Any:
    """Minus the log-probability of each label. The classes lie along the last axis of the logits."""
    logits, labels = as_floats(logits), mg.asarray(labels)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'cross_entropy: the reduction is "mean", "sum" or "none", not {reduction!r}')
    if labels.dtype.kind == "f":
        raise TypeError(f"cross_entropy: the labels must be integers, not {labels.dtype}")
    if logits.ndim == 0 or labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} need a label for each row, "
            f"but the labels have shape {labels.shape}"
        )
    classes = logits.shape[-1]

    def checked(label: Any) -> Any:
        if not 0 <= label < classes:
            raise IndexError(f"cross_entropy: the label {label} is out of range for {classes} classes")
        return mg.int32(label)

    # A gather's gradient would be a scatter. That of a comparison is a map, and it keeps the check.
    is_label = labels.map(checked)[..., None] == mg.arange(classes, dtype=mg.int32)
    shifted = _shifted(logits, -1)
    losses = mg.log(mg.exp(shifted).sum(-1)) - mg.where(is_label, shifted, 0).sum(-1)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()
