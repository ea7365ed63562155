"""Finds the steps of a plain Python loop among the nodes that it has made, and chooses where to cut.

This only guesses. A wrong guess costs time, and never changes a result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from operator import eq, sub
from typing import NamedTuple

from masago.graph import Map, Node, Operation, Origin, flatten

MOST_NODES = 2048  # that are searched for a period
_STEPS = 24  # which divides by each number of steps that a kernel may fuse
_FEWER_STEPS = 12, 6, 2, 1
_NODES_A_CUT = 1200
_ELEMENTWISE_NODES = 240  # these make one kernel, so the more steps the better
# A loop is cut this many steps in the past, where its variables no longer name a step's temporaries.
_LAG = 2
_REPEATS = 3
_LIKENESS = 0.75  # some steps do more, such as keeping a mean
_NOISE = 0.01
_PROBES = 4
_MOST_FIELDS = 8


class Step(NamedTuple):
    """What a loop's step is known by."""

    last: Operation
    origin: Origin
    period: int  # its number of nodes


class Verdict(NamedTuple):
    cut: int  # how many of the nodes to compute now, if any
    wait: int  # for so many more, before it is worth asking again
    ends: tuple[int, ...] = ()  # the places before the cut that no node reads
    step: Step | None = None
    steps: int = 0  # from this cut to the next
    growth: int = 0  # of the depth, in a step


def judge(nodes: Sequence[Node], known: Mapping[Step, int]) -> Verdict:
    """`nodes` are pending, and in the order in which they were made. The loop may have begun before them.

    `known` has the number of steps in a cut, for loops whose kernels have been seen.
    """
    names: dict[Hashable, int] = {}
    keys = [names.setdefault((node.operation, node.origin), len(names)) for node in nodes]
    period = _period(keys)
    period = period and period * _fields_alike(nodes, period)
    earlier = _made_earlier(nodes, names) if period else Counter()
    last = period and _boundary(nodes, keys, period, earlier)
    if not last:
        if len(nodes) < MOST_NODES:
            return Verdict(0, min(3 * len(nodes), MOST_NODES - len(nodes)))
        return _cut_at(nodes, _landmark(nodes) + 1, MOST_NODES // 4)

    # A step may make its last kind of node several times, as when one function advances each field.
    marks = [place for place, key in enumerate(keys) if key == keys[last]]
    per_step = sum(last - period < place <= last for place in marks)
    step = Step(nodes[last].operation, nodes[last].origin, period)
    steps = known.get(step) or _steps_a_cut(nodes[last - period + 1 : last + 1])
    made, in_step = earlier + Counter(keys[: last + 1]), Counter(keys[last - period + 1 : last + 1])
    done = max(made[key] // count for key, count in in_step.items())
    wanted = marks.index(last) + (steps - done) * per_step
    if wanted < 0:  # that step came before these nodes
        wanted %= steps * per_step
    if wanted < len(marks):
        cut = marks[wanted] + 1
    else:
        seen = len(marks) - 1 - (len(marks) - 1 - wanted) % per_step
        cut = marks[seen] + 1 + (wanted - seen) // per_step * period
    early = cut + _LAG * period - len(nodes)
    if early > 0:
        return Verdict(0, early)
    verdict = _cut_at(nodes, cut, max(early + steps * period, 1))
    # The first steps may grow more.
    depths = [nodes[place].depth for place in marks[marks.index(last) % per_step :: per_step]]
    return verdict._replace(step=step, steps=steps, growth=min(map(sub, depths[1:], depths), default=0))


def _cut_at(nodes: Sequence[Node], cut: int, wait: int) -> Verdict:
    read = {operand for node in nodes for operand in node.operands}
    return Verdict(cut, wait, tuple(place for place in range(cut) if nodes[place] not in read))


def _period(keys: Sequence[int]) -> int:
    """The least distance at which the keys repeat best, or 0."""
    longest = len(keys) // _REPEATS
    probes = (len(keys) * (2 * probe + 1) // (3 * _PROBES) for probe in range(_PROBES))
    distances = {
        d for at in probes for d in range(1, longest + 1) if keys[at : at + 1] == keys[at + d : at + d + 1]
    }
    best, best_likeness = 0, _LIKENESS
    for distance in sorted(distances):
        if best and distance % best == 0 and best_likeness > 1 - _NOISE:
            continue
        likeness = _likeness(keys, distance)
        if likeness > best_likeness + _NOISE * bool(best):
            best, best_likeness = distance, likeness
    return best


def _likeness(items: Sequence[object], distance: int) -> float:
    return sum(map(eq, items, items[distance:]), 0.0) / (len(items) - distance)


def _fields_alike(nodes: Sequence[Node], period: int) -> int:
    """How many periods make a step. Calls of one function for each field differ only in operands."""
    places, far = {node: place for place, node in enumerate(nodes)}, 2 * _MOST_FIELDS * period
    wiring = [
        [place - places[x] if place - places.get(x, -far) < far else 0 for x in node.operands]
        for place, node in enumerate(nodes)
    ][len(nodes) // 3 :]  # the first steps read what is stored
    counts = range(1, min(len(nodes) // (_REPEATS * period), _MOST_FIELDS) + 1)
    likeness = {count: _likeness(wiring, count * period) for count in counts}
    return min(count for count in counts if likeness[count] > max(likeness.values()) - _NOISE)


def _boundary(nodes: Sequence[Node], keys: Sequence[int], period: int, earlier: Counter[int]) -> int:
    """The place of a node that ends a step, or 0 if the steps do not build on one another.

    A step ends where the fewest bytes are alive.
    """
    starts = range(period, len(keys) - 2 * period + 1, period)
    start = next((x for x in starts if keys[x : x + period] == keys[x + period : x + 2 * period]), None)
    if start is None:
        return 0
    step = range(start, start + period)
    if not any(nodes[place + period].depth > nodes[place].depth for place in step):
        return 0
    places = {node: place for place, node in enumerate(nodes)}
    last_reader = {x: place for place, node in enumerate(nodes) for x in node.operands}
    changes = [0] * len(nodes)
    for node, place in last_reader.items():
        changes[places.get(node, 0)] += node.operation.nbytes
        changes[place] -= node.operation.nbytes
    alive = list(accumulate(changes))
    # Among equals, as when boundary rows are set in turn, take the last that belongs to the oldest step.
    before, in_step = earlier + Counter(keys[:start]), Counter(keys[start : start + period])
    ages = {}
    for place in step:
        ages[place] = before[keys[place]] // in_step[keys[place]]
        before[keys[place]] += 1
    return min(step, key=lambda place: (alive[place], ages[place], -place))


def _made_earlier(nodes: Sequence[Node], names: dict[Hashable, int]) -> Counter[int]:
    """How often each key occurs among the other pending nodes that these need."""
    others = flatten(nodes)[0][len(nodes) :]
    return Counter(names.get((x.operation, x.origin), -1) for x in others if x.buffer is None)


def _steps_a_cut(step: Sequence[Node]) -> int:
    if all(_is_elementwise(node.operation) for node in step) and _STEPS * len(step) <= _ELEMENTWISE_NODES:
        return _ELEMENTWISE_NODES // (_STEPS * len(step)) * _STEPS
    return next((steps for steps in (_STEPS, *_FEWER_STEPS) if steps * len(step) <= _NODES_A_CUT), 1)


def _is_elementwise(operation: Operation) -> bool:
    return isinstance(operation, Map) and all(
        access.kind == "element" and access.view.is_whole for access in operation.accesses
    )


def _landmark(nodes: Sequence[Node]) -> int:
    """A late place chosen by the operations alone, so a loop of very long steps soon repeats its cuts."""
    late = range(len(nodes) // 2, len(nodes) * 7 // 8)
    counts = Counter(nodes[place].operation for place in late)
    return min(late, key=lambda place: (counts[nodes[place].operation], id(nodes[place].operation)))
