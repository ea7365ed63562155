"""A tape lists the nodes of a plain Python loop as they are made, so that whole steps can be computed.

It starts at the first deep node, so ordinary expressions pay nothing for it. It sees all of the loop's
fields, also those that the deep one does not depend on. Where the same code has run before, it starts only
where it was needed then.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, filterfalse
from math import ceil
from operator import attrgetter, call
from typing import NamedTuple
from weakref import ReferenceType, ref

from masago.device import Device
from masago.graph import Node, flatten, is_input
from masago.runtime.bounded import Bounded
from masago.runtime.periods import MOST_NODES, Verdict, judge

DEEP = 20
_FIRST_LOOK = 6  # with the nodes before the tape, enough for the first cut of a loop of one node a step
_STEPS_SEEN = 4  # after a pause: two before the cut, and two after it
_DEEPEST_EXPRESSION = 96

_buffer, _operands, _operation = attrgetter("buffer"), attrgetter("operands"), attrgetter("operation")
# A steady loop shows the same operations each time, and is judged once.
_verdicts: Bounded[Hashable, Verdict] = Bounded(256)


class Cut(NamedTuple):
    roots: list[Node]
    later: list[Node]  # the nodes that stay pending
    verdict: Verdict


class _Pause(NamedTuple):
    depth: int
    due: int = _FIRST_LOOK
    graph: Hashable = None  # for a long pause, what must lie under the first deep node


_NO_PAUSE = _Pause(0)
# By the first deep node: how far an expression or a steady loop went the last time, with no need of a tape.
_pauses: Bounded[Hashable, _Pause] = Bounded(256)


class Tape:
    __slots__ = (
        "due", "front", "graph", "is_steady", "made", "made_for_each_kept", "name", "pause", "results",
    )  # fmt: skip

    def __init__(self, first: Node) -> None:
        self.made: list[ReferenceType[Node]] = []
        self.front = ref(first)  # a node that later steps are likely to depend on
        self.is_steady = True  # whether the loop has kept nothing but what its next steps read
        self.name = first.operation, first.code, first.offset
        known = _pauses.get(self.name, _NO_PAUSE)
        self.graph = flatten([first])[1] if known.graph or not known.depth else None
        if known.graph != self.graph:
            known = _NO_PAUSE
        self.pause = known.depth  # it lists nothing until a node is deeper than this
        self.due = known.due  # the length at which to call `cut`

    def start(self, first: Node, results: list[ReferenceType[Node]]) -> None:
        self.made, self.pause = [ref(first)], 0
        self.front = ref(first)
        self.results = results  # small ones, of the steps before the first node

    def cut(self) -> Cut | None:
        """What to compute now, if anything. If there is no loop after all, the tape ends up empty."""
        nodes = _pending(self.made)
        if not any(node.depth >= DEEP for node in reversed(nodes)):
            self.made = []
            return None
        name = (nodes[0].depth, *map(_operation, nodes))
        verdict = _verdicts.get(name) or _verdicts.keep(name, judge(nodes))
        # Of the next nodes, as many are likely to be dropped as of the last.
        self.made_for_each_kept = len(self.made) / len(nodes)
        wait = min(int(verdict.wait * self.made_for_each_kept), MOST_NODES)
        later = nodes[verdict.cut :]
        self.made, self.due = list(map(ref, later)), len(later) + wait
        if not verdict.cut:
            return None
        self.front = ref(later[0])
        roots, results = _roots(later, [nodes[place] for place in verdict.ends]), _pending(self.results)
        if results:
            # Those that the steps read, such as a row that is copied to the boundary, are fused with them.
            roots += filterfalse(set(flatten(roots)[0]).__contains__, results)
            self.results = []
        self.is_steady &= not (verdict.ends or results)
        return Cut(roots, later, verdict) if roots else None

    def go_on(self, cut: Cut, is_held: bool) -> None:
        """After the cut has been computed. A steady loop is left alone until just before its next cut."""
        depths = []
        for node in cut.later:
            depth = 0
            for operand in node.operands:
                if operand.depth > depth:
                    depth = operand.depth
            node.depth = depth + 1
            depths.append(node.depth)
        period, steps = cut.verdict.period, cut.verdict.steps
        self.is_steady &= not is_held
        if self.is_steady and steps > 2 * _STEPS_SEEN and len(depths) < _STEPS_SEEN * period:
            pause = max(depths[:period]) + cut.verdict.growth * (steps - 3)
            if pause >= DEEP:
                self.made, self.pause = [], pause
                self.due = min(ceil(_STEPS_SEEN * period * self.made_for_each_kept), MOST_NODES)
        # A first node from before the loop might lead to another loop the next time.
        if self.pause and self.graph and self.name[0] in map(_operation, cut.later):
            _pauses.keep(self.name, _Pause(self.pause, self.due, self.graph))
        else:
            _pauses.keep(self.name, _NO_PAUSE)


def _pending(references: Iterable[ReferenceType[Node]]) -> list[Node]:
    return list(filterfalse(_buffer, filter(None, map(call, references))))


def _roots(later: Sequence[Node], ends: Sequence[Node]) -> list[Node]:
    """What the later nodes read, and the other results of the earlier ones.

    A node that a variable merely names is not among them: it is computed again if it is ever read.
    """
    stay = set(later)
    read = filterfalse(_buffer, chain.from_iterable(map(_operands, later)))
    carried = list(filterfalse(stay.__contains__, read))
    # A larger result may never be meant for memory, like an outer product that is yet to be summed.
    largest = max((node.operation.nbytes for node in carried), default=0)
    roots = dict.fromkeys(carried + [node for node in ends if node.operation.nbytes <= largest])
    return [node for node in roots if not is_input(node.operation)]


tapes: dict[tuple[int, Device | None], Tape] = {}  # by thread and device
ending_listeners: list[Callable[[], None]] = []


def end_tapes(computed: Sequence[Node]) -> None:
    """Drops those whose loops these nodes end, so that the next loop is seen as the last one was."""
    for key, tape in list(tapes.items()):
        front = tape.front()
        if front is None or front in computed:
            tapes.pop(key, None)
            if front and tape.name not in _pauses:  # it was never cut
                depth = max(node.depth for node in computed)
                _pauses.keep(tape.name, _Pause(depth) if depth <= _DEEPEST_EXPRESSION else _NO_PAUSE)
            for listener in ending_listeners:
                listener()
