"""An epoch of SGD on a 784-128-10 network: its inputs, and its check against a backward pass in NumPy."""

import numpy as np

from benchmarks.workloads import Workload, random, shared

RATE = 0.01
_SHAPES = (784, 128), (128,), (128, 10), (10,)
_STEPS, _MOST_EXAMPLES = 900, 900 * 64
# NumPy in float32 is off by up to 1.2e-4, where a unit falls on the other side of zero. With the operands of
# its products cut to TF32, it is off by up to 0.25.
_FLOAT32_ERROR, _TF32_ERROR = 1e-3, 0.4


def descend(images, labels, w1, b1, w2, b2):
    """The parameters after a step on each batch, for the mean cross-entropy."""
    for x, y in zip(images, labels, strict=True):
        hidden = np.maximum(x @ w1 + b1, 0)
        logits = hidden @ w2 + b2
        weights = np.exp(logits - logits.max(1, keepdims=True))
        slope = (weights / weights.sum(1, keepdims=True) - (y[:, None] == np.arange(10))) / len(x)
        inner = (slope @ w2.T) * (hidden > 0)
        w1, b1 = w1 - RATE * (x.T @ inner), b1 - RATE * inner.sum(0)
        w2, b2 = w2 - RATE * (hidden.T @ slope), b2 - RATE * slope.sum(0)
    return w1, b1, w2, b2


def _steps(batch):
    return min(_STEPS, _MOST_EXAMPLES // batch)


def _inputs(batch):
    labels = np.random.default_rng(1).integers(0, 10, (_steps(batch), batch))
    parameters = [random(shape, seed) * np.float32(0.01) for seed, shape in enumerate(_SHAPES, 2)]
    return random((_steps(batch), batch, 784), 0), labels, *parameters


def _trained(batch):
    images, labels, *parameters = _inputs(batch)
    return descend(images, labels, *(x.astype(np.float64) for x in parameters))


class MlpEpoch(Workload):
    """The size is the batch's. The result is the tuple of parameters."""

    name, method = "mlp-epoch", "mlp_epoch"

    def label(self, batch):
        return f"batch {batch}, {_steps(batch)} steps"

    def inputs(self, batch):
        return _inputs(batch)

    def reference(self, batch):
        return shared(f"{self.name} {batch}", lambda: _trained(batch))

    def check(self, result, batch, contracts):
        """Errors count against how far training moved each parameter. A peer may multiply in TF32."""
        for found, expected, start in zip(result, self.reference(batch), _inputs(batch)[2:], strict=True):
            assert (found.shape, found.dtype) == (start.shape, start.dtype)
            error = np.linalg.norm(found - expected) / np.linalg.norm(expected - start)
            if not error <= (_TF32_ERROR if contracts else _FLOAT32_ERROR):
                raise AssertionError(
                    f"a parameter of shape {start.shape} is off by {error:.2g} of its change"
                )
