"""Stores the totals and probes of a loop's steps as those go by, so that no step is kept for them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from masago.graph import Update
from masago.schedule.reads import SLIVER
from masago.schedule.shifts import is_alike

if TYPE_CHECKING:
    from masago.schedule.fusion import Fusion

_GATHERED_STEPS = 3  # fewer are usual in one step of a scheme


def store_as_steps_go(fusion: Fusion) -> None:
    """A total over the steps of a loop is taken as they go, or it would keep every one of them."""
    depths = [0] * len(fusion.graph)  # how many stored nodes lie on the longest path to an input
    gathered: list[frozenset[int]] = []  # the depths of those that a node reads at its own index
    for place in range(len(fusion.graph)):
        found: frozenset[int] = frozenset()
        for operand, step, *_ in fusion.reads[place]:
            depths[place] = max(depths[place], depths[operand])
            if step is None:
                found |= {depths[operand]} - {0} if fusion.in_memory(operand) else gathered[operand]
        gathered.append(found)
        if len(found) >= _GATHERED_STEPS:
            fusion.store(place, "it gathers the results of several steps")
        # What is stored beside its latest source is no deeper than that.
        depths[place] += place in fusion.stored and len(found) < _GATHERED_STEPS
    _store_probes(fusion, depths)
    _store_shifted_totals(fusion, depths)


def _store_probes(fusion: Fusion, depths: Sequence[int]) -> None:
    """So is a small part of each step, such as a point or a row, if the parts come together later."""
    probes: list[set[tuple[int, int]]] = []  # under each node, those that take a part, and of what
    for place in range(len(fusion.graph)):
        found: set[tuple[int, int]] = set()
        for operand, *_ in fusion.reads[place]:
            found |= {(place, operand)} if operand in fusion.stored else probes[operand]
        probes.append({(probe, x) for probe, x in found if _holds_little_of(fusion, place, x)})
    wanted: set[tuple[int, int]] = set()
    for found in probes:
        if len({depths[source] for _, source in found}) >= _GATHERED_STEPS:
            wanted |= found
    for probe, _ in wanted:
        fusion.store(probe, "it takes a small part of a step, which then need not be kept")


def _store_shifted_totals(fusion: Fusion, depths: Sequence[int]) -> None:
    """And a total of slices or differences of the steps, if it has more than a scheme's step would."""
    gathered: list[int] = []  # bit sets of depths
    joins: set[int] = set()  # where one more is added
    for place, reads_of_place in enumerate(fusion.reads):
        parts = [
            1 << depths[x] & ~1 if fusion.in_memory(x) else gathered[x]
            for x, *_ in reads_of_place
            if not _holds_little_of(fusion, place, x)
        ]
        gathered.append(reduce(or_, parts, 0))
        if parts and gathered[place] not in parts:
            joins.add(place)
    totals = {place for place, bits in enumerate(gathered) if bits.bit_count() > _GATHERED_STEPS}
    for place in reversed(range(len(fusion.graph))):
        if place in totals:
            totals.update(x for x, *_ in fusion.reads[place] if not fusion.in_memory(x))
            if place in joins:
                fusion.store(place, "it gathers the results of several steps")


def _holds_little_of(fusion: Fusion, place: int, source: int) -> bool:
    own, other = fusion.graph[place].operation, fusion.graph[source].operation
    # A table of the parts may be of any size. A field's own boundary rows are not such parts.
    is_table = isinstance(own, Update) and own.region.is_small_part and not is_alike(own.shape, other.shape)
    return is_table or fusion.trips(place) <= SLIVER * other.size
