"""A call like an earlier one takes a short way to its nodes. It must give what the first one gave."""

import numpy as np
import pytest
from compare import agree, same, sample

import masago as mg
from masago.graph import Excerpt, Update, flatten


def test_assignments(device):
    def program(xp, a, b):
        for k in range(3):
            a = a + 1
            a[0], a[-1], a[:, 0], a[2:4, 3] = k, a[-2], b[:, k], 2.75
            a[1:-1, 1:-1] = a[2:, 1:-1] - a[:-2, 1:-1]
            a[::-1] = a
            a[1] += a[1]
            a[3:5] = b[0]
            a[5] = True
        return a

    agree(program, sample((9, 7), "i4") // 2**20, sample((9, 7)))
    agree(program, sample((9, 7)), sample((9, 7), "u1"))


def test_slices_go_by_the_types_of_their_bounds(device):
    a = mg.arange(12, dtype="i4").reshape(3, 4)
    start = mg.asarray(1)
    for bound in (1, np.int8(1), start, start[()]):
        assert a[bound:, :bound].tolist() == [[4], [8]]
    start += 1
    assert a[start:, :start].tolist() == [[8, 9]]
    with pytest.raises(TypeError):
        a[1.0:, :1]


def test_a_number_that_does_not_fit_is_refused_after_one_that_did(device):
    a = mg.zeros(4, "u1")
    a[1:] = 255
    with pytest.raises(OverflowError):
        a[1:] = 256


def test_pad_and_roll(device):
    def program(xp, a):
        for _ in range(2):
            for fill in (0, -0.0, 1, 2.5):
                a = xp.pad(a, ((1, 0), (0, 1)), constant_values=fill)[:-1, 1:]
                a = xp.roll(xp.pad(a, 1, constant_values=fill), (1, 2), (0, 1))[1:-1, 1:-1]
            a = xp.roll(a, 1, 0) - xp.roll(a, 1, 1) * xp.roll(a, -1) + xp.pad(a, 1, "edge")[2:, 2:]
        return a

    agree(program, sample((6, 5)))
    a = mg.ones(3, "f4")
    mg.pad(a, 1)
    mg.pad(a, [(1, 1)])
    for widths in (1.0, [(1, 1.0)]):
        with pytest.raises(TypeError):
            mg.pad(a, widths)


def test_graphs_that_differ_only_in_what_they_share(device):
    def program(xp, a, b):
        for _ in range(3):
            twice, stored = a * 2, b * 3
            if xp is mg:
                mg.eval(stored)
            for x, y in ((a * 2, a * 3), (twice, twice), (a * 2, b * 3), (a * 2, stored), (a * 4, b * 5)):
                result = (x + 1) * (y + 2)
                yield mg.eval(result) if xp is mg else result

    a, b = sample(5), sample(5, seed=1)
    for found, expected in zip(program(mg, mg.asarray(a), mg.asarray(b)), program(np, a, b), strict=True):
        same(found, expected)


@pytest.mark.parametrize("mode", ["keep", "fill", "wrap"])
def test_stencils_with_borders_tables_and_several_results(device, mode):
    def step(u, v, table, k):
        u = u.stencil(lambda w: w[-1] + w[1] * k, mode=mode, cval=2)
        return mg.stencil(lambda a, b: (b[1] + table[k], a[-1] - k), u, v, mode=mode, cval=2).unzip()

    compiled = interpreted = mg.asarray(sample(12)), mg.asarray(sample(12, seed=1))
    for k in range(3):
        table = mg.asarray(sample(3, seed=k))
        compiled = step(*compiled, table, k)
        with mg.debug():
            interpreted = step(*interpreted, table.numpy(), k)
    for actual, expected in zip(compiled, interpreted):
        same(actual, expected.numpy())


@pytest.mark.parametrize("shape", [(64,), (20, 24), (16, 16, 16)], ids=str)
def test_boundaries_that_are_set_each_step_stay_in_the_chain(shape):
    def program(xp, u, given):
        for _ in range(3):
            u = u + xp.roll(u, 1, 0)
            for axis in range(u.ndim):
                before = (slice(None),) * axis
                u[(*before, 0)], u[(*before, -1)] = 1, u[(*before, -2)]
                u[(*before, 1)] = -u[(*before, 2)]
            u[(0,) * u.ndim] = u[(-1,) * u.ndim] = u[(7,) * u.ndim] = 5
            u[-2:] = given[:2]
        return u

    data = sample(shape)
    result = program(mg, mg.asarray(data), mg.asarray(data))
    operations = [node.operation for node in flatten(result._cell)[0]]
    assert not [x for x in operations if isinstance(x, Excerpt) or (isinstance(x, Update) and x.moving)]
    same(result, program(np, data, data))
