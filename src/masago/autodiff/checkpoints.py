"""Visits the states of a loop from the last to the first, keeping only a few at a time.

The states that are kept form a stack. From the top one, the loop runs on to a new checkpoint, until the top
one is the state that is wanted. The distances are Griewank's binomial ones, which repeat the fewest steps.
With 32 slots, a step is repeated at most twice in a loop of 528 steps, and three times in one of 5984.
Neither the code nor its memory depends on the count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from masago import ir
from masago.autodiff.sweep import step_of
from masago.graph.routines import free_values
from masago.ir.dtypes import INT32

_MOST_REPEATS = 8  # for a count that needs more, the distances are no longer the best


class Stacks(Protocol):
    """A stack is an array with room for `slots` numbers, or arrays, of one kind."""

    slots: int

    def new(self, first: ir.Value) -> ir.Value: ...

    def put(self, stack: ir.Value, slot: ir.Value, value: ir.Value) -> ir.Value: ...

    def get(self, stack: ir.Value, slot: ir.Value, like: ir.Value) -> ir.Value: ...


def _distance(states: ir.Value, free: ir.Value) -> ir.Value:
    """How far on the next checkpoint lies, with so many states to visit and so many slots free."""
    # Repeating each step r times, these slots serve for `C(free + r, r)` states.
    served: list[ir.Value] = [ir.const(0, INT32), ir.const(1, INT32)]
    distance: ir.Value = ir.const(1, INT32)
    for repeats in range(1, _MOST_REPEATS + 1):
        served.append(ir.emit("quot", served[-1] * (free + repeats), repeats))
        best = ir.emit("max", served[-3], states - (served[-1] - served[-2]))
        distance = ir.select(states > served[-2], best, distance)
    return ir.emit("max", distance, 1)


def _strides(loop: ir.Loop) -> dict[int, ir.Value]:
    """For each integer that grows by the same in every trip, by how much. It needs no stack."""
    step, strides = step_of(loop), {}
    outer = set(free_values(step)) - set(loop.params)
    sums = {x.results[0]: x.args for x in step.instrs if isinstance(x, ir.Apply) and x.op == "add"}
    for place, (param, following) in enumerate(zip(loop.params, step.yields, strict=True)):
        match sums.get(following):
            case (first, stride) if first is param and param.dtype.kind == "i":
                if isinstance(stride, ir.Const) or stride in outer:
                    strides[place] = stride
    return strides


def in_reverse(
    loop: ir.Loop,
    trips: ir.Value,
    stacks: Stacks,
    initial: Sequence[ir.Value],
    visit: Callable[[Sequence[ir.Value], Sequence[ir.Value]], Sequence[ir.Value]],
) -> Sequence[ir.Value]:
    """Emits `carried = visit(state, carried)` for the state before each of the trips, the last one first."""
    strides, zero = _strides(loop), ir.const(0, INT32)
    kept = [place for place in range(len(loop.params)) if place not in strides]

    def state_at(trip: ir.Value, top: ir.Value, saved: Sequence[ir.Value]) -> list[ir.Value]:
        state = {k: loop.args[k] + ir.cast(trip, stride.dtype) * stride for k, stride in strides.items()}
        state |= {k: stacks.get(stack, top, loop.params[k]) for k, stack in zip(kept, saved, strict=True)}
        return [state[place] for place in range(len(state))]

    def forward(left: ir.Value, *state: ir.Value) -> list[ir.Value]:
        return [left - 1, *ir.Rewriter(zip(loop.params, state, strict=True)).inline(step_of(loop))]

    def backward(end: ir.Value, top: ir.Value, places: ir.Value, *rest: ir.Value) -> list[ir.Value]:
        def push(at: ir.Value, top: ir.Value, places: ir.Value, *saved: ir.Value) -> list[ir.Value]:
            distance = _distance(end - at, stacks.slots - 1 - top)
            _, *state = ir.loop([distance, *state_at(at, top, saved)], lambda left, *_: left > 0, forward)
            at, top = at + distance, top + 1
            pushed = [stacks.put(stack, top, state[k]) for k, stack in zip(kept, saved, strict=True)]
            return [at, top, stacks.put(places, top, at), *pushed]

        last, start = end - 1, [stacks.get(places, top, zero), top, places, *rest[: len(kept)]]
        _, top, places, *saved = ir.loop(start, lambda at, *_: at < last, push)
        return [last, top - 1, places, *saved, *visit(state_at(last, top, saved), rest[len(kept) :])]

    start = [trips, zero, stacks.new(zero), *(stacks.new(loop.args[k]) for k in kept)]
    return ir.loop([*start, *initial], lambda end, *_: end > 0, backward)[len(start) :]
