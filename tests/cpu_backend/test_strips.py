"""A large stencil that is not part of a pipeline goes through strips of rows, and gives NumPy's bits."""

import os
import random

import numpy as np
import pytest
from compare import same, sample
from stencil_programs import Step

import masago as mg

SEEDS = int(os.environ.get("MASAGO_TEST_SEEDS", 20))


@pytest.fixture(autouse=True)
def on_cpu():
    with mg.device("cpu"):
        yield


@pytest.mark.parametrize("seed", [*range(SEEDS), 151])
def test_random_step(seed):
    rng = random.Random(seed)
    width = rng.choice((64, 65, 256, 257, rng.randint(32, 160), rng.randint(160, 1200)))
    height = rng.randint(9, 40)
    depth = 20_000 // (height * width) + 1
    shape = rng.choice([(depth * height, width), (depth, height, width), (2, depth, height, width)])
    step, dtype = Step(rng, shape, 2), rng.choice(("f4", "f4", "f8", "i4", "u1", "i2"))
    inputs = [sample(shape, dtype, seed=k) for k in range(2)]
    expected, result = step(np, inputs), step(mg, [*map(mg.asarray, inputs)])
    if seed % 3 == 0:
        axes = rng.choice([None, (-2, -1)])
        totals = mg.eval(result, abs(result - mg.asarray(inputs[0])).max(axes), (result > 1).sum(axes))[1:]
        same(totals[0], abs(expected - inputs[0]).max(axes))
        same(totals[1], (expected > 1).sum(axes))
    same(result, expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("odd", [np.nan, -np.nan, np.inf, -np.inf, -0.0, -3.0])
def test_the_greatest_magnitude(dtype, odd):
    x = np.zeros((2, 5000), dtype)
    x[0, 4321] = x[1, 0] = odd
    x[1, 77] = -np.inf
    same(abs(mg.asarray(x)).max(1), abs(x).max(1))
    same(abs(mg.asarray(x)).max(0), abs(x).max(0))
