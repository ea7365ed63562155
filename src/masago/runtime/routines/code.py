"""Questions about a routine's code that several passes ask, and the loops that they all make."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from masago import ir
from masago.graph import Call, Excerpt, Map, Operation, Update
from masago.graph.routines import Callback, Compute, free_values, is_array
from masago.ir.dtypes import BOOL
from masago.schedule.reads import may_fail


def within(instrs: Iterable[ir.Instr]) -> Iterator[ir.Instr]:
    return ir.Block(list(instrs)).walk()


def contains(instrs: Iterable[ir.Instr], kind: type | tuple[type, ...]) -> bool:
    return any(isinstance(instr, kind) for instr in within(instrs))


def uses(instr: ir.Instr) -> Sequence[ir.Value]:
    if instr.blocks:
        return free_values(ir.Block([instr]))
    return [value for value in instr.args if not isinstance(value, ir.Const)]


def is_scalar(instr: ir.Instr) -> bool:
    """Whether it is scalar code that soon ends. It may read the elements of arrays."""
    return not any(
        isinstance(x, Compute | Callback | ir.Loop) or any(map(is_array, x.results)) for x in within([instr])
    )


def has_offset(operation: Operation) -> bool:
    return isinstance(operation, Excerpt) or (isinstance(operation, Update) and operation.moving)


def is_total(instr: Compute) -> bool:
    """Whether it ends, and cannot fail, whatever its arguments are."""
    operation = instr.operations[0]
    return not may_fail(operation) and not (isinstance(operation, Call) and operation.function.has_loop)


def is_single_element(instr: Compute) -> bool:
    """Whether it computes one element, from one element of each operand."""
    operation = instr.operations[0]
    return (type(operation) is Update and operation.size == operation.region.size == 1) or (
        isinstance(operation, Map)
        and operation.size == 1
        and not (operation.indexed and operation.shape)
        and operation.element_count == len(operation.accesses)
        and is_total(instr)
    )


def can_fail(instrs: Iterable[ir.Instr]) -> bool:
    return any(
        isinstance(x, ir.Check) or (isinstance(x, Compute) and may_fail(x.operations[0]))
        for x in within(instrs)
    )


def unread(values: Iterable[ir.Value]) -> list[ir.Value]:
    """Stand-ins for the values, on a path that does not read them."""
    return [ir.const(0, value.dtype) for value in values]


def is_false(value: ir.Value) -> bool:
    return isinstance(value, ir.Const) and not value.value


def repeat(
    state: Sequence[ir.Value], step: Callable[..., Sequence[ir.Value]], few_trips: bool = False
) -> Sequence[ir.Value]:
    """A loop in the form that all have once they are prepared: the first of its state is its test.

    One that is `rolled` makes only a few trips.
    """
    return state if is_false(state[0]) else ir.loop(state, lambda going, *_: going, step, few_trips)


def trip(loop: ir.Loop, state: Sequence[ir.Value], copier: ir.Rewriter) -> list[ir.Value]:
    """Emits the body of a prepared loop, and gives the next state."""
    copier.values.update(zip(loop.params, state, strict=True))
    return copier.inline(loop.body)


def rewritten(block: ir.Block, rewriter: ir.Rewriter) -> ir.Block:
    with ir.Builder() as builder:
        yields = rewriter.inline(block)
    return ir.prune(builder.finish(yields))


def assuming(block: ir.Block, condition: ir.Value, truth: bool) -> tuple[ir.Block, ir.Value]:
    """The block as it runs if the condition has that truth, and its value that says whether it has."""
    implied = {condition: truth}
    for instr in reversed(block.instrs):
        if isinstance(instr, ir.Apply) and (known := implied.pop(instr.results[0], None)) is not None:
            is_split = instr.op in ("not", "and" if known else "or")
            implied |= dict.fromkeys(instr.args if is_split else instr.results, known != (instr.op == "not"))
    literals = {value: ir.const(known, BOOL) for value, known in implied.items()}
    actual = {value: value for value in implied}

    class Assumer(ir.Rewriter):
        def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
            pairs = list(zip(instr.results, super().rewrite(instr, args), strict=True))
            actual.update((old, new) for old, new in pairs if old in implied)
            return [literals.get(old, new) for old, new in pairs]

    with ir.Builder() as builder:
        yields = Assumer(literals.items()).inline(block)
        agrees: ir.Value = ir.const(True, BOOL)
        for value, known in implied.items():
            agrees &= actual[value] if known else ~actual[value]
    return builder.finish(yields), agrees
