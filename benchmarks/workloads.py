"""The workloads of a single kernel: their inputs, and their check against NumPy."""

import math
import os
import pickle
from functools import lru_cache
from pathlib import Path

import numpy as np

from benchmarks import formulas

REFERENCES = "BENCHMARK_REFERENCES"  # names a folder in which the processes of a run share NumPy's results

# Inputs repeat, because drawing 2^27 random numbers would take longer than the timing. The period is a
# prime, so an element fetched from the wrong tile or row still shows.
_PERIOD = 1_000_003


@lru_cache(maxsize=4)
def random(shape, seed):
    return np.resize(np.random.default_rng(seed).random(_PERIOD, dtype=np.float32), shape)


def shared(name, compute):
    """A slow result of NumPy's, which the first process computes for all."""
    path = Path(os.environ[REFERENCES], name)
    if not path.exists():
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def assert_close(result, expected, contracts):
    """A fused multiply-add changes the last bit, which a square root near 0 then magnifies."""
    np.testing.assert_allclose(result, expected, rtol=2e-6, atol=3e-4 if contracts else 0, strict=True)


class Workload:
    """Has a `name`, and the `method` of the contestants that runs it."""

    def spelt(self, spelling):
        return self

    def lack(self):
        """Why it cannot run here, if so."""

    def reference(self, size):
        """Does the slow part of the check, if there is one, ahead of time."""


class Chain(Workload):
    """Eleven elementwise operations."""

    name = method = "chain"

    def label(self, n):
        return str(n) if n & (n - 1) else f"2^{math.log2(n):g}"

    def inputs(self, n):
        return random(n, 0), random(n, 1)

    def check(self, result, n, contracts):
        sample = np.r_[0 : n : n // _PERIOD | 1, n - 1]
        x, y = self.inputs(n)
        assert_close(result[sample], formulas.chain(np, x[sample], y[sample]), contracts)


class SmallChain(Chain):
    """So few elements that the call itself takes the time."""

    name = "chain-small"


class MapReduce(Chain):
    """The sum of the chain, as a Python float."""

    name = method = "mapreduce"

    def check(self, result, n, contracts):
        period = formulas.chain(np, *(x[:_PERIOD] for x in self.inputs(n))).astype(np.float64)
        np.testing.assert_allclose(result, period.sum() * (n // _PERIOD) + period[: n % _PERIOD].sum(), 1e-5)


class HeatStep(Workload):
    """One step of a five-point stencil on a square grid."""

    name, method = "heat-step", "heat_step"

    def label(self, n):
        return f"{n}²"

    def inputs(self, n):
        return (random((n, n), 0),)

    def check(self, result, n, contracts):
        (u,) = self.inputs(n)
        for row in (*range(0, n, 61), n - 1):
            padded = np.pad(u[max(row - 1, 0) : row + 2], ((int(row == 0), int(row == n - 1)), (1, 1)))
            assert_close(result[row], formulas.heat(u[row], padded)[0], contracts)


class Matmul(Workload):
    """The product of two square matrices, in float32 throughout."""

    name = method = "matmul"

    def label(self, n):
        return f"{n}²"

    def inputs(self, n):
        return random((n, n), 0) - 0.5, random((n, n), 1) - 0.5

    def check(self, result, n, contracts):
        a, b = self.inputs(n)
        rows = np.r_[0:n:61, n - 1]
        # With terms of both signs, TF32's error is some fifty times float32's, and beyond this bound.
        np.testing.assert_allclose(result[rows], a[rows].astype(np.float64) @ b, rtol=0, atol=1e-7 * n)


class Mandelbrot(Workload):
    """A loop whose length differs from pixel to pixel."""

    name = method = "mandelbrot"

    def label(self, n):
        return f"{n}²"

    def inputs(self, n):
        return (n,)

    def check(self, result, n, contracts):
        sample = np.random.default_rng(0).integers(0, n, (1000, 2)).tolist()
        wrong = sum(result[i, j] != formulas.escape_time(i, j, n) for i, j in sample)
        # Near the set's edge the orbit is chaotic, so other rounding gives another count.
        if wrong > (len(sample) // 50 if contracts else 0):
            raise AssertionError(f"{wrong} of {len(sample)} pixels differ from NumPy's")
