"""Control flow: the only place where the evaluator's branches and loops become the IR's.

Evaluating a statement gives an `Outcome`: for each way out of it (on to the next statement, `break`,
`return`, ...) a flag that says whether it was taken, and the store as it is on that way. Each way has
its own store, so that one which has left neither widens the types of the others nor needs its values
preserved by selects. What follows a statement that may have left is guarded by a flag and placed after
it, not inside it, so the code stays flat and linear in size.

A path that always raises has no way out, and brings nothing to a join.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from masago import ir
from masago.errors import CompileError
from masago.frontend.context import MAX_ARRAY_UNROLLING, MOST_FORKS, LimitError, current, refuse
from masago.frontend.failures import PathEnded
from masago.frontend.joins import Layout, usable
from masago.frontend.scalars import kind_of, lower, pin
from masago.frontend.values import Cell, HostNumber, Maybe, Owner, Store, is_number, now
from masago.ir.dtypes import BOOL, DType

NEXT, BREAK, CONTINUE, RETURN = "next", "break", "continue", "return"

_TRUE, _FALSE = ir.const(True, BOOL), ir.const(False, BOOL)

# At first the types of a loop may also narrow, as when a Python float meets a float32 only in the third
# iteration. After this many rounds they may only widen, which ensures an end.
_FREE_ROUNDS = 6


class Path(NamedTuple):
    taken: ir.Value
    store: Store


Outcome: TypeAlias = dict[Hashable, Path]
Step: TypeAlias = Callable[[], Outcome]


def leave(way: Hashable = NEXT) -> Outcome:
    return {way: Path(_TRUE, current().store)}


def resume(outcome: Outcome) -> None:
    """Goes on from an outcome that has no other way out than the next statement."""
    if not outcome:
        raise PathEnded
    current().store = outcome[NEXT].store


def proceed(outcome: Outcome, way: Hashable, step: Step) -> Outcome:
    """Runs `step` where `outcome` took `way`."""
    if way not in outcome:
        return outcome
    current().store = outcome[way].store
    others = _normalised({other: path for other, path in outcome.items() if other != way})
    return _branch(outcome[way].taken, step, lambda: others) if others else _run(step)


def redirect(outcome: Outcome, way: Hashable, to: Hashable = NEXT) -> Outcome:
    if to in outcome:
        return proceed(outcome, way, lambda: leave(to))
    return {to if other == way else other: path for other, path in outcome.items()}


def sequence(steps: Iterable[Step]) -> Outcome:
    remaining = iter(steps)
    upcoming = next(remaining, None)

    def until_one_may_leave() -> Outcome:
        nonlocal upcoming
        while True:
            assert upcoming
            outcome = upcoming()
            upcoming = next(remaining, None)
            if upcoming is None or len(outcome) != 1 or NEXT not in outcome:
                return outcome
            resume(outcome)

    outcome = leave()
    while upcoming and NEXT in outcome:
        outcome = proceed(outcome, NEXT, until_one_may_leave)
    return outcome


def branch(truth: Any, then: Step, orelse: Step = leave) -> Outcome:
    return _branch(_condition(truth), then, orelse)


def choose(truth: Any, then: Callable[[], Any], orelse: Callable[[], Any]) -> Any:
    """A conditional expression."""
    context, slot = current(), (Owner(), "value")

    def keep(value: Any) -> Outcome:
        context.store[slot] = value
        return leave()

    resume(branch(truth, lambda: keep(then()), lambda: keep(orelse())))
    return usable(context.store.pop(slot), "this value")


def loop(test: Callable[[], Any], body: Step, entered: Any = None) -> Outcome:
    """`while test(): body()`. Any way out of the body but the next statement ends the loop.

    `entered`, if given, is the truth of the first test.
    """
    context = current()
    if not context.arrays:
        return _loop(test, body, entered)
    # The first iteration often differs: it alone may write to the caller's array, or add to a plain 0.
    saved = dict(context.store), context.place
    try:
        return _loop(test, body, entered, may_peel=True)
    except LimitError:
        raise
    except (CompileError, _PeelingWanted):
        context.store, context.place = saved
    truth = test() if entered is None else entered
    return branch(
        pin(truth, "A test") if isinstance(truth, HostNumber) else truth,
        lambda: proceed(body(), NEXT, partial(_loop, test, body)),
    )


class _PeelingWanted(Exception):
    """A loop would be simpler without its first iteration."""


def _loop(test: Callable[[], Any], body: Step, entered: Any = None, may_peel: bool = False) -> Outcome:
    context, builder = current(), ir.current()
    initial, since = context.store, now()
    layout = Layout([initial], since)
    for attempt in itertools.count():
        context.count_step()
        params = [ir.Value(dtype) for dtype in layout.dtypes]
        entry = layout.build(iter(params))
        context.store = dict(entry)
        with context.nested(), builder.inside(ir.Block()) as head:
            going = _condition(test())
        if any(slot[0].born < since and entry.get(slot, entry) is not x for slot, x in context.store.items()):
            context.store = initial
            return _loop_with_test_inside(test, body)
        if _is(going, False):
            builder.block.instrs += head.instrs
            context.store = initial
            return leave()
        context.store = dict(entry)
        with context.nested(loop=True), builder.inside(ir.Block()) as block:
            outcome = _run(body)
        onward = outcome.pop(NEXT, None)
        end = onward.store if onward else None
        stores = [initial, initial if end is None else end, *([entry] if attempt >= _FREE_ROUNDS else [])]
        found = Layout(stores, since, forget=True)
        if found.equals(layout):
            break
        layout = found
    # A loop that does not run must leave `total = 0` an int, so that case is compiled on its own.
    matters = context.arrays and isinstance(entered, HostNumber) and _changes_a_type(initial, entry)
    if matters and not pin(entered, "A test"):
        context.store = initial
        return leave()
    if may_peel:
        context.could_specialise |= found.loses_something
        if found.heap.spills or (context.specialise and found.loses_something):
            raise _PeelingWanted
    may_raise = context.arrays and any(isinstance(x, ir.Check | ir.Effect) for x in block.walk())
    if _is(going, True) and not outcome and not may_raise:
        raise refuse("This loop never ends.", "Give it a test that can fail, a `break` or a `return`.")

    # Each other way out is carried as a flag and a store, which mean something only in the last iteration.
    exits = {way: Layout([path.store], since, forget=True) for way, path in outcome.items()}
    flags = [ir.Value(BOOL) for _ in exits]
    params += flags + [ir.Value(dtype) for carried in exits.values() for dtype in carried.dtypes]
    dtypes = [param.dtype for param in params]
    with builder.inside(block):
        leaves = _brought(layout, onward) + [path.taken for path in outcome.values()]
        leaves += [leaf for way, carried in exits.items() for leaf in _brought(carried, outcome[way])]
        block.yields = _filled(leaves, dtypes)
    first = layout.take_apart(initial)
    args = _filled(first + [None] * (len(params) - len(first)), dtypes)
    head = ir.nested(lambda: [_tested_unless_left(head, going, flags)])
    results = iter(ir.add(ir.Loop(args, tuple(map(ir.Value, dtypes)), tuple(params), head, block)))

    store = layout.build(results)
    taken = [next(results) for _ in exits]
    after = {way: Path(flag, exits[way].build(results)) for way, flag in zip(exits, taken, strict=True)}
    if not _is(going, True):
        after[NEXT] = Path(_none_of(taken), store)
    if entered is not None:
        _bind_if_entered(after, initial, end or {}, entered)
    return _normalised(after)


def _changes_a_type(before: Any, joined: Any) -> bool:
    """Of a number in a store, or in a value."""
    if isinstance(before, dict) and isinstance(joined, dict):
        return any(_changes_a_type(value, joined.get(key)) for key, value in before.items())
    if isinstance(before, tuple) and isinstance(joined, tuple):
        return any(map(_changes_a_type, before, joined))
    return is_number(before) and is_number(joined) and kind_of(before) != kind_of(joined)


def unrolled_loop(test: Callable[[], Any], body: Step) -> Outcome:
    """Repeats the body for as long as its test may hold."""
    done = Owner()

    def iteration(count: int) -> Outcome:
        count_iteration(count)
        truth = test()
        return branch(
            pin(truth, "A test") if isinstance(truth, HostNumber) else truth, body, lambda: leave(done)
        )

    return redirect(sequence(partial(iteration, count) for count in itertools.count()), done)


def count_iteration(count: int) -> None:
    context = current()
    context.count_step()
    if count > context.unrolling:
        raise LimitError(
            f"This would have to be unrolled more than {context.unrolling} times.",
            "Keep long sequences in arrays, and loop over a range.",
            context.position(),
        )


def loop_or_unroll(as_loop: Step, unrolled: Step) -> Outcome:
    """A loop in the IR, or unrolled if only that compiles, as when the body needs the index now."""
    context = current()
    saved = dict(context.store), context.place
    try:
        return as_loop()
    except CompileError as error:
        context.store, context.place = saved
        outer = context.unrolling, context.settles
        try:
            # Under `jit` the host now decides the branches that it can, which may be all that the loop needs.
            # If not, a test of the index, as for a stencil's centre, does not come between the kernels.
            if context.arrays and not context.settles:
                context.settles = True
                if context.could_specialise and not context.specialise:
                    return loop_or_unroll(as_loop, unrolled)
            context.unrolling = MAX_ARRAY_UNROLLING if context.arrays else context.unrolling
            return unrolled()
        except LimitError:
            raise error from None
        finally:
            context.unrolling, context.settles = outer


def _run(step: Step) -> Outcome:
    try:
        return step()
    except PathEnded:
        return {}


def _is(condition: ir.Value, truth: bool) -> bool:
    return isinstance(condition, ir.Const) and condition.value == truth


def _is_one_fork_too_many(truth: HostNumber) -> bool:
    """A loop's steps fuse down either side of a few branches. Further ones are decided under a guard."""
    context = current()
    if not (context.arrays and context.loops):
        return False
    if len(context.forks) < MOST_FORKS:
        context.forks.add(truth.name)
    return truth.name not in context.forks


def _condition(truth: Any) -> ir.Value:
    if isinstance(truth, HostNumber):
        if current().specialise or current().settles or _is_one_fork_too_many(truth):
            truth = pin(truth, "A condition")
        current().could_specialise = True
    return lower(truth, BOOL)


def _normalised(outcome: Outcome) -> Outcome:
    return {way: Path(_TRUE, path.store) for way, path in outcome.items()} if len(outcome) == 1 else outcome


def _none_of(flags: Sequence[ir.Value]) -> ir.Value:
    result: ir.Value = _TRUE
    for flag in flags:
        result = result & ~flag
    return result


def _filled(leaves: Sequence[ir.Value | None], dtypes: Sequence[DType]) -> tuple[ir.Value, ...]:
    pairs = zip(leaves, dtypes, strict=True)
    return tuple(ir.const(0, dtype) if leaf is None else leaf for leaf, dtype in pairs)


def _branch(condition: ir.Value, then: Step, orelse: Step) -> Outcome:
    if isinstance(condition, ir.Const):
        return _run(then if condition.value else orelse)
    context, builder = current(), ir.current()
    initial, since = context.store, now()
    blocks, outcomes = (ir.Block(), ir.Block()), []
    for step, block in zip((then, orelse), blocks, strict=True):
        context.store = dict(initial)
        with context.nested(), builder.inside(block):
            outcomes.append(_run(step))

    ways = {way: None for outcome in outcomes for way in outcome}
    layouts = {way: Layout([side[way].store for side in outcomes if way in side], since) for way in ways}
    sides: list[list[ir.Value | None]] = [[], []]
    for outcome, block, leaves in zip(outcomes, blocks, sides, strict=True):
        with builder.inside(block):
            for way, layout in layouts.items():
                path = outcome.get(way)
                leaves.append(path.taken if path else _FALSE)
                leaves += _brought(layout, path)
    results = iter(_merge(condition, blocks, sides))
    return _normalised({way: Path(next(results), layout.build(results)) for way, layout in layouts.items()})


def _brought(layout: Layout, path: Path | None) -> list[ir.Value | None]:
    """A path's values. Under `jit` it may take a copy to get them, which needs the path taken."""
    if path is None or isinstance(path.taken, ir.Const) or not current().arrays:
        return layout.take_apart(path.store if path else None)
    with ir.current().inside(ir.Block()) as block:
        leaves = layout.take_apart(path.store)
    present = [leaf for leaf in leaves if leaf is not None]
    results = iter(_merge(path.taken, (block, ir.Block()), (present, [None] * len(present))))
    return [None if leaf is None else next(results) for leaf in leaves]


def _merge(
    condition: ir.Value, blocks: Sequence[ir.Block], sides: Sequence[Sequence[ir.Value | None]]
) -> list[ir.Value]:
    """Adds the branch, and gives for each pair of leaves the one of the side that ran."""
    builder = ir.current()
    dtypes = [next(leaf.dtype for leaf in pair if leaf is not None) for pair in zip(*sides, strict=True)]
    for block, leaves in zip(blocks, sides, strict=True):
        block.yields = _filled(leaves, dtypes)
    start = len(builder.block.instrs)
    results = list(builder.join(condition, *blocks))
    kept = any(isinstance(instr, ir.If) for instr in builder.block.instrs[start:])
    hidden = {value for block in blocks for instr in block.instrs for value in instr.results} if kept else ()
    for place, (a, b) in enumerate(zip(*sides, strict=True)):
        present = [leaf for leaf in (a, b) if leaf is not None]
        visible = [results[place] if leaf in hidden else leaf for leaf in present]
        if len(visible) == 1:
            results[place] = visible[0]
        elif kept and dtypes[place] is BOOL and any(isinstance(leaf, ir.Const) for leaf in visible):
            # As logic, `k < n and ...` still bounds `k` for the range analysis.
            results[place] = ir.select(condition, *visible)
    return results


def _tested_unless_left(head: ir.Block, going: ir.Value, flags: Sequence[ir.Value]) -> ir.Value:
    """Emits a loop's test. After a `break` it must neither read nor fail."""
    staying = _none_of(flags)
    if flags and not all(isinstance(instr, ir.Apply) for instr in head.instrs):
        return _merge(staying, (head, ir.Block()), ([going], [_FALSE]))[0]
    ir.current().block.instrs += head.instrs
    return going & staying


def _loop_with_test_inside(test: Callable[[], Any], body: Step) -> Outcome:
    """For a test that assigns: the IR's loops keep nothing of their last test."""
    done = Owner()
    return redirect(loop(lambda: True, lambda: branch(test(), body, lambda: leave(done))), done)


def _bind_if_entered(outcome: Outcome, initial: Store, end: Store, entered: Any) -> None:
    """What every iteration assigns is bound if the loop was entered, which is often known without a flag."""
    new = [slot for slot in end if slot not in initial and not isinstance(slot[0], Cell)]
    assigned = [slot for slot in new if not isinstance(end[slot], Maybe)]
    for way, (_, store) in outcome.items():
        for slot in assigned:
            if slot in store and isinstance(store[slot], Maybe) == (way == NEXT):
                value = store[slot].value if way == NEXT else store[slot]
                store[slot] = value if entered is True else Maybe(entered, value)
