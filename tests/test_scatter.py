"""Assignment at indices that are arrays, `add.at` and `scatter_add`, against NumPy."""

import numpy as np
import pytest
from index_cases import SEEDS, on_device, random_key

import masago as mg

X = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


def same(found, wanted):
    np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)


def assign(a, key, values):
    a[key] = values


def increase(a, key, values):
    a[key] += values


@pytest.mark.parametrize("seed", SEEDS)
def test_random_keys(device, seed):
    random = np.random.default_rng(seed)
    for write in (assign, increase, np.add.at):
        x, a, axes = X.copy(), mg.asarray(X), random.permutation(3)
        part, own = x[::-1, 1:].transpose(axes), a[::-1, 1:].transpose(axes)
        key = random_key(random, part.shape)
        shape = part[key].shape
        values = random.integers(99, size=shape[random.integers(len(shape) + 1) :]).astype("f4")
        # `at` misreads values that are not broadcast already.
        write(part, key, np.broadcast_to(values, shape).copy())
        write(own, on_device(random, key), mg.asarray(values))
        same(a, x)


# On a GPU, these are compared, claimed, sorted, and added to few bins.
@pytest.mark.parametrize(
    ("rows", "count", "row"),
    [(9, 200, (3,)), (40, 600, ()), (30, 400, (44,)), (30_000, 300, ()), (10, 3000, ())],
)
@pytest.mark.parametrize("write", [assign, np.add.at])
def test_collisions(device, write, rows, count, row):
    random = np.random.default_rng(count)
    index = (random.random(count) ** (40 if rows > 10 else 1) * rows).astype(int)
    x, values = (random.integers(-999, 999, (n, *row), np.int32) for n in (rows, count))
    a = mg.asarray(x)
    write(a, mg.asarray(index), mg.asarray(values))
    write(x, index, values)
    same(a, x)


def test_scatter_add_repeats_its_bits(device):
    random = np.random.default_rng(0)
    index, values = random.integers(20, size=2100), random.random((2100, 32), np.float32)
    zeros, wanted = mg.zeros((20, 32), "f4"), np.zeros((20, 32))
    np.add.at(wanted, index, values)
    first, *others = (mg.scatter_add(zeros, mg.asarray(index), values).numpy() for _ in range(3))
    np.testing.assert_allclose(first, wanted, rtol=2e-6)
    assert all(x.tobytes() == first.tobytes() for x in others)
    assert not zeros.any()


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "i8"])
def test_other_dtypes(device, dtype):
    x, index = np.array([1, 0, 0, 1, 0], dtype), np.array([1, 3, 1, -1])
    a = mg.asarray(x)
    for each in (a, x):
        np.add.at(each, index, np.ones(4, dtype))
        each[index[:3]] = each[[0, 1, 2]]
    same(a, x)


def test_other_ufuncs_and_keys(device):
    a, x = mg.asarray(X), X.copy()
    for library, each in ((mg, a), (np, x)):
        library.subtract.at(each, ([0, 0], 1), 2)
        library.multiply.at(each, (..., [2, 2]), 3)
        library.maximum.at(each, np.arange(300) % 3, np.arange(300, dtype="f4")[:, None, None] / 4)
        library.add.at(each, (1, slice(2)), 0.5)
        library.put_along_axis(each, np.array([[[0], [4], [0]]]), np.arange(6), 1)
    same(a, x)


def test_target_as_index_and_as_values(device):
    def shuffle(a):
        a[a] = a
        for i in range(10):
            np.add.at(a, a[i % 4 : i % 4 + 1] % 4, a[0])

    wanted = np.array([3, -1, 0, 2])
    arrays = mg.asarray(wanted), mg.asarray(wanted)
    for run, a in zip((shuffle, mg.jit(shuffle), shuffle), (*arrays, wanted), strict=True):
        run(a)
    for a in arrays:
        same(a, wanted)


def test_small_scatter_costs_the_small_part(device):
    a, index = mg.eval(mg.zeros(1 << 20, "f4")), mg.asarray([5, 70_000, 5])
    with mg.profile() as profile:
        a[index] = 2
        mg.add.at(a, index, 1)
        mg.eval(a)
    assert profile.peak_bytes < 1 << 16
    before = a.copy()
    a[index] = 9
    assert (a[index].tolist(), before[index].tolist()) == ([9, 9, 9], [4, 3, 4])


def test_wrong_scatters(device):
    a = mg.zeros(4, "i4")
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        a[[0, 4]] = 1
    with pytest.raises(IndexError, match="masks"):
        a[a > 0] = 1
    with pytest.raises(ValueError, match="could not broadcast"):
        a[[0, 1]] = [1, 2, 3]
    with pytest.raises(ValueError, match="read-only"):
        mg.broadcast_to(a, (2, 4))[[0]] = 1
    with pytest.raises(TypeError, match="same_kind"):
        mg.add.at(a, [0], np.float32(0.5))
    with pytest.raises(TypeError, match=r"no power\.at"):
        mg.power.at(a, [0], 2)
    with pytest.raises(TypeError, match="writes to a masago array"):
        np.add.at(np.zeros(4), a, 1)
    assert not a.any()
    a[mg.asarray([0, -5])] = 1
    with pytest.raises(IndexError, match=r"(?s)index -5 is out of bounds.*a\[mg.asarray"):
        a.numpy()
    a[:] = 0
    a[mg.asarray([-4])] = 1
    assert a.tolist() == [1, 0, 0, 0]


def test_scatters_under_jit(device):
    def steps(table, order, many):
        counts = np.zeros(40, np.int32)
        for i in range(3):
            batch = order[2 * i : 2 * i + 2]
            table[batch, i] += 1
            table[i, [i + 1, 0]] = table[batch, 2]
            np.add.at(table[i], (batch, slice(1, 3)), 2)
            np.add.at(counts, many + i, i)
            counts[[i]] = 7
        np.put_along_axis(table[0], order[:5, None], -1, 1)
        return counts

    order, many = np.array([3, -1, 0, 2, 2, 1]), np.arange(300) ** 2 % 37
    found, wanted = X.copy(), X.copy()
    same(mg.jit(steps)(found, order, many), steps(wanted, order, many))
    same(found, wanted)
    added = mg.jit(lambda a, index: mg.scatter_add(a, index, a) - a)(mg.arange(6), order)
    assert added.tolist() == [2, 5, 7, 0, 0, 1]
    with pytest.raises(IndexError, match=r"(?s)index 40 is out of bounds.*np.add.at\(counts"):
        mg.jit(steps)(found, order, many + 2).numpy()


def test_arrays_of_tuples(device):
    def swap(pairs, index):
        pairs[index] = pairs[index[::-1]]
        pairs[[1]] = (7, 8)

    for run in (swap, mg.jit(swap)):
        x, y = mg.arange(3), mg.arange(3) * 2
        run(mg.zip(x, y), mg.asarray([0, 2]))
        assert (x.tolist(), y.tolist()) == ([2, 7, 0], [4, 8, 0])
