"""`scan`, `cumsum`, `cumprod` and `filter`."""

import itertools

import numpy as np
import pytest
from compare import DTYPES, agree, kernel_count, same, sample

import masago as mg

pytestmark = pytest.mark.usefixtures("device")

LAYOUTS = [
    ((1,), 0), ((1001,), 0), ((70_001,), 0), ((300, 5), 1), ((37, 100), -1), ((2, 40_002), 1),
    ((30_000, 3), 0), ((2, 900, 70), 1), ((4, 5, 6), None),
]  # fmt: skip


def compose(f, g):
    """Of the maps x -> a x + b. It does not commute."""
    return f[0] * g[0], f[1] * g[0] + g[1]


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS, ids=str)
def test_layouts(shape, axis):
    x = sample(shape, "i4")
    agree(lambda xp, a: xp.cumsum(a, axis, "i4"), x)
    # The latest odd element, which only a scan that keeps its order finds.
    line, along = (x.ravel(), 0) if axis is None else (x, axis)
    places = np.maximum.accumulate(np.indices(line.shape)[along] * (line & 1), along)
    same(mg.asarray(x).scan(lambda a, b: b if b & 1 else a, axis), np.take_along_axis(line, places, along))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes_are_numpys(dtype):
    x = (sample((3, 50), "u1") % 3).astype(dtype)
    agree(lambda xp, a: a.cumsum(1), x)
    agree(lambda xp, a: a.cumprod(0), x)


def test_repeated_calls():
    x = sample((40, 6), "i8")
    a = mg.asarray(x)
    for row in (0, 0, 7):
        same(a.cumsum(0), x.cumsum(0))
        same(a.cumsum(), x.cumsum())
        same(a.T.cumsum(), x.T.cumsum())
        same(a[row].cumsum(), x[row].cumsum())


def test_edges():
    agree(lambda xp, a: a.cumsum(1), np.zeros((3, 0), "i1"))
    agree(lambda xp, a: xp.cumsum(a), np.array(3, "i4"))
    agree(lambda xp, a: a.cumsum(), np.array([-0.0] * 70 + [0.0, np.inf, 1, -np.inf, 1], "f4"))
    agree(lambda xp, a: a.T[::-1].cumsum(1, out=xp.zeros((5, 4), "i4")), sample((4, 5), "i1"))
    with pytest.raises(np.exceptions.AxisError):
        mg.ones(3, "f4").cumsum(1)
    with pytest.raises(TypeError, match="scan: the function must return what it takes"):
        mg.ones(3, "f4").scan(lambda a, b: (a, b))


def test_float_sums_are_accurate_and_repeat():
    x = abs(sample(300_001))
    exact, found = np.cumsum(x, dtype="f8"), mg.cumsum(x).numpy()
    assert abs(found - exact).max() <= abs(np.cumsum(x) - exact).max()
    same(mg.cumsum(x), found)


def test_tuples():
    a, b = sample(70_001, "u4") | 1, sample(70_001, "u4", seed=1)
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    expected = itertools.accumulate(pairs, lambda f, g: tuple(x % 2**32 for x in compose(f, g)))
    assert mg.zip(a, b).scan(compose).tolist() == list(expected)


def test_a_map_fuses_in():
    x = sample((40, 30), "i2")
    result = (mg.asarray(x) * 2 + 1).cumsum(1)
    assert kernel_count(result) == 1
    same(result, (x * 2 + 1).cumsum(1))


def test_the_function_sees_only_real_neighbours():
    def join(a, b):
        assert a[1] == b[0]
        return a[0], b[1]

    starts = mg.arange(70_003, dtype="i4")
    first, last = mg.zip(starts, starts + 1).scan(join).unzip()
    same(last - first, np.arange(1, 70_004, dtype="i4"))
    with pytest.raises(AssertionError):
        mg.zip(starts, starts + 1 + (starts == 777)).scan(join).numpy()


def test_captured_numbers_and_tables():
    rank, x = mg.asarray(np.array([2, 0, 3, 1], "i4")), sample(200, "u4") % 4
    for sign in (1, -1):

        def best(a, b):
            return b if sign * rank[b] > sign * rank[a] else a

        with mg.debug():
            expected = mg.scan(best, x).numpy()
        same(mg.scan(best, x), expected)
        assert expected[-1] == (2 if sign > 0 else 1)


def test_in_a_compiled_loop():
    def smooth(a, steps):
        for _ in range(steps):
            a = np.cumsum(a, axis=1, dtype=np.int32) % 17
        return a

    x = sample((3, 3000), "i4") % 17
    same(mg.jit(smooth)(mg.asarray(x), 4), smooth(x, 4))
    peaks = mg.jit(lambda a, k: a.scan(lambda p, q: q if q * k > p * k else p, axis=1))
    same(peaks(mg.asarray(x), -1), np.minimum.accumulate(x, 1))


@pytest.mark.parametrize("shape", [(), (0,), (9,), (30, 41), (70_001,)], ids=str)
def test_filter(shape):
    x = np.asarray(sample(shape))
    a = mg.asarray(x)
    for limit in (-99.0, 1.0, 99.0):
        same(a.filter(lambda v: v > limit), x[x > limit])


def test_filter_of_tuples_and_views():
    x, y = sample((50, 30), "i1"), sample((30, 50), "f2")
    kept, other = mg.filter(lambda p: p[0] % 3, mg.zip(x, mg.asarray(y).T)).unzip()
    same(kept, x[x % 3 != 0])
    same(other, y.T[x % 3 != 0])
    with mg.debug():
        same(mg.filter(lambda v: v > 0, x[0]), x[0][x[0] > 0])
    with pytest.raises(TypeError, match="one truth value"):
        mg.filter(lambda v: (v, v), x)


def test_filter_is_refused_under_jit():
    with pytest.raises(mg.CompileError, match="depends on the data"):
        mg.jit(lambda a: a.filter(lambda v: v > 0))(mg.arange(5))
