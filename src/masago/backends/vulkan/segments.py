"""Loops and branches on a device whose command buffers have neither.

A program is cut at each test of a flag into segments. A segment is a dispatch of the controller, and then
indirect dispatches of the launches up to the next test. The controller keeps the program's position on the
device. It gives workgroups to the launches that the program has reached, and none to the others. So
segments may be submitted in any order, and as often as wanted: those that come at the wrong time do nothing.

Positions number the segments, and the blocks of launches within them, in the order of the program's text.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeAlias

from masago import ir
from masago.device import Copy, Flag, Launch, Multiply, Program, When
from masago.ir.dtypes import INT32

# The controller's state, in words: the position, the group counts, and then the trips of each loop.
GATES = 8  # in one segment
_GATE_WORDS = 4
POSITION, SCRAP, FIRST_COUNTER = 0, 1, _GATE_WORDS * (1 + GATES)


class Gate(NamedTuple):
    """The group counts of the launches in a block that have the same grid."""

    position: int
    groups: tuple[int, int, int]


@dataclass(eq=False)
class Segment:
    position: int
    flag: Flag
    tests_at: int  # where the program must be for the flag to be tested
    if_set: int
    if_clear: int = 0
    counter: int = SCRAP  # the word that counts the times that the flag was set
    end: int = 0  # the position after its last block
    then: int = 0  # where the program goes from there: it stays, or returns to the head of a loop
    gates: list[Gate] = field(default_factory=list)
    launches: list[tuple[Launch, int]] = field(default_factory=list)  # each with the offset of its gate

    def scalars(self) -> list[int]:
        """The controller's."""
        gates = [*self.gates, *[Gate(0, (0, 0, 0))] * (GATES - len(self.gates))]
        test = self.tests_at, self.flag.word, self.if_set, self.if_clear, self.counter
        span = self.position, self.end, self.then
        return [*test, *span, *(number for gate in gates for number in (gate.position, *gate.groups))]


@dataclass(eq=False)
class Loop:
    """Its first item starts with a test. The segment after it tests again, so no trip is spent on leaving."""

    position: int
    counter: int
    parent: Loop | None
    items: list[Item] = field(default_factory=list)


Item: TypeAlias = Segment | Loop


class Outline:
    """A program that has no copies, and at least one flag."""

    def __init__(self, program: Program) -> None:
        self.opening: list[Launch] = []  # what comes before the first test, and so needs no gate
        self.items: list[Item] = []
        self.segments: list[Segment] = []
        self.loops: list[Loop] = []
        self.loop_at: list[Loop | None] = []  # the innermost, for each position
        self._block = 0
        self._add(program, None)
        self.end = self._end_segment()
        self.loop_at.append(None)

    def _add(self, program: Program, loop: Loop | None) -> None:
        for step in program:
            assert not isinstance(step, Copy | Multiply)
            if isinstance(step, Launch):
                self._add_launch(step, loop)
            elif isinstance(step, When):
                test = self._start_segment(step.flag, loop)
                self._add(step.body, loop)
                test.if_clear = self._start_block(loop)
            else:
                inner = Loop(len(self.loop_at), FIRST_COUNTER + len(self.loops), loop)
                self.loops.append(inner)
                (loop or self).items.append(inner)
                head = self._start_segment(step.flag, inner)
                head.counter = inner.counter
                self._add(step.body, inner)
                last = self.segments[-1]
                leave = self._start_segment(step.flag, loop)
                last.then = leave.tests_at = leave.if_set = head.position
                head.if_clear = leave.if_clear = self._block

    def _add_launch(self, launch: Launch, loop: Loop | None) -> None:
        if not self.segments:
            self.opening.append(launch)
            return
        segment = self.segments[-1]
        if Gate(self._block, launch.groups) not in segment.gates:
            if len(segment.gates) == GATES:
                segment = self._start_segment(segment.flag, loop)
                segment.if_clear = segment.if_set
            segment.gates.append(Gate(self._block, launch.groups))
        number = segment.gates.index(Gate(self._block, launch.groups))
        segment.launches.append((launch, 4 * _GATE_WORDS * (1 + number)))

    def _start_segment(self, flag: Flag, loop: Loop | None) -> Segment:
        position = self._end_segment()
        self.loop_at.append(loop)
        segment = Segment(position, flag, tests_at=position, if_set=self._start_block(loop))
        self.segments.append(segment)
        (loop or self).items.append(segment)
        return segment

    def _end_segment(self) -> int:
        position = len(self.loop_at)
        if self.segments:
            self.segments[-1].end = self.segments[-1].then = position
        return position

    def _start_block(self, loop: Loop | None) -> int:
        self._block = len(self.loop_at)
        self.loop_at.append(loop)
        return self._block


@cache
def controller() -> ir.Kernel:
    """One thread. Its buffers are the flag's and the state, and its scalars are a segment's."""
    flags, state = ir.Memory(INT32), ir.Memory(INT32)
    scalars = tuple(ir.Value(INT32) for _ in range(8 + _GATE_WORDS * GATES))
    tests_at, word, if_set, if_clear, counter, start, end, then, *gates = scalars

    def load(memory: ir.Memory, index: ir.Value) -> ir.Value:
        return ir.add(ir.Load((index,), (ir.Value(INT32),), memory))[0]

    with ir.Builder() as builder:
        here = ir.const(POSITION, INT32)
        position, is_set, count = load(state, here), ir.emit("ne", load(flags, word), 0), load(state, counter)
        tested = ir.emit("eq", position, tests_at)
        position = ir.select(tested, ir.select(is_set, if_set, if_clear), position)
        reached = (start < position) & (position <= end)
        ir.add(ir.Store((counter, ir.select(tested & is_set, count + 1, count)), (), state))
        ir.add(ir.Store((here, ir.select(reached, then, position)), (), state))
        for number in range(GATES):
            block, *groups = gates[_GATE_WORDS * number : _GATE_WORDS * (number + 1)]
            for axis, size in enumerate(groups):
                index = ir.const(_GATE_WORDS * (1 + number) + axis, INT32)
                ir.add(ir.Store((index, ir.select(reached & (position <= block), size, 0)), (), state))
    return ir.Kernel((flags, state), scalars, 1, builder.finish())
