"""A GPU thread's loop over a known length, in rounds of several trips whose loads are in flight together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from masago import ir
from masago.lowering.affine import Affine, Interval
from masago.lowering.draft import Draft
from masago.lowering.elements import Elements
from masago.lowering.walk import State, repeat
from masago.schedule import ceil_div


def in_rounds(
    draft: Draft,
    length: int,
    step: int,
    together: int,
    state: State,
    visit: Callable[[Sequence[Affine], State], State],
) -> State:
    """Visits the numbers of the trips that cover a length.

    A last trip that is not full comes after the loop, which then needs no tests.
    """
    trips = ceil_div(length, step)
    rounds = length // (step * together) if trips > together else 0

    def one_round(number: ir.Value, state: State) -> State:
        first = draft.indexer.variable(number, 0, rounds - 1) * together
        return visit([first + k for k in range(together)], state)

    state = repeat(draft.size(rounds), state, one_round) if rounds else state
    rest = [Affine((), number) for number in range(rounds * together, trips)]
    return visit(rest, state) if rest else state


def each_index(
    elements: Elements,
    own: Affine,
    threads: int,
    length: int,
    together: int,
    visit: Callable[[Sequence[Affine]], State],
) -> None:
    """Shares the indices below `length` out among threads, of which this is number `own`."""

    def trips(numbers: Sequence[Affine], _: State) -> State:
        indices = [number * threads + own for number in numbers]
        # Only the last trip can pass the end.
        for run in filter(None, (indices[:-1], indices[-1:])) if length % threads else [indices]:
            elements.guarded([Interval(run[-1], 0, length - 1)], partial(visit, run), tuple)
        return ()

    in_rounds(elements.draft, length, threads, together, (), trips)
