"""A tape lists the nodes of a plain Python loop as they are made, so that whole steps can be computed.

It starts at the first deep node, so ordinary expressions pay nothing for it. It sees all of the loop's
fields, also those that the deep one does not depend on. Once a loop has proved steady, the tape only follows
its beat, and does so from the start when the same code runs again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, filterfalse
from operator import attrgetter, call
from typing import TYPE_CHECKING, NamedTuple
from weakref import ReferenceType, ref

from masago.device import Device
from masago.graph import Node, flatten, is_input
from masago.runtime.beats import Beat
from masago.runtime.bounded import Bounded
from masago.runtime.periods import MOST_NODES, Step, Verdict, judge

if TYPE_CHECKING:
    from masago.runtime.structures import Structure

DEEP = 20
_FIRST_LOOK = 6  # with the nodes before the tape, enough for the first cut of a loop of one node a step
_DEEPEST_EXPRESSION = 96
_MOST_MISSES = 2  # of beats; a loop that has more is irregular, and stays on the tape
# With so much to store and so many nodes, a cut costs little beside the device's work and the host's.
_LARGE_BYTES = 32 << 20
_LEAST_NODES = 64

_buffer, _operands, _operation = attrgetter("buffer"), attrgetter("operands"), attrgetter("operation")
# A steady loop shows the same operations each time, and is judged once.
_verdicts: Bounded[Hashable, Verdict] = Bounded(256)
_short_cuts: Bounded[Step, int] = Bounded(256)  # the steps of a cut, for loops that are cut at each kernel


class Cut(NamedTuple):
    roots: list[Node]
    later: list[Node]  # the nodes that stay pending
    verdict: Verdict
    beat: Beat | None  # unless a root was made before the tape began


class _Habit(NamedTuple):
    """What followed a first deep node the last time."""

    depth: int = 0  # that an expression reached, with no need of a tape
    graph: Hashable = None  # for a loop, what must lie under that node
    opening: Beat | None = None  # for its first cut
    beat: Beat | None = None  # for the others


_NO_HABIT = _Habit()
_habits: Bounded[Hashable, _Habit] = Bounded(256)


class Tape:
    """It either lists every node, or pauses: for an expression to end, or for the next mark of a beat."""

    __slots__ = (
        "beat", "due", "found", "front", "graph", "has_cut", "is_steady", "made", "made_for_each_kept",
        "misses", "name", "next_beat", "pause", "results", "stored",
    )  # fmt: skip

    def __init__(self, first: Node) -> None:
        self.front = ref(first)  # a node that later steps are likely to depend on
        self.name = first.operation, id(first.code), first.offset  # code is slow to hash
        habit = _habits.get(self.name, _NO_HABIT)
        self.graph = None if habit.depth else flatten([first])[1]
        if habit.graph != self.graph:
            habit = _NO_HABIT
        self.is_steady = True  # whether the loop has kept nothing but what its next steps read
        self.has_cut, self.misses = False, 0
        self.due = _FIRST_LOOK  # the length at which to call `cut`
        self.next_beat = habit.beat
        self.stored: Sequence[ReferenceType[Node]] = ()  # by the last beat
        self.results: list[ReferenceType[Node]] = []  # small ones, of the steps before the first node
        self._await(habit.opening)
        self.pause: int = self.pause or habit.depth  # it ignores nodes that are no deeper than this

    def _await(self, beat: Beat | None) -> None:
        self.beat, self.pause = beat, beat.marks[0].depth - 1 if beat else 0
        self.found: list[ReferenceType[Node]] = []  # for its marks so far
        self.made: list[ReferenceType[Node]] = []

    def start(self, first: Node, results: list[ReferenceType[Node]]) -> None:
        self._await(None)
        self.front = ref(first)
        self.made.append(self.front)
        self.results = results

    def cut(self) -> Cut | None:
        """What to compute now, if anything. If there is no loop after all, the tape ends up empty."""
        nodes = _pending(self.made)
        if not any(node.depth >= DEEP for node in reversed(nodes)):
            self.made = []
            return None
        name = (nodes[0].depth, *map(_operation, nodes))
        verdict = _verdicts.get(name) or _verdicts.keep(name, judge(nodes, _short_cuts))
        # Of the next nodes, as many are likely to be dropped as of the last.
        self.made_for_each_kept = len(self.made) / len(nodes)
        later = nodes[verdict.cut :]
        self.made, self.due = list(map(ref, later)), len(later) + self._made_for(verdict.wait)
        if not verdict.cut:
            return None
        self.front = ref(later[0])
        roots = self._with_results(_roots(later, [nodes[place] for place in verdict.ends]))
        self.is_steady &= not verdict.ends
        beat = None
        if self.is_steady and verdict.step and roots:
            made = list(filter(set(roots).__contains__, nodes))
            if len(made) == len(roots):
                beat = Beat(roots, made, self._made_for(verdict.steps * verdict.step.period))
        return Cut(roots, later, verdict, beat) if roots else None

    def _made_for(self, kept: int) -> int:
        return min(int(kept * self.made_for_each_kept), MOST_NODES)

    def _with_results(self, roots: list[Node]) -> list[Node]:
        if self.results and (results := _pending(self.results)):
            # Those that the steps read, such as a row that is copied to the boundary, are fused with them.
            unread = list(filterfalse(set(flatten(roots)[0]).__contains__, results))
            self.is_steady &= not unread
            roots += unread
        self.results = []
        return roots

    def go_on(self, cut: Cut, structure: Structure, is_held: bool) -> None:
        """After the cut has been computed. From a steady loop's second cut on, its beat is known."""
        for node in cut.later:
            depth = 0
            for operand in node.operands:
                if operand.depth > depth:
                    depth = operand.depth
            node.depth = depth + 1
        step, beat, is_first = cut.verdict.step, cut.beat, not self.has_cut
        self.has_cut = True
        self.is_steady &= not is_held
        if not (step and self.is_steady):
            _habits.keep(self.name, _NO_HABIT)
            return
        reached = max(node.depth for node in cut.later)
        if self._shorten(cut.verdict, structure) or not (beat and beat.lies_beyond(reached)):
            beat = None
        else:
            beat.lag = max(node.depth for node in cut.later[: step.period])
        if not is_first:
            self.next_beat = beat
        if self.next_beat and self.next_beat.lies_beyond(reached):
            self._await(self.next_beat)
        # A first node from before the loop might lead to another loop the next time.
        if self.graph and self.name[0] in map(_operation, cut.later):
            opening = beat if is_first else _habits.get(self.name, _NO_HABIT).opening
            _habits.keep(self.name, _Habit(0, self.graph, opening, self.next_beat))
        else:
            _habits.keep(self.name, _NO_HABIT)

    def _shorten(self, verdict: Verdict, structure: Structure) -> bool:
        """Has a loop on large arrays cut at each kernel, so that the device need not wait for several."""
        step, steps, kernels = verdict.step, verdict.steps, structure.kernels_alike
        if not step or step in _short_cuts or structure.stored_bytes < _LARGE_BYTES or steps % kernels:
            return False
        least = max(_LEAST_NODES / step.period, DEEP / max(verdict.growth, 1))
        fused = steps // kernels
        short = next((x for x in range(fused, steps, fused) if x >= least and steps % x == 0), None)
        if short:
            _short_cuts.keep(step, short)
            _verdicts.clear()
            self.due -= self._made_for((steps - short) * step.period)
            self.next_beat = None
            _habits.keep(self.name, _NO_HABIT)
        return bool(short)

    def follow(self, node: Node, results: Callable[[], list[ReferenceType[Node]]]) -> None:
        """Looks for the beat's next mark. The tape starts again if the loop has gone past them all."""
        beat, found = self.beat, self.found
        assert beat
        if (node.depth, node.operation, node.offset) == beat.marks[len(found)]:
            found.append(ref(node))
            if len(found) < len(beat.marks):
                self.pause = beat.marks[len(found)].depth - 1
                return
            # They are stored a step later, when no variable names a temporary. Depths count from them now.
            for root in _pending(found):
                root.depth = 0
            self.pause, self.results = beat.lag, results()
        elif node.depth > beat.deepest:
            self.misses += 1
            self.is_steady &= self.misses <= _MOST_MISSES
            self.has_cut, self.graph, self.next_beat, self.due = False, None, None, _FIRST_LOOK
            _habits.keep(self.name, _NO_HABIT)
            self.start(node, results())

    def take_marked(self, node: Node) -> list[Node]:
        """The roots of the beat, all of whose marks are found. `node` is the first after its lag."""
        beat, found = self.beat, self.found
        assert beat
        self.front, self.has_cut, self.due = ref(node), True, beat.length
        self._await(self.next_beat or beat)  # in case the cut fails
        return self._with_results(_pending(map(found.__getitem__, beat.order)))

    def keeps_time(self, roots: Sequence[Node], is_held: bool) -> bool:
        """After a beat's roots have been computed: whether the next cut can be found in the same way."""
        self.is_steady &= not (is_held or any(map(call, self.stored)))
        self.stored = list(map(ref, roots))
        if not self.is_steady:
            _habits.keep(self.name, _NO_HABIT)
        return self.is_steady and self.next_beat is not None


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
            if front and tape.name not in _habits:  # it was never cut
                depth = 1 + max(node.depth for node in computed)  # the roots are stored by now
                _habits.keep(tape.name, _Habit(depth) if depth <= _DEEPEST_EXPRESSION else _NO_HABIT)
            for listener in ending_listeners:
                listener()
