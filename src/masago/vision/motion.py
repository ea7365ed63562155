"""Runs a face detector only where the picture has changed.

Each window is compared with how it looked when it was last searched, and not with the previous frame, so a
slow drift adds up until it counts.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import masago as mg
from masago.vision.faces import Face, FaceDetector, checked
from masago.vision.frames import cell_means, colours, uploaded
from masago.vision.suppression import Found

_CELLS = 80  # across a window: the smallest face that the network finds is a few cells wide
_LEAST_SIDE = 4  # pixels, over which a sensor's noise averages out


@dataclass
class _Scene:
    settings: tuple[Any, ...]
    windows: list[tuple[float, float, float, float]]
    side: int  # of a cell
    inside: mg.Array  # for each window, which cells it covers
    seen: mg.Array  # for each window, the cells when it was last searched
    faces: list[Face]
    found: Found


class MotionGate:
    """Gives the detector's last faces until the mean of some cell of pixels moves by more than `level`.

    `searched` lists the windows in which the last call ran the network, as x, y, w and h.
    """

    def __init__(self, detector: FaceDetector, level: float = 8) -> None:
        if not 0 <= level < 255:
            raise ValueError(f"the level is a change of brightness from 0 to below 255, not {level}")
        self.detector, self.level = detector, level
        self.searched: list[tuple[float, float, float, float]] = []
        self._scene: _Scene | None = None

    def detect(self, rgb: Any, threshold: float = 0.7, crowd: bool = False) -> list[Face]:
        frame, threshold = uploaded(rgb, self.detector.device), checked(threshold)
        scene = self._scene
        if scene is None or scene.settings != (frame.shape, threshold, crowd):
            scene = self._scene = self._first_look(frame, threshold, crowd)
            self.searched = list(scene.windows)
            return list(scene.faces)
        changed, cells = _compare(frame, scene.side, scene.seen, scene.inside, float(self.level))
        some = [window for window, moved in enumerate(changed.tolist()) if moved]
        if 2 * len(some) > len(scene.windows):  # one batch is then about as quick
            some = list(range(len(scene.windows)))
            scene.faces, scene.found = self.detector.search(frame, threshold, crowd)
            scene.seen = mg.broadcast_to(cells, scene.seen.shape)
        elif some:
            scene.faces = self.detector.search_again(frame, threshold, scene.found, some)
            scene.seen = mg.eval(mg.where(changed[:, None, None], cells, scene.seen))
        self.searched = [scene.windows[window] for window in some]
        return list(scene.faces)

    def _first_look(self, frame: mg.Array, threshold: float, crowd: bool) -> _Scene:
        windows = self.detector.windows(frame.shape[0], frame.shape[1], crowd)
        side = max(int(min(windows[-1][2], windows[-1][3] * 4 / 3)) // _CELLS, _LEAST_SIDE)
        cells = mg.eval(_cells(frame, side))
        inside = np.zeros((len(windows), *cells.shape), bool)
        for covered, window in zip(inside, windows, strict=True):
            x, y, w, h = (length / side for length in window)
            covered[int(y) : int(y + h) + 1, 3 * int(x) : 3 * (int(x + w) + 1)] = True
        return _Scene(
            (frame.shape, threshold, crowd),
            windows,
            side,
            mg.asarray(inside, device=self.detector.device),
            mg.broadcast_to(cells, inside.shape),
            *self.detector.search(frame, threshold, crowd),
        )


def _cells(frame: Any, side: int) -> Any:
    means = cell_means(colours(frame), side)
    return means.reshape(len(means), -1)


@mg.jit
def _compare(frame: Any, side: int, seen: Any, inside: Any, level: float) -> tuple[Any, Any]:
    cells = _cells(frame, side)
    return (inside & (abs(cells - seen) > level)).any((1, 2)), cells
