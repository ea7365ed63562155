"""Shares a stencil's rows out among a CPU's workgroups, a strip of them to each."""

from __future__ import annotations

import math
from dataclasses import dataclass

from masago.device import PAGE_BYTES, Target
from masago.schedule.blocking import even_share
from masago.schedule.tiling import SERIAL_TERMS, Tiling, Traits, ceil_div

_LEAST_SIZE = 1 << 14  # a smaller grid would not repay the time that the longer code takes to compile
_LEAST_ROWS = 8
_BAND_COST = 100  # additions; more would make the code too long
_BAND_REGISTERS = 4
# In vectors, for a light stencil and a heavy one, in which it costs less that each lane finds its place.
_SHORT_ROWS, _JOINED_COST = (5, 8), 30
_STRIP_COST = 1 << 18


@dataclass(frozen=True)
class StripTiling(Tiling):
    joins_rows: bool = False  # whether they are better taken end to end, if they can be


def _band_rows(tiling: Tiling, traits: Traits, target: Target) -> int:
    """How many go together, and share their loads."""
    itemsize = traits.itemsizes[1]
    # A processor fetches ahead from memory only if each page is gone through in order.
    is_cached = math.prod(tiling.extents) * itemsize <= target.cache_bytes
    if traits.cost > _BAND_COST or not (is_cached or tiling.extents[2] * itemsize >= PAGE_BYTES):
        return 1
    return max(_BAND_REGISTERS * 4 * target.subgroup // (tiling.lanes * itemsize), 1)


def in_strips(tiling: Tiling, traits: Traits, target: Target, rounds: bool = False) -> Tiling:
    """Any but a large stencil keeps its tiling. `rounds` is whether it adds up terms with a growing error."""
    (depth, height, width), lanes = tiling.extents, tiling.lanes
    if (
        not (target.lockstep and traits.shifted and tiling.workgroup == tiling.stretch == lanes)
        or (traits.loops or traits.transposed or traits.gathers_rows)
        or (height < _LEAST_ROWS or width < 2 * lanes or math.prod(tiling.extents) < _LEAST_SIZE)
    ):
        return tiling
    joins_rows = width <= lanes * _SHORT_ROWS[traits.cost >= _JOINED_COST]
    rows = 1 if joins_rows else _band_rows(tiling, traits, target)
    trips = SERIAL_TERMS if rounds else max(_STRIP_COST // (lanes * rows * traits.cost), 1)
    bands, columns = ceil_div(height, rows), ceil_div(width, lanes)
    most = min(trips // columns, depth * bands // (4 * target.cores))
    return StripTiling(
        tiling.extents,
        lanes,
        rows=rows,
        row_trips=even_share(bands, max(most, 1)),
        column_trips=trips if rounds else max(trips, *_SHORT_ROWS),
        joins_rows=joins_rows,
    )
