"""Lets brief kernels that do not need each other share the launch of a product, as a step's updates do."""

from __future__ import annotations

from collections.abc import Sequence

from masago.schedule import products
from masago.schedule.combining import Combiner
from masago.schedule.costs import plain_seconds
from masago.schedule.reads import may_fail
from masago.schedule.rows import can_take_turns, turn_seconds
from masago.schedule.stages import Stage
from masago.schedule.tiling import gpu_threads

_BRIEF = 12  # launches' time
_CROWDING = 1e-3  # of a launch's time, for a further workgroup
_MOST_MEMBERS = 8
_LOOK_AHEAD = 24  # kernels


class Bundler(Combiner):
    def choose(self, stages: Sequence[Stage]) -> tuple[list[Stage], Stage] | None:
        stages = stages[:_LOOK_AHEAD]
        if not any(stage.body.product for stage in stages):
            return None
        pending = {place for stage in stages for place in stage.outputs}
        taken: list[Stage] = []
        members: list[Stage] = []
        room = self.target.max_shared_bytes - 8 * gpu_threads(self.target)
        for stage in stages:
            if found := pending.isdisjoint(stage.inputs) and self._as_member(stage):
                member, nbytes = found
                whole = self.combined([*members, member], "beside")
                if nbytes <= room and self.fits(whole) and self.shares_risks(whole):
                    taken.append(stage)
                    members.append(member)
                    room -= nbytes
            if not taken or len(taken) == _MOST_MEMBERS:
                break
        if len(taken) < 2 or not any(stage.body.product for stage in taken):
            return None
        return taken, self.combined(members, "beside")

    def _as_member(self, stage: Stage) -> tuple[Stage, int] | None:
        """The stage as one kernel with the usual workgroup, and the shared memory that it needs."""
        body, target = stage.body, self.target
        brief = _BRIEF * target.launch_seconds
        if (
            not can_take_turns(body)
            or self.feeds_scalar_code(stage)
            or any(may_fail(entry.operation) for entry in body.graph)
            or plain_seconds(body, target) > brief
        ):
            return None
        if not body.reductions:
            return stage, 0
        if body.product and not (matrices := products.Matrices.computed_in(body)).is_plain_sum:
            tiles = products.tiles_for(matrices, target)
            return (stage, products.shared_bytes(matrices, tiles)) if tiles.splits == 1 else None
        # A reduction on its own may take several passes, so it becomes the only turn of its blocks.
        size = body.graph[body.reductions[0]].operation.size
        counts = (size >> k for k in range((size & -size).bit_length()))
        # Each workgroup keeps one of the product's waiting.
        blocks = min(
            counts, key=lambda n: turn_seconds(body, n, target) + n * _CROWDING * target.launch_seconds
        )
        seconds = turn_seconds(body, blocks, target)
        alone = self.combined([stage], "turns")
        return (alone._replace(body=alone.body._replace(blocks=blocks)), 0) if seconds < brief / 4 else None
