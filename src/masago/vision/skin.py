"""Skin by its colour: a mask, the cells that it fills, and their connected regions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import masago as mg
from masago.vision.frames import cell_means, colours, uploaded


class Region(NamedTuple):
    """A box in pixels, and the number of cells of skin in it."""

    x: int
    y: int
    w: int
    h: int
    cells: int


class Skin(NamedTuple):
    mask: mg.Array  # a bool for each pixel
    cells: mg.Array  # a bool for each cell
    regions: list[Region]  # largest first; their number is a rough count of faces


class SkinDetector:
    """A pixel is skin if its Cb and Cr, as in JPEG, are in these ranges, ends included.

    A square of `cell` pixels a side is skin if at least `fill` of it is. Cells that share a side are one
    region, which counts if it has `min_cells`.
    """

    def __init__(
        self,
        cb: tuple[int, int] = (77, 127),
        cr: tuple[int, int] = (133, 173),
        cell: int = 8,
        fill: float = 0.5,
        min_cells: int = 6,
        device: str | None = None,
    ) -> None:
        for name, ends in (("cb", cb), ("cr", cr)):
            if len(ends) != 2 or not 0 <= ends[0] <= ends[1] <= 255:
                raise ValueError(f"{name} is a low and a high end from 0 to 255, not {ends}")
        if cell < 1:
            raise ValueError(f"a cell is at least 1 pixel a side, not {cell}")
        if not 0 < fill <= 1:
            raise ValueError(f"fill is a share above 0 and up to 1, not {fill}")
        self.cb, self.cr, self.cell, self.fill, self.min_cells = cb, cr, cell, fill, min_cells
        self.device = device

    def detect(self, rgb: Any) -> Skin:
        frame = uploaded(rgb, self.device)
        mask, cells, labels = _segment(frame, self.cb, self.cr, self.cell, self.fill)
        return Skin(mask, cells, self._regions(labels.numpy(), *mask.shape))

    def _regions(self, labels: Any, height: int, width: int) -> list[Region]:
        rows, columns = labels.nonzero()
        owners = labels[rows, columns]
        names, sizes = np.unique(owners, return_counts=True)
        regions = []
        for name, size in zip(names.tolist(), sizes.tolist(), strict=True):
            if size >= self.min_cells:
                x, w = self._span(columns[owners == name], width)
                y, h = self._span(rows[owners == name], height)
                regions.append(Region(x, y, w, h, size))
        return sorted(regions, key=lambda region: -region.cells)

    def _span(self, places: Any, length: int) -> tuple[int, int]:
        start = int(places.min()) * self.cell
        return start, min((int(places.max()) + 1) * self.cell, length) - start


@mg.jit
def _segment(frame: Any, cb: Any, cr: Any, side: int, fill: float) -> tuple[Any, Any, Any]:
    def is_skin(red: int, green: int, blue: int) -> Any:
        # In integers with 16 bits of fraction, so that every device draws the same line.
        blueness = (-11059 * red - 21709 * green + 32768 * blue + 8421375) >> 16
        redness = (32768 * red - 27439 * green - 5329 * blue + 8421375) >> 16
        return cb[0] <= blueness <= cb[1] and cr[0] <= redness <= cr[1]

    pixels = colours(frame)
    mask = mg.map(is_skin, pixels[:, :, 0], pixels[:, :, 1], pixels[:, :, 2])
    cells = cell_means(mask[:, :, None], side)[:, :, 0] >= fill
    return mask, cells, _labels(cells)


def _labels(cells: Any) -> Any:
    """For each cell of a region, the place of its last cell, counted from 1. Any other has 0."""
    labels = mg.where(cells, mg.arange(1, cells.size + 1, dtype=mg.int32).reshape(cells.shape), 0)
    while True:
        spread = labels.stencil(_greatest_neighbour)
        # Taking the label of the cell that a label names doubles the distance that it has come.
        spread = mg.where(cells, mg.take(spread, spread - 1, mode="clip"), 0)
        if (spread == labels).all():
            return labels
        labels = spread


def _greatest_neighbour(v: Any) -> Any:
    return max(v[0, 0], v[-1, 0], v[1, 0], v[0, -1], v[0, 1]) if v[0, 0] else v[0, 0]
