"""What the detectors take: a frame in any usual form, and the means of its square cells."""

from __future__ import annotations

from typing import Any

import numpy as np

import masago as mg


def uploaded(rgb: Any, device: str | None) -> mg.Array:
    """The frame on the device, in a form that `colours` takes."""
    frame = mg.asarray(rgb, device=device)
    shape = frame.shape
    if len(shape) not in (2, 3) or shape[2:] > (4,) or 0 in shape:
        raise ValueError(f"a frame has rows, columns and up to 4 channels, but this one's shape is {shape}")
    if frame.dtype != np.uint8 and frame.dtype != np.uint16:
        raise TypeError(f"a frame is uint8 or uint16, but this one is {frame.dtype}")
    return frame


def colours(frame: Any) -> Any:
    """Bytes of red, green and blue, from grey or colour of either depth. Opacity is ignored."""
    pixels = frame.reshape(*frame.shape[:2], -1)
    if pixels.dtype == mg.uint16:
        pixels = (pixels >> 8).astype(mg.uint8)
    return (
        pixels[:, :, :3] if pixels.shape[2] >= 3 else mg.broadcast_to(pixels[:, :, :1], (*frame.shape[:2], 3))
    )


def cell_means(image: Any, side: int) -> Any:
    """Of an image with channels. A cell that reaches past the edge sees the pixels mirrored there."""
    rows, columns, channels = image.shape
    if rows % side or columns % side:
        image = mg.pad(image, ((0, -rows % side), (0, -columns % side), (0, 0)), mode="symmetric")
    down, across = image.shape[0] // side, image.shape[1] // side
    bands = image.reshape(down, side, -1).sum(1, dtype=mg.float32)
    return bands.reshape(down, across, side, channels).sum(2) / side**2
