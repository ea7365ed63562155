"""`mg.nn` against definitions written out in NumPy, in plain code and under `jit`."""

import numpy as np
import pytest
from compare import agree, same, sample
from numpy.lib.stride_tricks import sliding_window_view

import masago as mg
from masago import nn

plain_and_jit = pytest.mark.parametrize("compiled", [lambda f: f, mg.jit], ids=["plain", "jit"])


def test_sliding_window_view(device):
    x = sample((5, 7))
    for window, axis in [((2, 3), None), (3, 0), ((2, 2), (1, -1)), (0, 1)]:
        expected = sliding_window_view(x[::-1], window, axis)
        same(mg.sliding_window_view(mg.asarray(x)[::-1], window, axis), expected)
    same(mg.jit(lambda a: sliding_window_view(a, 3, 1).max(-1))(x), sliding_window_view(x, 3, 1).max(-1))
    a = mg.zeros(4, mg.int32)
    view = mg.sliding_window_view(a, 2)
    a[1] = 5
    assert view.tolist() == [[0, 5], [5, 0], [0, 0]]
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1
    with pytest.raises(ValueError, match="larger than"):
        mg.sliding_window_view(a, 5)


def taps(x, size, stride, widths, dilation, fill=0):
    """For each place in a window, the slice of the padded images that it meets."""
    x = np.pad(x, ((0, 0), (0, 0), *widths), constant_values=fill)
    rows, columns = (x.shape[2 + k] - (size[k] - 1) * dilation[k] for k in (0, 1))
    return {
        (i, j): x[:, :, i * dilation[0] :, j * dilation[1] :][:, :, : rows : stride[0], : columns : stride[1]]
        for i, j in np.ndindex(size)
    }


def convolved(x, w, stride=(1, 1), widths=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    outputs, inputs = w.shape[:2]
    found = taps(x.astype("f8"), w.shape[2:], stride, widths, dilation)
    planes = [
        sum(tap[:, o // (outputs // groups) * inputs + c] * w[o, c, *place] for place, tap in found.items())
        for o in range(outputs)
        for c in range(inputs)
    ]
    return np.stack(planes, 1).reshape(len(x), outputs, inputs, *planes[0].shape[1:]).sum(2)


@plain_and_jit
@pytest.mark.parametrize(
    ("shape", "options", "spelt"),
    [
        ((3, 4, 1, 1), {}, {}),
        ((5, 4, 3, 3), {"padding": 1, "stride": 2}, {"widths": ((1, 1), (1, 1)), "stride": (2, 2)}),
        ((4, 1, 3, 2), {"padding": (2, 0), "groups": 4}, {"widths": ((2, 2), (0, 0)), "groups": 4}),
        (
            (6, 2, 2, 3),
            {"padding": ((0, 1), (2, 0)), "stride": (1, 3), "dilation": (3, 2), "groups": 2},
            {"widths": ((0, 1), (2, 0)), "stride": (1, 3), "dilation": (3, 2), "groups": 2},
        ),
    ],
)
def test_conv2d(device, compiled, shape, options, spelt):
    x, w, b = sample((2, 4, 7, 9)), sample(shape, seed=1), sample(shape[0], seed=2)
    expected = convolved(x, w, **spelt) + b[:, None, None]
    same(compiled(nn.conv2d)(x, w, b, **options), expected.astype("f4"), atol=1e-4)


@plain_and_jit
def test_pooling(device, compiled):
    x = sample((2, 3, 7, 6)) - 20
    plain = [*taps(x, (2, 2), (2, 2), ((0, 0), (0, 0)), (1, 1)).values()]
    same(compiled(nn.max_pool2d)(x, 2), np.max(plain, 0))
    for data, least in [(x, -np.inf), (x.astype("i1"), -128)]:
        padded = [*taps(data, (3, 2), (2, 2), ((1, 1), (1, 1)), (1, 1), least).values()]
        same(compiled(nn.max_pool2d)(data, (3, 2), stride=2, padding=1), np.max(padded, 0))
    padded = [*taps(x, (3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1)).values()]
    same(compiled(nn.avg_pool2d)(x, 3, stride=1, padding=1), np.mean(padded, 0), rtol=1e-6)


@plain_and_jit
@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 3, 3, 3), {}, "does not suit 4 channels"),
        ((3, 2, 3, 3), {"groups": 2}, "in 2 groups"),
        ((2, 4, 3, 3), {"dilation": 3}, "does not fit"),
        ((2, 4, 3, 3), {"stride": 0}, "stride"),
        ((2, 4, 3, 3), {"padding": -1}, "padding"),
        ((2, 4, 3, 3), {"padding": "same"}, "padding"),
        ((2, 4, 3, 3), {"bias": np.zeros(1, "f4")}, "bias"),
        ((2, 4, 3), {}, "weight has the axes"),
    ],
)
def test_conv2d_names_what_is_wrong(compiled, shape, options, message):
    with pytest.raises(ValueError, match=message):
        compiled(nn.conv2d)(sample((1, 4, 5, 5)), sample(shape), **options)


LOGITS = np.array([[1e4, 1e4 - 1, -1e4], [-np.inf, 2, 3], [-3e38, 0, 0], [0.5, -1, 0]], "f4")


def log_probabilities(x):
    x = x.astype("f8")
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


@plain_and_jit
def test_activations_are_stable(device, compiled):
    x, exact = mg.asarray(LOGITS), log_probabilities(LOGITS)
    same(compiled(nn.log_softmax)(x), exact.astype("f4"), rtol=1e-6)
    same(compiled(nn.softmax)(x.T, 0), np.exp(exact).T.astype("f4"), rtol=1e-6)
    same(compiled(nn.sigmoid)(x), np.exp(-np.logaddexp(0, -LOGITS.astype("f8"))).astype("f4"), rtol=1e-6)
    same(compiled(nn.tanh)(x), np.tanh(LOGITS), rtol=1e-6)
    agree(lambda xp, a: np.maximum(a, 0) if xp is np else compiled(nn.relu)(a), np.float32([-1, 2, np.nan]))


@plain_and_jit
def test_cross_entropy(device, compiled):
    labels = np.array([2, 1, 1, 0], "u1")
    losses = -log_probabilities(LOGITS)[range(4), labels]
    for reduction, expected in [("none", losses), ("sum", losses.sum()), ("mean", losses.mean())]:
        same(compiled(nn.cross_entropy)(LOGITS, labels, reduction), expected.astype("f4"), rtol=1e-6)
    assert compiled(nn.cross_entropy)(LOGITS[1], 0).item() == np.inf
    for label in (3, -1, 2**32):
        with pytest.raises(IndexError, match=f"label {label} is out of range for 3 classes"):
            compiled(nn.cross_entropy)(LOGITS, np.array([0, 1, label, 0])).item()
    with pytest.raises(TypeError, match="must be integers"):
        compiled(nn.cross_entropy)(LOGITS, labels.astype("f4"))
    with pytest.raises(ValueError, match="a label for each row"):
        compiled(nn.cross_entropy)(LOGITS, labels[:, None])


@plain_and_jit
def test_gradients_are_stable_and_check_the_labels(device, compiled):
    labels, slope = np.array([2, 1, 1, 0]), compiled(mg.grad(nn.cross_entropy))
    expected = (np.exp(log_probabilities(LOGITS)) - np.eye(3)[labels]) / 4
    same(slope(mg.asarray(LOGITS), labels), expected.astype("f4"), atol=1e-7)
    with pytest.raises(IndexError, match="label 3 is out of range"):
        slope(mg.asarray(LOGITS), labels + 1).numpy()
    x = mg.asarray([-1e4, 0, 1e4], mg.float32)
    assert compiled(mg.grad(lambda x: nn.sigmoid(x).sum()))(x).tolist() == [0, 0.25, 0]
    assert compiled(mg.grad(lambda x: nn.relu(x).sum()))(x).tolist() == [0, 0, 1]


def test_the_gradient_of_a_convolutional_network_matches_finite_differences(device):
    def loss(params):
        y = nn.conv2d(params["x"], params["w"], params["b"], stride=(2, 1), padding=2, dilation=2, groups=2)
        y = nn.avg_pool2d(nn.max_pool2d(nn.tanh(y), 2, stride=1, padding=1), (2, 3), padding=(0, 1))
        return (nn.log_softmax(y, 1) * nn.softmax(y) * nn.sigmoid(y)).sum()

    params = {"x": sample((2, 4, 6, 5)) / 8, "w": sample((6, 2, 3, 2), seed=1) / 8, "b": sample(6) / 8}
    found = mg.jit(mg.grad(loss))(nn.tree_map(mg.asarray, params))
    exact = nn.tree_map(lambda x: x.astype("f8"), params)
    for name, x in exact.items():
        step = sample(x.shape, "f8", seed=2) * 1e-7
        with mg.device("cpu"):
            rise = float(loss(exact | {name: x + step}) - loss(exact | {name: x - step})) / 2
        assert (found[name].numpy() * step).sum() == pytest.approx(rise, rel=1e-4)


@plain_and_jit
def test_optimisers_follow_their_definitions(device, compiled):
    def slope(tree):
        return nn.tree_map(lambda x: 2 * x - 1, tree)

    def descend(start, steps):
        a = b = c = start
        velocity, moments = nn.sgd_state(start), nn.adam_state(start)
        for _ in range(steps):
            a, _ = nn.sgd(a, slope(a), rate=0.01)
            b, velocity = nn.sgd(b, slope(b), velocity, rate=0.01, momentum=0.9)
            c, moments = nn.adam(c, slope(c), moments, rate=0.1)
        return a, b, c

    x = sample(6)
    a = b = c = x.astype("f8")
    velocity = mean = square = 0
    for step in range(1, 13):
        a = a - 0.01 * (2 * a - 1)
        velocity = 0.9 * velocity + (2 * b - 1)
        b = b - 0.01 * velocity
        mean, square = 0.9 * mean + 0.1 * (2 * c - 1), 0.999 * square + 0.001 * (2 * c - 1) ** 2
        c = c - 0.1 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    start = {"w": [mg.asarray(x[:5])], "b": (mg.asarray(x[5]), None)}
    for found, expected in zip(compiled(descend)(start, 12), (a, b, c)):
        same(found["w"][0], expected[:5].astype("f4"), atol=1e-5)
        same(found["b"][0], expected[5].astype("f4"), atol=1e-5)
        assert found["b"][1] is None
    same(start["w"][0], x[:5])


def test_what_cannot_be_compiled_in_a_layer_is_named():
    with pytest.raises(mg.CompileError, match=r"(?s)known at compile time.*test_nn\.py"):
        mg.jit(lambda x: nn.max_pool2d(x, x.argmax() + 1))(sample((1, 1, 12, 12)))


def test_adam_moves_float16_by_small_gradients():
    params, grads = mg.ones(2, mg.float16), mg.full(2, 1e-4, mg.float16)
    same(nn.adam(params, grads, nn.adam_state(params), rate=0.25)[0], np.full(2, 0.75, "f2"))


@plain_and_jit
def test_optimisers_refuse_what_does_not_match(compiled):
    w = mg.ones((2, 2), mg.float32)
    for grads, message in [([w[0]], "its gradient has"), ([w, w], "differ"), ({"w": w}, "differ")]:
        with pytest.raises(ValueError, match=message):
            compiled(nn.sgd)([w], grads, rate=0.1)
    with pytest.raises(ValueError, match="needs a state"):
        compiled(nn.sgd)([w], [w], rate=0.1, momentum=0.9)
    with pytest.raises(ValueError, match="betas"):
        compiled(nn.adam)([w], [w], nn.adam_state([w]), beta2=1.0)


def test_initialisers(device):
    dense, conv = nn.init_linear(1, 200, 50), nn.init_conv2d(2, 32, 64, (3, 5), groups=2)
    same(dense["bias"], np.zeros(50, "f4"))
    assert (dense["weight"].shape, conv["weight"].shape) == ((200, 50), (64, 16, 3, 5))
    assert dense["weight"].numpy().var() == pytest.approx(2 / 200, rel=0.05)
    assert conv["weight"].numpy().var() == pytest.approx(2 / 240, rel=0.05)
    assert nn.glorot_uniform(3, (200, 50)).numpy().var() == pytest.approx(2 / 250, rel=0.05)
    same(mg.jit(nn.init_linear)(1, 200, 50)["weight"], dense["weight"].numpy())


@plain_and_jit
def test_optimisers_take_floats_as_grad_does(compiled):
    def step(params):
        grads = mg.grad(lambda p: p["k"] ** 2)(params)
        by_sgd, _ = nn.sgd(params, grads, nn.sgd_state(params), rate=0.25, momentum=0.5)
        return by_sgd["k"], nn.adam(params, grads, nn.adam_state(params), rate=0.5)[0]["k"]

    with mg.device("cpu"):
        assert [float(x) for x in compiled(step)({"k": 3.0})] == pytest.approx([1.5, 2.5])
