"""Time steps that fuse although arrays take turns, or numbers choose between branches."""

import numpy as np
import pytest
from jit.faithful import faithful, routines, whole_numbers

import masago as mg
from masago import ir

GRID = whole_numbers(12, 20)


def smooth(u):
    return 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def two_buffers(u, start, stop):
    buffers = [u, u + 1]
    for t in range(start, stop):
        buffers[(t + 1) % 2][1:-1, 1:-1] = smooth(buffers[t & 1])
    return buffers[stop % 2]


def three_levels(u, start, stop):
    levels = [u, u + 1, u + 2]
    for t in range(stop, start, -1):
        levels[(t - 1) % 3] = levels[t % 3] * 0.5 + levels[(t + 1) % 3] * 0.25 + t
    return levels[0], levels[1], levels[2]


def two_planes(u, start, stop):
    planes, last = np.zeros((2, *u.shape), u.dtype), -1
    planes[0] = u
    for t in range(start, stop):
        if t == 12:
            continue
        if t == 15:
            break
        planes[1 - t % 2, 1:-1, 1:-1] = smooth(planes[t % 2])
        last = t
    return planes, last


@pytest.mark.parametrize("function", [two_buffers, three_levels, two_planes])
def test_arrays_take_turns(device, function):
    for start, stop in [(0, 0), (0, 1), (0, 8), (0, 10), (3, 20), (-3, 8)]:
        faithful(function, GRID, start, stop)


def test_turns_choose_no_array_at_run_time_and_a_new_count_does_not_compile(device):
    def run(u, stop):
        buffers = [u, u + 1]
        for t in range(stop):
            buffers[1 - t % 2][1:-1, 1:-1] = smooth(buffers[t % 2])
        return buffers[0]

    with routines() as made:
        jitted = mg.jit(run)
        for stop in (70, 71, 100):
            jitted(mg.asarray(GRID), stop)
    (routine,) = made
    (loop,) = (x for x in routine.body.walk() if isinstance(x, ir.Loop))
    assert not any(x.blocks or getattr(x, "op", "") == "select" for x in loop.body.walk())


def with_options(u, count, a, b, c, d):
    for _ in range(count):
        u[1:-1, 1:-1] = smooth(u)
        if a == 1:
            u[0] = u[1]
        if b > 0:
            u[-1] = u[-2]
        if c == 1:
            u[:, 0] = u[:, 1]
        if d < 2:
            u[:, -1] = 0
    return u


def test_steps_with_many_options_fuse():
    with mg.device("cpu"):
        faithful(with_options, GRID, 9, 1, 0, 0, 3)
        faithful(with_options, GRID, 9, 5, 1, 1, 1)
        u = mg.eval(mg.zeros((1500, 1500), "f4"))
        with mg.profile() as profile:
            mg.jit(with_options)(u, 240, 1, 1, 1, 1)
    assert profile.launches < 240


def test_an_element_function_gets_the_array_whose_turn_it_is_from_outside(device):
    def run(u, stop, chooses_inside):
        buffers = [u, u + 1]
        for t in range(stop):
            old = buffers[t % 2]
            buffers[1 - t % 2] = mg.fromfunction(
                lambda i: (buffers[t % 2] if chooses_inside else old)[11 - i] + 1,
                u.shape,
            )
        return buffers[0]

    u = GRID[:, 0]
    assert mg.jit(run)(u, 70, False).tolist() == (u + 70).tolist()
    with pytest.raises(mg.CompileError, match="Choose the array outside it"):
        mg.jit(run)(u, 70, True)


@pytest.mark.parametrize("convert", [np.array, mg.array])
def test_an_element_function_cannot_choose_between_arrays(convert):
    a, b = convert(GRID[0]), convert(GRID[1])
    for function in (lambda i: (a if i % 2 else b)[i], lambda i: [a, b][i % 2][i]):
        with pytest.raises(mg.CompileError, match="choose between elements"):
            mg.fromfunction(function, a.shape)
