"""The loop of `masago faces`, and its report."""

from __future__ import annotations

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import typer

import masago as mg
from masago import vision

_STAGES = ("capture", "detect", "draw", "show")
_WARMING_FRAMES = 2  # of each mode: they compile, and would swamp the times of the others
_RATE_FRAMES = 20  # over which the frames a second are counted
TITLE = "masago faces (D: CPU or GPU, C: crowd, M: motion gating, Q: quit)"


@dataclass
class Settings:
    model: Path | None
    device: str
    threshold: float
    crowd: bool
    motion: bool
    motion_level: float
    json: bool


class Watcher:
    """Finds the faces in each frame of a camera, and passes them to a window, a file and standard output."""

    def __init__(self, camera: vision.Camera, settings: Settings, note: Callable[[str], None]) -> None:
        self.camera, self.settings, self._note = camera, settings, note
        self.window: vision.Display | None = None
        self.file: vision.Display | None = None
        self._gates: dict[str, vision.MotionGate] = {}
        self._gpu = None if settings.device == "cpu" else settings.device
        self._modes: Counter[tuple[Any, ...]] = Counter()
        # Both by the device, and whether it was warming up.
        self._seconds: dict[tuple[str, bool], Any] = defaultdict(lambda: np.zeros(len(_STAGES)))
        self._timed: Counter[tuple[str, bool]] = Counter()
        self._recent: deque[float] = deque(maxlen=_RATE_FRAMES + 1)
        self._frames = self._most = 0
        self._use(settings.device)

    def _use(self, device: str) -> None:
        if device not in self._gates:
            detector = vision.FaceDetector(self.settings.model, device=device)
            self._gates[device] = vision.MotionGate(detector, self.settings.motion_level)
        self.camera.device = self.settings.device = device

    def run(self, limit: int | None) -> None:
        start, frame = perf_counter(), None
        for time, frame in self.camera:
            self._process(time, frame, start)
            if self.window is not None:
                self._obey(self.window.keys())
            if self._frames == limit or (self.window is not None and not self.window):
                return
            start = perf_counter()
        if self._frames == 1 and self.window and self.file is None and not self.settings.json:
            while self._obey(self.window.wait()):  # a photo stays up
                self._process(0.0, mg.asarray(frame, device=self.settings.device), perf_counter())

    def _obey(self, keys: list[str]) -> bool:
        """Whether the window is still open."""
        for key in keys:
            self._recent.clear()
            if key == "d":
                self._switch_device()
            elif key == "c":
                self.settings.crowd = not self.settings.crowd
            elif key == "m":
                self.settings.motion = not self.settings.motion
        return bool(self.window)

    def _switch_device(self) -> None:
        self._gpu = self._gpu or next((name for name in mg.devices() if name != "cpu"), None)
        if self._gpu is None:
            self._note("there is no GPU to switch to: `masago devices` says why")
        else:
            self._use(self._gpu if self.settings.device == "cpu" else "cpu")

    def _process(self, time: float, frame: mg.Array, start: float) -> None:
        settings, gate = self.settings, self._gates[self.settings.device]
        mode = (settings.device, settings.crowd, settings.motion, frame.shape)
        self._modes[mode] += 1
        if warming := self._modes[mode] <= _WARMING_FRAMES:
            self._recent.clear()
        marks = [start, perf_counter()]
        with mg.device(settings.device):
            finder = gate if settings.motion else gate.detector
            faces = finder.detect(frame, settings.threshold, settings.crowd)
            marks.append(perf_counter())
            displays = [display for display in (self.file, self.window) if display]
            picture = self._annotated(frame, faces).numpy() if displays else None
            marks.append(perf_counter())
        for display in displays:
            display.show(picture, time)
        if settings.json:
            found = [face._asdict() | {"score": round(face.score, 5)} for face in faces]
            line = {"frame": self._frames, "time": round(time, 6), "device": settings.device}
            typer.echo(json.dumps(line | {"count": len(faces), "faces": found}))
        marks.append(perf_counter())
        self._frames, self._most = self._frames + 1, max(self._most, len(faces))
        self._recent.append(marks[-1])
        self._seconds[settings.device, warming] += np.diff(marks)
        self._timed[settings.device, warming] += 1

    def _annotated(self, frame: mg.Array, faces: list[vision.Face]) -> mg.Array:
        words = [_counted(len(faces), "face"), self.settings.device]
        if len(self._recent) > 1:
            words.insert(1, f"{(len(self._recent) - 1) / (self._recent[-1] - self._recent[0]):.1f} fps")
        words += ["crowd"] * self.settings.crowd + ["motion"] * self.settings.motion
        size = max(frame.shape[1] // 32, 10)
        boxed = vision.draw_rectangles(frame, faces, thickness=max(size // 8, 2))
        return vision.draw_text(boxed, "   ".join(words), 0, 0, size=size, shade=0.6)

    def report(self) -> None:
        if not self._frames:
            return
        most = _counted(self._most, "face")
        lines = [most if self._frames == 1 else f"{self._frames} frames, with up to {most}"]
        if self.camera.live:
            lines[0] += f"; {_counted(self.camera.dropped, 'stale frame')} dropped"
        for (device, warming), count in sorted(self._timed.items()):
            means = self._seconds[device, warming] / count
            stages = ", ".join(f"{name} {x * 1e3:.2f} ms" for name, x in zip(_STAGES, means, strict=True))
            if warming:
                lines.append(f"{device}, while compiling ({_counted(count, 'frame')}): {stages}")
            else:
                lines.append(f"{device}: {stages} a frame, or {1 / means.sum():.1f} fps")
        typer.echo("\n".join(lines), err=self.settings.json)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
