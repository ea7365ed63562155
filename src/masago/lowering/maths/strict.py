"""Gives IEEE 754's answers on a target whose own float operations are looser, as Vulkan's are.

Sums, products and conversions need nothing: they round correctly there, and a back end asks for ties to
even where the device offers the choice.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from masago import ir
from masago.device import Target
from masago.ir import Value
from masago.ir.dtypes import FLOAT32, FLOAT64
from masago.lowering.maths import rounded
from masago.lowering.maths.formats import Format, format_of

_TO_WHOLE = ("floor", "ceil", "trunc", "rint")


def strict_floats(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Takes only primitive operations, and leaves those and `rsqrt`."""
    strict = _Tightener(target).kernel(kernel)
    return replace(strict, body=ir.prune(strict.body))


def _nearest_whole(f: Format, size: Value) -> Value:
    """From `whole` on, floats are 1 apart, so the sum does the rounding."""
    whole = 2.0**f.fraction_bits
    return ir.select(size < whole, (size + whole) - whole, size)


class _Tightener(ir.Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def rewrite(self, instr: ir.Instr, args: list[Value]) -> Sequence[Value]:
        if isinstance(instr, ir.Apply) and args[0].dtype in (FLOAT32, FLOAT64):
            tight = self._tighten(instr.op, args)
            if tight is not None:
                return [tight]
        return super().rewrite(instr, args)

    def _is_exact(self, op: str, args: list[Value]) -> bool:
        # A driver that rounds exactly may still take a short cut with a constant.
        variables = not any(isinstance(arg, ir.Const) for arg in args)
        return variables and (op, args[0].dtype) in self.target.exact

    def _tighten(self, op: str, args: list[Value]) -> Value | None:
        x = args[0]
        f = format_of(x.dtype, self.target.true_fma)
        is_exact = self._is_exact(op, args)
        # NVIDIA's float64 division is exact in the hard cases, yet wrong for dividends near 1e-292.
        if op == "div" and (f.width == 64 or not is_exact):
            return rounded.divide(f, x, args[1], is_exact)
        if is_exact:
            return None
        if op == "sqrt":
            return rounded.square_root(f, x)
        if op in ("trunc", "rint") and f.width == 64:  # lavapipe's own are wrong on some processors
            return f.with_sign_of(ir.emit("floor", abs(x)) if op == "trunc" else _nearest_whole(f, abs(x)), x)
        if op in _TO_WHOLE:  # Vulkan does not say which zero these give
            return f.with_sign_of(ir.emit(op, x), x)
        if op in ("eq", "ne") and x is args[1]:  # a driver may take a value to equal itself
            is_nan = f.size_bits(x) > f.encode(math.inf)
            return is_nan if op == "ne" else ~is_nan
        return None
