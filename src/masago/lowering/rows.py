"""The kernel in which each workgroup takes a block of rows through several steps, with barriers between."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from masago import ir
from masago.device import Target
from masago.lowering.affine import Affine, Interval
from masago.lowering.draft import Draft, Lowered, thread_index
from masago.lowering.elements import Elements
from masago.lowering.folding import Folding
from masago.lowering.rounds import each_index, in_rounds
from masago.lowering.walk import State
from masago.schedule import Body, Stage
from masago.schedule.reads import EXPENSIVE, cost
from masago.schedule.rows import IN_FLIGHT, Turn
from masago.schedule.tiling import gpu_threads


def lower_rows(body: Body, target: Target) -> Lowered:
    draft, threads = Draft(target), gpu_threads(target)
    draft.is_brief = True
    turns = [Turn.of(stage.body, body.blocks, target) for stage in body.turns]

    def fill(group: Sequence[ir.Value]) -> None:
        block = _Block(body, draft, draft.indexer.variable(group[0], 0, body.blocks - 1), threads)
        for stage, turn in zip(body.turns, turns, strict=True):
            block.take(stage, turn)

    work = sum(x.results * x.terms * _cost(stage) for stage, x in zip(body.turns, turns, strict=True))
    return draft.finish(threads, (body.blocks, 1, 1), body.blocks * work, fill)


def _cost(stage: Stage) -> int:
    return sum(cost(entry.operation) for entry in stage.body.graph)


class _Block(Elements):
    """What an earlier turn made is read from shared memory."""

    def __init__(self, body: Body, draft: Draft, number: Affine, threads: int) -> None:
        super().__init__(body.graph, draft)
        self.body, self.number, self.threads = body, number, threads
        self.local = thread_index("local", threads)
        read = {place for stage in body.turns for place in stage.inputs}
        self.shared = {
            place: ir.Memory(self.graph[place].operation.dtype, self.share(place))
            for stage in body.turns
            for place in stage.outputs
            if place in read
        }
        self.ready: Collection[int] = ()

    def share(self, place: int) -> int:
        return self.graph[place].operation.size // self.body.blocks

    def within(self, place: int, flat: Affine) -> Affine:
        return flat + self.number * -self.share(place)

    def sources(self, place: int, flat: Affine) -> list[tuple[int, Affine]]:
        return [] if place in self.ready else super().sources(place, flat)

    def _compute(self, place: int, flat: Affine) -> ir.Value:
        if place in self.ready:
            return self.draft.load(self.shared[place], self.within(place, flat))
        return super()._compute(place, flat)

    def store(self, places: Sequence[int], flats: Sequence[Affine]) -> None:
        super().store([place for place in places if place in self.body.outputs], flats)
        for place in filter(self.shared.__contains__, places):
            self.draft.store(self.shared[place], {self.within(place, x): self.at(place, x) for x in flats})

    def take(self, stage: Stage, turn: Turn) -> None:
        self.ready = self.shared.keys() & stage.inputs
        if self.ready:
            ir.add(ir.Barrier((), ()))
        teams = self.threads // turn.team
        own = self.indexer.variable(self.local // turn.team, 0, teams - 1)
        together = IN_FLIGHT if _cost(stage) < EXPENSIVE else 1

        if not stage.body.reductions:
            return each_index(self, own, teams, turn.results, together, partial(self.map, stage, turn))

        def visit(trips: Sequence[Affine], _: State) -> State:
            self.fold(stage, turn, trips[0] * teams + own, together)
            return ()

        in_rounds(self.draft, turn.results, teams, 1, (), visit)

    def map(self, stage: Stage, turn: Turn, results: Sequence[Affine]) -> State:
        self.store(stage.outputs, [self.number * turn.results + result for result in results])
        return ()

    def fold(self, stage: Stage, turn: Turn, result: Affine, together: int) -> None:
        """Every thread takes part in the shuffles, also in a team that has no result."""
        body = stage.body
        reductions, prologue, epilogue = (
            [stage.places[local] for local in part] for part in (body.reductions, body.outputs, body.epilogue)
        )
        folding, index = Folding(self, reductions), self.number * turn.results + result
        operation = folding.operations[reductions[0]]
        member = self.indexer.variable(self.local % turn.team, 0, turn.team - 1)
        exists = [Interval(result, 0, turn.results - 1)]

        def term(number: Affine) -> State:
            flat = folding.flat_index(operation.source_shape, operation.axes, index, number)
            found = folding.terms(flat)
            self.store(prologue, [flat])
            return found

        def add(trips: Sequence[Affine], state: State) -> State:
            numbers = [trip * turn.team + member for trip in trips]
            for terms in [
                self.guarded([Interval(x, 0, turn.terms - 1)], partial(term, x), folding.start)
                for x in numbers
            ]:
                state = folding.combine(index, state, terms)
            return state

        def finish() -> State:
            folding.bind(index, state)
            self.store(epilogue, [index])
            return ()

        total = partial(in_rounds, self.draft, turn.terms, turn.team, together, folding.start(), add)
        state = folding.across_lanes(self.guarded(exists, total, folding.start), turn.team)
        self.guarded([*exists, Interval(member, 0, 0)], finish, tuple)
