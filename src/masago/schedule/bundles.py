"""Lets brief kernels that do not need each other share the launch of a product, as a step's updates do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from masago.device import Target
from masago.ir.dtypes import DType
from masago.schedule import products
from masago.schedule.combining import Combiner
from masago.schedule.costs import plain_seconds
from masago.schedule.matrices import Matrices
from masago.schedule.reads import may_fail
from masago.schedule.rows import can_take_turns, halvings, turn_seconds
from masago.schedule.stages import Body, Stage

_BRIEF = 12  # launches' time
_GUESTS = 16  # the parts into which the cores are divided
_MOST_MEMBERS = 8
_LOOK_AHEAD = 24  # kernels


class _Member(NamedTuple):
    """A stage as one kernel with the usual workgroup."""

    stage: Stage
    seconds: float
    shared: Counter[DType]  # the bytes of shared memory


def target_for(body: Body, target: Target) -> Target:
    """A guest is tiled for a few cores, so that it leaves the others to the longest kernel."""
    if not body.is_guest:
        return target
    cores = max(target.cores // _GUESTS, 1)
    return target._replace(
        cores=cores, additions_per_second=target.additions_per_second * cores / target.cores
    )


class Bundler(Combiner):
    def choose(self, stages: Sequence[Stage]) -> tuple[list[Stage], Stage] | None:
        stages = stages[:_LOOK_AHEAD]
        if not any(stage.body.product for stage in stages):
            return None
        pending = {place for stage in stages for place in stage.outputs}
        ready = [(x, own) for x in stages if pending.isdisjoint(x.inputs) and (own := self._as_member(x))]
        if len(ready) < 2 or ready[0][0] is not stages[0]:
            return None
        longest = max(member.seconds for _, member in ready)
        taken: list[Stage] = []
        members: list[Stage] = []
        room = products.shared_room(self.target)
        shared: Counter[DType] = Counter()  # a workgroup runs only one member, so they overlay theirs
        for stage, member in ready[:_MOST_MEMBERS]:
            guest = self._as_member(stage._replace(body=stage.body._replace(is_guest=True)))
            member = guest if guest and guest.seconds < longest else member
            whole = self.combined([*members, member.stage], "beside")
            if (shared | member.shared).total() <= room and self.fits(whole) and self.shares_risks(whole):
                taken.append(stage)
                members.append(member.stage)
                shared |= member.shared
        if len(taken) < 2 or taken[0] is not stages[0] or not any(stage.body.product for stage in taken):
            return None
        return taken, self.combined(members, "beside")

    def _as_member(self, stage: Stage) -> _Member | None:
        body, target = stage.body, target_for(stage.body, self.target)
        if (
            not can_take_turns(body)
            or self.feeds_scalar_code(stage)
            or any(may_fail(entry.operation) for entry in body.graph)
        ):
            return None
        member = _Member(stage, plain_seconds(body, target), Counter())
        if body.product and not (matrices := Matrices.computed_in(body)).is_plain_sum:
            tiles = products.tiles_for(matrices, target)
            member.shared[body.product.dtype] = products.shared_bytes(matrices, tiles)
            # One that goes by chunks is long, and needs its registers and its cores to itself.
            return member if tiles.splits == 1 and not tiles.chunk else None
        if body.reductions:
            # On its own it may take several passes, so it becomes the only turn of its blocks.
            size = body.graph[body.reductions[0]].operation.size
            seconds, blocks = min((turn_seconds(body, count, target), count) for count in halvings(size))
            alone = self.combined([stage], "turns")
            alone = alone._replace(body=alone.body._replace(blocks=blocks))
            member = _Member(alone, 2 * target.launch_seconds + seconds, Counter())
        return member if member.seconds <= _BRIEF * target.launch_seconds else None
