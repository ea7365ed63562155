"""From frames on the host to the boxes of their faces there. The model and the photo are in `MASAGO_DATA`."""

from functools import cache

import numpy as np
from PIL import Image

from benchmarks.faces import MODEL, WithModel, data

_PHOTO = "photos/astronaut.png"
_FACE = np.array([179, 62, 270, 174]) / 512  # in the photo, as ONNX Runtime finds it
_LEAST_OVERLAP = 0.8
_FRAMES, _MOVING = 100, range(40, 50)
_NOISE = 3  # grey levels, as from a webcam


@cache
def _video(width, shifts):
    photo = Image.open(data(_PHOTO)).convert("RGB").resize((width, width * 3 // 4))
    rng = np.random.default_rng(0)
    noisy = (np.roll(photo, shift, 1) + rng.normal(0, _NOISE, np.shape(photo)) for shift in shifts)
    return [frame.clip(0, 255).astype(np.uint8) for frame in noisy]


class FrameToBoxes(WithModel):
    """The size is the frame's width. The result has, for each frame, a list of x, y, w, h and score."""

    name, method = "frame-to-boxes", "frame_to_boxes"
    files = MODEL, _PHOTO
    shifts = (0,)  # of the photo, in each frame

    def label(self, width):
        return f"{width}x{width * 3 // 4}"

    def inputs(self, width):
        # In a list the frames stay on the host, so their upload is timed.
        return str(data(MODEL)), _video(width, self.shifts)

    def check(self, result, width, contracts):
        for faces, shift in zip(result, self.shifts, strict=True):
            if not faces:
                raise AssertionError("a frame's face was lost")
            x, y, w, h, _ = faces[0]
            found = np.array([x - shift, y, x - shift + w, y + h])
            expected = _FACE * np.tile([width, width * 3 // 4], 2)
            shared = (np.minimum(found, expected)[2:] - np.maximum(found, expected)[:2]).clip(0).prod()
            if shared < _LEAST_OVERLAP * (w * h + (expected[2:] - expected[:2]).prod() - shared):
                raise AssertionError(f"the best box is {found}, and the face is at {expected}")


class Gating(FrameToBoxes):
    """A noisy video in which the picture moves in one frame of ten."""

    name = method = "gating"
    shifts = tuple(np.cumsum([8 * (frame in _MOVING) for frame in range(_FRAMES)]).tolist())

    def label(self, width):
        return f"{super().label(width)}, {_FRAMES} frames"
