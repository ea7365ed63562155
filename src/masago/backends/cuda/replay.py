"""A program as a Python function that queues it: launch by launch, or as a graph that it keeps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cuda.bindings import driver as cu

from masago.backends.cuda.blas import Blas
from masago.backends.cuda.conditions import Conditions
from masago.backends.cuda.driver import Context, checked
from masago.backends.cuda.graphs import Blueprint, Graph
from masago.backends.cuda.launches import LoadedKernel, copier, launcher
from masago.device import Copy, Launch, Multiply, Program, Replay, While, walk
from masago.device.stepping import if_straight, in_turn, split_at_copies
from masago.ir.dtypes import Number

MOST_GRAPHS = 8  # of one program, each for a set of allocations
_MOST_REMEMBERED = 64  # sets of allocations that may come back


def record(
    program: Program,
    loaded: Mapping[Launch, LoadedKernel],
    context: Context,
    stream: Any,
    conditions: Callable[[], Conditions],
    blas: Callable[[], Blas],
) -> Replay:
    def queuer(step: Launch | Copy | Multiply) -> Replay:
        if isinstance(step, Multiply):
            return blas().queuer(step)
        if isinstance(step, Copy):
            return copier(step, context, stream)
        return launcher(step, loaded[step], context, stream)

    def record_part(part: Program) -> Replay:
        straight = if_straight(part)
        direct = in_turn([queuer(step) for step in straight]) if straight else None
        if direct and (len(part) == 1 or not isinstance(part[0], Launch)):
            return direct
        return _Graphs(Blueprint(part, loaded, context, conditions, blas), direct, stream).run

    return in_turn([record_part(part) for part in split_at_copies(program)])


class _Graphs:
    """Changing a graph's arguments is quicker than queueing its launches, and building one is far slower.

    So the first run goes the `direct` way if there is one, and only allocations that come back get a graph
    to themselves.
    """

    def __init__(self, blueprint: Blueprint, direct: Replay | None, stream: Any) -> None:
        self._blueprint, self._direct, self._stream = blueprint, direct, stream
        self._loops = any(isinstance(step, While) for step in walk(blueprint.program))
        self._seen: set[tuple[int, ...]] = set()
        self._kept: dict[tuple[int, ...], Graph] = {}  # in the order of last use

    def run(self, allocations: Sequence[int], numbers: Sequence[Number]) -> None:
        if direct := self._direct:
            self._direct = None
            direct(allocations, numbers)
            return
        with self._blueprint.context:
            key = tuple(allocations)
            graph = self._kept.pop(key) if key in self._kept else self._spare(key, numbers)
            self._kept[key] = graph
            graph.update(allocations, numbers)
            if self._loops:
                self._blueprint.conditions().run_to_end(graph.executable)
            else:
                checked(cu.cuGraphLaunch(graph.executable, self._stream))

    def _spare(self, allocations: tuple[int, ...], numbers: Sequence[Number]) -> Graph:
        kept, returned = self._kept, allocations in self._seen
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.add(allocations)
        if kept and (not returned or len(kept) >= MOST_GRAPHS):
            spare = next((key for key, graph in kept.items() if graph.can_take(allocations)), None)
            if spare is not None:
                return kept.pop(spare)
            if len(kept) >= MOST_GRAPHS:
                del kept[next(iter(kept))]
        self._blueprint.context.release_unused(self._stream)
        return Graph(self._blueprint, allocations, numbers)
