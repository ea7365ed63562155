"""`sort` and `argsort`, against NumPy's stable sort."""

import numpy as np
import pytest
from compare import DTYPES, agree, same, sample

import masago as mg
from masago.lowering.sorting import splits

pytestmark = pytest.mark.usefixtures("device")


def with_ties(shape, dtype):
    """Few distinct values, among them the dtype's extremes, both zeros and NaNs of both signs."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(1)
    pool = sample(200, dtype)
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        pool[:40] = [0.0, -0.0, 0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny] * 4
    elif dtype.kind != "b":
        pool[:40] = [np.iinfo(dtype).min, np.iinfo(dtype).max] * 20
    return rng.choice(pool, shape)


def order_of(x, axis=-1, descending=False):
    if descending:
        x = -x if x.dtype.kind == "f" else ~x
    return np.argsort(x, axis, kind="stable")


def check(x, axis=-1, descending=False):
    a, order = mg.asarray(x), order_of(x, axis, descending)
    same(mg.argsort(a, axis, descending=descending), order)
    found, expected = mg.sort(a, axis, descending=descending).numpy(), np.take_along_axis(x, order, axis)
    assert found.dtype == x.dtype
    np.testing.assert_array_equal(found.view(f"u{x.itemsize}"), expected.view(f"u{x.itemsize}"))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    check(with_ties((19, 23), dtype), descending=dtype.itemsize == 2 or dtype.kind == "b")


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "i8", "f8"])
def test_a_long_row(dtype):
    check(with_ties(20_011, dtype), descending=dtype in ("f4", "i8"))


@pytest.mark.parametrize(("shape", "dtype"), [((100_001,), "f2"), ((3, 7000), "f4")], ids=str)
def test_rows_that_a_gpu_sorts_by_digits(shape, dtype, monkeypatch):
    monkeypatch.setattr(splits, "_MERGES_A_BYTE", 0)  # or it would take millions of elements
    check(with_ties(shape, dtype))


@pytest.mark.parametrize("shape", [(1,), (2,), (700, 3), (1000,), (21, 512), (3, 9000)], ids=str)
def test_shapes(shape):
    check(with_ties(shape, "f4"))


def test_distinct_values_in_any_order():
    x = sample(20_011, "i4")
    for arranged in (x, np.sort(x), np.sort(x)[::-1].copy()):
        check(arranged)


def test_axes_and_views():
    x = with_ties((5, 6, 7), "i4")
    check(x, 0)
    check(x, -2)
    agree(lambda xp, a: xp.sort(a[::-1, 1:, ::2], axis=None), x)
    assert mg.sort(mg.asarray(x), 0).ravel().tolist() == np.sort(x, 0).ravel().tolist()


def test_nothing_to_sort():
    for shape in [(0,), (3, 0), (0, 3)]:
        check(np.zeros(shape, "f4"))
    same(mg.argsort(np.float32(3)), np.argsort(np.float32(3)))


def test_the_method_sorts_in_place():
    def program(xp, a):
        before = a + 0
        assert a[1:, ::2].sort(axis=0) is None
        return a - before

    agree(program, sample((9, 8), "i4"))


def test_bad_arguments():
    a = mg.zeros((2, 3), "f4")
    with pytest.raises(np.exceptions.AxisError):
        mg.sort(a, 2)
    with pytest.raises(np.exceptions.AxisError):
        mg.sort(a[0, 0])
    with pytest.raises(TypeError):
        a.sort(None)
    with pytest.raises(ValueError, match="sort kind"):
        a.argsort(kind="bubble")
    with pytest.raises(ValueError, match="no fields"):
        mg.sort(a, order="x")
    with pytest.raises(ValueError, match="read-only"):
        mg.broadcast_to(a, (2, 2, 3)).sort()
    with pytest.raises(TypeError, match="tuples"):
        mg.sort(mg.zip(a, a))


def test_a_map_fuses_in_and_its_failure_is_raised():
    x = sample((30, 20), "i4")
    result = mg.sort(mg.asarray(x) // 3 + 1)
    assert len(mg.explain(result).kernels) == 1
    same(result, np.sort(x // 3 + 1))
    table = mg.arange(5)
    with pytest.raises(IndexError, match="element 5"):
        mg.sort(mg.arange(9).map(lambda i: table[i])).numpy()


def test_in_a_compiled_loop():
    def shuffle(a, steps):
        for _ in range(steps):
            a = (a * 5 + np.argsort(a, kind="stable").astype(np.int32)) % 101
            a[:20].sort()
        return a

    x = sample(50, "i4") % 101
    same(mg.jit(shuffle)(mg.asarray(x), 5), shuffle(x, 5))
