"""One structure of graph: its schedule and its plans, what else to keep, and what may be overwritten."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from operator import attrgetter, gt

from masago.device import Device, picker
from masago.graph import Node, entries, in_order, is_input, outside_references
from masago.graph.nodes import ONLY_LISTED, reference_counts
from masago.runtime.evaluation import Keeping
from masago.runtime.placement import can_compute, can_store
from masago.runtime.plans import Plan
from masago.runtime.recognition import Recogniser, recogniser
from masago.schedule import is_expensive, schedule
from masago.schedule.overwriting import with_overwriting, worth_overwriting
from masago.schedule.reads import only_moves

_passed = attrgetter("passed")


class Structure:
    """All that is known about one structure of graph on one device."""

    def __init__(self, nodes: Sequence[Node], root_count: int, device: Device) -> None:
        order = in_order(nodes)
        self.ordered = picker(order)  # takes flattened nodes to the order of `graph`
        nodes, outputs = self.ordered(nodes), [order.index(root) for root in range(root_count)]
        self.graph, self.outputs, self.device = entries(nodes), outputs, device
        self.schedule = schedule(self.graph, outputs, device.compiler.target)
        self.costly = frozenset(self.schedule.costly)
        self.stored_bytes = sum(self.graph[place].operation.nbytes for place in outputs)
        # A node that does not fit the device. The user's line is more telling for a result than an input.
        unfit = [place for place, entry in enumerate(self.graph) if not can_compute(device, entry.operation)]
        stored = (place for stage in self.schedule.stages for place in (*stage.inputs, *stage.outputs))
        unfit += [place for place in stored if not can_store(device, self.graph[place].operation.nbytes)]
        self.unfit = min(unfit, key=lambda place: is_input(self.graph[place].operation), default=None)
        self.fused = [
            p for p, entry in enumerate(self.graph) if not is_input(entry.operation) and p not in outputs
        ]
        self.uses = Counter(operand for entry in self.graph for operand in entry.operands)
        self._of_fused = picker(self.fused)
        self._own_counts = self._of_fused([self.uses[place] + ONLY_LISTED for place in range(len(nodes))])
        self.overwritable = worth_overwriting(self.graph, self.schedule.stages, outputs)
        self.shared = [
            place
            for place in (*outputs, *self.schedule.costly)
            if nodes[place].siblings and is_expensive(self.graph[place].operation)
        ]
        self.is_simple = not any(node.siblings and node.buffer is None for node in nodes)
        self.plans: dict[tuple[int, ...], Plan] = {}

    @cached_property
    def recognise(self) -> Recogniser:
        """For a simple structure."""
        return recogniser(self.graph, self.outputs)

    @cached_property
    def kernels_alike(self) -> int:
        """How many kernels it has, if all are the same or fuse as many steps. Else 1."""
        bodies = [stage.body for stage in self.schedule.stages]
        return len(bodies) if len({len(body.steps) or body for body in bodies}) == 1 else 1

    def held(self, nodes: Sequence[Node]) -> Sequence[int]:
        """The fused nodes that anything outside the graph refers to."""
        counts = self._of_fused(reference_counts(nodes))
        if counts == self._own_counts:
            return ()
        return list(compress(self.fused, map(gt, counts, self._own_counts)))

    def worth_keeping(self, nodes: Sequence[Node], held: Sequence[int], keeping: Keeping) -> list[Node]:
        """Nodes that someone will want again. Cheap ones are computed again once, and then kept."""
        if keeping == "all" or any(map(_passed, self._of_fused(nodes))):
            # A step's `p = pad(u)` is not worth an array until it is read twice itself.
            extra = [nodes[x] for x in held if nodes[x].passed or not only_moves(self.graph[x].operation)]
        else:
            extra = [nodes[place] for place in held if keeping == "costly" and place in self.costly]
        for place in self.shared:
            # The other results of an expensive call cost little more now, and as much again later.
            siblings = (reference() for reference in nodes[place].siblings)
            extra += [x for x in siblings if x and x.buffer is None and x not in nodes]
        return extra

    def spendable(self, nodes: Sequence[Node], held: Sequence[int]) -> tuple[int, ...]:
        """The inputs worth overwriting that nothing can reach once the outputs are stored."""
        unheld = [
            place for place in self.overwritable if outside_references(nodes, place) <= self.uses[place]
        ]
        if not (unheld and held):
            return tuple(unheld)
        reachable = set(held)
        for place in reversed(self.fused):
            if place in reachable:
                reachable.update(self.graph[place].operands)
        return tuple(place for place in unheld if place not in reachable)

    def make_plan(self, spendable: tuple[int, ...]) -> Plan:
        stages = with_overwriting(self.schedule.stages, spendable)
        plan = Plan(self.graph, self.schedule._replace(stages=stages), self.outputs, spendable, self.device)
        self.plans[spendable] = plan
        return plan
