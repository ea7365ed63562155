"""Each rule agrees with finite differences."""

import math

import numpy as np
import pytest
from gradients.differences import check, random, weighted

import masago as mg
from masago import ir
from masago.array import elementwise
from masago.autodiff.derivatives import CHOICES, DERIVATIVES, chain


def test_every_operation_on_floats_has_a_derivative():
    floats = {name for name, op in ir.OPS.items() if "f" in op.kinds and not op.compares}
    assert floats - {"select", "cast", "bitcast"} == DERIVATIVES.keys() | CHOICES


def emitted(op, *columns):
    """The IR's own operation, which not every NumPy function is."""
    recipe = elementwise.Recipe(op, lambda types: types, lambda *values: [ir.emit(op, *values)])
    return elementwise.apply(recipe, *columns)[0]


@pytest.mark.parametrize("op", sorted(DERIVATIVES))
def test_the_table(op):
    positive = op in ("sqrt", "rsqrt", "log", "log2", "log10", "pow", "acosh")
    within = op in ("asin", "acos", "atanh", "log1p")
    first = np.array([1.3, 2.6, 7.2] if positive else [-0.7, 0.1, 0.6] if within else [-2.6, 0.3, 1.4])
    args = [first, np.array([2.0, -1.0, 3.0]) if op == "ldexp" else np.array([0.7, -1.9, 1.1]), first + 1]
    args = args[: ir.OPS[op].arity]
    with mg.device("cpu"):
        for place, derivative in enumerate(DERIVATIVES[op]):
            if op == "ldexp" and place:  # its exponent is always whole
                continue
            above, below = (
                emitted(op, *(mg.asarray(x + step * (k == place)) for k, x in enumerate(args))).numpy()
                for step in (1e-6, -1e-6)
            )

            def emit(*values, derivative=derivative):
                factor = derivative(ir.emit(op, *values), *values) if derivative else 0
                return [chain(ir.const(2, values[0].dtype), factor)]

            recipe = elementwise.Recipe(op, lambda types: types, emit)
            found = elementwise.apply(recipe, *map(mg.asarray, args))[0]
            np.testing.assert_allclose(found.numpy() / 2, (above - below) / 2e-6, rtol=1e-7, atol=1e-8)


def assigned(a, b):
    a = a.copy()
    a[1:, ::2] = b[:2, :2] ** 2
    a[0] *= a[2]
    a[2, 3] += a[0, 0] * b[1, 1]
    a.T[1] = b[0, 0]
    return a


def branching(x, y):
    if x > 0:
        return math.sqrt(x) * y + math.gamma(x) + math.erf(y)
    if y > 0:
        return math.log(y) * math.log(-x)
    return x


def looping(x, y):
    total, term = 0.0, x
    while abs(term) > 0.01:
        total += term * y
        term *= 0.4 * math.sin(y + total)
    return total


def on_arrays(a, b):
    for x in (a, -a):
        b = mg.log(x.sum()) * b if x.sum() > 0 else b * b + x
    return b


def captured(a, b):
    k, row = b.sum(), b[1]
    return a.map(lambda x, i: math.sin(k * x) * row[2] + b[0, 0] * i[1], index=True)


def written(a, b):
    a = a * 1
    a[[2, 0, 2], 1:3] = b[:, :2] ** 2
    return mg.scatter_add(a, (slice(None), [3, 3, 0, 1]), a * b)


def greatest_at(a, b):
    a = a * 1
    mg.maximum.at(a.T[1:], [1, 1, 0, 1], b.T)
    return a


def looked_up(a, b):
    def element(x, i):
        total = b[i[0], int(abs(x) * 3)] * x if x > 0 else b[1, i[1]] ** 2
        for j in range(12):
            total += math.sin(a[j % 3, i[1]] * j)
        return total

    return a.map(element, index=True)


def convolved(a, b):
    images = (a[:, None, :, None] * b.reshape(1, 2, 1, 6) + a[0, :, None])[:2]
    y = mg.nn.conv2d(images, b.reshape(1, 2, 2, 3), padding=1, stride=(1, 2))
    return mg.nn.max_pool2d(y, 2, stride=1) * mg.nn.avg_pool2d(y, 2, stride=1)


def long_windows(a, b):
    return mg.sliding_window_view((a.ravel()[:, None] * b[0:2].ravel()).ravel(), 40) ** 2


CASES = {
    "gathers": lambda a, b: (
        a[[2, 0, 2]] * b[:, [1, 1, 0, 3]] + a[[0, 1, 0], [3, 3, 3]][:, None] * a.T[[1], :1]
    ),
    "scatters": written,
    "maximum.at": greatest_at,
    "tables": looked_up,
    "windows": convolved,
    "long windows": long_windows,
    "scans": lambda a, b: a.cumsum(0) * b.T.cumprod(0).T + (a * b).scan(max).reshape(3, 4),
    "sorts": lambda a, b: mg.sort(a, 0) * mg.sort(a * b, descending=True),
    "a classifier": lambda a, b: (
        mg.nn.cross_entropy(mg.nn.relu(a) @ b.T, [2, 0, 1]) * mg.nn.softmax(mg.nn.sigmoid(a))
    ),
    "arithmetic": lambda a, b: (a + b) * (a - 2) / (b * b + 1) - a**3 + abs(b) ** a + a % 0.25,
    "choices": lambda a, b: (
        mg.maximum(a, b) * mg.fmin(a, b) + mg.fmax(a, 0) * mg.minimum(b, a) + a.clip(-1, 1)
    ),
    "composite ufuncs": lambda a, b: mg.logaddexp(a, b) + mg.modf(a)[0] * mg.frexp(b)[0] + mg.sign(a) * b,
    "casts": lambda a, b: a * b.astype(mg.int32).astype(a.dtype) + float(b[0, 1]) * b.sum().item(),
    "broadcasts": lambda a, b: a[:, None] * b[None, :2] + b[0] + a[:, :1, None] * b[1, 1],
    "views": lambda a, b: a.T[::-1, 1:] * b.reshape(2, 6)[:, 1:5].T + a.T.ravel()[3:11].reshape(4, 2),
    "diagonal": lambda a, b: mg.einsum("ii->i", a[:, 1:]) * b[:, 0],
    "assignments": assigned,
    "joins": lambda a, b: mg.stack([mg.concatenate([a, b * a]), mg.concatenate([b, a])]) ** 2,
    "sums": lambda a, b: a.sum(0) * b.mean(1, keepdims=True) + (a * b).T.sum(1) + a.mean() * b.sum(),
    "extremes": lambda a, b: a.max(0) * b.min(1, keepdims=True) + (a * b).T.max(),
    "prod": lambda a, b: a.prod(0) * b.prod() + a.T.prod(0)[:, None],
    "reduce": lambda a, b: a.reduce(lambda x, y: x + y + x * y, 0) * b.reduce(max),
    "ordered reduce": lambda a, b: mg.zip(a, b).reduce(lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]))[1],
    "products": lambda a, b: (a @ b.T) @ a + a[0] @ b[1] + (b.T @ a[:, 0]) + a[:1].T.T @ (a.T @ b),
    "batched products": lambda a, b: mg.einsum("ijk,ik,l->lji", a.reshape(2, 3, 2), b[:2, ::2], b[2]),
    "unselected sides": lambda a, b: mg.where(a > 0, mg.sqrt(a) * mg.log(a), b / mg.where(a > 0, 0, b * b)),
    "branches": lambda a, b: mg.map(branching, a, b),
    "loops in elements": lambda a, b: mg.map(looping, a, b),
    "tuples": lambda a, b: mg.map(lambda x, y: (x * y, math.exp(x), 3), a, b).map(
        lambda t: t[0] * t[1] * t[2]
    ),
    "captures": captured,
    "branches on arrays": on_arrays,
    "a stencil whose cotangent is its input": lambda a, b: (
        (a.map(lambda x: x * x) * a).sum()
        + mg.stencil(lambda v, w: v[0, 1] * w[0, 0] + 3 * v[1, 0] + 3 * v[-1, 0], a, b) * b
    ),
    "roll": lambda a, b: mg.roll(a, (1, -2), (0, 1)) * mg.roll(b, 5),
    "a fill": lambda a, b: mg.pad(a, ((1, 0), (2, 1)), constant_values=b[0, 0]) ** 2,
    "offsets from data": lambda a, b: mg.stencil(
        lambda v, w: v[1 if w[0] > 0 else -1, 1] * w[0], a, b, radius=1, mode="wrap"
    ),
    "second derivatives": lambda a, b: mg.grad(lambda x: (mg.tanh(x @ b.T) ** 2).max(0).sum())(a * b),
}


@pytest.mark.parametrize("name", CASES)
def test_arrays(name):
    check("cpu", lambda a, b: weighted(CASES[name](a, b)), *random((3, 4), (3, 4)))


@pytest.mark.parametrize("name", ["unselected sides", "branches", "extremes", "products", "scatters"])
def test_arrays_on_each_device(device, name):
    check(device, lambda a, b: weighted(CASES[name](a, b)), *random((3, 4), (3, 4)))


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric", "keep", "fill"])
def test_stencils(mode):
    def loss(a, b, k):
        def step(v, w):
            return v[0, 0] + k * v[-1, 2] * w[1, 0] + (math.log(v[0, -1]) if v[0, -1] > 0 else w[0, 0])

        return weighted(mg.stencil(step, a, b, mode=mode, cval=k))

    check("cpu", loss, *random((4, 5), (4, 5)), 0.7)


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_pads_wider_than_the_array(mode):
    check("cpu", lambda a: weighted(mg.pad(a, ((4, 1), (0, 5)), mode) ** 2), *random((3, 2)))


@pytest.mark.parametrize(("function", "curvature"), [(np.logaddexp, 0.25), (np.logaddexp2, math.log(2) / 4)])
def test_the_log_of_a_sum_is_smooth_at_a_tie(device, function, curvature):
    x = mg.asarray([0, -3], mg.float32)
    slope = mg.grad(lambda a, b: function(a, b).sum(), (0, 1))
    np.testing.assert_allclose([g.numpy() for g in slope(x, x)], 0.5)
    np.testing.assert_allclose(mg.grad(lambda a: slope(a, x)[0].sum())(x).numpy(), curvature, rtol=1e-6)
