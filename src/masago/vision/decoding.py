"""Video and sound through FFmpeg, from files, pipes and devices."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from masago.optional import require
from masago.vision.pictures import yuyv_to_rgb
from masago.vision.sources import Capture, Captured, SourceError, clock

_DEVICE_FAULTS = {
    errno.ENOENT: "it is not plugged in",
    errno.EBUSY: "another program is using it",
    errno.ENODEV: "it was unplugged, or does not capture",
    errno.EACCES: "permission denied: join the group that owns it, and log in again",
    errno.ENOTTY: "it is not a capture device",
}
_BAD_FRAMES_IN_A_ROW = 30
_SHORTFALL_SECONDS = 0.25  # declared lengths are not exact
_BT601 = (2, 5, 6)  # FFmpeg's colour spaces: unspecified, BT.470 and SMPTE 170M
_FULL_RANGE = 2


@contextmanager
def _opened(source: Any, name: str, faults: dict[int, str], **arguments: Any) -> Iterator[Any]:
    av = require("av")
    try:
        with av.open(source, **arguments) as container:
            yield container
    except av.FFmpegError as error:
        cause = faults.get(error.errno, error.strerror)
        if not faults and isinstance(error, ValueError | EOFError):
            cause = "it is damaged, or not in a known format"
        raise SourceError(f"cannot read {name}: {cause}") from None


def _stream(container: Any, kind: str, name: str) -> Any:
    stream = container.streams.best(kind)
    if stream is None or stream.codec_context is None:
        raise SourceError(f"cannot read {name}: it has no {kind} in a known format")
    return stream


def recorded(source: Any, name: str, kind: str) -> Iterator[tuple[Any, Any]]:
    """Each frame of a file or pipe, with its stream. FFmpeg would hide damage, and this reports it."""
    # A playlist must not make FFmpeg fetch addresses.
    with _opened(source, name, {}, options={"protocol_whitelist": "file"}) as container:
        stream = _stream(container, kind, name)
        # Threads that take a frame each lose the decoder's errors.
        stream.codec_context.thread_type = "SLICE"
        start, reached = (container.start_time or 0) / 1e6, 0.0
        for packet in container.demux():
            if packet.pts is not None:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            for frame in packet.decode():
                if kind == "video" and (packet.is_corrupt or frame.is_corrupt or frame.decode_error_flags):
                    raise SourceError(f"cannot read {name}: it is damaged at {reached - start:.1f} s")
                yield frame, stream
        length = (container.duration or 0) / 1e6
        if kind == "video" and 0 < reached < length - _SHORTFALL_SECONDS:
            raise SourceError(f"cannot read {name}: it is cut short, at {reached:.1f} of {length:.1f} s")


def captured(device: str, driver: str, kind: str, options: dict[str, str]) -> Iterator[tuple[Any, Any]]:
    """Each frame of a device, with its stream. A USB camera garbles a frame now and then."""
    av = require("av")
    with _opened(device, device, _DEVICE_FAULTS, format=driver, options=options) as container:
        stream, bad = _stream(container, kind, device), 0
        for packet in container.demux(stream):
            try:
                frames = packet.decode() if packet.size else []  # an empty one would end the decoder
            except av.InvalidDataError:
                frames = []
            bad = 0 if frames else bad + 1
            if bad > _BAD_FRAMES_IN_A_ROW:
                raise SourceError(f"cannot read {device}: it sends only damaged frames")
            for frame in frames:
                yield frame, stream
    raise SourceError(f"cannot read {device}: it stopped sending, and may have been unplugged")


def video_frames(frames: Iterator[tuple[Any, Any]], grey: bool, fps: float, live: bool) -> Capture:
    """A live frame is timed by its arrival, and any other from the start of its recording."""
    start, time = None, 0.0
    for index, (frame, stream) in enumerate(frames):
        rate = float(stream.average_rate or stream.guessed_rate or fps)
        start = frame.time if start is None else start
        if live:
            time = clock()
        elif frame.time is not None and frame.time - start > time:
            time = frame.time - start
        elif index:  # a bare stream has no stamps, and joined recordings start theirs again
            time += 1 / rate
        yield _pixels(frame, grey, time)._replace(rate=rate)


def _pixels(frame: Any, grey: bool, time: float) -> Captured:
    turns = round(frame.rotation / 90)
    if frame.format.name == "yuyv422" and frame.colorspace in _BT601 and not (grey or turns):
        (plane,) = frame.planes
        rows = np.frombuffer(plane, np.uint8)[: frame.height * plane.line_size].reshape(frame.height, -1)
        # A copy, since the driver wants its buffer back.
        pairs = rows[:, : (frame.width + 1) // 2 * 4].reshape(frame.height, -1, 2).copy()
        convert = partial(yuyv_to_rgb, width=frame.width, full_range=frame.color_range == _FULL_RANGE)
        return Captured(time, pairs, convert)
    layout = "rgb24" if not grey else "gray16le" if frame.format.components[0].bits > 8 else "gray"
    return Captured(time, np.rot90(frame.to_ndarray(format=layout), turns).copy())
