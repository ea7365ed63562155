"""Divides many numbers by one through its reciprocal, as a stencil's `/ dx**2` does.

A GPU's division is a dozen instructions and a branch to a slow path, and the branch keeps one division from
overlapping with the next. Here a few divisions wait for each other, and share one test.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import and_

from masago import ir
from masago.device import Target
from masago.ir import Value
from masago.ir.dtypes import FLOAT32, FLOAT64
from masago.lowering.maths.formats import equal, format_of
from masago.lowering.maths.rounded import by_reciprocal

_TOGETHER = 8


def share_divisors(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    if target.lockstep or not target.true_fma:
        return kernel
    uses = Counter(instr.args[1] for instr in kernel.body.walk() if _is_division(instr))
    shared = {divisor for divisor, count in uses.items() if count >= 2 * _TOGETHER}
    return _Sharer(shared).kernel(kernel) if shared else kernel


def _is_division(instr: ir.Instr) -> bool:
    return isinstance(instr, ir.Apply) and instr.op == "div" and instr.args[0].dtype in (FLOAT32, FLOAT64)


class _Sharer(ir.Rewriter):
    def __init__(self, shared: set[Value]) -> None:
        super().__init__()
        self.shared = shared

    def inline(self, block: ir.Block) -> list[Value]:
        divisions: list[ir.Instr] = []
        waiting: list[ir.Instr] = []  # the operations that need their results
        unknown: set[Value] = set()
        emit = super().inline

        def flush() -> None:
            pairs = [[self.values.get(x, x) for x in instr.args] for instr in divisions]
            if len(pairs) > 1:
                self.values.update(zip((x.results[0] for x in divisions), _quotients(pairs), strict=True))
            emit(ir.Block(waiting if len(pairs) > 1 else divisions + waiting))
            for each in (divisions, waiting, unknown):
                each.clear()

        for instr in block.instrs:
            joins = _is_division(instr) and instr.args[1] in self.shared
            depends = not unknown.isdisjoint(instr.args)
            if depends and isinstance(instr, ir.Apply) and not joins:
                waiting.append(instr)
            else:
                if depends or instr.blocks or len(divisions) == _TOGETHER:
                    flush()
                if not joins:
                    emit(ir.Block([instr]))
                    continue
                divisions.append(instr)
            unknown.update(instr.results)
        flush()
        return emit(ir.Block([], block.yields))


def _within(x: Value, share: float) -> Value:
    """Whether its exponent is within that share of the range, either way."""
    far = 2.0 ** int(format_of(x.dtype, True).bias * share)
    return (abs(x) > 1 / far) & (abs(x) < far)


def _quotients(pairs: Sequence[Sequence[Value]]) -> Sequence[Value]:
    dividends, divisors = zip(*pairs, strict=True)
    formats, inverses = [format_of(b.dtype, True) for b in divisors], [1 / b for b in divisors]
    # In these ranges no quotient or residual overflows or is denormal.
    is_moderate = reduce(and_, (_within(b, 0.3) for b in dict.fromkeys(divisors)))
    are_powers = reduce(
        and_, (equal(f.bits(b) & f.fraction_mask, 0) for f, b in zip(formats, divisors, strict=True))
    )

    def corrected() -> Sequence[Value]:
        ordinary = (
            _within(a, 0.6) | equal(f.size_bits(a), 0) for f, a in zip(formats, dividends, strict=True)
        )
        quotients = list(map(by_reciprocal, formats, dividends, divisors, inverses))
        return ir.branch(
            reduce(and_, ordinary, is_moderate), lambda: quotients, lambda: [a / b for a, b in pairs]
        )

    return ir.branch(
        is_moderate & are_powers, lambda: [a * x for a, x in zip(dividends, inverses, strict=True)], corrected
    )
