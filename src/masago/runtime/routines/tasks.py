"""Turns a loop into kernels that do not have their buffers yet, with its scalars in registers.

Scalar code waits until a kernel or a branch needs it, so that neighbouring pieces share one control kernel,
which in turn joins a reduction's last pass if it follows one. What starts a trip joins the end of the trip
before, and what starts a branch joins its test. A loop whose scalars do not depend on its arrays runs them
ahead instead: one control kernel fills a bank of registers for each of many trips.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from masago import ir
from masago.device import Target
from masago.graph import Reduce
from masago.graph.routines import Item, Poke, free_values, is_array, kind_of
from masago.ir.dtypes import BOOL, INT32
from masago.lowering import Lowered, NodeNumber, Slot
from masago.lowering.checks import Log
from masago.lowering.control import REGISTERS, Control, Known, words_of
from masago.lowering.looped import FAILED, LOG, followed_by, in_loop
from masago.runtime import stages
from masago.runtime.routines.code import can_fail, contains, within
from masago.runtime.routines.outline import (
    COUNT,
    MOST_PHASES,
    PERIOD,
    PHASE,
    Choice,
    Cycle,
    Keep,
    Node,
    Side,
    Task,
    Word,
    rotating,
)
from masago.runtime.routines.parts import Branch, Live, Part, Passage, Repeat, Scalars, Work
from masago.schedule import Stage
from masago.schedule.overwriting import with_overwriting

_LIGHT_SECONDS = 12e-6  # below this, launching kernels that do nothing costs less than a branch


class _Piece(NamedTuple):
    """Scalar code that is waiting for a kernel."""

    emit: Callable[[Control, Known], object]
    flags: tuple[int, ...] = ()


@dataclass
class _Stretch:
    """The nodes of a passage, so far."""

    guard: Word | None
    nodes: list[Node] = field(default_factory=list)
    waiting: list[_Piece] = field(default_factory=list)
    lead: list[_Piece] | None = None  # if given, it takes the pieces that come before any node


def _flags_of(pieces: Iterable[_Piece]) -> tuple[int, ...]:
    return tuple(flag for piece in pieces for flag in piece.flags)


def _emit_if(condition: ir.Value, pieces: Sequence[_Piece], control: Control, known: Known) -> None:
    def then() -> None:
        inner = dict(known)
        for piece in pieces:
            piece.emit(control, inner)

    def orelse() -> None:
        for flag in _flags_of(pieces):
            control.put(flag, ir.const(False, BOOL))

    ir.branch(condition, then, orelse)


def _numbers_of(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [value for value in values if not is_array(value)]


def _runs_ahead(part: Repeat) -> bool:
    kinds = [type(x) for x in part.body.parts]
    scalars = [instr for x in part.body.parts if isinstance(x, Scalars) for instr in x.instrs]
    arrays = [instr for x in part.body.parts if isinstance(x, Work) for instr in x.instrs]
    return (
        kinds in ([], [Scalars], [Work], [Scalars, Work])
        and not any(isinstance(x, Item) and x.args[0] in rotating(part.loop) for x in within(scalars))
        and not (can_fail(scalars) and can_fail(arrays))  # the failures would not keep their order
    )


def _calls_library(part: Part) -> bool:
    return isinstance(part, Work) and any(stage.body.gemm for stage in part.schedule.stages)


def _in_order(work: Work) -> list[Stage]:
    """Reductions that no other stage needs go last, next to the scalar code that does."""
    order = work.schedule.stages
    if any(stage.body.in_place for stage in order):
        return list(order)
    read = {place for stage in order for place in stage.inputs}
    return sorted(order, key=lambda stage: bool(stage.body.reductions) and read.isdisjoint(stage.outputs))


class Tasks:
    """Those of an outermost loop. The scalars that it starts from, and its free ones, are arguments."""

    def __init__(self, part: Repeat, arguments: Sequence[ir.Value], target: Target) -> None:
        self.target = target
        self.may_fail = can_fail([part.loop])
        self.words: dict[ir.Value, int] = {}
        # What a branch hands on if it is not taken. Its successor must end up in the same buffer.
        self.replaced = {
            value
            for branch in part.body.walk()
            if isinstance(branch, Branch)
            for side in branch.sides
            for value in side.live.intersection(side.yields)
        }
        self.size = FAILED + 1
        stretch = _Stretch(None, waiting=[_Piece(self._clear_failure)] * self.may_fail)
        self.loop(part, arguments, stretch)
        self.nodes = stretch.nodes
        assert isinstance(self.nodes[0], Task)
        self.nodes[0].may_be_late = False

    @staticmethod
    def _clear_failure(control: Control, _: Known) -> None:
        header = (control.setting(LOG) + word for word in range(Log(()).header_words))
        for word in (ir.const(FAILED, INT32), *header):
            control.put(word, ir.const(0, INT32))

    def reserve(self, count: int = 1) -> int:
        self.size += count
        return self.size - count

    def register(self, value: ir.Value) -> int:
        self.words[value] = self.reserve(words_of(value.dtype))
        return self.words[value]

    def steps(self, task: Task) -> list[stages.Pass | stages.Transfer]:
        """Its launches and copies, as they run in the loop."""
        words = frozenset(number for number, source in task.numbers.items() if isinstance(source, Word))
        may_fail, guarded = self.may_fail and task.may_be_late, task.guard is not None
        passes = [
            in_loop(
                x,
                words.intersection(x.scalars),
                guarded,
                may_fail,
                task.flags if x is task.passes[-1] else None,
            )
            if isinstance(x, Lowered)
            else x
            for x in task.passes
        ]
        return stages.fitted(
            passes, task.sizes, task.updated is not None or task.flags is not None, self.target
        )

    def is_light(self, passage: Passage, seconds: float) -> bool:
        """Whether it is skipped by its kernels themselves, and not by a branch. A BLAS cannot test a flag."""
        if self.target.lockstep or seconds >= _LIGHT_SECONDS:
            return False
        return not any(isinstance(part, Repeat) or _calls_library(part) for part in passage.walk())

    def passage(self, passage: Passage, stretch: _Stretch) -> None:
        for part in passage.parts:
            if isinstance(part, Scalars):
                stretch.waiting.append(self.scalars(part.instrs, part.live))
            elif isinstance(part, Work):
                self.flush(stretch)
                stretch.nodes += self.work(part, stretch.guard, {})
            elif isinstance(part, Branch):
                self.branch(part, stretch)
            else:
                assert isinstance(part, Repeat)
                self.loop(part, part.loop.args, stretch)

    def scalars(self, instrs: Sequence[ir.Instr], live: Live) -> _Piece:
        assert not contains(instrs, Poke), "only a loop of scalar code is given arrays to itself"
        kept = {value: self.register(value) for instr in instrs for value in instr.results if value in live}

        def emit(control: Control, known: Known) -> None:
            control.run(instrs, known)
            for value, word in kept.items():
                control.put(word, known[value])

        return _Piece(emit)

    def flush(self, stretch: _Stretch) -> None:
        pieces, stretch.waiting = stretch.waiting, []
        last = stretch.nodes[-1] if stretch.nodes else None
        if last is None and stretch.lead is not None and not stretch.lead:
            stretch.lead += pieces
        elif pieces and isinstance(last, Task) and (joined := self.joined(last, pieces)):
            stretch.nodes[-1] = joined
        elif pieces:
            stretch.nodes.append(self.control(pieces, stretch.guard, {}))

    def control(self, pieces: Sequence[_Piece], guard: Word | None, slots: dict[ir.Value, Slot]) -> Task:
        control, known = Control(self.target, self.words, slots), Known()
        lowered = control.finish(lambda: [piece.emit(control, known) for piece in pieces], 1)
        arrays = {slot: value for value, slot in control.slots.items() if slot in lowered.slots}
        return Task(
            [replace(lowered, work=lowered.kernel.body.cost())],
            {slot: kind_of(value).nbytes for slot, value in arrays.items()},
            arrays,
            {number: value for value, number in control.arguments.items()},
            guard,
            flags=_flags_of(pieces),
        )

    def joined(self, task: Task, pieces: Sequence[_Piece]) -> Task | None:
        *earlier, last = task.passes
        if not isinstance(last, Lowered) or not task.totals:
            return None
        if task.flags is not None or last.log or last.groups != (1, 1, 1):
            return None
        control = self.control(pieces, task.guard, {value: slot for slot, value in task.arrays.items()})
        from_others = (
            slot for slot, x in control.arrays.items() if x in task.results and slot not in task.totals
        )
        if any(from_others) or len({*last.slots, *control.arrays, REGISTERS}) > self.target.max_buffers:
            return None
        (code,) = control.passes
        assert isinstance(code, Lowered)
        return replace(
            task,
            passes=[*earlier, followed_by(last, task.totals, code)],
            sizes=task.sizes | control.sizes,
            arrays=task.arrays | control.arrays,
            numbers=task.numbers | control.numbers,
            flags=control.flags,
        )

    def work(self, work: Work, guard: Word | None, bank: dict[ir.Value, Word]) -> list[Node]:
        values = work.values
        replaced = [k for k in work.inputs if values[k] in self.replaced and values[k] not in work.live]
        order = with_overwriting(_in_order(work), replaced, least_bytes=0)
        last_reader = {place: stage for stage in order for place in stage.inputs}
        nodes: list[Node] = [Keep(work.live.union(values[place] for place in work.inputs))]
        for stage in order:
            body = stage.body
            passes, sizes = stages.kernels_of(body, self.target)
            numbers: dict[NodeNumber, ir.Value | Word] = {}
            for entry, place in enumerate(stage.places):
                for k, value in enumerate(work.instrs[place].numbers[: body.graph[entry].number_count]):
                    word = bank.get(value) or (Word(self.words[value]) if value in self.words else None)
                    numbers[NodeNumber(entry, k)] = word or value
            task = Task(
                passes, sizes, {x: values[k] for x, k in stages.places_of(stage).items()}, numbers, guard
            )
            task.origins = [work.instrs[place].origin for place in stage.computed]
            task.results = [values[place] for place in stage.outputs]
            task.dying = [
                values[k] for k in stage.inputs if last_reader[k] is stage and values[k] not in work.live
            ]
            if body.in_place:
                task.updated = values[stage.updated]
            totals = [body.graph[entry].operation for entry in body.reductions]
            if totals and isinstance(totals[0], Reduce) and totals[0].size == 1:
                task.totals = [Slot("entry", entry) for entry in body.epilogue]
            nodes.append(task)
        return nodes

    def branch(self, part: Branch, stretch: _Stretch) -> None:
        flags, sides, leads = (self.reserve(), self.reserve()), [], [list[_Piece](), list[_Piece]()]
        for flag, passage, lead in zip(map(Word, flags), part.sides, leads, strict=True):
            light = self.is_light(passage, passage.seconds)
            inner = _Stretch(flag if light else None, lead=lead)
            self.passage(passage, inner)
            self.flush(inner)
            sides.append(Side(flag, light, inner.nodes))

        def decide(control: Control, known: Known) -> None:
            (condition,) = control.fetch([part.condition], known)
            for flag, taken, lead in zip(flags, (condition, ~condition), leads, strict=True):
                control.put(flag, taken)
                _emit_if(taken, lead, control, known)

        stretch.waiting.append(_Piece(decide, (*flags, *_flags_of([*leads[0], *leads[1]]))))
        self.flush(stretch)
        stretch.nodes.append(Choice(part, sides))
        # The registers of the side that did not run are stale, and are not chosen.
        self.words[taken := ir.Value(BOOL)] = flags[0]
        choices = zip(part.results, *(side.yields for side in part.sides), strict=True)
        selects = [
            ir.Apply((taken, a, b), (result,), "select") for result, a, b in choices if not is_array(result)
        ]
        stretch.waiting += [self.scalars(selects, part.live)] if selects else []

    def loop(self, part: Repeat, args: Sequence[ir.Value], stretch: _Stretch) -> None:
        loop, trips, lead = part.loop, self.reserve(), list[_Piece]()
        for param, result in zip(_numbers_of(loop.params), _numbers_of(loop.results), strict=True):
            self.words[result] = self.register(param)
        going = Word(self.words[loop.params[0]])

        def entering(values: Sequence[ir.Value], done: Callable[[Control], ir.Value]) -> _Piece:
            def emit(control: Control, known: Known) -> None:
                state = dict(zip(loop.params, control.fetch(values, known), strict=True))
                control.put(trips, done(control))
                for param in _numbers_of(loop.params):
                    control.put(self.words[param], state[param])
                _emit_if(state[loop.params[0]], lead, control, known | state)

            return _Piece(emit, (going.number, *_flags_of(lead)))

        light, ahead = self.is_light(part.body, 0), None  # its phases are only skipped once, at the end
        if _runs_ahead(part):
            body, ahead = self.run_ahead(part, trips, light)
        else:
            inner = _Stretch(going if light else None, lead=lead)
            self.passage(part.body, inner)
            inner.waiting.append(entering(part.body.yields, lambda control: control.setting(PHASE) + 1))
            inner.lead = None
            self.flush(inner)
            body = Side(going, light, inner.nodes)
        stretch.waiting.append(entering(args, lambda _: ir.const(0, INT32)))
        self.flush(stretch)
        stretch.nodes.append(Cycle(part, going, Word(trips), self.reserve(2), body, ahead))

    def run_ahead(self, part: Repeat, trips: int, light: bool) -> tuple[Side, Task]:
        loop, params = part.loop, _numbers_of(part.loop.params)
        instrs = [instr for x in part.body.parts if isinstance(x, Scalars) for instr in x.instrs]
        works = [x for x in part.body.parts if isinstance(x, Work)]
        has_phases = bool(works or rotating(loop))
        varying = {*params, *(value for instr in instrs for value in instr.results)}
        offsets, stride = {}, 1  # a bank starts with its flag
        for value in dict.fromkeys(x for work in works for x in work.numbers if x in varying):
            offsets[value], stride = stride, stride + words_of(value.dtype)
        first = self.reserve(MOST_PHASES * stride * has_phases)

        def emit(control: Control, _: Known) -> None:
            phase, count = control.setting(PHASE), control.setting(COUNT)
            free = [x for x in free_values(ir.Block(instrs, part.body.yields)) if x not in varying]
            invariants = dict(zip(free, control.fetch(free, {}), strict=True))

            def step(done: ir.Value, *state: ir.Value) -> list[ir.Value]:
                known = invariants | dict(zip(params, state, strict=True))
                control.run(instrs, known)
                bank = (phase + done) * stride + first
                for value, offset in offsets.items():
                    control.put(bank + offset, known[value])
                if has_phases:
                    control.put(bank, ir.const(True, BOOL))
                return [done + 1, *control.fetch(_numbers_of(part.body.yields), known)]

            def clear(left: ir.Value) -> list[ir.Value]:
                control.put((phase + left) * stride + first, ir.const(False, BOOL))
                return [left + 1]

            state = [ir.const(0, INT32), *control.fetch(params, {})]
            done, *state = ir.loop(state, lambda done, going, *_: going & (done < count), step, rolled=True)
            for param, value in zip(params, state, strict=True):
                control.put(self.words[param], value)
            if has_phases:
                ir.loop([done], lambda left: left < count, clear, rolled=True)
                reached = phase + ir.emit("rem", done - 1, control.setting(PERIOD)) + 1
                ir.branch(done > 0, lambda: control.put(trips, reached))

        flag = Word(first, stride)
        bank = {value: Word(first + offset, stride) for value, offset in offsets.items()}
        nodes = [node for work in works for node in self.work(work, flag if light else None, bank)]
        return Side(flag, light, nodes), self.control([_Piece(emit, (self.words[params[0]],))], None, {})
