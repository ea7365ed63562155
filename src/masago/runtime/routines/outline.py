"""A loop between its parts and its program: kernels, branches and loops, with registers but no buffers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from masago import ir
from masago.graph import Origin
from masago.graph.routines import is_array
from masago.lowering import NodeNumber, Slot
from masago.lowering.control import Setting
from masago.runtime.routines.parts import Branch, Live, Repeat
from masago.runtime.stages import Pass

# A loop's phases are the copies of its body that differ in their buffers or banks. They count from 0.
PHASE = Setting(0, "the phase, or the first of those to come")
COUNT = Setting(0, "how many phases are to come")
PERIOD = Setting(0, "after how many phases the buffers are the same")

MOST_PHASES = 48


class Word(NamedTuple):
    """A register. In a bank, each phase has its own, `stride` after the last one's."""

    number: int
    stride: int = 0


@dataclass(eq=False)
class Task:
    """The kernels of a stage, or control code, or both."""

    passes: list[Pass]
    sizes: dict[Slot, int]
    arrays: dict[Slot, ir.Value]
    numbers: dict[NodeNumber, ir.Value | Word]
    guard: Word | None  # a flag without which it does nothing
    origins: list[Origin] = field(default_factory=list)
    results: list[ir.Value] = field(default_factory=list)
    updated: ir.Value | None = None  # the array that its one result replaces in place
    dying: list[ir.Value] = field(default_factory=list)
    totals: list[Slot] = field(default_factory=list)  # if one thread of its last pass stores them all
    flags: tuple[int, ...] | None = None  # those that its control code sets
    may_be_late: bool = True  # whether something may have failed before it


class Keep(NamedTuple):
    """No other arrays are needed from here on."""

    live: Live


class Side(NamedTuple):
    flag: Word
    light: bool  # its kernels test the flag themselves
    nodes: list[Node]


class Choice(NamedTuple):
    part: Branch
    sides: list[Side]


class Cycle(NamedTuple):
    part: Repeat
    going: Word
    trips: Word  # the number of phases done, counted as for the first time round
    echoes: int  # the first of two words for copies of `going`
    body: Side
    ahead: Task | None  # if its scalar code runs ahead of its phases


Node: TypeAlias = Task | Keep | Choice | Cycle


def rotating(loop: ir.Loop) -> list[ir.Value]:
    """The params whose arrays are not the same in the next trip."""
    return [
        x
        for x, following in zip(loop.params, loop.body.yields, strict=True)
        if is_array(x) and x is not following
    ]
