from collections import namedtuple
from contextlib import nullcontext

import numpy as np
import pytest
from compare import both_widths, same, sample

import masago as mg

MODES = ["constant", "edge", "wrap", "reflect", "symmetric", "keep", "fill"]


def weighted_sum(x, offsets, mode, cval):
    """The stencil of `weigh`, in NumPy."""
    r = np.abs(offsets).max()
    padded = np.pad(x, r, mode) if mode in MODES[1:5] else np.pad(x, r, constant_values=cval)
    inside = np.pad(np.ones(x.shape, bool), r)
    windows = [tuple(slice(r + o, r + o + n) for o, n in zip(offset, x.shape)) for offset in offsets]
    total = sum(padded[window] * (k + 1) for k, window in enumerate(windows))
    if mode in ("keep", "fill"):
        total = np.where(
            np.all([inside[window] for window in windows], axis=0), total, x if mode == "keep" else cval
        )
    return total


def weigh(offsets):
    return lambda v: sum(v[offset] * (k + 1) for k, offset in enumerate(offsets))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "offsets"),
    [
        ((1000,), ((-3,), (0,), (1,))),
        ((37, 132), mg.neighbourhood(2)),
        ((21, 131), ((0, 2), (-1, 0))),
        ((2, 3), ((-4, 0), (1, 5))),
        ((9, 10, 44), mg.neighbourhood(3, 1, 1)),
        ((20, 50, 3), ((1, 0, 0), (0, -1, 0))),
    ],
    ids=lambda x: str(x) if isinstance(x[0], int) else "",
)
def test_stencil(device, mode, shape, offsets):
    x = sample(shape, "i4")
    same(mg.asarray(x).stencil(weigh(offsets), mode=mode, cval=7), weighted_sum(x, offsets, mode, 7))


@pytest.mark.parametrize("mode", ["constant", "keep"])
@pytest.mark.parametrize("width", [512, 459])
def test_a_stencil_large_enough_for_blocks_of_elements(device, mode, width):
    x, offsets = sample((90, width), "i4"), mg.neighbourhood(2)
    same(mg.asarray(x).stencil(weigh(offsets), mode=mode, cval=7), weighted_sum(x, offsets, mode, 7))


def test_a_large_stencil_of_bytes(device):
    x, offsets = sample((2200, 4096), "u1"), ((0, -1), (1, 1))
    got = mg.asarray(x).stencil(lambda v: weigh(offsets)(v) & 255, mode="wrap", dtype="u1")
    same(got, weighted_sum(x, offsets, "wrap", 0))


def test_a_kept_border_costs_a_gpu_no_loads(vulkan):
    def loads(mode):
        u = mg.asarray(np.ones((64, 512), "f4"), device="vulkan:pi")
        (kernel,) = mg.explain(u.stencil(weigh(mg.neighbourhood(2, 1, 1)), mode=mode)).kernels
        return kernel.source.count("OpLoad %f32x4")

    assert 0 < loads("keep") <= loads("constant")


@pytest.mark.parametrize("mode", MODES)
def test_the_interpreter_agrees_on_stencils(device, mode):
    x, offsets = sample((4, 5), "i4") >> 8, ((0, 2), (-1, 0))
    with mg.debug():
        same(mg.asarray(x).stencil(weigh(offsets), mode=mode, cval=7), weighted_sum(x, offsets, mode, 7))


@pytest.fixture(params=[nullcontext, mg.debug], ids=["compiled", "interpreted"])
def either_way(request, device):
    with request.param():
        yield


def test_stencil_of_several_arrays_and_the_index(either_way):
    x, k = sample((6, 9)), sample(9, "u1")
    result = mg.stencil(
        lambda u, c, at: u[1] if at[1] == 4 else u[0, -1] * c[0, 1], x, k, mode="wrap", index=True
    )
    expected = np.roll(x, 1, 1) * np.roll(k, -1)
    expected[:, 4] = np.roll(x, -1, 0)[:, 4]
    same(result, expected)
    same(mg.stencil(lambda v, i: v[-1] + i, np.arange(5), mode="keep", index=True), np.array([0, 1, 3, 5, 7]))


def test_offsets_that_depend_on_data(either_way):
    x, shift = sample(80), (np.arange(80) % 5 - 2).astype("i4")
    expected = x[np.clip(np.arange(80) + shift, 0, 79)]
    same(mg.stencil(lambda v, s: v[s[0]], x, shift, mode="edge", radius=2), expected)
    with pytest.raises(IndexError):
        mg.stencil(lambda v, s: v[s[0]], x, shift, radius=1).numpy()


def test_coupled_fields(either_way):
    u, v = sample((5, 6)), sample((5, 6), seed=1)
    new_u, new_v = mg.zip(u, v).stencil(lambda w: (w[0, 1][1], w[0, 0][0] * 2), mode="keep").unzip()
    same(new_u, np.hstack([v[:, 1:], u[:, -1:]]))
    same(new_v, np.hstack([u[:, :-1] * 2, v[:, -1:]]))


def test_map_and_fromfunction(either_way):
    x, y = sample((3, 1)), sample(4, "i2")
    same(mg.map(lambda a, b: a * b if b > 0 else a, x, y), np.where(y > 0, x * y, x))
    same(
        mg.map(lambda a, at: at[0] * 10 + at[1], x + y, index=True), np.arange(3)[:, None] * 10 + np.arange(4)
    )
    same(
        mg.fromfunction(lambda i, j: i - j, (3, 4), dtype="i1"),
        np.subtract.outer(range(3), range(4)).astype("i1"),
    )
    same(mg.asarray(y).reduce(lambda a, b: a + b), y.sum())
    with pytest.raises(OverflowError):
        mg.fromfunction(lambda i: i * 100, 4, dtype="u1").numpy()


def test_debug_lets_functions_print(device, capsys):
    with mg.debug():
        result = mg.arange(3).map(lambda x: print(x) or x * 2)
    assert capsys.readouterr().out == "0\n1\n2\n"
    same(result, np.array([0, 2, 4]))


@both_widths
def test_arrays_of_tuples(either_way, dtype):
    Point = namedtuple("Point", "x y")
    a, b = mg.arange(4), mg.asarray([0.5, 1.5, 2.5, 3.5], dtype)
    points = mg.zip(a, b).map(lambda pair: Point(pair[1], pair[0] * 2))
    assert points.tolist() == [Point(0.5, 0), Point(1.5, 2), Point(2.5, 4), Point(3.5, 6)]
    assert points.numpy()["y"].tolist() == points.unzip().y.tolist() == [0, 2, 4, 6]
    assert (points.shape, len(points[1:]), points[2].x.item()) == ((4,), 3, 2.5)
    sums = mg.zip(points, a.astype("i2")).map(lambda item: item[0].x + item[1])
    same(sums, np.array([0.5, 2.5, 4.5, 6.5], dtype))
    mg.zip(a, b)[1:3] = (7, 8)
    assert (a.tolist(), b.tolist()) == ([0, 7, 7, 3], [0.5, 8, 8, 3.5])


def test_matrix_product(device):
    x, y = sample((33, 20), "i4") >> 20, sample((20, 70), "i4", 1) >> 20
    a, b = mg.asarray(x), mg.asarray(y.T.copy()).T + 0
    same(mg.fromfunction(lambda i, j: sum(a[i, k] * b[k, j] for k in range(a.shape[1])), (33, 70)), x @ y)


@both_widths
def test_forces(device, dtype):
    at = sample((50, 2), dtype)

    def force(i):
        fx = fy = 0.0
        for j in range(len(at)):
            if j != i:
                dx, dy = at[j, 0] - at[i, 0], at[j, 1] - at[i, 1]
                fx += dx / (dx * dx + dy * dy)
                fy += dy / (dx * dx + dy * dy)
        return fx, fy

    for actual, expected in zip(mg.fromfunction(force, 50).unzip(), zip(*map(force, range(50)))):
        same(actual, np.array(expected))


def test_neighbourhood():
    assert mg.neighbourhood(1, 2) == ((-2,), (-1,), (0,), (1,), (2,))
    assert [len(mg.neighbourhood(3, 1, directions)) for directions in (0, 1, 2, None)] == [1, 7, 19, 27]


def test_bad_arguments(device):
    a = mg.ones((3, 3), "f4")
    with pytest.raises(ValueError, match="the mode is one of"):
        a.stencil(lambda v: v[0, 0], mode="nearest")
    with pytest.raises(ValueError, match="radius"):
        a.stencil(lambda v: v[0, 0], radius=(1, 1, 1))
    with pytest.raises(ValueError, match=r"radius .* negative"):
        a.stencil(lambda v: v[0, 0], radius=-1)
    with pytest.raises(TypeError, match="element function"):
        mg.map(a, a)
    with pytest.raises(ValueError, match="broadcast"):
        mg.map(max, a, mg.ones(2, "f4"))


@pytest.mark.parametrize("context", [nullcontext, mg.debug])
def test_what_a_stencil_has_at_its_edges(device, context):
    a = mg.asarray([300, 20, 10, 40])
    with context():
        same(mg.stencil(lambda v, w: v[-1] + w[1], a, a, cval=(1, 2)), np.array([21, 310, 60, 12]))
        same(a.stencil(lambda v: v[-1] > v[1], mode="fill"), np.array([False, True, False, False]))
        same(a.stencil(lambda v: v[-1], mode="keep", radius=1), np.array([300, 300, 20, 40]))
        same(a.stencil(lambda v: v[1] // 2, mode="keep", dtype="u1"), np.array([10, 5, 20, 40], "u1"))
        with pytest.raises(OverflowError, match="300"):
            a.stencil(lambda v: v[-1] // 2, mode="keep", dtype="u1").numpy()


@both_widths
def test_a_repeated_stencil_tells_equal_fills_apart(device, dtype):
    a = mg.ones(2, dtype)
    for cval in (0, 0.0, -0.0, 0.0, 1, True):
        same(a.stencil(lambda v: v[1], cval=cval), np.array([1.0, cval], dtype))


def test_misuse_is_refused(device):
    a = mg.ones(2, "f4")
    with pytest.raises(TypeError, match="function first"):
        mg.map(a, abs)
    with pytest.raises(TypeError, match="unzip"):
        assert mg.zip(a, a) != mg.zip(a, a)
    with mg.debug(), pytest.raises(TypeError):
        a.stencil(lambda v: v[0.5])
