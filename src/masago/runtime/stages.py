"""The launches and copies that do the work of a stage, before its slots have buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from masago.device import Gemm, Target
from masago.lowering import Lowered, Slot, lower
from masago.lowering.bindings import fit_bindings
from masago.schedule import Body, Stage
from masago.schedule.library import operand_order


class Transfer(NamedTuple):
    """A `Copy` between slots."""

    source: Slot
    destination: Slot
    nbytes: int
    source_offset: int = 0
    destination_offset: int = 0


class LibraryCall(NamedTuple):
    """A `Multiply` of slots."""

    gemm: Gemm
    slots: tuple[Slot, ...]


Pass: TypeAlias = Lowered | LibraryCall


def kernels_of(body: Body, target: Target) -> tuple[list[Pass], dict[Slot, int]]:
    """The kernels, and the bytes of each slot."""
    sizes = {Slot("entry", number): entry.operation.nbytes for number, entry in enumerate(body.graph)}
    if body.gemm and body.product:
        (result,) = body.reductions
        operands = [body.graph[result].operands[k] for k in operand_order(body.product)]
        return [LibraryCall(body.gemm, tuple(Slot("entry", x) for x in (*operands, result)))], sizes
    passes, scratch = lower(body, target)
    return [*passes], sizes | {Slot("scratch", number): nbytes for number, nbytes in enumerate(scratch)}


def fitted(
    passes: Sequence[Pass], sizes: dict[Slot, int], in_place: bool, target: Target
) -> list[Pass | Transfer]:
    """The kernels within the target's bindings, and the copies for their packs, which join `sizes`."""
    steps: list[Pass | Transfer] = []
    for unfitted in passes:
        if isinstance(unfitted, LibraryCall):
            steps.append(unfitted)
            continue
        lowered, members, packs = fit_bindings(unfitted, sizes.__getitem__, target)
        sizes |= {pack: max(nbytes, sizes.get(pack, 0)) for pack, nbytes in packs.items()}
        steps += [
            Transfer(x.slot, x.pack, x.nbytes, destination_offset=x.offset)
            for x in members
            if x.nbytes and (in_place or not x.written)
        ]
        steps.append(lowered)
        steps += [Transfer(x.pack, x.slot, x.nbytes, source_offset=x.offset) for x in members if x.written]
    return steps


def places_of(stage: Stage) -> dict[Slot, int]:
    """For each slot that holds an array of the graph, the place of the node whose buffer it is."""
    stored = {*stage.inputs, *stage.outputs}
    places = {Slot("entry", number): place for number, place in enumerate(stage.places) if place in stored}
    if stage.body.in_place:
        # The kernel reads and writes the old array, so that has to be the new one's buffer by then.
        update = stage.body.graph[stage.body.outputs[0]]
        places[Slot("entry", update.operands[0])] = stage.outputs[0]
    return places
