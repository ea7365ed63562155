"""Handwritten digits: MNIST's IDX files, their download, and pictures made to look like them."""

from __future__ import annotations

import gzip
import math
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from masago.array.files import read_elements
from masago.downloads import fetch

SIDE, CLASSES = 28, 10
MIRROR = "https://storage.googleapis.com/cvdf-datasets/mnist/"
SHA256 = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
_BOX = 20  # MNIST's digits were scaled to fit a square of this side, and then centred by their mass


class Digits(NamedTuple):
    images: Any  # a row of 784 bytes for each, with 0 for the paper
    labels: Any


def read_idx(path: Path, ndim: int) -> NDArray[Any]:
    """Bytes on so many axes. The contents say whether they are gzipped: a browser may keep the suffix."""
    with path.open("rb") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            if (magic := stream.read(4)) != bytes([0, 0, 8, ndim]):
                cause = f"it starts with {magic!r}" if magic else "it is empty"
                raise ValueError(
                    f"{path} is not an IDX file of {'labels' if ndim == 1 else 'images'}: {cause}"
                )
            shape = read_elements(stream, f"the header of {path}", ">u4", ndim).tolist()
            data = read_elements(stream, str(path), np.uint8, math.prod(shape))
            if stream.read(1):  # gzip tests its checksum only at the end
                raise ValueError(f"{path} is damaged: it has more data than its header says")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is a truncated or damaged gzip file: {error}") from None
    return data.reshape(shape)


def _found(folder: Path, name: str) -> Path:
    names = [stem + suffix for stem in (name, name.replace("-idx", ".idx")) for suffix in ("", ".gz")]
    for place in (folder, folder / "mnist"):
        for each in names:
            if (place / each).is_file():
                return place / each
    raise ValueError(
        f"{folder} has neither {name} nor {name}.gz" if folder.is_dir() else f"{folder} is no folder"
    )


def _downloaded(mirror: str, name: str) -> Path:
    url = f"{mirror.rstrip('/')}/{name}.gz"
    return fetch(url, SHA256[f"{name}.gz"], "mnist", "Name a folder of MNIST's files with --data.")


def read_digits(part: str, folder: Path | None, mirror: str = MIRROR) -> Digits:
    """The part "train" or "t10k", from a folder, or else from the cache of downloads."""
    names = f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"
    of_images, of_labels = (_found(folder, name) if folder else _downloaded(mirror, name) for name in names)
    images, labels = read_idx(of_images, 3), read_idx(of_labels, 1)
    if images.shape[1:] != (SIDE, SIDE) or not len(images):
        raise ValueError(f"{of_images} must have images of {SIDE} by {SIDE}, but its shape is {images.shape}")
    if len(images) != len(labels):
        raise ValueError(f"{of_images} has {len(images)} images, but {of_labels} has {len(labels)} labels")
    if labels.max() >= CLASSES:
        raise ValueError(f"{of_labels} has the label {labels.max()}, which is no digit")
    return Digits(images.reshape(len(images), -1), labels)


def _brightness(path: Path) -> NDArray[Any]:
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened) or opened
            if not picture.has_transparency_data:
                return np.asarray(picture.convert("F"))
            grey, opacity = np.moveaxis(np.asarray(picture.convert("RGBA").convert("LA"), np.float32), -1, 0)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {path} as a picture: {error}") from None
    paper = 0 if (grey * opacity).sum() > 128 * opacity.sum() else 255  # unlike the strokes
    return np.asarray(paper + (grey - paper) * opacity / 255)


def read_picture(path: Path) -> NDArray[Any]:
    """One digit, light or dark and of any size, as a row like MNIST's."""
    grey = _brightness(path)
    ink = abs(grey - np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])))
    if not ink.max() > 0:
        raise ValueError(f"{path} is blank")
    ink = np.where(ink > 0.2 * ink.max(), ink, 0)  # paper is never quite even
    strokes = Image.fromarray(ink.astype(np.float32))
    strokes = strokes.crop(strokes.getbbox())
    width, height = (max(round(extent * _BOX / max(strokes.size)), 1) for extent in strokes.size)
    small = np.asarray(strokes.resize((width, height), Image.Resampling.BILINEAR))
    top, left = (
        int(np.clip(round(SIDE / 2 - np.average(places, weights=small)), 0, SIDE - extent))
        for places, extent in zip(np.indices(small.shape), small.shape, strict=True)
    )
    digit = np.zeros((SIDE, SIDE), np.uint8)
    digit[top : top + height, left : left + width] = np.rint(small * (255 / small.max()))
    return digit.ravel()
