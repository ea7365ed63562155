"""Gathers stored nodes into kernels, and puts the kernels in order.

A node's level is one more than that of any stored node that it reads at another index than its own.
Nodes of one level that visit the same indices are siblings: they share a kernel, which cannot make a
cycle. A reduction's kernel also takes the maps beside it as a prologue, and the maps of its result as
an epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from graphlib import TopologicalSorter
from itertools import filterfalse
from operator import or_
from typing import NamedTuple

from masago.device import Target
from masago.graph import Collective, Graph, Product, Reduce, Shape
from masago.schedule.bundles import Bundler
from masago.schedule.costs import plain_seconds
from masago.schedule.fusion import Cone, Fusion, members
from masago.schedule.library import gemm_for
from masago.schedule.merging import Merger, block
from masago.schedule.products import takes_epilogue
from masago.schedule.reads import SLIVER, cost, may_fail
from masago.schedule.rows import Rows, rows_seconds
from masago.schedule.scatters import without_needless_sorts
from masago.schedule.stages import Body, Stage, subgraph


class Schedule(NamedTuple):
    stages: tuple[Stage, ...]
    reasons: dict[int, str]  # why each stored node is stored
    costly: tuple[int, ...]  # nodes worth keeping for anyone else who wants them
    seconds: float  # that the cost model expects a run to take


class _Key(NamedTuple):
    level: int
    shape: Shape
    # A failure spoils all that its kernel stores, so only nodes that share their risks share a kernel.
    risks: frozenset[int]
    # A reduction's axes and order, an in-place update's own place, or the name of one that shares no kernel.
    pattern: Hashable = None


@dataclass(eq=False)
class _Group:
    key: _Key
    cone: Cone
    roots: list[int] = field(default_factory=list)
    epilogue: list[int] = field(default_factory=list)


def schedule(graph: Graph, outputs: Sequence[int], target: Target) -> Schedule:
    graph = without_needless_sorts(graph, target)
    fusion = Fusion(graph, outputs, target)
    # A node may be stored to keep one kernel small, and yet be computed by each kernel that reads it.
    groups: list[_Group] = []
    wanted = set(outputs)
    for group in reversed(_Grouper(fusion).in_order()):
        if wanted.intersection(group.roots + group.epilogue):
            wanted.update(members(group.cone.loaded & ~group.cone.computed))
            groups.append(group)
    merger = Merger(graph, outputs, target)
    stages = merger.merged([_stage(fusion, group, wanted) for group in groups[::-1]])
    if not target.lockstep and any(stage.body.reductions for stage in stages):
        # A GPU's small kernels cost their launches, and little else.
        for combiner in (Rows, Bundler):
            stages = combiner(graph, outputs, target).merged(stages)
    reasons = fusion.stored | {
        place: f"{fusion.stored[place]}, and {why}"
        for place, why in merger.reasons.items()
        if place not in outputs
    }
    costly = tuple(place for place in fusion.costly if place not in outputs)
    return Schedule(tuple(stages), reasons, costly, sum(_seconds(stage.body, target) for stage in stages))


def _seconds(body: Body, target: Target) -> float:
    if body.beside:
        launch = 2 * target.launch_seconds
        return launch + sum(_seconds(member.body, target) - launch for member in body.beside)
    if body.turns:
        return rows_seconds(body, target)
    blocked = block(body, target) if body.steps else None
    return blocked.seconds if blocked else plain_seconds(body, target)


class _Grouper:
    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.home: dict[int, _Group] = {}
        self.open: dict[_Key, _Group] = {}  # the last group of each key
        for place in sorted(fusion.stored):
            self._place(place)
        self._add_prologues()

    def _sources(self, root: int) -> dict[int, bool]:
        """The stored nodes that a root reads, and whether it reads each only at its own index."""
        fusion = self.fusion
        found: dict[int, bool] = {}
        if root in fusion.in_place:
            found[fusion.graph[root].operands[0]] = False
        pending, seen = [(root, True)], set()
        while pending:
            place, aligned = pending.pop()
            for read in fusion.reads[place]:
                item = read.operand, aligned and read.step is None
                if fusion.in_memory(read.operand):
                    found[read.operand] = found.get(read.operand, True) and item[1]
                elif item not in seen:
                    seen.add(item)
                    pending.append(item)
        return {place: aligned for place, aligned in found.items() if place in self.home}

    def _place(self, place: int) -> None:
        fusion = self.fusion
        operation, cone = fusion.graph[place].operation, fusion.cones[place]
        sources = self._sources(place)
        risks = frozenset(self._risks(cone)).union(*(self.home[source].key.risks for source in sources))
        key = _Key(0, operation.shape, risks, place if place in fusion.in_place else None)
        if isinstance(operation, Product):
            key = _Key(0, operation.shape, risks, f"product {place}")
        elif isinstance(operation, Collective):
            key = _Key(0, operation.shape, risks, f"collective {fusion.graph[place].call}")
        elif isinstance(operation, Reduce):
            key = _Key(0, operation.source_shape, risks, (operation.axes, operation.identity is None))
        for source, aligned in sources.items():
            earlier = self.home[source].key
            together = aligned and earlier.pattern is None and earlier.shape == key.shape
            key = key._replace(
                level=max(key.level, earlier.level + (not together or place in fusion.in_place))
            )

        latest = {self.home[source] for source in sources if self.home[source].key.level >= key.level - 1}
        if key.pattern is None and len(latest) == 1:
            (group,) = latest
            result = fusion.graph[group.roots[0]].operation
            if (
                isinstance(result, Reduce)
                and not gemm_for(result, fusion.target)
                and (result.size, group.key.risks) == (operation.size, risks)
                and all(aligned for source, aligned in sources.items() if self.home[source] is group)
                and self._has_room_after(group, cone)
                and self._join(group, cone, [place], group.epilogue)
            ):
                return
        sibling = self.open.get(key)
        if sibling is None or not self._join(sibling, cone, [place], sibling.roots):
            self.home[place] = self.open[key] = _Group(key, cone, [place])

    def _has_room_after(self, group: _Group, cone: Cone) -> bool:
        """Whether a reduction's epilogue may grow by that much."""
        graph, cones = self.fusion.graph, self.fusion.cones
        product = graph[group.roots[0]].operation
        if not isinstance(product, Product):
            return True
        after = reduce(or_, (cones[place] for place in group.epilogue), cone)
        additions = sum(cost(graph[place].operation) for place in members(after.computed))
        return takes_epilogue(product, additions, self.fusion.target)

    def _risks(self, cone: Cone) -> list[int]:
        entries = (self.fusion.graph[place] for place in members(cone.computed))
        return [entry.call for entry in entries if may_fail(entry.operation)]

    def _join(self, group: _Group, cone: Cone, places: list[int], into: list[int]) -> bool:
        if not self.fusion.fits(group.cone | cone, len(group.roots) + len(group.epilogue) + len(places)):
            return False
        group.cone |= cone
        into += places
        self.home.update(dict.fromkeys(places, group))
        return True

    def _add_prologues(self) -> None:
        # A map that a product reads is better off among the rows that lead to the product.
        graph = self.fusion.graph
        factors = {x for entry in graph if isinstance(entry.operation, Product) for x in entry.operands}
        for key, group in list(self.open.items()):
            maps = self.open.get(key._replace(pattern=None))
            if (
                isinstance(key.pattern, tuple)
                and maps
                and factors.isdisjoint(maps.roots)
                and self._join(group, maps.cone, maps.roots, group.roots)
            ):
                del self.open[maps.key]

    def in_order(self) -> list[_Group]:
        """Each group after those that it reads. An in-place update waits for the others that are ready."""
        loads = {group: members(group.cone.loaded & ~group.cone.computed) for group in self.home.values()}
        sorter = TopologicalSorter(
            {group: [self.home[x] for x in places if x in self.home] for group, places in loads.items()}
        )
        readers: dict[int, set[_Group]] = defaultdict(set)  # that are yet to run
        for group, places in loads.items():
            for place in places:
                readers[place].add(group)
        sorter.prepare()
        order: list[_Group] = []
        ready: list[_Group] = []
        while sorter.is_active():
            ready += sorter.get_ready()
            chosen = self._urgent(ready, readers) or ready
            order += sorted(chosen, key=lambda group: isinstance(group.key.pattern, int))
            sorter.done(*chosen)
            for group in chosen:
                for place in loads[group]:
                    readers[place].remove(group)
            ready = list(filterfalse(set(chosen).__contains__, ready))
        return order

    def _urgent(self, ready: Sequence[_Group], readers: dict[int, set[_Group]]) -> list[_Group]:
        """Small kernels go first: probes that fell behind a loop would keep its steps alive."""
        trips = [self.fusion.trips(group.roots[0]) for group in ready]
        small = SLIVER * max(trips)

        def needs_copy(group: _Group) -> bool:
            place = group.roots[0]
            return place in self.fusion.in_place and bool(
                readers[self.fusion.graph[place].operands[0]] - {group}
            )

        return [
            group
            for group, count in zip(ready, trips, strict=True)
            if count <= small and not needs_copy(group)
        ]


def _stage(fusion: Fusion, group: _Group, wanted: set[int]) -> Stage:
    places = members(group.cone.computed | group.cone.loaded)
    graph, local = subgraph(fusion.graph, places, set(members(group.cone.computed)))
    reductions = [place for place in group.roots if isinstance(fusion.graph[place].operation, Reduce)]
    body = Body(
        graph,
        tuple(local[place] for place in group.roots if place in wanted and place not in reductions),
        tuple(local[place] for place in reductions),
        tuple(local[place] for place in reductions + group.epilogue if place in wanted),
        isinstance(group.key.pattern, int),
        gemm=gemm_for(fusion.graph[group.roots[0]].operation, fusion.target),
    )
    return Stage(body, tuple(places))
