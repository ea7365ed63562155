"""Calling a model, also under `jit`, and the errors of bad models and bad inputs."""

import gc
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models.building import Net, agree, assert_close, reference

import masago as mg
from masago.onnx import ModelError, backend
from masago.onnx.operators import OPERATORS


def affine(*shape):
    net = Net()
    x, y = net.input("x", *shape), net.input("y", shape[-1])
    return net.model(net.Add(net.Mul(x, net.random(shape[-1])), y))


X, Y = np.arange(6, dtype="f4").reshape(2, 3), np.ones(3, "f4")


def test_inputs_by_position_or_name_and_of_any_size(device):
    proto = affine("n", 3)
    model = agree(proto, X, Y)
    assert [tuple(port) for port in model.inputs] == [("x", ("n", 3), np.float32), ("y", (3,), np.float32)]
    assert_close(model(y=Y, x=X[:1]), reference(proto, X[:1], Y))
    assert_close(model(mg.asarray(X) + 1, y=Y), reference(proto, X + 1, Y))
    with mg.debug():
        assert_close(model(X, Y), reference(proto, X, Y))


@pytest.mark.parametrize("around", ["auto", "cpu"])
def test_a_model_runs_on_its_own_device(device, around):
    net = Net()
    x = net.input("x", 1, 1, 2, 3)
    proto = net.model(net.Resize(net.Relu(x), "", [1, 1, 1.5, 2], mode="linear"), net.Neg(x))
    pixels = X[None, None]
    with mg.device("auto"):
        unplaced = mg.asarray(pixels)
    with mg.device(around):
        model = mg.onnx.load(proto, device=device)
        for given in pixels, unplaced:
            results = model(given)
            assert {y.device for y in results} == {device}
            assert_close(results, reference(proto, pixels))


def test_a_model_is_freed():
    model = agree(affine(2, 3), X, Y)
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


def test_a_model_fuses_under_jit(device):
    proto = affine("n", 3)
    model, run = mg.onnx.load(proto), mg.jit(lambda model, x, y: (model(x * 2, y=y)[0] - 1,))
    x, y = mg.asarray(X), mg.asarray(Y)
    with mg.profile() as profile:
        results = run(model, x, y)
    assert profile.launches == 1
    assert_close(results, [reference(proto, X * 2, Y)[0] - 1])

    net = Net()
    other = mg.onnx.load(net.model(net.Sub(net.input("x", 2, 3), net.input("y", 3))))
    assert_close(run(other, x, y), [X * 2 - Y - 1])


def test_in_a_compiled_loop_and_under_grad(device):
    proto = affine("n", 3)
    model = mg.onnx.load(proto)

    @mg.jit
    def repeat(x, count):
        for _ in range(count):
            (x,) = model(x, Y)
        return (x,)

    expected = X
    for _ in range(3):
        (expected,) = reference(proto, expected, Y)
    assert_close(repeat(X, 3), [expected])
    slope = reference(proto, np.ones_like(X), 0 * Y)
    assert_close((mg.grad(lambda x: model(x, Y)[0].sum())(mg.asarray(X)),), slope)


def test_a_channels_last_input_is_not_copied(device):
    net = Net()
    y = net.Transpose(net.Relu(net.norm(net.conv(net.input("x", 1, 3, 8, 8), 3, 8, 3), 8)), perm=[0, 2, 3, 1])
    proto, pixels = net.model(y), mg.asarray(net.random(1, 8, 8, 3))
    model, x = mg.onnx.load(proto), pixels.transpose(0, 3, 1, 2)
    assert x.strides == pixels.numpy().transpose(0, 3, 1, 2).strides
    with mg.profile() as profile:
        results = model(x)
    assert profile.launches == 1
    assert_close(results, reference(proto, x.numpy()))


def test_a_shape_that_is_an_input():
    net = Net()
    model = mg.onnx.load(net.model(net.Reshape(net.input("x", 2, 3), net.input("shape", 2, dtype="i8"))))
    for shape in ([3, 2], np.array([1, 6]), mg.asarray([6, 1])):
        assert_close(model(X, shape), [X.reshape(np.asarray(shape))])
    assert_close(mg.jit(lambda x: model(x, shape=(3, -1)))(X), [X.reshape(3, 2)])


def test_results_share_nothing():
    net = Net()
    model = mg.onnx.load(net.model(net.Identity(net.input("x", 3)), net.Identity(Y)))
    x = mg.asarray(Y)
    for result in model(x):
        result[0] = 5
    assert_close(model(x), [Y, Y])


def test_a_batch_in_place_of_one():
    proto = affine(1, 3)
    assert_close(mg.onnx.load(proto)(X, Y), reference(affine(2, 3), X, Y))
    net = Net()
    fixed = mg.onnx.load(net.model(net.Reshape(net.input("x", 1, 3), [1, -1])))
    with pytest.raises(ModelError, match="made for a batch of 1, and not 2"):
        fixed(X)


@pytest.mark.parametrize(
    "arrays, named, error, message",
    [
        ((X,), {}, TypeError, r"takes \['x', 'y'\]"),
        ((X, Y), {"x": X}, TypeError, r"takes \['x', 'y'\]"),
        ((X, Y, Y), {}, TypeError, "3 by position"),
        ((X.astype("i4"), Y), {}, TypeError, "'x' must be float32, not int32"),
        ((X.T, Y), {}, ValueError, r"'x' must have the shape \('n', 3\), not \(3, 2\)"),
    ],
)
def test_bad_inputs(arrays, named, error, message):
    with pytest.raises(error, match=message):
        mg.onnx.load(affine("n", 3))(*arrays, **named)


def test_all_missing_operators_are_listed():
    net = Net()
    y = net.Fancy(net.Det(net.NonZero(net.input("x", 3))), domain="com.example")
    with pytest.raises(ModelError, match=r"lacks: Det, NonZero, com\.example\.Fancy$"):
        mg.onnx.load(net.model(y))


@pytest.mark.parametrize(
    "opset, build, message",
    [
        (8, lambda net, x: net.Relu(x), "its opset is 8"),
        (13, lambda net, x: net.Relu("nowhere"), "damaged.*nowhere"),
        (13, lambda net, x: net.MaxPool(x, kernel_shape=[1], outputs=2)[0], "MaxPool with 2 outputs"),
        (13, lambda net, x: net.Pad(x, [0] * 6, mode="odd"), "Pad with mode='odd'"),
        (13, lambda net, x: net.Reshape(x, net.Cast(x, to=7)), "depends on the elements of the input 'x'"),
        (13, lambda net, x: net.ConstantOfShape([2**20] * 2), "a constant of 1099511627776 elements"),
        (13, lambda net, x: net.Range(0, 2**40, 1), "a constant of"),
        (13, lambda net, x: net.Tile([1.0], [2**40]), "a constant of"),
        (13, lambda net, x: net.Sum(*[net.ConstantOfShape([2**26]) for _ in range(5)]), "too much memory"),
        (13, lambda net, x: net.Gather([1.0], 3), "Gather node .* out of bounds"),
        (13, lambda net, x: net.norm(net.conv(x, 2, 4), 5), "5 channels do not suit"),
    ],
)
def test_bad_models(opset, build, message):
    net = Net(opset)
    with pytest.raises(ModelError, match=message):
        mg.onnx.load(net.model(build(net, net.input("x", 1, 2, 3))))


def doubling(depth):
    """A model whose functions each call the next twice."""
    net = Net()
    proto = net.model(net.f0(net.input("x", 3), domain="local"))
    proto.opset_import.append(helper.make_opsetid("local", 1))
    for k in range(depth):
        name, domain = (f"f{k + 1}", "local") if k + 1 < depth else ("Sin", "")
        nodes = [helper.make_node(name, [a], [b], domain=domain) for a, b in ("ab", "bc")]
        proto.functions.append(
            helper.make_function("local", f"f{k}", ["a"], ["c"], nodes, proto.opset_import)
        )
    return proto


def test_local_functions():
    assert_close(mg.onnx.load(doubling(2))(Y), [np.sin(np.sin(np.sin(np.sin(Y))))])
    with pytest.raises(ModelError, match="more than 1048576 nodes"):
        mg.onnx.load(doubling(40))


def test_a_model_needs_only_what_its_results_depend_on():
    model = affine(2, 3)
    model.ir_version, model.graph.name = 3, ""
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_close(mg.onnx.load(model)(X, Y), reference(affine(2, 3), X, Y))
    assert model.ir_version == 3


def test_external_data_is_not_read(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(affine(2, 3), path, save_as_external_data=True, size_threshold=0)
    with pytest.raises(ModelError, match=r"model\.onnx: the tensor 'c0' is in an external data file"):
        mg.onnx.load(path)
    assert_close(mg.onnx.load(onnx.load(path))(X, Y), reference(affine(2, 3), X, Y))


def test_damaged_files(tmp_path):
    path, whole = tmp_path / "model.onnx", affine(2, 3).SerializeToString()
    for contents, message in (b"", "is empty"), (whole[:50], "truncated"), (b"<html>", "not an ONNX model"):
        path.write_bytes(contents)
        with pytest.raises(ModelError, match=rf"^cannot load .*model\.onnx: .*{message}"):
            mg.onnx.load(path)
    refusals = []
    for place in range(len(whole)):
        for byte in (0, 0x7F, 0xFF):
            try:
                mg.onnx.load(whole[:place] + bytes([byte]) + whole[place + 1 :])
            except ModelError as error:
                refusals.append(str(error))
    assert len(refusals) > len(whole) and not any("\n" in x for x in refusals)


def test_the_backend():
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    results = backend.run_node(helper.make_node("Add", ["a", "b"], ["sum"]), [X, Y], "CPU")
    np.testing.assert_array_equal(results["sum"], X + Y, strict=True)
    proto = affine(2, 3)
    np.testing.assert_allclose(backend.run_model(proto, {"x": X, "y": Y})[0], reference(proto, X, Y)[0], 1e-6)
    assert backend.is_compatible(proto)
    proto.graph.node[0].op_type = "Unheard"
    assert not backend.is_compatible(proto)


def test_the_docs_list_the_operators():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text("utf-8")
    table = page.partition("| Kind | Operators |\n|---|---|\n")[2].partition("\n\n")[0]
    assert {name for row in table.splitlines() for name in row.split("|")[2].strip().split(", ")} == {
        *OPERATORS
    }
