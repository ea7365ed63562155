"""What `grad` takes and gives, inside `jit` and outside, and what it refuses."""

import math
from collections import namedtuple

import numpy as np
import pytest
from gradients.differences import random

import masago as mg

Pair = namedtuple("Pair", "first second")


def close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-5, atol=1e-6)


def floats(*values):
    return mg.asarray(values, mg.float32)


def test_nested_arguments_give_gradients_of_the_same_form(device):
    def loss(tree, scale, *, power):
        a, (b, _) = tree["pair"]
        return scale * ((a**power).sum() + b[0] * tree["number"] * tree["scalar"]), {"a": a + 1}

    pair = Pair(floats(1, 2), [np.float32([3, 4]), floats(5)])
    tree = {"pair": pair, "number": 2.0, "scalar": floats(3).sum(), "none": None}
    (value, aux), (found, by_scale) = mg.value_and_grad(loss, (0, -1), has_aux=True)(tree, 0.5, power=2)
    assert (value, aux["a"].tolist(), by_scale) == (11.5, [2, 3], 23)
    assert type(found["pair"]) is Pair and type(found["pair"].second) is list
    assert [x.tolist() for x in (found["pair"].first, *found["pair"].second)] == [[1, 2], [3, 0], [0]]
    assert (found["number"], found["scalar"], found["none"]) == (4.5, 3, None)
    assert type(found["number"]) is type(by_scale) is float


def test_an_argument_is_a_copy_and_nothing_else_is_differentiated(device):
    x = floats(1, 2, 3)

    def loss(a, b):
        a *= b
        return (a * x).sum()

    assert mg.grad(loss)(x, x).tolist() == [1, 4, 9]
    assert mg.grad(loss)(x[::-1], x).tolist() == [1, 4, 9]
    assert x.tolist() == [1, 2, 3]


def test_effects_happen_once(device):
    seen, count = [], floats(0)

    def loss(a):
        for i in range(12):
            assert a.sum() > 0
            a = a * 1.5
            count[...] += 1
            mg.callback(seen.append, i)
        return a.sum()

    close(mg.grad(loss)(floats(1, 2)), 1.5**12)
    assert (seen, count.item()) == ([*range(12)], 12)
    with pytest.raises(AssertionError):
        mg.grad(loss)(floats(-1, -2))
    with pytest.raises(IndexError, match="label 2"):
        mg.grad(mg.nn.cross_entropy)(floats([1, 2]), mg.asarray([2])).numpy()


def test_stop_gradient(device):
    x = floats(2, 3)
    assert mg.grad(lambda a: (a * mg.stop_gradient([a])[0]).sum())(x).tolist() == [2, 3]
    assert mg.grad(lambda a: a.sum() * mg.stop_gradient(a.sum()))(x).tolist() == [5, 5]
    assert mg.grad(lambda a: a.map(lambda v: v * mg.stop_gradient(v)).sum())(x).tolist() == [2, 3]
    assert mg.grad(lambda a: (a * mg.stop_gradient(mg.zip(a, a)).unzip()[1]).sum())(x).tolist() == [2, 3]
    assert x.map(mg.stop_gradient).tolist() == [2, 3]
    for function in (mg.stop_gradient, mg.jit(mg.stop_gradient)):
        for a in (x, mg.asarray([2, 3])):
            function(a)[0] = 7
            assert a.tolist() == [2, 3]


def test_ties_and_zeros(device):
    x = floats([1, 3, 3], [0, 2, 5], [0, 0, 4])
    assert mg.grad(lambda a: a.max(1).sum())(x).tolist() == [[0, 0.5, 0.5], [0, 0, 1], [0, 0, 1]]
    assert mg.grad(lambda a: a.prod(1).sum())(x).tolist() == [[9, 3, 3], [10, 0, 0], [0, 0, 0]]
    assert mg.grad(lambda a: (mg.maximum(a, a) + mg.nn.relu(a) + abs(a)).sum())(x[1]).tolist() == [1, 3, 3]
    assert mg.grad(lambda a: (a**2.5 + a**0 + mg.sqrt(a - 1)[1:].sum()).sum())(x[1, :2])[0] == 0
    assert np.isnan(mg.grad(lambda a: mg.sqrt(a).sum())(floats(-1)).item())


def test_gradients_of_gradients():
    assert mg.grad(mg.grad(math.sin))(0.5) == pytest.approx(-math.sin(0.5))
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1.0))(1.0) == 1  # the two are not confused
    assert mg.grad(mg.grad(lambda x: (x * x - 4) ** 2))(2.0) == 32  # where the first is zero

    def power(x, count):
        result = 1.0
        for _ in range(count):
            result *= x
        return result

    assert mg.grad(mg.grad(power))(2.0, 5) == 160


def test_debug_and_float16(device):
    with mg.debug():
        found = mg.jit(lambda a: mg.grad(lambda b: (b.map(math.exp) @ b).max())(a) * 1)(np.float16([0, 1]))
    assert found.dtype == mg.float16
    np.testing.assert_allclose(found.numpy(), [1, 2 * math.e], rtol=2e-3)


def test_a_function_without_source():
    assert mg.grad(eval("lambda a: a @ a"))(floats(1, 2)).tolist() == [2, 4]


def test_updates_in_place_survive_a_failure_in_the_function():
    def loss(a):
        assert a[0] > 0.3
        return (a * a).sum()

    @mg.jit
    def descend(a):
        for _ in range(20):
            a -= 0.25 * mg.grad(loss)(a)

    x = floats(1, 2)
    with pytest.raises(AssertionError):
        descend(x)
    assert x.tolist() == [0.25, 0.5]


def test_slices_of_varying_length(device):
    def loss(a):
        total = a[0] * 0
        for i in range(1, len(a)):
            total += a[:i].sum() * a[i]
        return total

    x = np.arange(12, dtype="f4")
    close(mg.grad(loss)(x), x.sum() - x)


def by_hand(params, x, y):
    w1, b1, w2, b2 = params
    hidden = mg.maximum(x @ w1 + b1, 0)
    error = (mg.nn.softmax(hidden @ w2 + b2) - (y[:, None] == mg.arange(len(b2)))) / len(x)
    back = mg.where(hidden > 0, error @ w2.T, 0)
    return [x.T @ back, back.sum(0), hidden.T @ error, error.sum(0)]


def network_loss(params, x, y):
    w1, b1, w2, b2 = params
    return mg.nn.cross_entropy(mg.nn.relu(x @ w1 + b1) @ w2 + b2, y)


@mg.jit
def epoch(gradient, params, xs, ys):
    for i in range(len(xs)):
        params = [p - 0.1 * d for p, d in zip(params, gradient(params, xs[i], ys[i]), strict=True)]
    return params


def test_training_gives_the_weights_of_a_backward_pass_by_hand_with_as_many_kernels(device):
    *params, xs = (mg.asarray(x, mg.float32) for x in random((24, 16), (16,), (16, 5), (5,), (18, 8, 24)))
    ys, runs = mg.asarray(np.arange(18 * 8, dtype="i4").reshape(18, 8) % 5), []
    for gradient in (by_hand, mg.grad(network_loss)):
        with mg.profile() as profile:
            runs.append(([x.numpy() for x in epoch(gradient, params, xs, ys)], profile))
    for found, expected, start in zip(runs[1][0], runs[0][0], params, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert abs(found - start.numpy()).max() > 0.01
    allowed = len(xs) * (device == "vulkan:pi")  # which takes one more kernel a step, with the labels checked
    assert runs[1][1].launches < runs[0][1].launches + len(xs) + allowed


def read_back(a):
    return a.numpy().sum()


def summed_by_index(a):
    return a.map(lambda x: sum(a[j] for j in range(int(x)))).sum()


def multiplied_at(a):
    a = a * 1
    mg.multiply.at(a, [0], a[1])
    return a.sum()


@pytest.mark.parametrize(
    ("function", "argument", "options", "message", "line"),
    [
        (read_back, [1.0], {}, "would bring an array to the host", "a.numpy()"),
        (read_back, 1, {}, "number of type int", "def read_back"),
        (read_back, {"a": np.arange(2)}, {}, "array of int64", "def read_back"),
        (read_back, "a", {}, "type `str`", "def read_back"),
        (read_back, 1.0, {"argnums": 1}, "1 positional arguments", "def read_back"),
        (lambda a: a * 2, [1.0], {}, r"one float.*shape \(1,\)", "a * 2"),
        (lambda a: a.argmax(), [1.0], {}, "one float.*int64", "a.argmax()"),
        (lambda a: a.sum(), [1.0], {"has_aux": True}, "must return a pair", "a.sum()"),
        (summed_by_index, [1.0, 2.0], {}, "in a loop", "a.map("),
        (multiplied_at, [1.0, 2.0], {}, "multiply.at", "mg.multiply.at(a"),
    ],
)
def test_refusals(function, argument, options, message, line):
    with pytest.raises(mg.CompileError, match=message) as caught:
        mg.grad(function, **options)(floats(*argument) if type(argument) is list else argument)
    assert line in caught.value.position.excerpt()
