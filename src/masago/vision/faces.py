"""Faces by the UltraFace network, with all from the frame to the boxes in one plan."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import masago as mg
from masago.downloads import fetch
from masago.vision.frames import colours, uploaded
from masago.vision.resizing import planar_rows, resize
from masago.vision.suppression import Found, among_few, survivors

MODEL_URL = (
    "https://raw.githubusercontent.com/Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB/"
    "dffdddda9794a50607cba8f318507a28c1c27cab/models/onnx/version-slim-320.onnx"
)
MODEL_SHA256 = "e9adbd0f920ddcce9368434c4d34d72520dc0c19b526fd44b4ef49bde2c3b1a8"
_MOST_TILES = 4  # along each axis
_TILE_OVERLAP = 0.25  # of a tile. A larger face may be whole in none, but the full frame shows it.
_WIDEST = 2560  # each window keeps whole rows, so a wider frame is shrunk first, to fit a Pi's buffers
_CUT = 0.02  # of a tile: a box this near to an inner edge may be part of a face


class Face(NamedTuple):
    """A box in pixels, within the frame."""

    x: int
    y: int
    w: int
    h: int
    score: float


def default_model() -> Path:
    """UltraFace's slim-320, which is downloaded the first time."""
    return fetch(MODEL_URL, MODEL_SHA256, "models", "Give the path of a copy as the model.")


class FaceDetector:
    """`model` is the path of an ONNX file with UltraFace's conventions, by default that of slim-320."""

    def __init__(self, model: str | os.PathLike[str] | None = None, device: str | None = None) -> None:
        self.device = device
        load = mg.onnx.load  # a missing extra is reported before anything is downloaded
        path = default_model() if model is None else model
        self.network = load(path, device=device)
        self.size = _input_size(self.network, path)
        self._windows: dict[tuple[int, ...], mg.Array] = {}

    def detect(self, rgb: Any, threshold: float = 0.7, crowd: bool = False) -> list[Face]:
        """Those that score above the threshold, best first. `crowd` also looks in tiles, for small ones."""
        return self.search(uploaded(rgb, self.device), checked(threshold), crowd)[0]

    def search(self, frame: mg.Array, threshold: float, crowd: bool) -> tuple[list[Face], Found]:
        """The faces, and the boxes of all windows, which stay on the device."""
        few, found = self._search(frame, self._crowd_windows(frame) if crowd else None, threshold)
        return _faces(survivors(few, found, threshold), frame), found

    def search_again(self, frame: mg.Array, threshold: float, found: Found, some: list[int]) -> list[Face]:
        """Renews in `found` the boxes of some of a crowd's windows."""
        for window in some:
            self._renew(frame, self._crowd_windows(frame), window, found)
        return _faces(survivors(_select(found, threshold), found, threshold), frame)

    def windows(self, rows: int, columns: int, crowd: bool) -> list[tuple[float, float, float, float]]:
        """Where the network looks, as x, y, w and h: the whole frame, and for a crowd its tiles."""
        tiles = [
            (x, y, w, h) for y, h in _tiles(rows, self.size[0]) for x, w in _tiles(columns, self.size[1])
        ]
        return [(0, 0, columns, rows), *(tiles if crowd else ())]

    def _crowd_windows(self, frame: mg.Array) -> mg.Array:
        """In fractions of the frame."""
        size = frame.shape[:2]
        if size not in self._windows:
            table = np.array(self.windows(size[0], size[1], crowd=True)) / (size[::-1] * 2)
            self._windows = {size: mg.asarray(table.astype(np.float32), device=self.device)}
        return self._windows[size]

    @mg.jit
    def _search(self, frame: Any, windows: Any, threshold: float) -> tuple[Any, Found]:
        found = self._boxes(frame, windows)
        return among_few(found, threshold), found

    @mg.jit
    def _renew(self, frame: Any, windows: Any, window: int, found: Found) -> None:
        boxes, scores = self._boxes(frame, windows[window][None])
        found.boxes.reshape(len(windows), -1, 4)[window] = boxes
        found.scores.reshape(len(windows), -1)[window] = scores

    def _boxes(self, frame: Any, windows: Any) -> Found:
        """Those of every anchor of every window, in fractions of the frame."""
        image = colours(frame)
        if windows is not None and frame.shape[1] > _WIDEST:
            rows, columns = self.size
            image = resize(image, min(len(frame), _MOST_TILES * rows), _MOST_TILES * columns)
        pixels = planar_rows(image, *self.size, windows)
        chances, boxes = self.network(((pixels - 127) * (1 / 128)).swapaxes(1, 2))
        scores = chances[:, :, 1]
        if windows is not None:
            origin, extent = (windows[:, None, None, first : first + 2] for first in (0, 2))
            corners = boxes.reshape(len(windows), -1, 2, 2)
            low, high = corners[:, :, :1], corners[:, :, 1:]
            cut = ((low < _CUT) & (origin > 0)) | ((high > 1 - _CUT) & (origin + extent < 1 - _CUT))
            scores = mg.where(cut[:, :, 0, 0] | cut[:, :, 0, 1], 0, scores)
            boxes = origin + corners * extent
        # A view, since a copy would fuse with the network's last kernel and slow it down.
        return Found(boxes.reshape(-1, 4), scores.reshape(-1))


_select = mg.jit(among_few)


def checked(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise ValueError(f"the threshold is a score from 0 to 1, not {threshold}")
    return float(threshold)


def _input_size(network: mg.onnx.Model, path: object) -> tuple[int, int]:
    """Its rows and columns. A network that takes any size gets slim-320's."""
    match [port.shape for port in network.inputs], [port.shape for port in network.outputs]:
        case [(_, 3, rows, columns)], [(_, _, 2), (_, _, 4)]:
            return rows if isinstance(rows, int) else 240, columns if isinstance(columns, int) else 320
    raise mg.onnx.ModelError(
        f"{path} does not give scores and boxes of a picture as UltraFace does: {network}"
    )


def _tiles(length: int, seen: int) -> list[tuple[float, float]]:
    """The origins and extents of tiles that the network sees at about their own size."""
    count = min(max(math.ceil(length / seen), 2), _MOST_TILES)
    extent = length / (count - (count - 1) * _TILE_OVERLAP)
    return [(tile * extent * (1 - _TILE_OVERLAP), extent) for tile in range(count)]


def _faces(rows: list[list[float]], frame: mg.Array) -> list[Face]:
    height, width = frame.shape[:2]
    faces = []
    for left, top, right, bottom, score in rows:
        x, y = round(max(left, 0) * width), round(max(top, 0) * height)
        w, h = round(min(right, 1) * width) - x, round(min(bottom, 1) * height) - y
        if w > 0 and h > 0:
            faces.append(Face(x, y, w, h, score))
    return faces
