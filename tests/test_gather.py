"""Indices that are arrays, `take`, `concatenate` and `stack`, against NumPy."""

import numpy as np
import pytest
from index_cases import SEEDS, on_device, random_key

import masago as mg

X = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


def same(found, wanted):
    np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_keys(device, seed):
    random = np.random.default_rng(seed)
    for _ in range(4):
        x = X.transpose(random.permutation(3))
        a = mg.asarray(X).transpose([X.shape.index(n) for n in x.shape])
        key = random_key(random, x.shape)
        same(a[on_device(random, key)], x[key])


@pytest.mark.parametrize("width", [3, 16, 44])
def test_many_rows(device, width):
    x, order = np.arange(50 * width, dtype=np.int32).reshape(50, width), np.arange(3000).reshape(2, -1) % 50
    same(mg.asarray(x)[mg.asarray(order)] * 2, x[order] * 2)


def test_gather_is_a_copy(device):
    a, index = mg.arange(5), mg.asarray([1, 3])
    taken = a[index]
    taken[0], a[3], index[1] = 9, 7, 0
    assert (taken.tolist(), a.tolist()) == ([9, 3], [0, 1, 2, 7, 4])


def test_take(device):
    a, index = mg.asarray(X), np.array([[-1, 0], [3, 3]])
    for axis in (None, 0, -1):
        same(mg.take(a, mg.asarray(index), axis), X.take(index, axis))
    for mode in ("wrap", "clip"):
        same(a.take(mg.asarray(index * 5), 1, mode=mode), X.take(index * 5, 1, mode=mode))
    same(np.take(a, 7), X.take(7))
    same(a.take([], 1), X.take([], 1))
    order = np.argsort(np.sin(X), 1)
    for index in (order, order[:1, :2]):
        same(mg.take_along_axis(a, mg.asarray(index), 1), np.take_along_axis(X, index, 1))
    same(mg.take_along_axis(a, np.array([5, -1]), None), X.ravel()[[5, -1]])


def test_index_out_of_range(device):
    a = mg.asarray(X)
    with pytest.raises(IndexError, match="index -6 is out of bounds for axis 1 with size 5"):
        a[None, :, [0, -6]]
    wrong = a[:, mg.asarray([0, 1 << 32, 9])] + 1
    with pytest.raises(IndexError, match=r"(?s)index 4294967296 .* axis 1 with size 5.*wrong = a\["):
        wrong.numpy()
    same(a[mg.asarray([1])], X[[1]])


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (X > 0, "mg.where"),
        (True, "mg.where"),
        ([0.5], "integer type"),
        (([0, 1], [0, 1, 2]), "shape mismatch"),
        (([0], 0, 0, 0), "too many indices"),
        (([0], ..., ...), "single ellipsis"),
    ],
)
def test_wrong_keys(key, message):
    with pytest.raises(IndexError, match=message):
        mg.asarray(X, device="cpu")[key]


def test_rows_fuse_into_a_product(device):
    x, w = (np.arange(n * 32, dtype=np.float32).reshape(n, 32) % 7 for n in (100, 32))
    order = np.arange(64) * 7 % 100
    a, index = mg.asarray(x), mg.asarray(order)
    for rows in (a[order], a.take(index, 0, mode="clip"), a[index]):
        assert len(mg.explain(rows @ w).kernels) == 1
        same(rows @ w, x[order] @ w)


def test_gathers_under_jit(device):
    def batches(x, order):
        total = np.zeros((2, 6), np.float32)
        for i in range(0, 6, 2):
            total += (
                x[order[i : i + 2]].sum(1)
                + x[i // 2, [i - 1, 0]]
                + x[i // 2 : i // 2 + 2, order[:1], :][:, 0]
            )
            total += np.take(x, order[i : i + 2], axis=1)[0] + x[..., None, range(2), :][1, 0]
        return np.concatenate([total, np.stack((total[0], total[1] * 2), axis=0)], axis=1)

    order = np.array([3, -1, 0, 2, 2, 1])
    same(mg.jit(batches)(X, order), batches(X, order))
    with pytest.raises(IndexError, match=r"(?s)index 4 is out of bounds for axis 0.*x\[order"):
        mg.jit(batches)(X, order + 1).numpy()


def test_joins(device):
    pieces = [X, X[:, :2].astype(np.int8), X[:, :0], X[::-1, ::2]]
    joined = mg.concat([mg.asarray(x) for x in pieces], axis=-2) + 1
    assert len(mg.explain(joined).kernels) == 1
    same(joined, np.concatenate(pieces, -2) + 1)
    same(mg.concatenate([X, [1, 2]], None, dtype="f4"), np.concatenate([X, [1, 2]], None, dtype="f4"))
    same(mg.concatenate(mg.asarray(X), 1), np.concatenate(X, 1))
    for axis in (0, 2, -1):
        same(mg.stack([mg.asarray(X), -X], axis), np.stack([X, -X], axis))
    same(mg.stack([mg.arange(3).sum(), 4]), np.array([3, 4]))


def test_many_pieces(device):
    a = mg.asarray(X[0])
    same(mg.stack([a + k for k in range(100)], 1), np.stack([X[0] + k for k in range(100)], 1))


@pytest.mark.parametrize("name", ["concatenate", "stack"])
@pytest.mark.parametrize(
    ("pieces", "options"),
    [
        ([], {}),
        ([X, X[0]], {}),
        ([X, X[:, 1:]], {}),
        ([X], {"axis": 4}),
        ([X], {"dtype": int}),
        ([X], {"out": X[:1, :1]}),
        (iter([X]), {}),
    ],
)
def test_wrong_joins(name, pieces, options):
    with pytest.raises((ValueError, TypeError)) as wanted:
        getattr(np, name)(pieces, **options)
    with pytest.raises(wanted.type):
        getattr(mg, name)(pieces, **options)
