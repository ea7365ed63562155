"""Frames from cameras, files, pipes and arrays."""

from __future__ import annotations

import io
import mimetypes
import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import masago as mg
from masago.optional import require
from masago.vision import decoding
from masago.vision.photos import grey_to_rgb, is_photo, photo_frames
from masago.vision.pictures import yuyv_to_rgb
from masago.vision.sources import Capture, Captured, Source, SourceError, clock

_V4L2_FORMATS = {"yuyv": "yuyv422", "mjpeg": "mjpeg", "rgb": "rgb24", "grey": "gray", "grey16": "gray16le"}
_RAW_FORMATS = {"rgb": ("u1", 3), "yuyv": ("u1", 2), "grey": ("u1", 1), "grey16": ("<u2", 1)}
_RAW_SUFFIXES = {".rgb": "rgb", ".raw": "rgb", ".yuyv": "yuyv"}
_CAMERA_SIZE = (640, 480)
_SILENT_SECONDS = 10.0
_FPS = 30.0


class Camera(Source):
    """Frames as `(time, rgb)`, where `rgb` is a uint8 array of (height, width, 3) on `device`.

    `source` is a V4L2 device or its number, "picamera", a video or picture file, "-" or a binary stream, or
    arrays. `size` is (width, height): a wish to a camera, and the layout of raw frames. With `grey`, frames
    are 2-D, and keep a 16-bit sensor's values. Cameras are `live`. If a file is, it plays at its own pace.
    """

    def __init__(
        self,
        source: Any = 0,
        *,
        size: tuple[int, int] | None = None,
        format: str | None = None,
        fps: float | None = None,
        grey: bool = False,
        live: bool | None = None,
        device: str | None = None,
    ) -> None:
        _check_options(size, format, fps)
        if isinstance(source, int) or (isinstance(source, str) and source.isdecimal()):
            source = f"/dev/video{source}"
        named = isinstance(source, str | os.PathLike)
        name = os.fspath(source) if named else "the stream"
        ribbon = re.fullmatch(r"picamera(?::(\d+))?", name)
        is_camera = bool(ribbon) or (named and _is_device(name))
        is_file = named and os.path.isfile(name)
        live = is_camera if live is None else live
        if ribbon:
            capture = _ribbon_frames(int(ribbon[1] or 0), size or _CAMERA_SIZE, fps or _FPS, grey)
        elif is_camera:
            capture = _v4l2_frames(name, size or _CAMERA_SIZE, format, fps, grey)
        elif named or hasattr(source, "read"):
            format = format or _RAW_SUFFIXES.get(Path(name).suffix.lower())
            name = "standard input" if name == "-" else name
            capture = _stored_frames(source, name, size, format, fps or _FPS, grey, live and not is_file)
        else:
            capture = _array_frames(source, fps or _FPS, grey, live)
        timeout = _SILENT_SECONDS if is_camera else None
        super().__init__(capture, name, live=live, device=device, paced=live and is_file, timeout=timeout)
        if self._first is None:
            raise SourceError(f"cannot read {name}: it has no frames")
        self.fps: float = self._first.rate or _FPS


def _check_options(size: Any, format: str | None, fps: float | None) -> None:
    if size is not None and not (
        np.shape(size) == (2,) and all(isinstance(n, int | np.integer) and n > 0 for n in size)
    ):
        raise ValueError(f"size is (width, height) in pixels, not {size!r}")
    if format is not None and format not in _V4L2_FORMATS:
        raise ValueError(f"the format is one of {', '.join(_V4L2_FORMATS)}, not {format!r}")
    if fps is not None and not 0 < fps < np.inf:
        raise ValueError(f"fps must be above 0, not {fps}")


def _is_device(name: str) -> bool:
    return name.startswith(("/dev/video", "/dev/v4l/")) or Path(name).is_char_device()


def _v4l2_frames(
    name: str, size: tuple[int, int], format: str | None, fps: float | None, grey: bool
) -> Capture:
    # A driver takes the nearest size that it has, and FFmpeg another format if this one is refused.
    options = {
        "input_format": _V4L2_FORMATS[format or ("grey16" if grey else "yuyv")],
        "video_size": f"{size[0]}x{size[1]}",
    }
    if fps:
        options["framerate"] = f"{fps:g}"
    return decoding.video_frames(decoding.captured(name, "v4l2", "video", options), grey, _FPS, live=True)


def _ribbon_frames(number: int, size: tuple[int, int], fps: float, grey: bool) -> Capture:
    picamera2 = require("picamera2")
    if number >= len(picamera2.Picamera2.global_camera_info()):
        raise SourceError(f"there is no ribbon camera {number}: check the cable, and `rpicam-hello --list`")
    try:
        with picamera2.Picamera2(number) as camera:
            # libcamera names a word's channels from its top byte, so this one is R, G, B in memory.
            main = {"size": tuple(size), "format": "BGR888"}
            camera.configure(camera.create_video_configuration(main=main, controls={"FrameRate": fps}))
            camera.start()
            while True:
                pixels = camera.capture_array()
                yield Captured(clock(), _converted(pixels, grey), rate=fps)
    except RuntimeError as error:
        raise SourceError(f"cannot read ribbon camera {number}, which may be in use: {error}") from None


def _stored_frames(
    source: Any, name: str, size: Any, format: str | None, fps: float, grey: bool, live: bool
) -> Capture:
    """A file, a pipe or a stream. A `size` says that the frames are raw."""
    if (size and format == "mjpeg") or (format in _RAW_FORMATS and not size):
        raise ValueError(f"raw frames, as from {name}, need a size, and one of {', '.join(_RAW_FORMATS)}")
    if size and not format and (mimetypes.guess_type(name)[0] or "").startswith("video/"):
        raise ValueError(f"{name} is a video, with its own size: give one only for a camera or raw frames")
    with ExitStack() as stack:
        stream = source
        if not hasattr(source, "read"):
            try:
                # Unbuffered, since Python aborts at exit if a thread still holds a buffer's lock.
                stream = io.FileIO(0, closefd=False) if source == "-" else io.FileIO(source)
            except OSError as error:
                raise SourceError(f"cannot read {name}: {error.strerror}") from None
            stack.enter_context(stream)
        path = Path(source) if stream is not source and os.path.isfile(source) else None
        if path and is_photo(path):
            yield from photo_frames(path, grey, fps)
        elif size:
            yield from _raw_frames(stream, name, size, format or "rgb", fps, grey, live)
        else:
            yield from decoding.video_frames(
                decoding.recorded(path or stream, name, "video"), grey, fps, live
            )


def _raw_frames(
    stream: Any, name: str, size: tuple[int, int], format: str, fps: float, grey: bool, live: bool
) -> Capture:
    (width, height), (dtype, channels) = size, _RAW_FORMATS[format]
    shape = (height, width + width % 2 * (format == "yuyv"), channels)
    for index in count():
        pixels = np.empty(shape, dtype)
        space, filled = pixels.data.cast("B"), 0
        while filled < len(space) and (received := stream.readinto(space[filled:])):
            filled += received
        if not filled:
            return
        if filled < len(space):
            raise SourceError(f"{name} ends within frame {index}: are its frames {width}x{height} {format}?")
        time = clock() if live else index / fps
        if format != "yuyv":
            yield Captured(time, _converted(pixels, grey), rate=fps)
        elif grey:
            yield Captured(time, pixels[:, :width, 0], rate=fps)
        else:
            yield Captured(time, pixels, partial(yuyv_to_rgb, width=width), fps)


def _array_frames(frames: Iterable[Any], fps: float, grey: bool, live: bool) -> Capture:
    if isinstance(frames, np.ndarray | mg.Array) and frames.ndim < 4:
        frames = [frames]
    for index, frame in enumerate(frames):
        time, pixels = frame if isinstance(frame, tuple) else (clock() if live else index / fps, frame)
        # A copy, since the caller may fill the same array again while this one waits.
        yield Captured(time, _converted(np.array(pixels), grey), rate=fps)


def _converted(pixels: Any, grey: bool) -> Any:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.size and pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16):
        return pixels if grey else grey_to_rgb(pixels)
    if pixels.size and pixels.shape[2:] in ((3,), (4,)) and pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).convert("L")) if grey else pixels[..., :3]
    raise ValueError(
        "a frame is uint8 of (height, width, 3), or uint8 or uint16 of (height, width), "
        f"not {pixels.dtype} of {pixels.shape}"
    )
