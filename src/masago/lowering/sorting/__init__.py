"""Stable sorts of rows: by merging on a GPU, and by digits on a CPU."""

from __future__ import annotations

from masago.device import Target
from masago.lowering.draft import Lowered
from masago.lowering.sorting.digits import sort_by_digits
from masago.lowering.sorting.merges import sort_by_merging
from masago.schedule import Body


def lower_sort(body: Body, target: Target) -> tuple[list[Lowered], list[int]]:
    """The passes, and the bytes of each scratch buffer that they use."""
    return (sort_by_digits if target.lockstep else sort_by_merging)(body, target)
