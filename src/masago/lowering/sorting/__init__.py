"""Stable sorts of rows: each kind of target has a radix sort for long ones, and another way for the rest."""

from __future__ import annotations

from masago.device import Target
from masago.lowering.draft import Lowered
from masago.lowering.sorting.digits import sort_by_digits
from masago.lowering.sorting.merges import sort_by_merging
from masago.lowering.sorting.networks import sort_by_network, suits_a_network
from masago.lowering.sorting.records import Records
from masago.lowering.sorting.splits import sort_by_splitting, suits_splitting
from masago.schedule import Body


def lower_sort(body: Body, target: Target) -> tuple[list[Lowered], list[int]]:
    """The passes, and the bytes of each scratch buffer that they use."""
    records = Records(body)
    if not target.lockstep:
        return (sort_by_splitting if suits_splitting(records, target) else sort_by_merging)(records, target)
    return (sort_by_network if suits_a_network(records, target) else sort_by_digits)(records, target)
