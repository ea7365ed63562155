"""`mg.explain()`: the plan for some arrays, in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from masago.device import Device
from masago.graph import Node
from masago.lowering import Lowered
from masago.runtime import kernels, stages
from masago.runtime.evaluation import prepare, structure_of
from masago.runtime.lock import lock
from masago.runtime.profiling import describe_lines, position


@dataclass(frozen=True)
class KernelPlan:
    description: str
    device: Device
    lowered: stages.Pass = field(repr=False)

    @property
    def source(self) -> str:
        """The code that the device's compiler gets, or the arguments of its BLAS."""
        if not isinstance(self.lowered, Lowered):
            return repr(self.lowered.gemm)
        return kernels.source(self.lowered, self.device.compiler)


@dataclass(frozen=True)
class Explanation:
    kernels: list[KernelPlan]

    def __repr__(self) -> str:
        lines = [f"{len(self.kernels)} kernel{'s' * (len(self.kernels) != 1)}"]
        lines += [f"{n}. on {x.device.name}: {x.description}" for n, x in enumerate(self.kernels, start=1)]
        return "\n".join(lines)


def plan_kernels(roots: Sequence[Node], named: Device | None) -> list[KernelPlan]:
    with lock:
        roots = [root for root in roots if root.buffer is None]
        if not roots:
            return []
        nodes, structure = prepare(roots, named)
        device = structure.device
        asked_for, bare = structure_of(roots, device)
    reasons = dict.fromkeys(nodes, "it is still in use, and worth keeping")
    reasons |= {nodes[x]: why for x, why in structure.schedule.reasons.items() if x not in structure.outputs}
    reasons |= {asked_for[x]: why for x, why in bare.schedule.reasons.items()}
    found = []
    for stage in structure.schedule.stages:
        count = len(stage.computed)
        lines = describe_lines(nodes[x].origin for x in stage.computed)
        work = f"{count} operation{'s' * (count != 1)} from {lines}"
        if stage.body.gemm:
            work += ", as a call to the device's BLAS"
        elif steps := len(stage.body.steps):
            work += f", as {steps} steps in tiles" if steps > 1 else ", in tiles"
        elif stage.body.turns:
            work += f", as {len(stage.body.turns)} steps on each of {stage.body.blocks} blocks of rows"
        elif stage.body.beside:
            work += f", as {len(stage.body.beside)} parts side by side"
        stores = "".join(
            f"\n   stores {nodes[x].operation.dtype}{list(nodes[x].operation.shape)} from "
            f"{position(nodes[x].origin)}, because {reasons[nodes[x]]}"
            for x in stage.outputs
        )
        passes = stages.kernels_of(stage.body, device.compiler.target)[0]
        later = "a further pass of it" if stage.body.collective else "combines partial results"
        for lowered in passes:
            first = work if lowered is passes[0] else later
            found.append(KernelPlan(first + stores * (lowered is passes[-1]), device, lowered))
    return found
