"""In a pipeline on the CPU, a constant boundary is written beside the rows."""

import os
import random

import numpy as np
import pytest
from compare import same, sample
from stencil_programs import Step, any_tiling

import masago as mg

SEEDS = int(os.environ.get("MASAGO_TEST_SEEDS", 10))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_step_sees_its_own_fill(monkeypatch, seed):
    rng = random.Random(seed)
    width = rng.choice((rng.randint(9, 70), 256, 512 + rng.randint(1, 9), rng.randint(257, 1100)))
    shape = (*rng.choice([(), (rng.randint(9, 70),), (rng.randint(9, 70),), (11, rng.randint(9, 40))]), width)
    steps = [Step(rng, shape, 2 + count) for count in range(rng.randint(2, 4))]
    for step in steps:
        step.kind = rng.choice(("by_pad", "by_window"))
        step.mode = "constant" if rng.random() < 0.9 else "edge"

    def program(xp, *fields):
        for step in steps:
            fields = (*fields, step(xp, fields))
        return fields[-1 - seed % 2 :]

    dtype = rng.choice(("f4", "f4", "f8", "i4", "i2", "u1"))
    inputs = [sample(shape, dtype, seed=k) for k in range(2)]
    with mg.device("cpu"), any_tiling(monkeypatch, seed):
        results = program(mg, *map(mg.asarray, inputs))
        mg.eval(*results)
    for result, expected in zip(results, program(np, *inputs)):
        same(result, expected)


@pytest.mark.parametrize("fill", [0, 1, 2, 128])
def test_a_fill_may_be_beyond_the_range_of_the_cells(monkeypatch, fill):
    def total(v):
        return (v[0, -1] + v[0, 1] + v[-1, -1] + v[1, 1]) >= 2

    cells = expected = (sample((40, 200), "u1") % 3 == 0).astype("u1")
    with mg.device("cpu"), any_tiling(monkeypatch, 0):
        cells = mg.asarray(cells)
        for _ in range(3):
            cells = cells.stencil(total, cval=fill, dtype=mg.uint8)
            p = np.pad(expected, 1, constant_values=fill).astype(int)
            expected = (p[1:-1, :-2] + p[1:-1, 2:] + p[:-2, :-2] + p[2:, 2:] >= 2).astype("u1")
        same(cells, expected)
