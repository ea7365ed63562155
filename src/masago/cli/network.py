"""A classifier of digits with one hidden layer, and its training, as a user of masago would write them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import masago as mg
from masago import nn, random
from masago.cli.digits import CLASSES, SIDE, Digits

HIDDEN, MOMENTUM = 128, 0.9


def initial(key: int) -> dict[str, Any]:
    return {
        "hidden": nn.init_linear(random.derive(key, 0), SIDE * SIDE, HIDDEN),
        "output": nn.init_linear(random.derive(key, 1), HIDDEN, CLASSES),
    }


def load(path: Path) -> Any:
    params = nn.load(path)

    def kinds(tree: Any) -> Any:
        return nn.tree_map(lambda x: isinstance(x, mg.Array) and (x.shape, x.dtype), tree)

    if kinds(params) != kinds(initial(0)):
        raise ValueError(f"{path} does not hold the weights that `masago mnist` saves")
    return params


def logits(params: Any, images: Any) -> Any:
    pixels = images.astype(mg.float32) * (1 / 255)
    return nn.linear(nn.relu(nn.linear(pixels, **params["hidden"])), **params["output"])


def loss(params: Any, images: Any, labels: Any) -> Any:
    return nn.cross_entropy(logits(params, images), labels)


@mg.jit
def epoch(params: Any, velocity: Any, digits: Digits, key: int, batch: int, rate: float) -> tuple[Any, ...]:
    """A step on each whole batch of the shuffled digits. Also gives each step's loss."""
    steps = len(digits.labels) // batch
    order = random.permutation(key, len(digits.labels))[: steps * batch].reshape(steps, batch)
    images, labels = digits.images[order], digits.labels[order]
    losses = mg.zeros(steps, mg.float32)
    for step in range(steps):
        losses[step], grads = mg.value_and_grad(loss)(params, images[step], labels[step])
        params, velocity = nn.sgd(params, grads, velocity, rate=rate, momentum=MOMENTUM)
    return params, velocity, losses
