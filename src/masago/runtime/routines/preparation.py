"""The first pass. It builds literals into functions, and gives every loop one form.

A loop's test is moved to before the loop and to the end of its body, next to the work that it depends on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import gcd

from masago import ir
from masago.graph import Call, Excerpt, Operation
from masago.graph.routines import Compute, free_values, kind_of
from masago.runtime.routines.code import has_offset, repeat, rewritten, unread

_WIDEST_VECTOR = 16  # elements
_DEEPEST_OFFSET = 8  # operations


def prepared(body: ir.Block) -> ir.Block:
    return rewritten(body, _Preparer())


@lru_cache(maxsize=1 << 12)
def _with_literals(
    operations: tuple[Operation, ...], numbers: tuple[ir.Const | None, ...]
) -> tuple[Operation, ...]:
    """`numbers` has an item for each of the function's last parameters."""
    calls = [operation for operation in operations if isinstance(operation, Call)]
    old = calls[0].function
    literals = {
        x: number
        for x, number in zip(old.params[-len(numbers) :], numbers, strict=True)
        if number is not None
    }
    params = tuple(param for param in old.params if param not in literals)
    function = ir.Function(old.name, params, rewritten(old.body, ir.Rewriter(literals.items())))
    return tuple(replace(call, function=function) for call in calls)


def _alignment(offset: ir.Value, depth: int = 0) -> int:
    """A power of two that is sure to divide an integer. It lets a kernel load a moving part in vectors."""
    if isinstance(offset, ir.Const):
        return gcd(int(offset.value), _WIDEST_VECTOR)
    instr = ir.current().definition(offset)
    if not instr or instr.op not in ("mul", "add", "sub") or depth > _DEEPEST_OFFSET:
        return 1
    a, b = (_alignment(arg, depth + 1) for arg in instr.args)
    return min(a * b, _WIDEST_VECTOR) if instr.op == "mul" else min(a, b)


@lru_cache(maxsize=1 << 12)
def _aligned(excerpt: Excerpt, alignment: int) -> Excerpt:
    return replace(excerpt, alignment=alignment)


class _Preparer(ir.Rewriter):
    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if isinstance(instr, ir.Assume):
            return args
        if isinstance(instr, ir.Loop):
            return self.loop(instr, args)
        if isinstance(instr, Compute):
            return self.compute(instr, args)
        return super().rewrite(instr, args)

    def loop(self, loop: ir.Loop, args: list[ir.Value]) -> Sequence[ir.Value]:
        used = set(free_values(loop.body))
        shared = [value for instr in loop.head.instrs for value in instr.results if value in used]

        def tested(state: Sequence[ir.Value]) -> list[ir.Value]:
            self.values.update(zip(loop.params, state, strict=True))
            return [*self.inline(loop.head), *state, *(self.values[value] for value in shared)]

        def step(_: ir.Value, *state: ir.Value) -> list[ir.Value]:
            self.values.update(zip([*loop.params, *shared], state, strict=True))
            return tested(self.inline(loop.body))

        return repeat(tested(args), step)[1 : 1 + len(args)]

    def compute(self, instr: Compute, args: list[ir.Value]) -> Sequence[ir.Value]:
        operation, first = instr.operations[0], len(instr.operands)
        if operation.size == 0:
            return unread(instr.results)
        if has_offset(operation) and not isinstance(args[-1], ir.Const):
            if isinstance(operation, Excerpt) and (alignment := _alignment(args[-1])) > 1:
                instr = replace(instr, operations=(_aligned(operation, alignment),))
            # It is packed as an argument even in a run in which its check fails.
            args[-1] = ir.emit("max", ir.emit("min", args[-1], kind_of(args[0]).size - 1), 0)
        if isinstance(operation, Call) and not isinstance(operation, Excerpt):
            end = len(args) - sum(access.boundary == "constant" for access in operation.accesses)
            numbers = tuple(x if isinstance(x, ir.Const) else None for x in args[first:end])
            if any(number is not None for number in numbers):
                instr = replace(instr, operations=_with_literals(instr.operations, numbers))
                args[first:end] = [x for x in args[first:end] if not isinstance(x, ir.Const)]
        return super().rewrite(instr, args)
