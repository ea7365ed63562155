"""Matrix products and their kin: NumPy's values, every tiling, and what fuses."""

import random

import numpy as np
import pytest
from compare import DTYPES, agree, kernel_count, same, sample, target

import masago as mg
from masago.backends.vulkan.profiles import PI
from masago.lowering import lower
from masago.schedule import products
from masago.schedule.matrices import Matrices


def whole(shape, dtype="f4", seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def operands(*shapes):
    return [whole(shape, seed=seed) for seed, shape in enumerate(shapes)]


def on_gpus(monkeypatch, tiles_for):
    """Chooses their tiles. A kernel may also be compiled for a CPU, which keeps its own."""
    usual = products.tiles_for
    monkeypatch.setattr(
        products,
        "tiles_for",
        lambda matrices, target: (usual if target.lockstep else tiles_for)(matrices, target),
    )


@pytest.mark.parametrize(
    "shapes",
    [
        [(64, 100), (100, 32)],
        [(37, 301), (301, 131)],
        [(1, 70), (70, 90)],
        [(3, 20000), (20000, 5)],
        [(700,), (700,)],
        [(50, 70), (70,)],
        [(70,), (3, 70, 40)],
        [(2, 1, 5, 9), (3, 9, 7)],
        [(5, 1), (1, 7)],
        [(0, 3), (3, 4)],
        [(3, 0), (0, 4)],
    ],
    ids=str,
)
def test_matmul(device, shapes):
    agree(lambda xp, a, b: a @ b, *operands(*shapes))


@pytest.mark.parametrize("shape", [(2, 70, 33), (37, 601, 45), (200, 35, 300)], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_a_cpu_packs_transposed_operands_and_a_nan_stays_in_its_column(shape, dtype):
    rows, depth, columns = shape
    a, b = whole((depth, rows), dtype), whole((columns, depth), dtype, seed=1)
    b[-1, -1] = np.nan if b.dtype.kind == "f" else 0
    with mg.device("cpu"):
        agree(lambda xp, a, b: a.T @ b.T, a, b)
        agree(lambda xp, a, b: a @ b.T, a.T.copy(), b)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(device, dtype):
    make = whole if dtype.kind == "f" else sample
    agree(lambda xp, a, b: a @ b, make((9, 11), dtype), make((11, 6), dtype, seed=1))


def test_mixed_dtypes_and_host_operands(device):
    a, b = whole((4, 5), "i2"), whole((5, 3))
    same(mg.asarray(a) @ b, a @ b)
    same(a @ mg.asarray(b), a @ b)
    same(np.matmul(mg.asarray(a), mg.asarray(b)), a @ b)
    same(mg.matmul(a, a.T, dtype="f4"), np.matmul(a, a.T, dtype="f4"))


def test_float32_keeps_all_its_bits(device):
    a = np.full((64, 64), 1 + 2**-20, "f4")
    same(mg.asarray(a) @ mg.eye(64, dtype="f4"), a)


def test_a_long_sum_is_accurate(device):
    a = mg.full((2, 10**6), 0.1, "f4")
    same(a @ a.T, np.full((2, 2), 1e4, "f4"), rtol=1e-4)


def test_nan_and_infinity_stay_in_their_rows(device):
    a, b = whole((7, 13)), abs(whole((13, 9), seed=1)) + 1
    a[6, 12], a[2, 0] = np.inf, np.nan
    agree(lambda xp, a, b: a @ b, a, b)


def test_views_are_not_copied(device):
    a, b = operands((40, 30), (50, 80))
    x, y = mg.asarray(a).T[::-1], mg.asarray(b)[5:, ::2].T
    assert kernel_count(x @ y) == 1
    same(x @ y, a.T[::-1] @ b[5:, ::2].T)


def test_prologue_and_epilogue_share_the_kernel(device):
    def layer(xp, pixels, weights, bias):
        return xp.maximum((pixels.astype("f4") / 4) @ weights + bias, 0)

    arrays = sample((33, 50), "u1"), *operands((50, 20), (20,))
    assert kernel_count(layer(mg, *map(mg.asarray, arrays))) == 1
    agree(layer, *arrays)


def test_a_long_epilogue_is_not_repeated_for_each_sum_of_a_large_block(device, monkeypatch):
    def program(xp, a):
        z = a @ a.T
        for _ in range(70):
            z = z ^ (z >> 3)
        return z

    a = whole((64, 24), "i4")
    if not target().lockstep:
        on_gpus(monkeypatch, lambda *_: products.Tiles((8, 8), (64, 64)))
        monkeypatch.setattr("masago.schedule.rows.plain_seconds", lambda *_: 0)
    assert kernel_count(program(mg, mg.asarray(a))) == 1 + (not target().lockstep)
    agree(program, a)


def test_a_costly_prologue_keeps_each_workgroup_short_of_a_watchdog():
    a = mg.ones((4, 300_000), "f4")
    matrices = Matrices.of((a @ a.T)._cell[0].operation)._replace(costs=(2000, 2000))
    for tiles in products.gpu_options(matrices, PI.target):
        additions = 2000 * sum(tiles.tile) * tiles.share(matrices)
        assert additions * PI.target.cores / PI.target.additions_per_second < 0.1


@pytest.mark.parametrize("seed", range(12))
def test_any_tiling(device, seed, monkeypatch):
    rng = random.Random(seed)
    rows, columns, depth = (rng.choice([3, 20, 66, 131, 200]) for _ in range(3))
    if seed % 2:
        rows, columns = rows + 100, columns + 100

    def any_tiles(matrices, target):
        options = list(products.gpu_options(matrices, target))
        kind = bool(seed % 2), seed % 4 == 2
        return rng.choice([x for x in options if (bool(x.chunk), x.kept is not None) == kind] or options)

    if not target().lockstep:
        on_gpus(monkeypatch, any_tiles)
    a, b = operands((2, rows, depth), (depth, columns))
    flipped = [rng.random() < 0.5 for _ in range(2)]
    x, y = (mg.asarray(x.mT.copy()).mT if flip else mg.asarray(x) for x, flip in zip((a, b), flipped))
    same((x - 1) @ (y * 2) + 1, (a - 1) @ (b * 2) + 1)
    lower.cache_clear()


@pytest.mark.parametrize(
    "program",
    [
        lambda xp, a, b: xp.dot(a, b),
        lambda xp, a, b: a[0].dot(b[0, :, 0]),
        lambda xp, a, b: xp.dot(a[0, 0, 0], b),
        lambda xp, a, b: xp.inner(a, b.mT),
        lambda xp, a, b: xp.outer(a[0], b[1]),
        lambda xp, a, b: xp.tensordot(a, b),
        lambda xp, a, b: xp.tensordot(a, b, ([2, 1], [1, 0])),
        lambda xp, a, b: xp.tensordot(a[0], b[0, 0], 0),
        lambda xp, a, b: xp.einsum("ijk,jkl->lji", a, b),
        lambda xp, a, b: xp.einsum("ijk,jkl", a, b),
        lambda xp, a, b: xp.einsum("...k, ...kl -> ...l", a, b),
        lambda xp, a, b: xp.einsum("ijk,jkl,mk,ml->im", a, b, a[0], b[:, 0]),
        lambda xp, a, b: xp.einsum("ijj->ji", b[:, :5, :5]),
        lambda xp, a, b: xp.einsum("ii", b[0, :5, :5]),
        lambda xp, a, b: xp.einsum("ijk,jkl->", a, b[:1]),
        lambda xp, a, b: xp.einsum(a, [0, 1, 2], b, [1, 2, 30], [30, 0]),
    ],
)
def test_other_products(device, program):
    agree(program, *operands((3, 4, 5), (4, 5, 6)))


def test_out_and_in_place(device):
    def program(xp, a, b):
        a @= b
        xp.matmul(b, b.T, out=b)
        xp.einsum("ii->i", b)[:] = 7
        return a @ b

    agree(program, *operands((3, 4), (4, 4)))


@pytest.mark.parametrize(
    "program",
    [
        lambda xp, a: xp.einsum("ij->i", a > 0, out=xp.zeros(3, "i4")),
        lambda xp, a: xp.einsum("ij,kj", a * 30, a * 30, out=xp.zeros((3, 3), "i4")),
        lambda xp, a: xp.einsum(b"ij->ji", a),
        lambda xp, a: xp.matmul(a, a.T, out=(xp.zeros((2, 3, 3), "i4"),)),
        lambda xp, a: np.matmul(a, a[0], out=xp.zeros((2, 3), "i4")),
    ],
)
def test_out_is_taken_as_numpy_takes_it(program):
    agree(program, whole((3, 4), "i1"))


def test_only_einsum_s_last_result_is_rounded_to_float16(device):
    large, small = np.full((2, 2), 512, "f2"), np.full((2, 2), 2**-12, "f2")
    agree(lambda xp, a, b: xp.einsum("ij,jk,kl", a, a, b), large, small)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda a: a @ a, r"\(2, 3\) and \(2, 3\)"),
        (lambda a: a @ 2, "no axes"),
        (lambda a: mg.ones((2, 3, 2), "f4") @ mg.ones((3, 2, 3), "f4"), "broadcast"),
        (lambda a: mg.tensordot(a, a, 1), "do not match"),
        (lambda a: mg.matmul(a, a.T, out=a), "`out` has shape"),
        (lambda a: a.__imatmul__(mg.ones(3, "f4")), "`out` has shape"),
        (lambda a: mg.einsum("ij,jk", a, a), "'j' have different lengths"),
        (lambda a: mg.einsum("ii", a), "different lengths"),
        (lambda a: mg.einsum("ijk", a), "not for an operand"),
        (lambda a: mg.einsum("ij->k", a), "distinct"),
        (lambda a: mg.einsum("i1", a), "only letters"),
        (lambda a: mg.einsum("ij,jk", a), "for 2 operands"),
    ],
)
def test_errors(program, message):
    with pytest.raises(ValueError, match=message):
        program(mg.ones((2, 3), "f4"))


def test_under_jit(device):
    def program(xp, batches, w):
        for x in batches:
            w = w - np.einsum("ki,kj->ij", x, x.dot(w) % 3) + (w.mT @ w % 2).sum()
            w = w % 5
        return w

    batches, w = operands((12, 8, 20), (20, 6))
    same(mg.jit(program)(mg, mg.asarray(batches), mg.asarray(w)), program(np, batches, w))


@pytest.mark.parametrize(("channels", "stride"), [(16, 1), (21, 2)])
def test_a_depthwise_convolution_shares_the_next_product(device, channels, stride):
    def block(x, spread, mix, last):
        x = mg.nn.conv2d(x, spread, stride=stride, padding=1, groups=channels, channels_last=last)
        return mg.nn.conv2d(mg.nn.relu(x), mix, channels_last=last)

    x, spread, mix = operands((2, channels, 13, 18), (channels, 1, 3, 3), (24, channels, 1, 1))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    inner = np.maximum(np.einsum("ncyxij,cij->ncyx", windows[:, :, ::stride, ::stride], spread[:, 0]), 0)
    expected = np.einsum("ncyx,oc->noyx", inner, mix[..., 0, 0])
    same(block(x, spread, mix, False), expected)
    found = block(np.moveaxis(x, 1, 3), spread, mix, True)
    assert kernel_count(found) == 1
    same(found, np.moveaxis(expected, 1, 3))


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (40, 2)])
def test_a_convolution_with_its_channels_last(device, channels, groups):
    x, weight, bias = operands((2, channels, 21, 30), (6, channels // groups, 3, 2), (6,))
    options = {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "groups": groups}
    expected = np.moveaxis(mg.nn.conv2d(x, weight, bias, **options).numpy(), 1, 3)
    same(mg.nn.conv2d(np.moveaxis(x, 1, 3), weight, bias, channels_last=True, **options), expected)


@pytest.mark.parametrize(("width", "outputs"), [(5, 9), (9, 4), (16, 9), (37, 20)])
def test_a_convolution_whose_rows_end_within_a_vector(device, width, outputs):
    x, weight = operands((3, 2, 7, width), (outputs, 2, 3, 3))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    same(mg.nn.conv2d(x, weight, padding=1), np.einsum("ncyxij,ocij->noyx", windows, weight))
    same(mg.nn.conv2d(x, weight), np.einsum("ncyxij,ocij->noyx", windows[:, :, 1:-1, 1:-1], weight))
