"""Frames to files that can be played at any moment, even if the program is killed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from masago import atomic
from masago.optional import require

# No encoder holds frames back, and no container waits for its end to say where they are.
_H264 = ("libx264", "yuv420p", {"preset": "ultrafast", "tune": "zerolatency", "crf": "20"})
_VP8 = ("libvpx", "yuv420p", {"deadline": "realtime", "lag-in-frames": "0", "crf": "10", "b": "8M"})
_FRAGMENTS = {"movflags": "hybrid_fragmented+frag_every_frame+empty_moov"}
_CLUSTERS = {"cluster_size_limit": "0"}
_VIDEOS: dict[str, tuple[tuple[str, str, dict[str, str]], dict[str, str]]] = {
    ".mp4": (_H264, _FRAGMENTS),
    ".mov": (_H264, _FRAGMENTS),
    ".mkv": (_H264, _CLUSTERS),
    ".webm": (_VP8, _CLUSTERS),
    ".avi": (_H264, {}),
    ".gif": (("gif", "rgb8", {}), {}),
}
_TICK = Fraction(1, 90000)  # a whole number of these is a frame at each usual rate
_COUNTER = re.compile(r"%(0\d+)?d")


def recorder(path: Path, fps: float) -> VideoFile | PictureFiles:
    if path.is_dir() or not path.parent.is_dir():
        raise OSError(f"cannot write {path}: name a file in a folder that exists")
    suffix = path.suffix.lower()
    if suffix in _VIDEOS:
        return VideoFile(path, fps)
    if Image.registered_extensions().get(suffix) in Image.SAVE:
        return PictureFiles(path)
    raise ValueError(f"cannot write {path}: end its name in {', '.join(_VIDEOS)}, or in .png or .jpg")


class PictureFiles:
    """Each frame replaces the last, unless the name has a counter such as %04d."""

    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0

    def write(self, rgb: NDArray[Any], time: float) -> None:
        name = _COUNTER.sub(lambda counter: counter[0] % self._count, self._path.name)
        with atomic.writing(self._path.with_name(name), durable=False) as stream:
            Image.fromarray(rgb).save(stream, Image.registered_extensions()[self._path.suffix.lower()])
        self._count += 1

    def close(self) -> None:
        """Each file is whole already."""


class VideoFile:
    """It is made by the first frame, whose size the others are scaled to."""

    def __init__(self, path: Path, fps: float) -> None:
        self._av = require("av")
        self._path, self._rate = path, Fraction(fps).limit_denominator(1001)
        # AVI has no time stamps, only a slot for each tick.
        self._tick = 1 / self._rate if path.suffix.lower() == ".avi" else _TICK
        self._container: Any = None
        self._stream: Any = None
        self._start, self._last = 0.0, -1

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise OSError(f"cannot write {self._path}: {error.strerror}") from None

    def _open(self, height: int, width: int) -> None:
        (codec, layout, tuning), options = _VIDEOS[self._path.suffix.lower()]
        self._container = self._av.open(self._path, "w", container_options=options | {"flush_packets": "1"})
        stream = self._stream = self._container.add_stream(codec, self._rate, options=dict(tuning))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, layout
        stream.time_base = encoder.time_base = self._tick

    def write(self, rgb: NDArray[Any], time: float) -> None:
        height, width, _ = rgb.shape
        if self._path.suffix.lower() != ".gif" and (height % 2 or width % 2):  # colour is kept for 2x2 pixels
            rgb = np.pad(rgb, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        with self._reporting():
            if self._container is None:
                self._start = time
                self._open(*rgb.shape[:2])
            frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            self._last = max(round((time - self._start) / self._tick), self._last + 1)
            frame.pts, frame.time_base = self._last, self._tick
            self._mux(frame)

    def _mux(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = max(round(1 / self._rate / packet.time_base), 1)
            self._container.mux(packet)

    def close(self) -> None:
        if self._container is not None:
            with self._reporting(), self._container:
                self._mux(None)
