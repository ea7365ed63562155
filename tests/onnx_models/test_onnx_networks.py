"""Whole networks against ONNX Runtime: UltraFace where `MASAGO_DATA` has it, and small ones made here."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from compare import target
from onnx_models.building import Net, agree, assert_close, reference
from PIL import Image

import masago as mg


def data(name):
    if not (folder := os.environ.get("MASAGO_DATA")) or not Path(folder, name).is_file():
        pytest.skip(f"MASAGO_DATA does not name a folder with {name}")
    return Path(folder, name)


def photo(name):
    image = Image.open(data(f"photos/{name}.png")).convert("RGB").resize((320, 240), Image.BILINEAR)
    return (np.asarray(image, np.float32)[None] - 127) / 128


@pytest.mark.parametrize("name", ["slim", "RFB"])
def test_ultraface(device, name):
    path, pixels = data(f"models/version-{name}-320.onnx"), photo("astronaut")
    model, x = mg.onnx.load(path), mg.asarray(pixels).transpose(0, 3, 1, 2)
    with mg.profile() as profile:
        results = model(x)
    assert_close(results, reference(onnx.load(path), x.numpy()))
    assert results[0].numpy()[0, :, 1].max() > 0.99
    assert name != "slim" or target().lockstep or profile.launches <= 19


def test_ultraface_takes_a_batch():
    path = data("models/version-slim-320.onnx")
    batch = np.concatenate([photo("camera"), photo("coffee")]).transpose(0, 3, 1, 2)
    each = [reference(onnx.load(path), x[None]) for x in batch]
    assert_close(mg.onnx.load(path, device="cpu")(batch), map(np.concatenate, zip(*each)))


def test_a_mobilenet(device):
    net = Net(14)
    x = net.HardSwish(net.norm(net.conv(net.input("x", "n", 3, "h", "w"), 3, 8, 3, 2, bias=False), 8))
    y = net.Clip(net.norm(net.conv(x, 8, 16), 16), 0.0, 6.0)
    y = net.Clip(net.norm(net.conv(y, 16, 16, 3, group=16), 16), 0.0, 6.0)
    y = net.Mul(y, net.HardSigmoid(net.conv(net.GlobalAveragePool(y), 16, 16)))
    x = net.Add(x, net.conv(y, 16, 8))
    x = net.ReduceMean(net.conv(x, 8, 8, 5, 2, group=8, auto_pad="SAME_UPPER"), axes=[2, 3], keepdims=0)
    agree(
        net.model(net.Softmax(net.Gemm(x, net.random(10, 8), net.random(10), transB=1))),
        net.random(2, 3, 19, 24),
    )


def test_a_resnet(device):
    net = Net(9)
    x = net.Relu(net.norm(net.conv(net.input("x", 1, 3, 32, 32), 3, 8, 7, 2), 8))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.conv(net.Relu(net.norm(x, 8)), 8, 12, 3, 2, group=2)
    x = net.Relu(net.Add(net.norm(y, 12), net.norm(net.conv(x, 8, 12, 1, 2), 12)))
    x = net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    rows = net.Unsqueeze(net.Gather(net.Shape(x), 0), axes=[0])
    x = net.Reshape(x, net.Concat(rows, [-1], axis=0))
    agree(net.model(net.Gemm(x, net.random(48, 5), net.random(5)), y), net.random(1, 3, 32, 32))


def test_a_yolo(device):
    net = Net(13)

    def block(x, *sizes):
        y = net.conv(x, *sizes)
        return net.Mul(y, net.Sigmoid(y))

    fine = block(net.input("x", 1, 3, 16, 24), 3, 8, 3, 2)
    kept, changed = net.Split(fine, axis=1, outputs=2)
    coarse = net.LeakyRelu(net.conv(net.Concat(kept, block(changed, 4, 4), axis=1), 8, 8, 3, 2), alpha=0.1)
    coarse = net.Concat(coarse, net.MaxPool(coarse, kernel_shape=[3, 3], pads=[1] * 4), axis=1)
    merged = net.Concat(net.Resize(coarse, "", [1.0, 1, 2, 2], mode="nearest"), fine, axis=1)
    heads = [net.Reshape(net.conv(x, n, 7), [1, 7, -1]) for x, n in ((merged, 24), (coarse, 16))]
    near, far, classes = net.Split(net.Concat(*heads, axis=2), [2, 2, 3], axis=1, outputs=3)
    anchors = net.random(1, 2, 120)
    corners = net.Concat(net.Sub(anchors, near), net.Add(anchors, far), axis=1)
    found = net.Concat(net.Mul(corners, net.random(120)), net.Sigmoid(classes), axis=1)
    agree(net.model(found, net.Slice(found, [90], [100], [2])), net.random(1, 3, 16, 24))


def test_heads_that_run_together(device):
    net = Net()
    x = net.input("x", 2, 8, 9, 7)
    heads = [net.conv(net.Relu(net.conv(x, 8, 8, 3, 2, group=8)), 8, n, bias=n > 2) for n in (2, 5, 3)]
    heads += [net.conv(x, 8, n, 3) for n in (4, 1)]
    agree(net.model(*heads), net.random(2, 8, 9, 7))


@pytest.mark.parametrize(
    "opset, build",
    [
        (9, lambda net, x: net.Upsample(x, [1, 1, 1.5, 2], mode="linear")),
        (10, lambda net, x: net.Resize(x, [1, 1, 0.6, 2.5])),
        (11, lambda net, x: net.Softmax(x, axis=2)),
        (13, lambda net, x: net.Softmax(x, axis=1)),
        (13, lambda net, x: net.Resize(x, "", "", [1, 4, 9, 4], mode="cubic")),
        (13, lambda net, x: net.Resize(x, "", [1, 1, 0.5, 0.5], nearest_mode="round_prefer_ceil")),
        (
            13,
            lambda net, x: net.Resize(
                x, "", [1, 1, 1.7, 0.7], mode="linear", coordinate_transformation_mode="align_corners"
            ),
        ),
        (13, lambda net, x: net.Pad(x, [0, 0, 1, -2, 0, 0, 2, 1], mode="reflect")),
        (9, lambda net, x: net.Pad(x, pads=[0, 1, 1, 0, 0, 0, 2, 1], value=1.5)),
        (13, lambda net, x: net.PRelu(x, net.random(4, 1, 1))),
        (13, lambda net, x: net.InstanceNormalization(x, net.random(4), net.random(4))),
        (13, lambda net, x: net.LRN(x, size=3, alpha=0.5)),
        (13, lambda net, x: net.DepthToSpace(x, blocksize=2)),
        (
            13,
            lambda net, x: net.ConvTranspose(
                x, net.random(4, 3, 3, 2), strides=[2, 3], group=2, pads=[1, 0, 0, 1]
            ),
        ),
        (13, lambda net, x: net.Conv(net.Reshape(x, [1, 4, -1]), net.random(3, 4, 3), dilations=[2])),
        (
            13,
            lambda net, x: net.Conv(
                net.Reshape(x, [1, 2, 2, 6, 10]), net.random(4, 1, 2, 3, 3), net.random(4), group=2
            ),
        ),
        (
            19,
            lambda net, x: net.AveragePool(
                x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1
            ),
        ),
    ],
)
def test_operators_on_channels_last_images(opset, build):
    net = Net(opset)
    y = build(net, net.conv(net.input("x", 1, 3, 6, 10), 3, 4))
    with mg.device("cpu"):
        agree(net.model(y), net.random(1, 3, 6, 10))
