"""Sound from a microphone or a file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from masago.optional import require
from masago.vision import decoding
from masago.vision.sources import Capture, Captured, Source, SourceError, clock

_ALSA_NAME = re.compile(r"default|(plug)?hw:.+")
_SILENT_SECONDS = 10.0


class Microphone(Source):
    """Blocks of sound as `(time, samples)`: mono float32 from -1 to 1, timed at their middle.

    `source` is an ALSA device, such as "default" or "plughw:1", or a file with sound, which may be a video.
    """

    def __init__(
        self, source: str | os.PathLike[str] = "default", *, seconds: float = 0.05, device: str | None = None
    ) -> None:
        if not 0 < seconds < np.inf:
            raise ValueError(f"a block must last more than 0 seconds, not {seconds}")
        name = os.fspath(source)
        live = isinstance(source, str) and bool(_ALSA_NAME.fullmatch(name))
        if live:
            frames = decoding.captured(name, "alsa", "audio", {})
        else:
            frames = decoding.recorded(Path(name), name, "audio")
        timeout = _SILENT_SECONDS if live else None
        super().__init__(_blocks(frames, seconds, live), name, live=live, device=device, timeout=timeout)
        if self._first is None:
            raise SourceError(f"cannot read {name}: it has no sound")
        self.sample_rate = round(self._first.rate or 0)


def _blocks(frames: Iterator[tuple[Any, Any]], seconds: float, live: bool) -> Capture:
    to_floats = require("av").AudioResampler(format="fltp")
    waiting, given, rate = np.empty(0, np.float32), 0, 1

    def block(samples: Any) -> Captured:
        middle = len(samples) / 2 / rate
        return Captured(clock() - middle if live else given / rate + middle, samples, rate=rate)

    for frame, _ in frames:
        rate, length = frame.sample_rate, max(round(frame.sample_rate * seconds), 1)
        waiting = np.concatenate([waiting, *(x.to_ndarray().mean(axis=0) for x in to_floats.resample(frame))])
        while len(waiting) >= length:
            yield block(waiting[:length])
            waiting, given = waiting[length:], given + length
    if len(waiting):
        yield block(waiting)
