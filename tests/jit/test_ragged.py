"""Slices whose length follows the loop's index, or the data."""

import numpy as np
import pytest
from compare import same
from jit.faithful import faithful, routines, whole_numbers

import masago as mg
from masago import ir
from masago.graph import Map
from masago.graph.routines import Compute

N = 70  # too many iterations to unroll


def dominant(n):
    return whole_numbers(n, n) + 10 * n * np.eye(n, dtype="f4")


def lu(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k : k + 1] * a[k : k + 1, k + 1 :]


def pivoted_lu(a):
    order = np.arange(len(a))
    for k in range(len(a)):
        p = k + abs(a[k:, k]).argmax()
        a[k], a[p] = a[p].copy(), a[k].copy()
        order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k][:, None] * a[k, k + 1 :]
    return order


def substitute(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - (a[i, :i] * x[:i]).sum()) / a[i, i]
    for i in range(len(b) - 1, -1, -1):
        b[i] = (x[i] - np.sum(a[i, i + 1 :] * b[i + 1 :])) / a[i, i]
    return x


def test_lu_compiles_once(device):
    with routines() as made:
        faithful(lu, dominant(N), rtol=1e-4, atol=1e-4)
    assert [sum(isinstance(x, ir.Loop) for x in routine.body.walk()) for routine in made] == [1]


def test_lu_with_pivoting(device):
    faithful(pivoted_lu, np.random.default_rng(0).permutation(dominant(N)), rtol=1e-4, atol=1e-4)


def test_substitution(device):
    faithful(substitute, dominant(N), whole_numbers(N, seed=1), rtol=1e-4, atol=1e-7)


def running_extremes(a, out):
    for i in range(len(a)):
        out[0, i], out[1, i] = a[: i + 1].max(), np.min(a[i:])
        out[2, i], out[3, i] = a[i:].argmax(), a[i::-2].argmin()
        out[4, i] = a[max(i - 3, 0) : i].max(initial=-1)


def running_totals(a, out):
    for i in range(len(a)):
        out[0, i], out[1, i] = a[:i].sum(), np.sign(a[-i:] + 0.5).prod()
        out[2, i], out[3, i] = (a[:i] > 7).any(), (a[i:] > -8).all()
        out[4, i] = len(a[i::3]) + a[:i].size + a[2:i].shape[0]


def shifts(a, out):
    for i in range(1, len(a)):
        out[0, 1 : i + 1] = out[0, :i] + a[i]
        out[1, :i] += a[:i][::-1] - a[-i:]
        out[2, i::2] = np.where(a[i::2] > 0, a[i::2], i)
        out[3, : len(a) - i] -= abs(a[i:]).clip(1, 5).astype("i2")
        out[4, i] = a[:i][-1] + a[i:][0] + a[i:][1:3].sum()


def stretches_one_element(a, out):
    for i in range(len(a)):
        out[0, :i] += a[: i * (i % 2) + 1 - i % 2]
        out[1] += a[i : i + i // len(a) + 1] * 2
        out[2, i] = (a[: i // len(a) + 1] * a[i:]).sum()


def reduces_one_axis(a, out):
    for i in range(len(a)):
        out[:, i] += out[:, :i].max(axis=1, initial=0) % 3
        out[0, i:] += (out[1:, i:].T % 2).sum(1)
        out[i % 5 :, :i] -= out[i % 5 :, :i].min(0, keepdims=True) > 1


def slides(a, out):
    n = len(a)
    for i in range(n):
        out[0, i], out[1, i] = a[i : i + 5].sum(), a[max(i - 3, 0) : i + 2 : 2].argmax()
        out[2, i + 1 : min(i + 4, n)] += a[i + 1 : i + 4]
        out[3, i] = a[i - 4 : i].sum() + a[i : i - 3 : -1].sum()


def keeps_a_view(a, out):
    rest = a[int(a[0] > 100) :]
    for i in range(len(a)):
        rest += 1
        rest = rest[1:] if i % 2 else rest[:-1]
        for x in rest[:3]:
            out[0, i] += x
    return rest.shape


@pytest.mark.parametrize(
    "function",
    [running_extremes, running_totals, shifts, stretches_one_element, reduces_one_axis, slides, keeps_a_view],
    ids=lambda function: function.__name__,
)
def test_as_numpy(device, function):
    faithful(function, whole_numbers(N), whole_numbers(5, N, seed=1))


def test_the_padding_neither_shows_nor_raises(device):
    def run(a, powers, out):
        for i in range(1, len(a) - 1):
            out[i] = (1 / a[1 : i + 1]).mean() + a[1 : i + 1].max()
            powers[1 : i + 1] **= powers[1 : i + 1] // 2 % 2
            out[0] += (2 ** powers[1 : i + 1]).max().astype("f4")

    a, powers = abs(whole_numbers(N)) + 1, abs(whole_numbers(N, dtype="i4"))
    a[0], a[-1], powers[0], powers[-1] = np.nan, np.inf, -1, -3
    faithful(run, a, powers, np.zeros(N, "f4"), rtol=1e-5)


def test_a_sliding_window_costs_only_its_length(device):
    def run(a, out):
        for i in range(len(a)):
            out[i] = a[max(i - 3, 0) : i + 4].max() + a[i : i + 5].min()

    with routines() as made:
        faithful(run, whole_numbers(500), np.zeros(500, "f4"))
    operations = [x.operations[0] for x in made[0].body.walk() if isinstance(x, Compute)]
    assert max(x.size for x in operations if isinstance(x, Map)) == 7


def test_an_end_that_is_an_argument_compiles_once(device):
    def run(a, n):
        for i in range(n):
            a[i + 1 : n] += a[i] % 2

    with routines() as made:
        for n in (N, 5, 0):
            faithful(run, whole_numbers(N), n)
    assert len(made) == 1


def test_a_length_from_the_data(device):
    @mg.jit
    def up_to_the_peak(a):
        head = a[: a.argmax()]
        mg.callback(seen.append, head * 2)
        return head

    seen, a = [], mg.asarray([1, 2, 9, 4])
    up_to_the_peak(a)[...] = 0
    assert a.tolist() == [0, 0, 9, 4] and seen[0].tolist() == [2, 4]
    assert up_to_the_peak(mg.asarray([9, 2, 1, 4])).shape == (0,)


@pytest.mark.parametrize(
    ("use", "kind", "message"),
    [
        (lambda a, i: a[:i] + a[i:], ValueError, r"broadcast together with shapes \(2,\) \(4,\)"),
        (lambda a, i: a[:i] + a, ValueError, r"broadcast together with shapes \(2,\) \(6,\)"),
        (lambda a, i: a[i:2].max(), ValueError, "zero-size array"),
        (lambda a, i: a[i:2].argmin(), ValueError, "empty sequence"),
        (lambda a, i: a[:i][2], IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        (lambda a, i: a[:i].reshape(-1, 1), mg.CompileError, "fixed shape"),
        (lambda a, i: a[:i].map(abs), mg.CompileError, "fixed shape"),
        (lambda a, i: np.add(a, 1, out=a[:i]), mg.CompileError, "fixed shape"),
        (lambda a, i: bool(a[:i]), mg.CompileError, "fixed shape"),
        (lambda a, i: a.map(lambda x, head=a[:i]: x + head[0]), mg.CompileError, "fixed shape"),
    ],
)
def test_errors(use, kind, message):
    with pytest.raises(kind, match=message):
        mg.jit(lambda a: use(a, a.argmax()))(mg.asarray([1, 2, 9, 4, 5, 6]))


def test_a_value_of_another_length_keeps_the_earlier_writes(device):
    @mg.jit
    def run(a, b):
        for i in range(100):
            a[:i] = b[:i]

    a = mg.zeros(9, "i4")
    with pytest.raises(ValueError, match=r"from shape \(4,\) into shape \(5,\)"):
        run(a, mg.ones(4, "i4"))
    same(a, np.array([1] * 4 + [0] * 5, "i4"))


def from_both_ends(p, radius):
    total = 0 * p[2 * radius :]
    for k in range(-radius, radius + 1):
        total += k * p[radius + k : k - radius or None]
    return total


def box_sums(p, radius):
    height, width = p.shape[0] - 2 * radius, p.shape[1] - 2 * radius
    total = np.zeros((height, width), p.dtype)
    for y in range(2 * radius + 1):
        for x in range(2 * radius + 1):
            total += p[y : y + height, x : x + width]
    return total


@pytest.mark.parametrize("radius", [2, 40])
def test_the_ends_of_a_slice_may_count_from_both_ends_of_the_axis(device, radius):
    faithful(from_both_ends, whole_numbers(100), radius)


def test_an_end_that_is_sometimes_none(device):
    def sums(a):
        out = np.zeros((N, 2), a.dtype)
        for k in range(N):
            out[k, 0] = a[k % 3 or None : -k or None].sum()
            out[k, 1] = a[k if k % 2 else None : k % 5 or None : -1].sum()
        return out

    faithful(sums, whole_numbers(90))


@pytest.mark.parametrize("function", [from_both_ends, box_sums])
def test_a_loop_through_the_offsets_of_a_stencil_is_one_kernel(device, function):
    p = whole_numbers(40, 50)
    faithful(function, p, 2)
    on_device = mg.eval(mg.asarray(p))
    with mg.profile() as profile:
        mg.eval(mg.jit(function)(on_device, 2))
    assert profile.launches == 1
