"""Which inputs a schedule could use as its own memory, if nobody wanted them afterwards."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from masago.graph import Entry, Graph, Map, Update, View, is_input
from masago.schedule.lifetimes import Lifetimes
from masago.schedule.reads import may_fail, reads
from masago.schedule.stages import Stage

_REUSED_BYTES = 64 << 10  # below this, holding back Ctrl-C costs more than a buffer is worth
_IN_PLACE_BYTES = 16 << 20  # and below this, compiling a second kernel does


def worth_overwriting(graph: Graph, stages: Sequence[Stage], outputs: Collection[int]) -> list[int]:
    """The inputs that save a copy or a buffer."""
    inputs = [place for place, entry in enumerate(graph) if is_input(entry.operation)]
    stages = with_overwriting(stages, inputs)
    lifetimes = Lifetimes(graph, stages, outputs, inputs)
    for stage in stages:
        lifetimes.begin(stage)
        lifetimes.end(stage)
    written = {lifetimes.buffer_of[place] for stage in stages for place in stage.outputs}
    updated = {stage.updated for stage in stages if stage.body.in_place}
    return [
        place
        for number, place in enumerate(inputs)
        if number in written and (place in updated or graph[place].operation.nbytes >= _REUSED_BYTES)
    ]


def with_overwriting(
    stages: Sequence[Stage], spendable: Collection[int], least_bytes: int = _IN_PLACE_BYTES
) -> tuple[Stage, ...]:
    """The stages, of which each elementwise one writes over a large input that it is the last to read."""
    last_reader = {place: stage for stage in stages for place in stage.inputs}
    found = []
    for stage in stages:
        dying = (x for x in stage.inputs if x in spendable and last_reader[x] is stage)
        old = next((x for x in dying if _can_overwrite(stage, stage.places.index(x), least_bytes)), None)
        found.append(stage if old is None else _as_update(stage, stage.places.index(old)))
    return tuple(found)


def _can_overwrite(stage: Stage, old: int, least_bytes: int) -> bool:
    """Whether each element of the input is read only for the element of the result that takes its place."""
    body = stage.body
    if len(body.outputs) != 1 or body.reductions or body.in_place or body.is_combined:
        return False
    before, after = body.graph[old].operation, body.graph[body.outputs[0]].operation
    if (before.dtype, before.size) != (after.dtype, after.size) or after.nbytes < least_bytes:
        return False
    derived = {old}
    for place, entry in enumerate(body.graph):
        steps = [read.step for read in reads(entry) if read.operand in derived]
        if steps and (type(entry.operation) is not Map or any(step is not None for step in steps)):
            return False
        if may_fail(entry.operation):  # its check may compute the element again
            return False
        if steps:
            derived.add(place)
    return True


def _as_update(stage: Stage, old: int) -> Stage:
    """An assignment to the whole of the input. Its kernel has one argument for both, so none overlap."""
    body, (new,) = stage.body, stage.body.outputs
    operation, last = body.graph[new].operation, len(body.graph)
    update = Update(operation.shape, operation.dtype, View.whole(operation.shape), moving=False)
    graph = (*body.graph, Entry(update, (old, new), 0, last))
    return Stage(
        body._replace(graph=graph, outputs=(last,), in_place=True), (*stage.places, stage.places[new])
    )
