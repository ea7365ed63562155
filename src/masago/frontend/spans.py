"""Ranges, and loops that count through one."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from masago.errors import CompileError
from masago.frontend import flow
from masago.frontend.arithmetic import apply, extreme
from masago.frontend.context import MAX_ARRAY_UNROLLING, current
from masago.frontend.flow import Outcome
from masago.frontend.scalars import bits_of, lower, pin
from masago.frontend.turns import TakesTurns
from masago.frontend.values import Composite, HostNumber, Owner, Scalar, is_plain_number

Visit: TypeAlias = Callable[[Any], Outcome]


@dataclass(frozen=True, eq=False)
class Span(Composite):
    """A range. Its step is not 0."""

    start: Any
    stop: Any
    step: Any


class UnevenEnd(Exception):
    """The loop over the span that is the argument needs other code at one end, as for a short last batch."""


def length(span: Span) -> Any:
    """The ceiling of the distance in steps."""
    steps = apply(operator.sub, span.stop, span.start)
    if not (is_plain_number(span.step) and span.step == 1):
        steps = apply(operator.neg, apply(operator.floordiv, apply(operator.neg, steps), span.step))
    return extreme(max, steps, 0)


def item(span: Span, place: Any) -> Any:
    return apply(operator.add, span.start, apply(operator.mul, place, span.step))


def last_of(span: Span) -> Any:
    return item(span, apply(operator.sub, length(span), 1))


def loop(span: Span, visit: Visit, unrolled: Callable[[Span, Visit], Outcome]) -> Outcome:
    """A loop in the IR. Under `jit`, a last iteration that differs comes after it."""
    context = current()

    def if_even(part: Span) -> Outcome | None:
        saved = dict(context.store), context.place
        try:
            return _count(part, visit, watched=True)
        except UnevenEnd as uneven:
            if uneven.args[0] is not part:
                raise
            context.store, context.place = saved
            return None
        except TakesTurns as turns:
            if turns.args[0] is not part:
                raise
            context.store, context.place = saved
            return _in_rounds(part, turns.args[1], visit, unrolled)
        finally:
            context.moduli.pop(part, None)

    if not context.arrays or any(isinstance(bound, Scalar) for bound in vars(span).values()):
        return _count(span, visit)
    if (outcome := if_even(span)) is not None:
        return outcome
    if not pin(apply(operator.gt, length(span), 0), "A count"):
        return flow.leave()
    last = last_of(span)
    if (outcome := if_even(Span(span.start, last, span.step))) is not None:
        return flow.proceed(outcome, flow.NEXT, partial(visit, last))
    if pin(apply(operator.le, length(span), MAX_ARRAY_UNROLLING), "A count"):
        return unrolled(span, visit)
    saved = dict(context.store), context.place
    context.uneven.add(span)
    try:
        return _count(span, visit, watched=True)
    except (CompileError, TakesTurns) as error:
        if isinstance(error, TakesTurns) and error.args[0] is not span:
            raise
        context.store, context.place = saved
    finally:
        context.moduli.pop(span, None)
    return _count(span, visit)  # it may never get to the slice that differs, which is checked if it does


def _in_rounds(span: Span, size: int, visit: Visit, unrolled: Callable[[Span, Visit], Outcome]) -> Outcome:
    step, remainder = pin(span.step, "A step"), pin(apply(operator.mod, span.start, size), "An index")
    rounds, left = (apply(function, length(span), size) for function in (operator.floordiv, operator.mod))
    end = item(span, apply(operator.mul, rounds, size))

    def one_round(first: Any) -> Outcome:
        if isinstance(first, Scalar):
            current().rounds[first.value] = size, remainder
        return flow.sequence(partial(visit, apply(operator.add, first, k * step)) for k in range(size))

    def one_more(k: int) -> Outcome:
        return flow.branch(apply(operator.gt, left, k), partial(visit, apply(operator.add, end, k * step)))

    whole = partial(loop, Span(span.start, end, size * step), one_round, unrolled)
    return flow.sequence([whole, *(partial(one_more, k) for k in range(size - 1))])


def _count(span: Span, visit: Visit, watched: bool = False) -> Outcome:
    context, slot = current(), (Owner(), "counter")
    rising = apply(operator.gt, span.step, 0)
    if isinstance(rising, HostNumber):
        rising = pin(rising, "A step")

    def within(counter: Any) -> Any:
        below, above = (partial(apply, compare, counter, span.stop) for compare in (operator.lt, operator.gt))
        return flow.choose(rising, below, above)

    def body() -> Outcome:
        counter = Scalar(lower(context.store[slot]), True, max(bits_of(span.start), bits_of(span.stop)))
        # Stepping first keeps the counter out of the body's branches, where the range analysis would lose it.
        context.store[slot] = apply(operator.add, counter, span.step)
        if watched:
            context.counters[counter.value] = span
        return visit(counter)

    entered = within(span.start)
    context.store[slot] = Scalar(lower(span.start), True)
    outcome = flow.loop(lambda: within(context.store[slot]), body, entered)
    for path in outcome.values():
        del path.store[slot]
    return outcome
