"""The work of one kernel, as plain data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from masago.device import Gemm
from masago.graph import Collective, Entry, Graph, Product, input_like, is_input


class Body(NamedTuple):
    """The work of one kernel, as a graph of its own. Equal bodies lower to equal code."""

    graph: Graph
    outputs: tuple[int, ...]  # stored at each index that the kernel visits
    reductions: tuple[int, ...] = ()
    epilogue: tuple[int, ...] = ()  # stored at each index of the reductions' result
    in_place: bool = False  # the one output is an update, of which only the region is written
    steps: tuple[Stage, ...] = ()  # in a pipeline, the kernels that it stands for
    turns: tuple[Stage, ...] = ()  # or those of which each of `blocks` workgroups does its share in turn
    blocks: int = 0
    beside: tuple[Stage, ...] = ()  # or those that share its launch, and nothing else
    is_guest: bool = False  # whether it shares the launch of a longer kernel
    gemm: Gemm | None = None  # if it is only a product, which the device's BLAS computes

    @property
    def is_combined(self) -> bool:
        return bool(self.steps or self.turns or self.beside)

    @property
    def product(self) -> Product | None:
        """A product is its kernel's only reduction."""
        operation = self.graph[self.reductions[0]].operation if self.reductions else None
        return operation if isinstance(operation, Product) else None

    @property
    def collective(self) -> Collective | None:
        """The results of one such call are all that its kernels store."""
        operation = self.graph[self.outputs[0]].operation if self.outputs else None
        return operation if isinstance(operation, Collective) else None


class Stage(NamedTuple):
    body: Body
    places: tuple[int, ...]  # for each entry of the body, its place in the whole graph

    @property
    def inputs(self) -> list[int]:
        return [
            place
            for place, entry in zip(self.places, self.body.graph, strict=True)
            if is_input(entry.operation)
        ]

    @property
    def computed(self) -> list[int]:
        return sorted(set(self.places) - set(self.inputs))

    @property
    def outputs(self) -> list[int]:
        return [self.places[local] for local in self.body.outputs + self.body.epilogue]

    @property
    def updated(self) -> int:
        """The array that an in-place stage writes over."""
        return self.places[self.body.graph[self.body.outputs[0]].operands[0]]


def subgraph(graph: Graph, places: Sequence[int], computed: Collection[int]) -> tuple[Graph, dict[int, int]]:
    """The entries at `places`, of which those not computed become inputs, and the new place of each."""
    local = {place: index for index, place in enumerate(places)}
    entries: list[Entry] = []
    calls: dict[int, int] = {}
    for place in places:
        operation, operands, number_count, call = graph[place]
        if place in computed:
            operands = tuple(local[operand] for operand in operands)
            entries.append(Entry(operation, operands, number_count, calls.setdefault(call, len(entries))))
        else:
            entries.append(Entry(input_like(operation), (), 0, len(entries)))
    return tuple(entries), local
