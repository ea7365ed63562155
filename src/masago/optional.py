"""The libraries that only models and some sources and displays need."""

from __future__ import annotations

from importlib import import_module
from typing import Any

_EXTRA = 'run `pip install ".[{}]"` in masago\'s folder'
_NEEDS = {
    "onnx": ("ONNX models and the face detector need the onnx package", _EXTRA.format("onnx")),
    "av": ("Video, sound and V4L2 cameras need PyAV", _EXTRA.format("vision")),
    "pygame": ("A window needs pygame-ce", _EXTRA.format("vision")),
    "picamera2": (
        "A ribbon camera needs Picamera2",
        "run `sudo apt install python3-picamera2`, and make the venv with --system-site-packages",
    ),
}


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        need, remedy = _NEEDS[module]
        raise ImportError(f"{need} ({error}): {remedy}", name=module) from error
