"""What the passes share that make one kernel of several."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, Literal

from masago.device import Target
from masago.graph import Graph, is_input
from masago.schedule.reads import may_fail
from masago.schedule.stages import Body, Stage, subgraph

_LOOK_AHEAD = 96  # kernels


def _keeps_its_inputs(body: Body) -> bool:
    """Not if one part loads what an earlier kernel stored, while another computes that for itself."""
    parts = body.steps or body.turns or body.beside
    made = {place for part in parts for place in part.outputs}
    return all(x in made or is_input(body.graph[x].operation) for part in parts for x in part.inputs)


class Combiner(ABC):
    def __init__(self, graph: Graph, outputs: Collection[int], target: Target) -> None:
        self.graph, self.outputs, self.target = graph, outputs, target
        self.readers: dict[int, list[tuple[int, ...]]] = {}  # each by its places

    @abstractmethod
    def choose(self, stages: Sequence[Stage]) -> tuple[list[Stage], Stage] | None:
        """The first stage and some that need none of the others, and the stage that stands for them."""

    def merged(self, stages: Sequence[Stage]) -> list[Stage]:
        for stage in stages:
            for place in stage.inputs:
                self.readers.setdefault(place, []).append(stage.places)
        pending, done = list(stages), []
        while pending:
            parts, whole = self.choose(pending[:_LOOK_AHEAD]) or (pending[:1], pending[0])
            done.append(whole)
            taken = set(map(id, parts))
            pending[:_LOOK_AHEAD] = [stage for stage in pending[:_LOOK_AHEAD] if id(stage) not in taken]
        return done

    def combined(self, parts: Sequence[Stage], role: Literal["steps", "turns", "beside"]) -> Stage:
        """It stores what the parts did, unless only they read it."""
        places = sorted({place for part in parts for place in part.places})
        graph, local = subgraph(self.graph, places, {place for part in parts for place in part.computed})
        own = {id(part.places) for part in parts}
        outputs = (
            local[place]
            for part in parts
            for place in part.outputs
            if place in self.outputs or any(id(reader) not in own for reader in self.readers[place])
        )
        inner = tuple(Stage(part.body, tuple(local[place] for place in part.places)) for part in parts)
        fields: dict[str, Any] = {role: inner}
        return Stage(Body(graph, tuple(outputs), **fields), tuple(places))

    def fits(self, stage: Stage) -> bool:
        numbers = sum(entry.number_count for entry in stage.body.graph)
        buffers = len(stage.inputs) + len(stage.outputs)
        return (
            buffers < self.target.max_buffers
            and numbers <= self.target.max_scalars // 2
            and _keeps_its_inputs(stage.body)
        )

    @cached_property
    def _risks(self) -> list[int]:
        """For each node, the calls that it depends on and that can fail, as a bit set."""
        found: list[int] = []
        for entry in self.graph:
            found.append(may_fail(entry.operation) << entry.call)
            for operand in entry.operands:
                found[-1] |= found[operand]
        return found

    def shares_risks(self, stage: Stage) -> bool:
        """A failure spoils all that its kernel stores, so they must all depend on it."""
        return len({self._risks[place] for place in stage.outputs}) == 1

    def feeds_scalar_code(self, stage: Stage) -> bool:
        """A loop's control code joins the kernel of a total that it reads, if that is a plain reduction."""
        totals = (stage.places[local] for local in stage.body.epilogue)
        return any(place in self.outputs and self.graph[place].operation.size == 1 for place in totals)
