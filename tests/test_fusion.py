import math

import numpy as np
import pytest
from compare import agree, kernel_count, same, sample

import masago as mg


def blur(v):
    return (v[-1, 0] + v[1, 0] + v[0, -1] + v[0, 1] + v[0, 0]) * 0.2


def slow(x):
    for _ in range(200):
        x = x * 0.5 + 1
    return x


def computes_slow(*arrays):
    """How many kernels have the loop of `slow`."""
    return sum("200:int" in kernel.lowered.text for kernel in mg.explain(*arrays).kernels)


@pytest.fixture
def a(device):
    return mg.asarray(sample((64, 96)))


ONE_KERNEL = {
    "operators": lambda a: mg.sqrt(abs(a * 2 + 1)) - mg.exp(-a),
    "functions": lambda a: (
        mg.zip(a.map(abs), a.map(math.sin)).map(lambda p: p[0] * p[1]).map(lambda x: x + 1)
    ),
    "views": lambda a: ((a + 1).T[::2].reshape(-1, 8) * 2)[::-1] - 1,
    "broadcasts": lambda a: (a[0] * 2) + (a[:, :1] - 1) * mg.arange(96, dtype="i2"),
    "a long chain": lambda a: sum(a * k for k in range(60)),
    "a map into a stencil": lambda a: mg.sqrt(abs(a)).stencil(blur),
    "a stencil into a map": lambda a: a.stencil(blur, mode="reflect").map(math.exp) * a,
    "a kept border": lambda a: (a * 2).stencil(blur, mode="keep") + 1,
    "slices of a pad": lambda a: mg.pad(a * 2, 1)[2:, 1:-1] + mg.roll(a, 1, 0),
    "siblings": lambda a: (a + 1, a * a, a.stencil(blur)),
    "siblings that build on each other": lambda a: (b := a.map(slow), b + 1),
    "siblings whose checks cannot fail": lambda a: [
        mg.fromfunction(lambda i, j: i * 96 + j + a[i, j], a.shape),
        a.map(lambda x, at: x * a[at[0], -1], index=True),
    ],
    "tuples": lambda a: a.map(lambda x: (x + 1, slow(x))),
    "a map into a reduction": lambda a: mg.exp(a * a).sum(axis=1),
    "sibling reductions": lambda a: (a.min(1), (a * 2).max(1), a.argmax(1)),
    "a reduction's prologue and epilogue": lambda a: (b := a * 2, mg.sqrt(abs(b.mean(1)))),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(a, name):
    result = ONE_KERNEL[name](a)
    assert kernel_count(result) == 1
    with mg.profile() as profile:
        mg.eval(result)
    assert profile.launches == 1
    assert kernel_count(result) == 0


def test_an_assignment_fuses_after_a_reshape(device):
    def smoothed(xp):
        u = xp.asarray(sample((12 * 20,), "f4")).reshape(12, 20)
        u[1:-1, 1:-1] = u[2:, 1:-1] + u[1:-1, :-2]
        return u

    assert kernel_count(smoothed(mg)) == 1
    same(smoothed(mg), smoothed(np))


def test_a_fused_chain_holds_only_its_inputs_and_outputs(device):
    x = mg.asarray(sample(1 << 20))
    with mg.profile() as profile:
        squares = (x * 2 + 1) ** 2
        squares.sum().item()
    assert profile.peak_bytes < x.nbytes / 100
    with mg.profile() as profile:
        mg.eval(mg.exp(x * 2 + 1) - x)
    assert profile.peak_bytes == x.nbytes


def test_an_expensive_producer_is_computed_once(a):
    b = a.map(slow)
    assert computes_slow(b - b.mean()) == 1
    assert computes_slow(a.map(slow).stencil(blur)) == 1
    assert kernel_count(a.map(slow).stencil(blur)) == 2
    assert kernel_count(a[0].map(slow) + a) == 2
    first, second = a.map(lambda x: (x, slow(x))).unzip()
    assert computes_slow(second - second.max() + first.sum()) == 1


def test_an_expensive_producer_is_kept_for_later_reads(a):
    b = a.map(slow)
    b.sum().item()
    assert kernel_count(b) == 0
    first, second = a.map(lambda x: (slow(x), slow(x + 1))).unzip()
    first.numpy()
    assert kernel_count(second) == 0


def test_reading_in_a_loop_does_not_recompute_its_history(a):
    for _ in range(40):
        a = a * 0.5 + 1
        a.sum().item()
    with mg.profile() as profile:
        for _ in range(40):
            a = a * 0.5 + 1
            a.sum().item()
    assert profile.compiles == 0


def test_stencils_in_a_row_stay_linear(device):
    def steps(xp, u):
        for _ in range(30):
            p = xp.pad(u, 1)
            u = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) * 0.25
        return u

    agree(steps, sample((20, 50)))
    assert kernel_count(steps(mg, mg.asarray(sample((20, 50))))) < 30


def test_large_programs_are_cut(device):
    def wide(xp, *arrays):
        while len(arrays) > 1:
            arrays = [x * 3 - y for x, y in zip(arrays[::2], arrays[1::2])]
        return arrays[0]

    def rolled(xp, x):
        for _ in range(100):
            x = xp.roll(x, 1)
        return x

    def shuffled(xp, x):
        for _ in range(30):
            x = x.T.reshape(x.shape) + 1
        return x

    agree(shuffled, sample((60, 80)))
    agree(wide, *(sample(10, "i4", seed) for seed in range(512)))
    agree(rolled, sample(77))


def test_new_sizes_and_numbers_do_not_compile(device):
    def program(n, scale):
        x = sample((n, n + 12))
        same(
            (mg.asarray(x) * scale).stencil(lambda v: v[0, 1] - v[0, 0], mode="wrap"),
            np.roll(x * scale, -1, 1) - x * scale,
        )

    program(400, 2.0)
    with mg.profile() as profile:
        for n in (404, 500, 720):
            program(n, n / 7)
    assert profile.compiles == 0


def test_a_stencil_is_one_also_with_arithmetic_before_its_shift(a):
    """Fused as a chain of maps, each step would double the kernel."""
    x = a.numpy()
    for _ in range(12):
        a, x = 0.75 * a + mg.roll(0.25 * a, 1, 0), 0.75 * x + np.roll(0.25 * x, 1, 0)
    assert all(kernel.lowered.text.count("\n") < 4000 for kernel in mg.explain(a).kernels)
    same(a, x)


def test_explain_gives_lines_and_reasons(a):
    once = a.stencil(blur)
    plan = mg.explain(once.stencil(blur))
    line = test_explain_gives_lines_and_reasons.__code__.co_firstlineno + 1
    assert f"{__file__}:{line}, because it is a stencil that feeds a stencil" in str(plan)
    assert all(len(kernel.source) > 100 for kernel in plan.kernels)


def test_profile_gives_phases_and_lines(device):
    with mg.profile() as profile:
        (mg.asarray(sample(50)) + 1).numpy()
    assert min(profile.seconds[phase] for phase in ("upload", "compute", "readback")) > 0
    assert f"1 x {__file__}:" in str(profile)
