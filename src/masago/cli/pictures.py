"""Arrays as PNG files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from masago import atomic

# From cold to hot: black, violet, red, amber and nearly white.
_COLOURS = np.array([(0, 0, 8), (70, 20, 110), (195, 55, 75), (250, 160, 25), (255, 252, 215)])


def save_picture(values: NDArray[Any], path: Path) -> None:
    """Colours a 2-D array of values from 0 up. The square root brings out the small ones."""
    levels = np.sqrt(values / values.max()) * (len(_COLOURS) - 1)
    channels = [np.interp(levels, range(len(_COLOURS)), channel) for channel in _COLOURS.T]
    with atomic.writing(path) as stream:
        Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8)).save(stream, "PNG")
