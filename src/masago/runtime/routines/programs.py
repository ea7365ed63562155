"""Gives a loop's tasks their buffers, which makes them a device's program.

A carried array moves from one buffer to another in each trip, and is never copied back. Instead the body is
laid out again and again, in phases, until the buffers repeat. The first phases run once, and the others are
the body of a `While`. A register says after which phase the loop ended, and so where its results are.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from math import ceil, prod

from masago import ir
from masago.device import Flag, Launch, Multiply, Step, Target, When, While, walk
from masago.graph import Access, Entry, Map, Origin, Update, View, input_of
from masago.graph.routines import Poke, is_array, kind_of
from masago.ir.dtypes import UINT32, Number
from masago.lowering import Lowered, NodeNumber, Size, Slot
from masago.lowering.checks import Log
from masago.lowering.control import REGISTERS, Setting
from masago.lowering.looped import EXPECTED, GUARD, LOG, STAMP, UNGUARDED, in_loop
from masago.runtime import stages
from masago.runtime.routines.buffers import Buffers, Homes, Move, Row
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
from masago.runtime.routines.overlapping import overlapped
from masago.runtime.routines.parts import Live, Passage, Repeat
from masago.runtime.routines.tasks import Tasks
from masago.schedule import Body

_MOST_DISTINCT_PHASES = 12
_MOST_NESTED_LOOPS = 2  # within one that has several phases, since each of those repeats all of theirs
_TRIP_SECONDS = 250e-6  # that a trip of an outermost `While` should take, to hide what it costs itself
_WASTED_SECONDS = 60e-6  # that the workgroups of the phases after a loop's end may take
_IDLE_GROUP_SECONDS = 0.6e-9  # for a workgroup that returns at once
_FEW_PHASES = 4
_SLICE_WORK = 1 << 19  # additions that a control kernel makes before it can be interrupted
_LONE_THREAD = 16  # how many times as long one thread takes as each of a busy core's subgroups


@cache
def _identity() -> ir.Function:
    word = ir.Value(UINT32)
    return ir.Function("copy", (word,), ir.Block([], (word,)))


@lru_cache(maxsize=256)
def _copier(nbytes: int, source_offset: int, destination_offset: int, target: Target) -> Lowered:
    """A kernel that copies whole words from its first entry to its other one."""
    count, start, place = -(-nbytes // 4), source_offset // 4, destination_offset // 4
    copy = Map(
        (count,), UINT32, _identity(), (Access("element", View((count,), (1,), start, start + count)),), 0
    )
    update = Update((place + count,), UINT32, View((count,), (1,), place, place + count), moving=False)
    graph = (
        Entry(input_of((start + count,), UINT32), (), 0, 0),
        Entry(input_of(update.shape, UINT32), (), 0, 1),
        Entry(copy, (0,), 0, 2),
        Entry(update, (1, 2), 0, 3),
    )
    (kernel,), _ = stages.kernels_of(Body(graph, (3,), (), (), True), target)
    assert isinstance(kernel, Lowered)
    return kernel


def _height(passage: Passage) -> int:
    inner = ((isinstance(part, Repeat), x) for part in passage.parts for x in part.passages)
    return max((is_loop + _height(x) for is_loop, x in inner), default=0)


def _row(values: Iterable[ir.Value], homes: Homes) -> Row:
    return tuple(homes.get(value) for value in values if is_array(value))


def _only(homes: Homes, live: Live) -> Homes:
    return {value: home for value, home in homes.items() if value in live}


class LoopProgram:
    """A run's allocations are those of `buffers`. Its numbers are the arguments, and then `numbers`."""

    def __init__(self, tasks: Tasks, inputs: Sequence[ir.Value], writable: Sequence[int]) -> None:
        """`writable` are the places of those inputs that may be overwritten."""
        self.tasks, self.target = tasks, tasks.target
        self.buffers = Buffers()
        self.registers = self.buffers.add(0, writable=False)
        self.arguments = {x: k for k, x in enumerate(value for value in inputs if not is_array(value))}
        self.numbers: list[Number] = []
        self.launches: dict[Launch, tuple[Lowered, Sequence[Origin]]] = {}
        self.calls: dict[Multiply, Sequence[Origin]] = {}
        self.logs: list[Log] = []  # by stamp, from 1
        self._places: dict[tuple[type, str], int] = {}
        self._steps = cache(tasks.steps)
        homes: Homes = {
            x: self.buffers.add(kind_of(x).nbytes, k in writable) for k, x in enumerate(inputs) if is_array(x)
        }
        start, cycle = tasks.nodes
        assert isinstance(start, Task) and isinstance(cycle, Cycle)
        self.trips = cycle.trips.number
        self.steps = self.task(start, homes, {})
        steps, self.exits = self.cycle(cycle, _row(cycle.part.loop.params, homes), homes, outermost=True)
        self.steps += steps

    def number(self, value: Number) -> int:
        key = type(value), repr(value)
        if key not in self._places or value != value:
            self._places[key] = len(self.arguments) + len(self.numbers)
            self.numbers.append(value)
        return self._places[key]

    def flag(self, word: Word, phase: int = 0) -> Flag:
        return Flag(self.registers, word.number + phase * word.stride)

    def launch(
        self, lowered: Lowered, buffers: Mapping[Slot, int], task: Task, settings: Mapping[Setting, int]
    ) -> Launch:
        phase = settings.get(PHASE, 0)
        self.logs += [lowered.log] if lowered.log else []
        known = {LOG: self.tasks.size, STAMP: len(self.logs), EXPECTED: 1, **settings}
        if task.guard:
            known.setdefault(GUARD, self.flag(task.guard, phase).word)

        def place(scalar: NodeNumber | Size) -> int:
            if isinstance(scalar, Size):
                return self.number(known[scalar] if isinstance(scalar, Setting) else scalar.value)
            source = task.numbers[scalar]
            if isinstance(source, Word):
                return self.number(self.flag(source, phase).word)
            return self.number(source.value) if isinstance(source, ir.Const) else self.arguments[source]

        used = tuple(self.registers if slot == REGISTERS else buffers[slot] for slot in lowered.slots)
        launch = Launch(
            lowered.kernel, lowered.groups, used, tuple(map(place, lowered.scalars)), lowered.work
        )
        self.launches[launch] = lowered, task.origins
        return launch

    def copy(
        self, move: Move, guard: Word | None, settings: Mapping[Setting, int], extent: Sequence[int] = ()
    ) -> list[Step]:
        """`extent` is the bytes, and the offsets in the source and in the destination."""
        nbytes, *offsets = extent or (self.buffers.sizes[move.source], 0, 0)
        if not nbytes:
            return []
        lowered = in_loop(_copier(nbytes, *offsets, self.target), frozenset(), guard is not None, False)
        buffers = {Slot("entry", 0): move.source, Slot("entry", 1): move.destination}
        return [self.launch(lowered, buffers, Task([], {}, {}, {}, guard), settings)]

    def copies(
        self, row: Row, targets: Row, kept: Homes, guard: Word | None, expected: int = 1
    ) -> list[Step]:
        moves = self.buffers.moves(row, targets, kept.values())
        return [step for move in moves for step in self.copy(move, guard, {EXPECTED: expected})]

    def task(self, task: Task, homes: Homes, settings: Mapping[Setting, int]) -> list[Step]:
        work, busy, steps = self._steps(task), set(homes.values()), []
        if task.updated is not None:
            old = homes.get(task.updated)
            alone = [value for value, home in homes.items() if home == old] == [task.updated]
            if old is not None and alone and task.updated in task.dying and old not in self.buffers.read_only:
                homes[task.results[0]] = old
            else:
                new = homes[task.results[0]] = self.buffers.take(kind_of(task.updated).nbytes, busy)
                steps += self.copy(Move(old, new), task.guard, settings) if old is not None else []
        else:
            homes |= {result: self.buffers.take(kind_of(result).nbytes, busy) for result in task.results}
        buffers = {}
        for slot, nbytes in task.sizes.items():
            if slot in task.arrays or slot.role != "entry":
                home = homes.get(task.arrays[slot]) if slot in task.arrays else None
                buffers[slot] = self.buffers.take(nbytes, busy) if home is None else home
        for step in work:
            if isinstance(step, stages.Transfer):
                steps += self.copy(
                    Move(buffers[step.source], buffers[step.destination]), task.guard, settings, step[2:]
                )
            elif isinstance(step, stages.LibraryCall):
                steps.append(call := Multiply(step.gemm, tuple(buffers[slot] for slot in step.slots)))
                self.calls[call] = task.origins
            else:
                steps.append(self.launch(step, buffers, task, settings))
        for value in task.dying:
            homes.pop(value, None)
        return steps

    def nodes(
        self, nodes: Sequence[Node], homes: Homes, settings: Mapping[Setting, int]
    ) -> tuple[list[Step], Homes]:
        steps: list[Step] = []
        homes = dict(homes)
        for node in nodes:
            if isinstance(node, Task):
                steps += self.task(node, homes, settings)
            elif isinstance(node, Keep):
                homes = _only(homes, node.live)
            else:
                more, homes = (
                    self.choice(node, homes) if isinstance(node, Choice) else self.nested(node, homes)
                )
                steps += more
        return steps, homes

    def under(self, side: Side, steps: list[Step], phase: int = 0) -> list[Step]:
        return steps if side.light or not steps else [When(self.flag(side.flag, phase), steps)]

    def choice(self, choice: Choice, homes: Homes) -> tuple[list[Step], Homes]:
        part, kept = choice.part, _only(homes, choice.part.live)
        results = [result for result in part.results if is_array(result)]
        paths = []
        # The side that does less is the one that is spared the copies.
        for side, passage in sorted(zip(choice.sides, part.sides, strict=True), key=lambda x: x[1].seconds):
            steps, after = self.nodes(side.nodes, _only(homes, passage.live), {})
            paths.append((side, steps, _row(passage.yields, after)))
        targets = self.buffers.meeting(results, [row for *_, row in paths], kept.values())
        program = []
        for side, steps, row in paths:
            program += self.under(
                side, steps + self.copies(row, targets, kept, side.flag if side.light else None)
            )
        return program, kept | dict(zip(results, targets, strict=True))

    def nested(self, cycle: Cycle, homes: Homes) -> tuple[list[Step], Homes]:
        loop, live = cycle.part.loop, cycle.part.live
        steps, exits = self.cycle(cycle, _row(loop.args, homes), homes, outermost=False)
        arrays = [result for result in loop.results if is_array(result)]
        results, kept = [x for x in arrays if x in live], _only(homes, live)
        rows = [_row(results, dict(zip(arrays, row, strict=True))) for row in exits]
        targets = self.buffers.meeting(results, rows[::-1], kept.values())
        for done, row in enumerate(rows):
            steps += self.copies(row, targets, kept, cycle.trips, done)
        return steps, kept | dict(zip(results, targets, strict=True))

    def cycle(self, cycle: Cycle, entry: Row, homes: Homes, outermost: bool) -> tuple[list[Step], list[Row]]:
        """The steps, and the buffers of the loop's arrays for each value of its `trips`."""
        body, params = cycle.part.body, cycle.part.loop.params
        arrays = [param for param in params if is_array(param)]
        kept = _only(homes, body.live.difference(params))
        going = self.flag(cycle.going)

        def phase(row: Row, number: int, is_sure: bool = False) -> tuple[list[Step], Row]:
            start = kept | _only(dict(zip(arrays, row, strict=True)), body.live)
            steps, after = self.nodes(
                cycle.body.nodes, start, {PHASE: number} | ({GUARD: UNGUARDED} if is_sure else {})
            )
            return steps, _row(body.yields, after)

        def ahead(first: int, count: int, period: int) -> list[Step]:
            settings = {PHASE: first, COUNT: count, PERIOD: period}
            known = kept | dict(zip(arrays, entry, strict=True))
            return self.task(cycle.ahead, known, settings) if cycle.ahead and count else []

        def read(row: Row) -> Row:
            return [home for param, home in zip(arrays, row, strict=True) if param in body.live]

        if cycle.ahead and not cycle.body.nodes and not rotating(cycle.part.loop):
            start, entry = self.owned(cycle.part.loop, entry, kept)
            trips = max(_SLICE_WORK // (cycle.part.loop.body.cost() + 1), 1)
            steps = ahead(0, trips, 1)
            for step in steps:
                if isinstance(step, Launch):
                    step.work = _SLICE_WORK * self.target.subgroup * _LONE_THREAD
            return [*start, While(going, steps)], [entry]

        rows, phases = [entry], list[list[Step]]()
        most = _MOST_DISTINCT_PHASES * (_height(body) <= _MOST_NESTED_LOOPS)
        while read(rows[-1]) not in map(read, rows[:-1]):
            if len(phases) == most:
                # Each trip copies its arrays back to where the next one expects them.
                busy = set(kept.values())
                fixed = [self.buffers.take(kind_of(param).nbytes, busy) for param in arrays]
                start, entry = self.copies(entry, fixed, kept, None), fixed
                steps, row = phase(fixed, 0)
                steps = ahead(0, 1, 1) + steps + self.copies(row, fixed, kept, None)
                return [*start, While(going, steps)], [fixed, fixed]
            steps, row = phase(rows[-1], len(phases))
            phases.append(steps)
            rows.append(row)

        first = list(map(read, rows)).index(read(rows[-1]))
        period = len(phases) - first
        count = period * self.rounds(cycle, phases[first:], outermost)
        once = ahead(0, first, first) + [
            x for k in range(first) for x in self.under(cycle.body, phases[k], k)
        ]
        # Only the banks of a loop that runs ahead tell its phases from those a period earlier.
        alike = [first + k % period for k in range(count)]
        numbers = range(first, first + count) if cycle.ahead else alike

        def laid_out(is_sure: bool = False) -> list[list[Step]]:
            return [phase(rows[k], number, is_sure)[0] for k, number in zip(alike, numbers, strict=True)]

        phases = laid_out()
        if cycle.ahead and cycle.body.light and outermost and not self.tasks.may_fail:
            # The trips in which every phase is wanted test nothing. The last few phases follow.
            full = [step for steps in laid_out(is_sure=True) for step in steps] + ahead(first, count, period)
            once += [*ahead(first, count, period), While(self.flag(cycle.body.flag, numbers[-1]), full)]
            return once + [step for steps in phases[:-1] for step in steps], rows
        trip = None if cycle.ahead else overlapped(self, cycle, phases, [rows[k + 1] for k in alike])
        if trip is None:
            later = (
                self.under(cycle.body, steps, k) for steps, k in zip(phases[1:], numbers[1:], strict=True)
            )
            trip = ahead(first, count, period) + phases[0] + [step for steps in later for step in steps]
        return [*once, While(going, trip)], rows

    def owned(self, loop: ir.Loop, entry: Row, kept: Homes) -> tuple[list[Step], Row]:
        """Gives each array that the loop changes in place a buffer to itself."""
        changed = {instr.args[0] for instr in loop.body.walk() if isinstance(instr, Poke)}
        shared, busy, row = {None, *kept.values(), *self.buffers.read_only}, {*kept.values(), *entry}, []
        for param, home in zip(filter(is_array, loop.params), entry, strict=True):
            moves = param in changed and (home in shared or entry.count(home) > 1)
            row.append(self.buffers.take(kind_of(param).nbytes, busy) if moves else home)
        return self.copies(entry, row, kept, None), row

    def rounds(self, cycle: Cycle, phases: Sequence[list[Step]], outermost: bool) -> int:
        """How often a trip of the `While` goes through the phases. Those after the loop's end are wasted."""
        if not cycle.body.light or cycle.part.loop.rolled:
            return 1
        seconds = len(phases) * max(cycle.part.seconds, self.target.launch_seconds)
        groups = sum(prod(x.groups) for steps in phases for x in walk(steps) if isinstance(x, Launch))
        most = MOST_PHASES - _MOST_DISTINCT_PHASES if outermost else _FEW_PHASES
        affordable = int(_WASTED_SECONDS / (_IDLE_GROUP_SECONDS * max(groups, 1)))
        return max(min(ceil(_TRIP_SECONDS / seconds), affordable, most // len(phases)), 1)
