"""Pictures that Pillow reads, upright and in one layout however they were saved."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from masago.vision.sources import Capture, Captured, SourceError

_STREAMS_OF_JPEGS = (".mjpeg", ".mjpg")


def is_photo(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            return picture.format != "MPEG" and path.suffix.lower() not in _STREAMS_OF_JPEGS
    except UnidentifiedImageError:
        return False
    except Exception:
        return True  # reading it says what is wrong


def photo_frames(path: Path, grey: bool, fps: float) -> Capture:
    """A still picture, or each frame of an animation or a stack."""
    try:
        with Image.open(path) as picture:
            # The other frames of a camera's JPEG are previews and depth maps.
            frames = [picture] if picture.format == "MPO" else ImageSequence.Iterator(picture)
            time = 0.0
            for frame in frames:
                upright = ImageOps.exif_transpose(frame) or frame
                seconds = frame.info.get("duration", 0) / 1000 or 1 / fps
                yield Captured(time, _grey(upright) if grey else _rgb(upright), rate=1 / seconds)
                time += seconds
    except Exception as error:  # each of Pillow's decoders has its own kinds
        raise SourceError(f"cannot read {path} as a picture: {error}") from None


def _grey(picture: Image.Image) -> NDArray[Any]:
    if picture.mode == "F":
        return np.asarray(picture)
    if picture.mode.startswith("I"):
        return np.asarray(picture).clip(0, 65535).astype(np.uint16)
    return np.asarray(picture.convert("RGBA").convert("L"))


def _rgb(picture: Image.Image) -> NDArray[Any]:
    if picture.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        return grey_to_rgb(_grey(picture))
    if not picture.has_transparency_data:
        return np.asarray(picture.convert("RGB"))
    rgba = np.asarray(picture.convert("RGBA"))
    return np.where(rgba[..., 3:] == 0, 255, rgba[..., :3])  # an erased part may still hold its colours


def grey_to_rgb(grey: NDArray[Any]) -> NDArray[Any]:
    if grey.dtype == np.uint16:
        grey = grey >> 8
    elif grey.dtype.kind == "f":
        grey = np.nan_to_num(grey)
        grey = np.rint(grey * (255 if grey.max() <= 1 else 1)).clip(0, 255)
    return np.repeat(grey.astype(np.uint8)[..., None], 3, axis=-1)
