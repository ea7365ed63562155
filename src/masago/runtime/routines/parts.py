"""Cuts a routine into graphs, runs of scalar code, branches and loops, and finds what each leaves alive.

Between two branches or loops, the work goes into as few graphs as the scalars that flow out of them allow.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple, TypeAlias

from masago import ir
from masago.device import Target
from masago.graph import Call, Collective, Entry, Graph, Operation, Reduce, Scatter, Update, input_of
from masago.graph.routines import Callback, Compute, free_values, is_array, kind_of
from masago.runtime.routines.code import can_fail, contains, is_scalar, uses
from masago.schedule import Schedule, schedule

Live: TypeAlias = frozenset[ir.Value]


@dataclass(eq=False)
class Part:
    live: Live  # after it

    @property
    def passages(self) -> Sequence[Passage]:
        return ()

    @property
    def seconds(self) -> float:
        """That its arrays take, with one trip of each loop."""
        return max((passage.seconds for passage in self.passages), default=0.0)


class Passage(NamedTuple):
    """A block, in parts."""

    live: Live  # before it
    parts: list[Part]
    yields: tuple[ir.Value, ...]

    @property
    def seconds(self) -> float:
        return sum(part.seconds for part in self.parts)

    def seconds_on(self, target: Target) -> float:
        """With a launch for the control code between its graphs."""
        works = sum(isinstance(part, Work) for part in self.parts)
        return self.seconds + target.launch_seconds * (works - 1)

    def walk(self) -> Iterable[Part]:
        for part in self.parts:
            yield part
            for inner in part.passages:
                yield from inner.walk()


@dataclass(eq=False)
class Scalars(Part):
    instrs: list[ir.Instr]


@dataclass(eq=False)
class Calling(Part):
    instr: Callback


@dataclass(eq=False)
class Branch(Part):
    condition: ir.Value
    sides: list[Passage]
    results: tuple[ir.Value, ...]

    @property
    def passages(self) -> Sequence[Passage]:
        return self.sides


@dataclass(eq=False)
class Repeat(Part):
    loop: ir.Loop
    body: Passage

    @property
    def passages(self) -> Sequence[Passage]:
        return [self.body]


scheduled = lru_cache(maxsize=256)(schedule)


class Work(Part):
    """One graph. Each of its entries has a value, and an instruction that makes or first reads it."""

    def __init__(self, live: Live, computes: Sequence[Compute], target: Target) -> None:
        super().__init__(live)
        self.target = target
        self.values: list[ir.Value] = []
        self.instrs: list[Compute] = []
        self.inputs: list[int] = []
        entries: list[Entry] = []
        places: dict[ir.Value, int] = {}

        def enter(value: ir.Value, instr: Compute, entry: Entry) -> None:
            places[value] = len(entries)
            entries.append(entry)
            self.values.append(value)
            self.instrs.append(instr)

        needed = live.union(*(instr.args for instr in computes))
        for instr in computes:
            for number, operand in enumerate(instr.operands):
                if operand not in places:
                    self.inputs.append(len(entries))
                    enter(operand, instr, Entry(_input(instr, number), (), 0, len(entries)))
            operands, call = tuple(places[operand] for operand in instr.operands), len(entries)
            for result, operation in zip(instr.results, instr.operations, strict=True):
                if result in needed:
                    enter(result, instr, Entry(operation, operands, len(instr.numbers), call))
        self.graph: Graph = tuple(entries)
        self.outputs = tuple(places[x] for instr in computes for x in instr.results if x in live)

    @cached_property
    def schedule(self) -> Schedule:
        return scheduled(self.graph, self.outputs, self.target)

    @property
    def seconds(self) -> float:
        return self.schedule.seconds

    @property
    def numbers(self) -> list[ir.Value]:
        """Those of all entries, in order."""
        entries = zip(self.graph, self.instrs, strict=True)
        return [number for entry, instr in entries if entry.number_count for number in instr.numbers]


def _input(reader: Compute, number: int) -> Operation:
    """An operand, in the shape in which it is read."""
    operation, element = reader.operations[0], kind_of(reader.args[number]).element
    if isinstance(operation, Scatter) and number > 1:
        return input_of((operation.count,), element)
    if isinstance(operation, Update):
        return input_of(operation.region.shape if number else operation.shape, element)
    assert isinstance(operation, Call)
    view = operation.accesses[number].view
    return input_of(view.shape if view.is_whole else view.implied_base(), element)


def divided(block: ir.Block, target: Target, after: Live = frozenset()) -> Passage:
    """`after` is what is needed later, beside the yields."""
    groups: list[list[ir.Instr]] = []
    for straight, run in groupby(block.instrs, lambda x: isinstance(x, Compute) or is_scalar(x)):
        instrs = list(run)
        groups += _rounds(instrs) if straight else [[instr] for instr in instrs]
    live = after.union(value for value in block.yields if not isinstance(value, ir.Const))
    parts = []
    for group in reversed(groups):
        through = live.difference(*(instr.results for instr in group))
        parts.append(_part(group, live, through, target))
        live = through.union(free_values(ir.Block(group)))
    return Passage(live, parts[::-1], block.yields)


def trip_of(body: ir.Block, params: Sequence[ir.Value], target: Target, after: Live = frozenset()) -> Passage:
    """A loop's body, after which all that it reads but its params is needed again."""
    return divided(body, target, after | frozenset(free_values(body)).difference(params))


def _part(group: list[ir.Instr], live: Live, through: Live, target: Target) -> Part:
    first = group[0]
    if isinstance(first, Compute):
        return Work(live, [instr for instr in group if isinstance(instr, Compute)], target)
    if is_scalar(first):
        return Scalars(live, group)
    if isinstance(first, Callback):
        return Calling(live, first)
    if isinstance(first, ir.Loop):
        return Repeat(live, first, trip_of(first.body, first.params, target, through))
    condition, *choices = first.args  # of a branch, or of a selection of arrays
    blocks = first.blocks or [ir.Block([], (choice,)) for choice in choices]
    return Branch(live, condition, [divided(side, target, through) for side in blocks], first.results)


def _rounds(instrs: list[ir.Instr]) -> list[list[ir.Instr]]:
    """Scalar code at the even levels, and graphs at the odd ones."""
    levels: dict[ir.Instr, int] = {}
    made: dict[ir.Value, int] = {}
    read: dict[ir.Value, int] = defaultdict(int)
    checked = risked = 0  # failures keep their order, and no array is computed before an earlier check
    for instr in instrs:
        used, is_array_work, risky = uses(instr), isinstance(instr, Compute), can_fail([instr])
        level = max([made.get(value, 0) for value in used], default=0)
        if isinstance(instr, Compute):
            # An update waits for the readers of the old array, so that it can be done in place.
            level = max(level, checked, read[instr.args[0]] if isinstance(instr.operations[0], Update) else 0)
        level = max(level, risked * risky)
        level += level % 2 != is_array_work
        risked = level if risky else risked
        checked = level if contains([instr], ir.Check) else checked
        levels[instr] = level
        made |= dict.fromkeys(instr.results, level)
        read |= {value: max(read[value], level) for value in used}
    _sink(instrs, levels)
    return [list(group) for _, group in groupby(sorted(instrs, key=levels.__getitem__), levels.__getitem__)]


def _sink(instrs: list[ir.Instr], levels: dict[ir.Instr, int]) -> None:
    """Moves each map to the first graph that reads it, where it may never have to be stored."""
    first_read: dict[ir.Value, int] = {}
    updated: dict[ir.Value, int] = {}
    for instr in reversed(instrs):
        if isinstance(instr, Compute):
            readers = [first_read[result] for result in instr.results if result in first_read]
            if isinstance(instr.operations[0], Update):
                updated[instr.args[0]] = levels[instr]
            elif (
                readers and not isinstance(instr.operations[0], Reduce | Collective) and not can_fail([instr])
            ):
                latest = min(readers + [updated[x] for x in instr.operands if x in updated])
                levels[instr] = max(levels[instr], latest - (latest % 2 == 0))
        for value in filter(is_array, uses(instr)):
            first_read[value] = min(first_read.get(value, levels[instr]), levels[instr])
