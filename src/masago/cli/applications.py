"""The whole applications that `masago bench` times, on data made up for it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import masago as mg
from masago import nn
from masago.cli import network
from masago.cli.comparison import best_seconds
from masago.cli.digits import CLASSES, SIDE, Digits
from masago.errors import DeviceError

STEPS, BATCH = 900, 64
_HEAD = 245, 130, 395, 340
_OVALS = {
    (235, 100, 405, 300): "#322319",  # hair
    _HEAD: "#e1af91",
    (268, 195, 308, 202): "#3c281e",  # brows
    (332, 195, 372, 202): "#3c281e",
    (275, 210, 303, 226): "#2d2323",  # eyes
    (337, 210, 365, 226): "#2d2323",
    (306, 255, 334, 268): "#aa735f",  # nose
    (290, 288, 350, 304): "#a04646",  # mouth
}


def detection_seconds(model: Path, device: str) -> float:
    """From a frame on the host to its boxes there."""
    detector, frame = mg.vision.FaceDetector(model, device), portrait()
    left, top, right, bottom = _HEAD
    faces = detector.detect(frame)
    if not any(left < x + w / 2 < right and top < y + h / 2 < bottom for x, y, w, h, _ in faces):
        raise DeviceError(
            f"the detector missed a plain face, which is a fault in {model}, masago or the driver"
        )
    return best_seconds(lambda: detector.detect(frame))


def portrait() -> NDArray[Any]:
    """A drawn face, in 640 by 480 pixels."""
    picture = Image.new("RGB", (640, 480), "#5a6e82")
    for box, colour in _OVALS.items():
        ImageDraw.Draw(picture).ellipse(box, colour)
    return np.asarray(picture)


def epoch_seconds() -> float:
    """Of `masago mnist`, with its shuffle, on the current device."""
    labels = np.arange(STEPS * BATCH, dtype=np.int32) % CLASSES
    shapes = np.random.default_rng(0).random((CLASSES, SIDE * SIDE)) < 0.2
    digits = Digits(mg.asarray((shapes * np.uint8(255))[labels]), mg.asarray(labels.astype(np.uint8)))
    params = network.initial(0)
    velocity = nn.sgd_state(params)

    def epoch() -> Any:
        return network.epoch(params, velocity, digits, 0, BATCH, 0.01)[2].numpy()

    losses = epoch()
    if not losses[-1] < losses[0] / 2:
        raise DeviceError("training did not lower the loss, which is a fault in masago or the driver")
    return best_seconds(epoch)
