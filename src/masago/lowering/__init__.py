"""From a scheduled graph to kernels: one builder for each pattern, and passes for what a target lacks."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from masago.device import Target
from masago.graph import Scatter, Sort
from masago.lowering.bundles import lower_bundle
from masago.lowering.draft import Lowered, NodeNumber, Size, Slot
from masago.lowering.maps import lower_map
from masago.lowering.products import lower_product
from masago.lowering.reductions import lower_reduction
from masago.lowering.registers import lower_in_registers
from masago.lowering.rows import lower_rows
from masago.lowering.scans import lower_scan
from masago.lowering.scatters import lower_scatter
from masago.lowering.scratch import lower_in_scratch
from masago.lowering.sorting import lower_sort
from masago.schedule import Body
from masago.schedule.bundles import target_for
from masago.schedule.matrices import Matrices
from masago.schedule.merging import block

__all__ = ["Kernels", "Lowered", "NodeNumber", "Size", "Slot", "lower"]


class Kernels(NamedTuple):
    """What does the work of one stage."""

    passes: list[Lowered]
    scratch: list[int]  # the bytes of each buffer that only the passes use


@lru_cache(maxsize=1024)
def lower(body: Body, target: Target) -> Kernels:
    if body.beside:
        members = [(x.places, lower(x.body, target_for(x.body, target)).passes[0]) for x in body.beside]
        return Kernels([lower_bundle(members, target)], [])
    if body.in_place and isinstance(body.graph[body.outputs[0]].operation, Scatter):
        return Kernels(*lower_scatter(body, target))
    if body.turns:
        return Kernels([lower_rows(body, target)], [])
    if body.product and not Matrices.of(body.product).is_plain_sum:
        return Kernels(*lower_product(body, target))
    if body.reductions:
        return Kernels(*lower_reduction(body, target))
    if body.collective:
        return Kernels(*(lower_sort if isinstance(body.collective, Sort) else lower_scan)(body, target))
    if body.steps and (blocked := block(body, target)):
        lower_pipeline = lower_in_scratch if target.lockstep else lower_in_registers
        return Kernels([lower_pipeline(blocked.pipeline, blocked.blocking, target)], [])
    return Kernels([lower_map(body, target)], [])
