"""The operations on pictures of `mg.vision`."""

from types import SimpleNamespace

import numpy as np
import pytest
from compare import same
from PIL import Image, ImageDraw, ImageFont

import masago as mg
from masago import vision

RGB = np.random.default_rng(0).integers(0, 256, (37, 51, 3), "u1")
YUYV = np.random.default_rng(1).integers(0, 256, (9, 22, 2), "u1")


def bt601(yuyv, full_range):
    y = yuyv[..., 0].astype(float)
    u, v = (np.repeat(yuyv[:, start::2, 1], 2, axis=1) - 128.0 for start in (0, 1))
    if not full_range:
        y, u, v = (y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224
    red, blue = y + 1.402 * v, y + 1.772 * u
    return np.dstack([red, (y - 0.299 * red - 0.114 * blue) / 0.587, blue]).clip(0, 255)


def outlined(boxes, thickness):
    expected = RGB.copy()
    y, x = np.indices(RGB.shape[:2])
    for left, top, w, h in boxes:
        depth = np.minimum.reduce([x - left, y - top, left + w - 1 - x, top + h - 1 - y])
        expected[(depth >= 0) & (depth < thickness)] = (0, 255, 0)
    return expected


@pytest.mark.parametrize("full_range", [False, True])
def test_yuyv_is_rounded_bt601(device, full_range):
    rgb = vision.yuyv_to_rgb(YUYV, full_range=full_range)
    assert rgb.dtype == np.uint8 and len(mg.explain(rgb).kernels) == 1
    np.testing.assert_allclose(rgb.numpy(), bt601(YUYV, full_range), atol=0.505)
    same(vision.yuyv_to_rgb(YUYV.reshape(9, 44), width=21, full_range=full_range), rgb.numpy()[:, :21])


def test_crop_keeps_what_lies_in_the_picture(device):
    same(vision.crop(RGB, 3, 4, 10, 5), RGB[4:9, 3:13])
    same(vision.crop(RGB, -3.2, 30, 10, 50), RGB[30:, :7])
    assert vision.crop(RGB, -30, 0, 10, 5).shape == (5, 0, 3)


def test_channels(device):
    same(mg.stack(vision.split_channels(RGB), axis=-1), RGB)


@pytest.mark.parametrize("count", [0, 3, 40])
def test_rectangles(device, count):
    boxes = np.random.default_rng(count).integers([-8, -8, 0, 0], [55, 40, 20, 20], (count, 4))
    faces = [SimpleNamespace(x=x, y=y, w=w, h=h) for x, y, w, h in boxes.tolist()]
    for given in (boxes, boxes.tolist(), faces):
        same(vision.draw_rectangles(RGB, given), outlined(boxes, 2))
    same(vision.draw_rectangles(RGB, boxes, thickness=None), outlined(boxes, 99))


@pytest.mark.parametrize("place", [(2, 3), (-9, 28)])
def test_text_is_pillows(device, place):
    expected = Image.fromarray(RGB)
    ImageDraw.Draw(expected).text((place[0] + 4, place[1]), "3 faces", "yellow", ImageFont.load_default(16))
    drawn = vision.draw_text(RGB, "3 faces", *place, colour=(255, 255, 0))
    np.testing.assert_allclose(drawn.numpy(), np.asarray(expected), atol=1)


def test_a_shade_darkens_only_the_label(device):
    drawn = vision.draw_text(RGB, "i", 5, 5, shade=1).numpy()
    assert not drawn[5, 5:12].any()
    same(mg.asarray(drawn[:, 25:]), RGB[:, 25:])


def test_drawing_something_else_compiles_nothing(device):
    def annotate(count):
        boxed = vision.draw_rectangles(RGB, [(count, 2, 9, 9)] * count)
        return vision.draw_text(boxed, f"{count} faces", count, 3, shade=0.5).numpy()

    annotate(2)
    with mg.profile() as profile:
        annotate(11)
    assert profile.compiles == 0


def annotated(yuyv, boxes):
    rgb = vision.draw_rectangles(vision.yuyv_to_rgb(yuyv), boxes, (9, 8, 7), 1)
    rgb = vision.draw_rectangles(rgb, [(1, 1, 3, 3)])
    return vision.split_channels(vision.crop(rgb, 1, -2, 12, 9))[1]


def test_under_jit_and_debug(device):
    boxes = np.array([[2, 1, 6, 5]], "f4")
    expected = annotated(YUYV, boxes).numpy()
    same(mg.jit(annotated)(YUYV, boxes), expected)
    with mg.debug():
        same(annotated(YUYV, boxes), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vision.yuyv_to_rgb(RGB), "YUYV is uint8"),
        (lambda: vision.yuyv_to_rgb(YUYV[:, :21]), "4 bytes for each 2 pixels"),
        (lambda: vision.crop(RGB, 0, 0, -1, 4), "cannot crop"),
        (lambda: vision.split_channels(RGB[0]), "with channels"),
        (lambda: vision.draw_rectangles(RGB.astype("f4"), []), "not float32"),
        (lambda: vision.draw_rectangles(RGB, (1, 2, 3, 4)), "a list of faces"),
        (lambda: vision.draw_rectangles(RGB, [], thickness=0), "1 pixel thick"),
        (lambda: vision.draw_text(RGB, "a", 0, 0, "red"), "a colour is"),
        (lambda: vision.draw_text(RGB, "a", 0, 0, size=0), "a size of 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
