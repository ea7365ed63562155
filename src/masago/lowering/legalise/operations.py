"""Expands the operations that a target does not print into those that it does."""

from __future__ import annotations

from collections.abc import Sequence

from masago import ir
from masago.device import Target
from masago.ir import Value
from masago.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, UINT16, UINT32, DType
from masago.lowering import maths
from masago.lowering.legalise.float16 import SIGN_16


def expand_operations(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Leaves only primitive and native operations, and on float16 only the target's own arithmetic."""
    return _Expander(target).kernel(kernel)


class _Expander(ir.Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def rewrite(self, instr: ir.Instr, args: list[Value]) -> Sequence[Value]:
        if not isinstance(instr, ir.Apply) or instr.op in ("select", "bitcast"):
            return super().rewrite(instr, args)
        dtype = instr.results[0].dtype
        if instr.op.endswith("_halves") or (dtype is FLOAT16 and (instr.op, dtype) in self.target.exact):
            return super().rewrite(instr, args)
        if dtype is FLOAT16 and instr.op in ("neg", "abs"):
            bits = ir.bitcast(args[0], UINT16)
            return [ir.bitcast(bits ^ SIGN_16 if instr.op == "neg" else bits & SIGN_16 - 1, dtype)]
        # Else float16 is computed in float32 and rounded after each operation, as NumPy does it.
        operands = [ir.cast(x, FLOAT32) if x.dtype is FLOAT16 else x for x in args]
        if instr.op == "nextafter" and dtype is FLOAT16:
            return [maths.step_towards(operands[0], operands[1], dtype)]
        if instr.op == "copysign" and dtype is FLOAT16:  # a GPU's conversion loses the sign of a NaN
            return [maths.with_sign(*args)]
        return [_convert(operands[0] if instr.op == "cast" else self._compute(instr.op, operands), dtype)]

    def _compute(self, op: str, operands: list[Value]) -> Value:
        if ir.OPS[op].primitive:
            return ir.emit(op, *operands)
        if (op, operands[0].dtype) in self.target.native and not maths.is_cheap(op, operands):
            return ir.emit(op, *operands)
        return maths.expand(op, operands, self.target.true_fma)


def _convert(value: Value, dtype: DType) -> Value:
    if dtype is FLOAT16:
        value = _round_to_odd(value) if value.dtype is FLOAT64 else ir.cast(value, FLOAT32)
    return ir.cast(value, dtype)


def _round_to_odd(x: Value) -> Value:
    """A float64 as the float32 whose last bit records any loss, so that rounding it again is harmless."""
    nearest = ir.cast(x, FLOAT32)
    kept = ir.cast(nearest, FLOAT64)
    truncated = ir.bitcast(nearest, UINT32) - ir.cast(abs(kept) > abs(x), UINT32)
    return ir.bitcast(truncated | ir.cast(ir.emit("ne", kept, x), UINT32), FLOAT32)
