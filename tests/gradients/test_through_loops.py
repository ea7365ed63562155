"""Gradients through a routine's loops."""

import numpy as np
import pytest
from gradients.differences import check, random, weighted

import masago as mg


def heat(u, k, steps):
    for _ in range(steps):
        u = u.stencil(lambda v: v[0] + k * v[0] * v[0] * (v[-1] + v[1] - 2 * v[0]), mode="wrap")
    return weighted(u)


def waves(u, forces):
    old, total = u * 0.9, 0.0
    u = u.copy()
    for i in range(len(forces)):
        old[1:-1] = 2 * u[1:-1] - old[1:-1] + 0.1 * mg.sin(u[2:] - u[:-2]) + forces[i]
        u, old = old, u
        if i % 3 == 0:
            total += u[2] * u[3]
    return total + weighted(u)


def recorded(u, w):
    history = mg.zeros((len(w), len(u)), u.dtype)
    for i in range(len(w)):
        u = mg.tanh(u * w[i] + w[i, 0] + mg.sliding_window_view(w[i], 2).prod())
        history[i] = u
    return weighted(history)


def until_small(u, w):
    while abs(u).max() > 0.05:
        u = mg.sin(u) * 0.7 * mg.tanh(w[0, :1])
    return weighted(u)


def nested(u, w):
    for i in range(len(w)):
        for _ in range(i):
            u = u + 0.05 * mg.cos(u * w[i])
        if i == 9:
            break
    return weighted(u)


@pytest.mark.parametrize(
    ("function", "length"),
    [(waves, 5), (recorded, 3), (until_small, 3), (nested, 3)],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_loops(function, length):
    check("cpu", function, *random((length,), (12, 3)))


@pytest.mark.parametrize("steps", [0, 1, 33, 600])
def test_counts_that_need_more_and_more_repeats(device, steps):
    check(device, lambda u, k: heat(u, k, steps), *random((6,)), 0.002)


def test_memory_is_bounded_and_a_new_count_compiles_nothing(device):
    u, gradient = mg.asarray(random((8192,))[0], mg.float32), mg.grad(heat, (0, 1))
    gradient(u, np.float32(0.01), 3)[0].numpy()
    with mg.profile() as profile:
        assert np.isfinite(gradient(u, np.float32(0.02), 300)[0].numpy()).all()
    assert profile.compiles == 0
    assert profile.peak_bytes < 50 * u.nbytes
