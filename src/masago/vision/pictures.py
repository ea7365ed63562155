"""Operations on pictures of (height, width, channels). They fuse with the array code around them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

import masago as mg

# BT.601 in 16.16 fixed point: black's level, and the weights of Y, of V in red, U and V in green, U in blue.
_LIMITED = (16, 76309, 104597, 25675, 53279, 132201)
_FULL = (0, 65536, 91881, 22553, 46802, 116130)
_WORD = 32
_LABEL_STEP = 128  # labels are padded to a multiple of this width, so that a new text seldom needs a new plan


def checked_rgb(image: Any) -> mg.Array:
    picture = mg.asarray(image)
    if picture.ndim != 3 or picture.shape[2] != 3 or picture.dtype != np.uint8:
        raise ValueError(f"a picture is uint8 of (height, width, 3), not {picture.dtype} of {picture.shape}")
    return picture


def yuyv_to_rgb(yuyv: Any, *, width: int | None = None, full_range: bool = False) -> mg.Array:
    """A camera's BT.601 frame, of (height, width, 2) or (height, 2 * width) bytes, as RGB.

    Two pixels share their colour, so an odd `width` has one more that only pads the row.
    """
    frame = mg.asarray(yuyv)
    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (2,)):
        raise ValueError(f"YUYV is uint8 of (height, width, 2), not {frame.dtype} of {frame.shape}")
    height, row = frame.shape[0], frame.shape[1] * (frame.ndim - 1)
    if row % 4 or not (width is None or 0 <= row // 2 - width <= 1):
        raise ValueError(f"a row of YUYV has 4 bytes for each 2 pixels, and these have {row}")
    black, luma, red_v, green_u, green_v, blue_u = _FULL if full_range else _LIMITED

    rows, columns = frame.reshape(height, row), row // 2 if width is None else width

    def channel(line: int, place: int) -> Any:
        x, colour = place // 3, place % 3
        y = np.int32(rows[line, 2 * x]) - black
        u, v = np.int32(rows[line, x // 2 * 4 + 1]) - 128, np.int32(rows[line, x // 2 * 4 + 3]) - 128
        red, green, blue = v * red_v, -u * green_u - v * green_v, u * blue_u
        tint = red if colour == 0 else green if colour == 1 else blue
        return np.uint8(np.clip((y * luma + tint + 32768) >> 16, 0, 255))

    # A row of bytes is one axis, since a last one of 3 would leave a CPU's vectors nearly empty.
    rgb: mg.Array = mg.fromfunction(channel, (height, 3 * columns))
    return rgb.reshape(height, columns, 3)


def crop(image: Any, x: float, y: float, w: float, h: float) -> mg.Array:
    """A view of the part of the rectangle that lies in the picture."""
    picture = mg.asarray(image)
    if picture.ndim < 2 or w < 0 or h < 0:
        raise ValueError(f"cannot crop {w} by {h} pixels from an array of {picture.shape}")
    left, top, right, bottom = [max(round(edge), 0) for edge in (x, y, x + w, y + h)]
    return picture[top:bottom, left:right]


def split_channels(image: Any) -> tuple[mg.Array, ...]:
    """A 2-D view of each channel."""
    picture = mg.asarray(image)
    if picture.ndim != 3:
        raise ValueError(f"a picture with channels is (height, width, channels), not {picture.shape}")
    return tuple([picture[:, :, index] for index in range(picture.shape[2])])


def draw_rectangles(image: Any, boxes: Any, colour: Any = (0, 255, 0), thickness: int | None = 2) -> mg.Array:
    """The picture with outlines inside the boxes, or filled if `thickness` is None.

    `boxes` are faces, or (x, y, w, h), or an array with those as its first columns.
    """
    picture, ink, table = checked_rgb(image), _ink(colour), _box_table(boxes)
    if thickness is not None and thickness < 1:
        raise ValueError(f"a line is at least 1 pixel thick, not {thickness}")
    height, width, _ = picture.shape
    inset = height + width if thickness is None else thickness
    # A bit for each box says whether it spans a row or a column, so a pixel tests 32 boxes at once.
    rows, edge_rows = _spans(table[:, :, 1], table[:, :, 3], height, inset)
    columns, edge_columns = _spans(table[:, :, 0], table[:, :, 2], width, inset)
    hits = (rows[:, :, None] & edge_columns[:, None]) | (edge_rows[:, :, None] & columns[:, None])
    drawn: mg.Array = mg.where((hits != 0).any(axis=0)[:, :, None], ink, picture)
    return drawn


def _box_table(boxes: Any) -> mg.Array:
    """Groups of 32 boxes. Empty ones fill the last, so that a new count seldom needs a new plan."""
    if isinstance(boxes, (mg.Array, np.ndarray)):
        table = mg.asarray(boxes, np.float32)
    else:
        rows = [(box.x, box.y, box.w, box.h) if hasattr(box, "w") else box for box in boxes]
        if any(np.ndim(row) != 1 or len(row) < 4 for row in rows):
            raise ValueError("boxes is a list of faces, or of (x, y, w, h)")
        rows = [tuple(row[:4]) for row in rows] + [(0, 0, 0, 0)] * (-len(rows) % _WORD if rows else _WORD)
        table = mg.asarray(np.array(rows, np.float32))
    if table.ndim != 2 or table.shape[1] < 4:
        raise ValueError(f"boxes have a row of x, y, w and h each, and these are {table.shape}")
    return mg.pad(table[:, :4], ((0, -table.shape[0] % _WORD), (0, 0))).reshape(-1, _WORD, 4)


def _spans(starts: mg.Array, extents: mg.Array, length: int, inset: int) -> tuple[mg.Array, mg.Array]:
    """For each group and each place along an axis, the bits of the boxes that span it, and of their edges."""
    place = mg.arange(length, dtype=np.float32)[:, None]
    first, end = mg.rint(starts)[:, None], mg.rint(starts + extents)[:, None]
    inside = (place >= first) & (place < end)
    edge = inside & ((place < first + inset) | (place >= end - inset))
    bits = np.uint32(1) << mg.arange(_WORD, dtype=np.uint32)
    return (inside * bits).sum(axis=-1, dtype=np.uint32), (edge * bits).sum(axis=-1, dtype=np.uint32)


def draw_text(
    image: Any, text: str, x: float, y: float, colour: Any = (255, 255, 255), size: int = 16, shade: float = 0
) -> mg.Array:
    """The picture with text whose top left is at (x, y). `shade`, from 0 to 1, darkens what is behind it."""
    picture, ink = checked_rgb(image), _ink(colour)
    if size < 1 or not 0 <= shade <= 1:
        raise ValueError(f"text needs a size of 1 or more and a shade from 0 to 1, not {size} and {shade}")
    mask, width = _lettering(str(text), size)
    height, left, top, kept = len(mask), round(x), round(y), 255 - round(255 * shade)

    def lettered(value: int, tint: int, index: tuple[int, int, int]) -> Any:
        row, column = index[0] - top, index[1] - left
        if not (0 <= row < height and 0 <= column < width):
            return np.uint8(value)
        cover = int(mask[row, column])
        return np.uint8((np.int32(value * kept) // 255 * np.int32(255 - cover) + tint * cover + 127) // 255)

    drawn: mg.Array = mg.map(lettered, picture, ink, index=True)
    return drawn


@lru_cache(maxsize=64)
def _lettering(text: str, size: int) -> tuple[NDArray[np.uint8], int]:
    """How much of each pixel the text covers, and its width with a margin."""
    from PIL import Image, ImageDraw

    margin, font = size // 4, _font(size)
    _, _, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((margin, 0), text, font)
    width, height = int(right) + margin, max(int(bottom), sum(font.getmetrics()))
    mask = Image.new("L", (width + _LABEL_STEP - width % _LABEL_STEP, height))
    ImageDraw.Draw(mask).text((margin, 0), text, 255, font)
    return np.asarray(mask), width


@lru_cache(maxsize=8)
def _font(size: int) -> Any:
    from PIL import ImageFont

    return ImageFont.load_default(size)


def _ink(colour: Any) -> mg.Array:
    if isinstance(colour, str) or len(colour) != 3 or not all(0 <= level <= 255 for level in colour):
        raise ValueError(f"a colour is (red, green, blue), each from 0 to 255, not {colour}")
    return mg.asarray(np.array(colour, np.uint8))
