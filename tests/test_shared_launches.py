"""On a GPU, kernels share a launch: in turns on blocks of rows, or side by side."""

import random

import numpy as np
import pytest
from compare import agree, kernel_count, same, sample, target

import masago as mg
from masago.schedule import bundles, rows


@pytest.fixture
def eager(device, monkeypatch):
    """Whatever the device's costs are, sharing a launch is taken to pay."""
    monkeypatch.setattr(rows, "plain_seconds", lambda *_: 1e3)
    monkeypatch.setattr(bundles, "_BRIEF", 1e9)


def softmax(xp, z):
    e = xp.exp(z - z.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def training_step(xp, x, wanted, w1, b1, w2, b2):
    h = xp.maximum(x @ w1 + b1, 0)
    d = softmax(xp, h @ w2 + b2) - wanted
    dh = xp.where(h > 0, d @ w2.T, 0)
    return w1 - x.T @ dh, b1 - dh.sum(0), w2 - h.T @ d, b2 - d.sum(0)


@pytest.mark.parametrize("shape", [(64, 10), (7, 1500), (3, 5, 33), (1024, 3)], ids=str)
def test_a_softmax_is_one_kernel(eager, shape):
    z = sample(shape)
    assert target().lockstep or kernel_count(softmax(mg, mg.asarray(z))) == 1
    agree(softmax, z, rtol=1e-5)


@pytest.mark.parametrize("batch", [1, 24])
def test_a_training_step(eager, batch):
    shapes = (batch, 52), (batch, 10), (52, 32), (32,), (32, 10), (10,)
    arrays = [sample(shape, seed=seed) / 16 for seed, shape in enumerate(shapes)]
    results = training_step(mg, *map(mg.asarray, arrays))
    if not target().lockstep and target().max_buffers > 16:
        assert kernel_count(results) <= 3
    for result, expected in zip(mg.eval(results), training_step(np, *arrays)):
        same(result, expected, atol=2e-5)


@pytest.mark.parametrize("seed", range(10))
def test_random_steps(eager, seed):
    """Some stay within their rows and some do not, which must then see whole results."""
    rng = random.Random(seed)
    n, dtype = rng.choice([4, 12, 35, 64]), rng.choice(["i4", "i8", "u1"])
    choices = [
        lambda xp, a, b: a - a.max(1, keepdims=True),
        lambda xp, a, b: b + a.sum(1, a.dtype)[:, None],
        lambda xp, a, b: b ^ a.min(1),
        lambda xp, a, b: a + a.sum(0, a.dtype),
        lambda xp, a, b: a @ b,
        lambda xp, a, b: b @ a.T,
        lambda xp, a, b: a[:, ::-1] + (a > b).any(1)[::-1, None],
        lambda xp, a, b: b * a.argmax(1)[:, None].astype(a.dtype),
        lambda xp, a, b: xp.roll(a, 1, 0) + a.reshape(2 - n % 2, -1).max(1)[0],
    ]
    steps = rng.choices(choices, k=5)

    def program(xp, a, b):
        made = [a]
        for step in steps:
            made.append(step(xp, made[-1], b))
        return made[2], made[-1]

    arrays = [sample((n, n), dtype, seed) for seed in range(2)]
    for result, expected in zip(mg.eval(program(mg, *map(mg.asarray, arrays))), program(np, *arrays)):
        same(result, expected)


def test_a_failure_spoils_only_what_depends_on_it(eager):
    def checked(x):
        assert x < 1000
        return x

    a = mg.asarray(np.arange(600, dtype="i4").reshape(20, 30))
    totals = a.sum(1, "i4")
    centred = (a + totals[:, None]).map(checked).max(1)
    mg.eval(totals, centred)
    same(totals, a.numpy().sum(1, "i4"))
    with pytest.raises(AssertionError):
        centred.numpy()


def test_what_one_kernel_loads_and_another_computes(eager, monkeypatch):
    """A node that is stored to keep a kernel small is still computed by those that were sized before."""
    monkeypatch.setattr("masago.schedule.fusion._MAX_NODES", 4)
    monkeypatch.setattr(rows, "plain_seconds", lambda *_: 0)

    def program(xp, a):
        shared, square = ((a + 1) ^ 5) * 3, a @ a
        first = shared @ square
        return first, shared @ (square.T + 2)

    a = sample((16, 16), "i4")
    for result, expected in zip(mg.eval(program(mg, mg.asarray(a))), program(np, a)):
        same(result, expected)
