"""Evaluates nodes: finds the plan for their graph, and runs it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` takes 25 µs more, to wrap these in enums
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from masago.device import Device
from masago.graph import Node, flatten
from masago.runtime.bounded import Bounded
from masago.runtime.devices import automatic, opened
from masago.runtime.faults import raise_unreported
from masago.runtime.lock import lock
from masago.runtime.placement import elsewhere
from masago.runtime.tapes import end_tapes, tapes

if TYPE_CHECKING:
    from masago.runtime.plans import Plan
    from masago.runtime.structures import Structure

_structures: Bounded[tuple[Device, tuple[Any, ...]], Structure] = Bounded(1024)
_latest: Bounded[Hashable, Structure] = Bounded(1024)  # to come twice, for each first root's operation or cut
_SIGNALS = sorted(_signal.valid_signals())  # the handler of any may end a loop, or save its state

# Which of the nodes on the way are stored too, if anyone still holds them.
Keeping: TypeAlias = Literal["none", "costly", "all"]
# What ran, if anything, and the places in it that are computed and not stored though someone holds them.
Outcome: TypeAlias = "tuple[Structure | None, Sequence[int]]"


def structure_of(
    roots: Sequence[Node], device: Device, cut: Hashable = None
) -> tuple[Sequence[Node], Structure]:
    name = cut or roots[0].operation
    latest = _latest.get(name)
    if latest and latest.device is device and (recognised := latest.recognise(roots)):
        return recognised, latest
    nodes, key = flatten(roots)
    found = _structures.get((device, key))
    if found is None:
        # The compiler is most of masago, and is imported when there is something to compile.
        from masago.runtime.structures import Structure

        found = _structures.keep((device, key), Structure(nodes, len(roots), device))
    elif found.is_simple:
        _latest.keep(name, found)
    return found.ordered(nodes), found


def prepare(roots: Sequence[Node], named: Device | None) -> tuple[Sequence[Node], Structure]:
    """The flat graph that evaluating distinct, pending roots would run. The caller holds the lock."""
    return _prepare(roots, named, "costly", None)[:2]


def _prepare(
    roots: Sequence[Node], named: Device | None, keeping: Keeping, cut: Hashable
) -> tuple[Sequence[Node], Structure, Sequence[int]]:
    """Also gives the places that are computed and not stored, though someone else holds them."""
    device = named or automatic()
    nodes, structure = structure_of(roots, device, cut)
    if structure.unfit is not None:
        device = elsewhere(named, nodes[structure.unfit])
        nodes, structure = structure_of(roots, device)
    held = structure.held(nodes) if structure.fused else ()
    if (held or structure.shared) and (extra := structure.worth_keeping(nodes, held, keeping)):
        del nodes  # the old list would count as a holder of each node
        nodes, structure = structure_of(list(dict.fromkeys([*roots, *extra])), device)
        held = structure.held(nodes)
    return nodes, structure, held


def evaluate(
    roots: Sequence[Node], device: Device | None, keeping: Keeping = "costly", cut: Hashable = None
) -> Outcome:
    """Starts computing the roots.

    With no device, the choice is masago's. `cut` names a cut of a loop, to find its plan by.
    """
    with lock:
        if len(roots) != 1 or roots[0].buffer is not None:
            roots = [root for root in roots if root.buffer is None]
            if not roots:
                return None, ()
        nodes, structure, held = _prepare(roots, device, keeping, cut)
        try:
            _run(nodes, structure, held)
        except MemoryError:
            if len(structure.outputs) == len(roots):
                raise
            nodes = ()
        if not nodes:  # there is no room for what was only worth keeping
            nodes, structure = structure_of(roots, structure.device)
            _run(nodes, structure, held := structure.held(nodes))
        if tapes and cut is None:
            end_tapes(nodes)
        return structure, held


def _run(nodes: Sequence[Node], structure: Structure, held: Sequence[int]) -> None:
    spendable = structure.spendable(nodes, held) if structure.overwritable else ()
    plan = structure.plans.get(spendable) or structure.make_plan(spendable)
    if spendable:
        _run_uninterrupted(plan, nodes)
    else:
        plan.run(nodes)
    if held:
        for place in structure.fused:
            nodes[place].passed = True


def _run_uninterrupted(plan: Plan, nodes: Sequence[Node]) -> None:
    """Holds Ctrl-C and its like back while the only copy of an array is half overwritten."""
    handled = compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS)))
    handlers = {number: _signal.getsignal(number) for number in handled}
    caught: list[Any] = []
    try:
        try:
            for number in handlers:
                _signal.signal(number, lambda *args: caught.append(args))
        except ValueError:  # only the main thread is interrupted
            handlers = {}
        plan.run(nodes)
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
    for number, frame in caught:
        handlers[number](number, frame)


def synchronize() -> None:
    """Waits for all devices. Raises the first failure of an element function that no read has raised."""
    with lock:
        for device in opened.values():
            device.synchronize()
        raise_unreported()
