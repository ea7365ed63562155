"""Where frames go: a window, or a file."""

from __future__ import annotations

import os
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np

from masago.vision.closing import Closing
from masago.vision.recording import recorder
from masago.vision.window import Window

_QUIT = ("q", "escape", "quit")


class Display(Closing):
    """A window, or with `output` a video or picture file. It is true until it is closed.

    Q, Escape and the window's button close it.
    """

    def __init__(
        self, output: str | os.PathLike[str] | None = None, *, title: str = "masago", fps: float = 30
    ) -> None:
        if not 0 < fps < np.inf:
            raise ValueError(f"fps must be above 0, not {fps}")
        self._sink = Window(title) if output is None else recorder(Path(output), fps)
        super().__init__(self._sink.close)
        self._keys: list[str] = []
        self._step, self._next_time = 1 / fps, 0.0

    def __bool__(self) -> bool:
        return self._close.alive

    def show(self, image: Any, time: float | None = None) -> bool:
        """Shows or writes a uint8 picture, RGB or grey, and says whether the display is still open.

        A video puts the frame at `time`, in seconds, or else 1/fps after the last.
        """
        pixels = np.asarray(image)
        if (
            pixels.dtype != np.uint8
            or pixels.ndim < 2
            or pixels.shape[2:] not in ((), (3,))
            or not pixels.size
        ):
            raise ValueError(
                "a picture is uint8 of (height, width, 3) or (height, width), "
                f"not {pixels.dtype} of {pixels.shape}"
            )
        if self:
            time = self._next_time if time is None else time
            self._next_time = time + self._step
            self._sink.write(pixels if pixels.ndim == 3 else np.dstack([pixels] * 3), time)
            self._listen()
        return bool(self)

    def keys(self) -> list[str]:
        """The keys pressed since the last call, such as "a", "space" and "left"."""
        self._listen()
        pressed, self._keys = self._keys, []
        return pressed

    def wait(self) -> list[str]:
        """As `keys`, but waits for one, or for the window to be closed. A file never waits."""
        while not (pressed := self.keys()) and self and isinstance(self._sink, Window):
            sleep(0.02)
        return pressed

    def _listen(self) -> None:
        if self and isinstance(self._sink, Window):
            events = self._sink.events()
            self._keys += [name for name in events if name != "quit"]
            if any(name in _QUIT for name in events):
                self.close()
