"""Merges kernels that read each other at fixed offsets into pipelines, as deep as the cost model likes.

A time step is such a kernel, so this is also what fuses the steps of a loop.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from masago.device import Target
from masago.graph import Call, Graph
from masago.schedule import register_tiles, scratch_tiles
from masago.schedule.blocking import Blocking
from masago.schedule.combining import Combiner
from masago.schedule.costs import plain_seconds
from masago.schedule.pipelines import Pipeline, step_formulas
from masago.schedule.reads import may_fail
from masago.schedule.shifts import formulas_of, is_alike, squeezed
from masago.schedule.stages import Body, Stage

# They divide the number of steps that a plain loop hands over at a time, so it repeats one kernel.
_DEPTHS = (2, 3, 4, 6, 8, 12, 24)
_WORTH_FUSING = 0.9  # of the time that the separate kernels take
_LEAST_SAVING = 4e-7  # seconds a step; less would never repay the compiler's time
_WORTH_IT = 0.97  # of the best time so far, for a deeper pipeline: it takes longer to compile
_MOST_TAPPED = 2  # arrays that a pipeline stores only for readers that could have run between its steps

_LEAST_ALONE = 16  # launches; a tile for a lone kernel that is briefer would not repay the compiler's time
_TAPPED = "a kernel that is not tiled reads it between the steps"
_TOO_FAR = "a later kernel reads it at places that no halo can reach"
_UNPROFITABLE = "fusing further would cost more in halos than it saves"


class Blocked(NamedTuple):
    seconds: float
    blocking: Blocking
    pipeline: Pipeline


@lru_cache(maxsize=1024)
def block(body: Body, target: Target) -> Blocked | None:
    """The quickest way to run a pipeline, if the target has room for any."""
    pipeline = Pipeline(body)
    if not pipeline.is_possible:
        return None
    options = (scratch_tiles if target.lockstep else register_tiles).options(pipeline, target)
    best = min(options, key=lambda option: option[0], default=None)
    return best and Blocked(best[0], best[1], pipeline)


def _refusal(body: Body) -> str | None:
    """Why a kernel cannot be a step of any pipeline."""
    operations = [entry.operation for entry in body.graph]
    if body.reductions:
        return "a reduction is not tiled with the kernels beside it"
    if body.collective:
        return "a scan or a sort is not tiled with the kernels beside it"
    if body.in_place or not body.outputs or operations[body.outputs[0]].size == 1:
        return ""
    if any(map(may_fail, operations)):
        return "a function that can raise is not computed in halos"
    if any(isinstance(x, Call) and x.function.has_loop for x in operations):
        return "a function with a loop is not computed in halos"
    return None if formulas_of(body.graph, body.outputs) else "its window is too large for a halo"


def _far_reads(stage: Stage) -> set[int]:
    formulas = step_formulas(stage)
    reshaped = (
        place
        for place, shape in (fetch.field for fetch in formulas.fetches)
        if shape != squeezed(formulas.graph[place].operation.shape)
    )
    return {stage.places[local] for local in (*formulas.far, *reshaped)}


def _has_costly_loads(pipeline: Pipeline, target: Target) -> bool:
    """Whether it reads many rows for each of its own, or in two dimensions rows that are not aligned."""
    *across, _ = pipeline.reach
    widths = (pipeline.extents_of(x.shape)[-1] * pipeline.itemsize(x) for x in pipeline.fields)
    is_ragged = any(nbytes % target.vector_bytes for nbytes in widths)
    return max(across, default=0) > 1 or (len(across) == 1 and is_ragged and any(pipeline.reach))


class Merger(Combiner):
    def __init__(self, graph: Graph, outputs: Collection[int], target: Target) -> None:
        super().__init__(graph, outputs, target)
        self.reasons: dict[int, str] = {}  # for a stored node, why its readers are in another kernel
        self._waits: dict[int, int] = {}  # for the id of a kernel's places, how much of the run it needs

    def choose(self, stages: Sequence[Stage]) -> tuple[list[Stage], Stage] | None:
        found = self._best(self._run(stages)) if self._feeds(stages[0]) else None
        return found or self._alone(stages[0])

    def _alone(self, stage: Stage) -> tuple[list[Stage], Stage] | None:
        """A pipeline of one step, where a GPU's plain kernel would be bound by its loads."""
        target = self.target
        if target.lockstep or not target.shuffles or stage.body.reductions:
            return None
        if plain_seconds(stage.body, target) < _LEAST_ALONE * target.launch_seconds:
            return None
        if _refusal(stage.body) is not None or step_formulas(stage).far or _far_reads(stage):
            return None
        merged = self.combined([stage], "steps")
        blocked = block(merged.body, target) if self.fits(merged) else None
        return ([stage], merged) if blocked and _has_costly_loads(blocked.pipeline, target) else None

    def _feeds(self, stage: Stage) -> bool:
        return any(place in self.readers for place in stage.outputs)

    def _run(self, stages: Sequence[Stage]) -> Iterator[tuple[Stage, int]]:
        """The stages that may join the first, and the depth of each. The others can wait until after them."""
        depths: dict[int, int] = {}
        waiting: dict[int, int] = {}
        self._waits = {}
        for stage in stages:
            sources = [place for place in stage.inputs if place in depths]
            needed = max((depths.get(place) or waiting.get(place, 0) for place in stage.inputs), default=0)
            reason = "" if waiting.keys() & stage.inputs else _refusal(stage.body)
            if reason is None and depths:
                if not is_alike(step_formulas(stage).shape, step_formulas(stages[0]).shape):
                    reason = "a later kernel of another shape reads it"
                elif _far_reads(stage).intersection(sources):
                    reason = _TOO_FAR
            if reason is None:
                self.reasons |= dict.fromkeys(sources, _UNPROFITABLE)
                depths |= dict.fromkeys(stage.outputs, needed + 1)
                yield stage, needed + 1
                continue
            waiting |= dict.fromkeys(stage.outputs, needed)
            self._waits[id(stage.places)] = needed
            if reason:
                self.reasons |= dict.fromkeys(sources if depths else stage.outputs, reason)
            if not depths:
                return

    def _best(self, run: Iterator[tuple[Stage, int]]) -> tuple[list[Stage], Stage] | None:
        """The start of the run that saves the greatest share of its time, and its pipeline."""
        found = list(run)
        deepest = max((depth for _, depth in found), default=0)
        # The steps of a loop come in any number, and each depth would be another kernel to compile.
        whole = deepest if len({stage.body for stage, _ in found}) == len(found) else 0
        best, least, misses = None, _WORTH_FUSING, 0
        for depth in sorted(x for x in {*_DEPTHS, whole} if 1 < x <= min(deepest, _DEPTHS[-1])):
            steps = [stage for stage, own in found if own <= depth]
            merged = self.combined(steps, "steps")
            if len(tapped := self._tapped(merged, steps, depth)) > (_MOST_TAPPED if whole else 0):
                self.reasons |= dict.fromkeys(tapped, _TAPPED)
                break
            blocked = block(merged.body, self.target) if self.fits(merged) else None
            if blocked is None:
                break
            apart = sum(plain_seconds(step.body, self.target) for step in steps)
            share = (blocked.seconds + _LEAST_SAVING * len(steps)) / apart
            # What is left over would need a kernel of its own.
            bar = min(least / _WORTH_IT**4, _WORTH_FUSING) if depth == whole else least * _WORTH_IT
            if share < bar:
                best, least, misses = (steps, merged), share, 0
            elif (misses := misses + 1) == 3:
                break
        return best

    def _tapped(self, merged: Stage, steps: Sequence[Stage], depth: int) -> list[int]:
        """What it stores that would be dead before its last step, as a step is once a probe has read it."""
        waits = self._waits | {id(step.places): 0 for step in steps}
        return [
            place
            for place in merged.outputs
            if place not in self.outputs
            and all(waits.get(id(reader), depth) < depth for reader in self.readers[place])
        ]
