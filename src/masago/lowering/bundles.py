"""One launch for several kernels, each of which gets a run of its workgroups."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_

from masago import ir
from masago.device import Target
from masago.graph import Shape
from masago.ir.dtypes import INT32, DType
from masago.lowering.draft import Draft, Lowered, NodeNumber
from masago.schedule.blocking import round_up
from masago.schedule.products import VECTOR


def lower_bundle(members: Sequence[tuple[Shape, Lowered]], target: Target) -> Lowered:
    """Each kernel comes with the place in the bundle's graph of each entry of its own."""
    draft = Draft(target)
    draft.is_brief = True
    (workgroup,) = {lowered.kernel.workgroup for _, lowered in members}
    # The longest go first, so that the others fill in around them.
    members = sorted(members, key=lambda member: -member[1].work // math.prod(member[1].groups))
    lengths = reduce(or_, (_shared_layout(lowered.kernel)[1] for _, lowered in members))
    shared = {dtype: ir.Memory(dtype, length) for dtype, length in lengths.items()}

    def choose(number: ir.Value, members: Sequence[tuple[Shape, Lowered]]) -> None:
        (places, lowered), *others = members
        count = draft.size(math.prod(lowered.groups))
        own = partial(_Member(draft, places, lowered, shared).run, number)
        ir.branch(number < count, own, lambda: choose(number - count, others)) if others else own()

    total = sum(math.prod(lowered.groups) for _, lowered in members)
    work = sum(lowered.work for _, lowered in members)
    return draft.finish(workgroup, (total, 1, 1), work, lambda group: choose(group[0], members))


def _shared_layout(kernel: ir.Kernel) -> tuple[dict[ir.Memory, int], Counter[DType]]:
    """Where each of its shared arrays starts in the bundle's one of that dtype, and how much it takes."""
    starts, lengths = {}, Counter[DType]()
    for memory in kernel.shared:
        starts[memory] = round_up(lengths[memory.dtype], VECTOR)
        lengths[memory.dtype] = starts[memory] + (memory.shared_length or 0)
    return starts, lengths


class _Member(ir.Rewriter):
    """Emits a kernel with the bundle's arguments."""

    def __init__(
        self, draft: Draft, places: Shape, lowered: Lowered, shared: Mapping[DType, ir.Memory]
    ) -> None:
        super().__init__()
        self.draft, self.lowered = draft, lowered
        self.memories = {
            memory: draft.memory(slot._replace(number=places[slot.number]), memory.dtype)
            for memory, slot in zip(lowered.kernel.buffers, lowered.slots, strict=True)
        }
        self.starts = _shared_layout(lowered.kernel)[0]
        self.memories |= {memory: shared[memory.dtype] for memory in self.starts}
        for value, source in zip(lowered.kernel.scalars, lowered.scalars, strict=True):
            renamed = (
                source._replace(entry=places[source.entry]) if isinstance(source, NodeNumber) else source
            )
            self.values[value] = draft.scalar(renamed, value.dtype)

    def run(self, number: ir.Value) -> None:
        indexer, groups = self.draft.indexer, self.lowered.groups
        last = math.prod(groups) - 1
        coordinates = indexer.coordinates(indexer.variable(ir.assume(number, 0, last), 0, last), groups[::-1])
        self.group = {
            axis: ir.cast(indexer.bounded(x), INT32) for axis, x in zip("zyx", coordinates, strict=True)
        }
        self.inline(self.lowered.kernel.body)

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if isinstance(instr, ir.ThreadIndex) and instr.which in self.group:
            return [self.group[instr.which]]
        if isinstance(instr, ir.Load | ir.Store) and instr.memory in self.memories:
            args[0] += self.starts.get(instr.memory, 0)
            instr = replace(instr, memory=self.memories[instr.memory])
        return super().rewrite(instr, args)
