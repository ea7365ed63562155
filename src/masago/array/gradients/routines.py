"""The sweep through a routine. The cotangent of an array is a term of any shape, with as many elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from masago import ir
from masago.array.gradients import folds, indexed, maps, views
from masago.array.gradients.terms import Term, summed, uniform, whole, zeros
from masago.array.jit.elements import hoist
from masago.array.jit.inputs import inputs
from masago.array.jit.tidying import tidy
from masago.autodiff.checkpoints import in_reverse
from masago.autodiff.elements import Unsupported
from masago.autodiff.sweep import Sweep, step_of
from masago.errors import Position
from masago.frontend.context import current, refuse
from masago.graph import Excerpt, Map, Operation, Product, Reduce, Scan, Scatter, Sort, Update, View
from masago.graph.routines import Compute, Item, free_values, is_array, kind_of
from masago.ir.dtypes import INT32, INT64, DType
from masago.runtime import devices
from masago.runtime.placement import can_store

_MOST_SLOTS, _FEW_SLOTS, _LEAST_SLOTS = 32, 8, 2
_STACK_BYTES = 1 << 30  # beyond this, a loop keeps fewer states, down to a few


def _size(value: ir.Value) -> int:
    return kind_of(value).size if is_array(value) else 1


def _dtype(value: ir.Value) -> DType:
    return kind_of(value).element if is_array(value) else value.dtype


def _flat(value: ir.Value) -> Term:
    """Zeros stand for an array that is never read."""
    if not is_array(value):
        return uniform(value, (1,))
    return (
        zeros((_size(value),), _dtype(value))
        if isinstance(value, ir.Const)
        else whole(value, (_size(value),))
    )


class _Stacks:
    def __init__(self, state: Sequence[ir.Value]) -> None:
        sizes = [_size(x) * _dtype(x).itemsize for x in state]
        device = inputs().device or devices.named(None) or devices.automatic()
        self.slots = max(min(_MOST_SLOTS, _STACK_BYTES // sum(sizes)), _FEW_SLOTS)
        while self.slots > _LEAST_SLOTS and not can_store(device, self.slots * max(sizes)):
            self.slots -= 1

    def _slot(self, like: ir.Value) -> View:
        return View((_size(like),), (1,), 0, self.slots * _size(like))

    def new(self, first: ir.Value) -> ir.Value:
        term = _flat(first)
        return term.seen(term.view.broadcast((self.slots, *term.shape))).stored()

    def put(self, stack: ir.Value, slot: ir.Value, value: ir.Value) -> ir.Value:
        offset = ir.cast(slot, INT64) * _size(value)
        return views.with_part(_flat(stack), self._slot(value), offset, _flat(value)).value

    def get(self, stack: ir.Value, slot: ir.Value, like: ir.Value) -> ir.Value:
        found = views.part_of(stack, self._slot(like), ir.cast(slot, INT64) * _size(like)).value
        return found if is_array(like) else _item(found)


def _item(array: ir.Value) -> ir.Value:
    return ir.add(Item((array,), (ir.Value(_dtype(array)),)))[0]


class _WithoutEffects(ir.Rewriter):
    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        return () if isinstance(instr, ir.Check | ir.Effect) else super().rewrite(instr, args)


class _Counting(ir.Rewriter):
    """Gives each loop its number of trips as a last result."""

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if not isinstance(instr, ir.Loop):
            return super().rewrite(instr, args)

        def test(*params: ir.Value) -> ir.Value:
            self.values.update(zip(instr.params, params, strict=False))
            return self.inline(instr.head)[0]

        start = [*args, ir.const(0, INT32)]
        return ir.loop(start, test, lambda *state: [*self.inline(instr.body), state[-1] + 1], instr.rolled)[
            :-1
        ]


class RoutineSweep(Sweep):
    def fork(self) -> Self:
        return type(self)(self.active)

    def copier(self, known: Iterable[tuple[ir.Value, ir.Value]]) -> ir.Rewriter:
        return _Counting(known)

    def differentiate(self, traced: ir.Block) -> ir.Value:
        """Emits the code again, and the sweep from the one float that it yields. Gives that float."""
        with ir.Builder() as builder:
            body = tidy(builder.finish(_WithoutEffects().inline(traced)), keeps_aliases=True)
        # A Python float then gets its cotangent from a loop in float32, as the arrays that it meets there do.
        with ir.Builder() as builder:
            for instr in body.instrs:
                if isinstance(instr, ir.Loop):
                    hoist(ir.Block([instr]), set())
                ir.add(instr)
        body = self.replay(builder.finish(body.yields))
        (result,) = body.yields
        one = ir.const(1, _dtype(result))
        self.back_through(body, [uniform(one, ()) if is_array(result) else one])
        return result

    def total(self, value: ir.Value) -> ir.Value:
        if not is_array(value):
            return super().total(value)
        term: Term = self.cotangents.get(value) or zeros((_size(value),), _dtype(value))
        return term.stored()

    def set_total(self, value: ir.Value, total: ir.Value) -> None:
        self.cotangents[value] = self._as_cotangent(total)

    def _as_cotangent(self, total: ir.Value) -> Any:
        return _flat(total) if is_array(total) else total

    def add_read(self, read: Term, cotangent: Term, offset: ir.Value | None = None) -> None:
        """Adds the cotangent of a view of an array."""
        if read.value in self.active:
            self.cotangents[read.value] = views.added(
                self.cotangents.get(read.value), read.view, offset, cotangent
            )

    def add_sum(self, number: ir.Value, cotangent: Term) -> None:
        """Adds the cotangent of a number that every element has used."""
        total = summed(cotangent, tuple(range(len(cotangent.shape))))
        self.add(
            number, ir.cast(_item(total.stored()) if is_array(total.value) else total.value, number.dtype)
        )

    def pull(self, instr: ir.Instr) -> None:
        if isinstance(instr, Compute):
            context, code = current(), instr.origin[0]
            outer, context.place = context.place, Position(code.co_filename, code.co_firstlineno)
            try:
                _RULES.get(type(instr.operations[0]), _refuse)(self, instr, instr.operations[0])
            except Unsupported as error:
                raise refuse(f"This cannot be differentiated: {error.args[0]}.", error.args[1]) from None
            finally:
                context.place = outer
        elif isinstance(instr, Item):
            self.add(instr.args[0], uniform(self.cotangents[instr.results[0]], ()))
        elif isinstance(instr, ir.Apply) and is_array(instr.results[0]):
            condition, *sides = instr.args
            self.pull_branch(ir.If((condition,), instr.results, *(ir.Block([], (x,)) for x in sides)))
        else:
            super().pull(instr)

    def pull_instead(self, instr: Compute, emit: Callable[[], Sequence[ir.Value]]) -> None:
        """Sweeps back through other code, which gives the same results."""
        with ir.Builder() as builder:
            builder.finish(emit())
        self.back_through(self.replay(builder.block), [self.cotangents.get(x) for x in instr.results])

    def pull_loop(self, loop: ir.Loop) -> None:
        carried = [k for k, param in enumerate(loop.params) if param in self.active]
        shared = [x for x in free_values(step_of(loop)) if x in self.active and x not in loop.params]

        def visit(state: Sequence[ir.Value], totals: Sequence[ir.Value]) -> list[ir.Value]:
            sweep, seeds = self.fork(), dict(zip(carried, map(self._as_cotangent, totals), strict=False))
            for value, total in zip(shared, totals[len(carried) :], strict=True):
                sweep.set_total(value, total)
            self.active.update(state[k] for k in carried)
            trip = sweep.replay(step_of(loop), zip(loop.params, state, strict=True))
            sweep.back_through(trip, [seeds.get(k) for k in range(len(state))])
            return [*(sweep.total(state[k]) for k in carried), *map(sweep.total, shared)]

        initial = [*(self.total(loop.results[k]) for k in carried), *map(self.total, shared)]
        totals = in_reverse(loop, loop.results[-1], _Stacks(loop.params), initial, visit)
        for value, total in zip(shared, totals[len(carried) :], strict=True):
            self.set_total(value, total)
        for k, total in zip(carried, totals, strict=False):
            self.add(loop.args[k], self._as_cotangent(total))


def _pull_excerpt(sweep: RoutineSweep, instr: Compute, excerpt: Excerpt) -> None:
    cotangent = sweep.cotangents[instr.results[0]].reshape(excerpt.shape)
    sweep.add_read(Term(instr.args[0], excerpt.accesses[0].view), cotangent, instr.args[1])


def _pull_update(sweep: RoutineSweep, instr: Compute, update: Update) -> None:
    total, region = sweep.total(instr.results[0]), update.region
    old, new, offset = (*instr.args, None)[:3]
    assert old is not None and new is not None
    sweep.add(new, views.part_of(total, region, offset))
    sweep.add(
        old,
        views.with_part(whole(total, update.shape), region, offset, zeros(region.shape, update.dtype)),
    )


def _refuse(sweep: RoutineSweep, instr: Compute, operation: Operation) -> None:
    raise Unsupported(
        f"there is no rule for a {type(operation).__name__.lower()}",
        "If no gradient is wanted through it, wrap its operands in `mg.stop_gradient`.",
    )


# By exact type, because a subclass computes something else than its base does.
_RULES: dict[type[Operation], Callable[[RoutineSweep, Compute, Any], None]] = {
    Map: maps.pull_map,
    Excerpt: _pull_excerpt,
    Update: _pull_update,
    Product: folds.pull_product,
    Reduce: folds.pull_reduce,
    Scan: folds.pull_scan,
    Sort: indexed.pull_sort,
    Scatter: indexed.pull_scatter,
}
