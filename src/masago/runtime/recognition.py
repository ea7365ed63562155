"""Recognises a graph that has been seen before, in a quarter of the time that flattening it takes.

A large kernel cannot start until Python has found its plan, so this time is not hidden behind the device's.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from masago.graph import Call, Graph, Node, is_input

Recogniser: TypeAlias = Callable[[Sequence[Node]], Sequence[Node] | None]


def recogniser(graph: Graph, outputs: Sequence[int]) -> Recogniser:
    """For a graph in which no call has several results.

    The function gives the nodes under distinct roots in the graph's order, or None for another structure.
    """
    lines, named = [f"[{_names(outputs)}] = roots"], set(outputs)
    alike: dict[Hashable, list[int]] = {}
    for place in reversed(range(len(graph))):
        operation, operands, *_ = graph[place]
        alike.setdefault(None if is_input(operation) else (operation, operands), []).append(place)
        if is_input(operation):
            lines.append(f"if n{place}.buffer is None: return")
            continue
        lines.append(f"if n{place}.operation is not o{place}: return")
        if not operands:  # otherwise they tell, since a stored node has none
            lines.append(f"if n{place}.buffer: return")
        if isinstance(operation, Call) and len(operation.function.result_dtypes) > 1:
            lines.append(f"if n{place}.siblings: return")
        targets: list[str] = []
        again = []
        for operand in operands:
            if operand in named:
                again.append(f"if again{len(targets)} is not n{operand}: return")
            targets.append(f"again{len(targets)}" if operand in named else f"n{operand}")
            named.add(operand)
        lines += [f"[{', '.join(targets)}] = n{place}.operands", *again]
    # One node can stand in two places only if they have the same operands, or if their operands do so too.
    if twins := [place for places in alike.values() if len(places) > 1 for place in places]:
        lines.append(f"if len({{{_names(twins)}}}) < {len(twins)}: return")
    lines.append(f"return {_names(range(len(graph)))}")
    namespace: dict[str, Any] = {f"o{place}": entry.operation for place, entry in enumerate(graph)}
    body = "\n  ".join(lines)
    exec(f"def recognise(roots):\n try:\n  {body}\n except ValueError: return", namespace)
    recognise: Recogniser = namespace["recognise"]
    return recognise


def _names(places: Iterable[int]) -> str:
    return "".join(f"n{place}, " for place in places)
