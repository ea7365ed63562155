"""Uses integer ranges to drop needless tests and checks, and to run 64-bit arithmetic in 32 bits.

An integer whose range is one value is not made a literal. That is how a size stays an argument of a
kernel while its value proves things about the code.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from masago.ir import builder as ir
from masago.ir.dtypes import BOOL, INT16, INT32, INT64, LIMITS, UINT8, DType, sized
from masago.ir.nodes import Apply, Assume, Atomic, If, Instr, Kernel, Load, Loop, Prefetch, Store
from masago.ir.prune import prune
from masago.ir.ranges import NARROW, Ranges
from masago.ir.rewrite import Rewriter
from masago.ir.values import Const, Value

# The low 32 bits of these depend only on the low 32 bits of their operands.
_MODULAR = frozenset(("add", "sub", "mul", "neg", "and", "or", "xor", "not", "select"))
_EXACT_WHEN_NARROW = _MODULAR | {"lt", "le", "eq", "ne", "min", "max"}
_SHIFTS = {"left_shift": "shl", "right_shift": "shr", "shl": "shl", "shr": "shr"}


def simplify(kernel: Kernel, has_lanes: bool = False) -> Kernel:
    """With SIMD lanes, arithmetic on 8- and 16-bit elements also stays as narrow as it can."""
    return replace(kernel, body=prune(_Simplifier(Ranges(kernel.body), has_lanes).kernel(kernel).body))


def _cast_all(values: Sequence[Value], dtypes: Sequence[DType]) -> list[Value]:
    return [ir.cast(value, dtype) for value, dtype in zip(values, dtypes, strict=True)]


def _is_widened(value: Value) -> bool:
    """Whether it comes from an 8- or 16-bit integer, as no index does."""
    instr = ir.current().definition(value)
    source = instr.args[0].dtype if instr and instr.op == "cast" else BOOL
    return source.kind in "iu" and source.itemsize <= 2


class _Simplifier(Rewriter):
    def __init__(self, ranges: Ranges, has_lanes: bool) -> None:
        super().__init__()
        self.range, self.has_lanes = ranges.of, has_lanes

    def narrowest(self, value: Value) -> DType:
        if value.dtype is not INT64:
            return value.dtype
        low, high = self.range(value)
        return INT32 if low >= -NARROW and high <= NARROW else INT64

    def rewrite(self, instr: Instr, args: list[Value]) -> Sequence[Value]:
        if isinstance(instr, Assume):
            return args
        if len(instr.results) == 1 and instr.results[0].dtype is BOOL and not instr.blocks:
            low, high = self.range(instr.results[0])
            if low == high:
                return [ir.const(low, BOOL)]
        if isinstance(instr, Apply) and args[-1].dtype.kind in "iu" and not instr.op.endswith("cast"):
            return [ir.cast(self.integer_op(instr, args), instr.results[0].dtype)]
        if isinstance(instr, If | Loop):
            results = self.branch(instr, args) if isinstance(instr, If) else self.loop(instr, args)
            return _cast_all(results, [result.dtype for result in instr.results])
        if isinstance(instr, Load | Store | Atomic | Prefetch):
            args[0] = ir.cast(args[0], self.narrowest(instr.args[0]))
        return super().rewrite(instr, args)

    def branch(self, instr: If, args: list[Value]) -> Sequence[Value]:
        narrow = [self.narrowest(result) for result in instr.results]
        return ir.branch(
            args[0],
            lambda: _cast_all(self.inline(instr.then), narrow),
            lambda: _cast_all(self.inline(instr.orelse), narrow),
        )

    def loop(self, instr: Loop, args: list[Value]) -> Sequence[Value]:
        narrow = [self.narrowest(param) for param in instr.params]

        def test(*params: Value) -> Value:
            wide = _cast_all(params, [param.dtype for param in instr.params])
            self.values.update(zip(instr.params, wide, strict=True))
            return self.inline(instr.head)[0]

        return ir.loop(
            _cast_all(args, narrow), test, lambda *_: _cast_all(self.inline(instr.body), narrow), instr.rolled
        )

    def integer_op(self, instr: Apply, args: list[Value]) -> Value:
        op = instr.op
        first, last = self.range(instr.args[0]), self.range(instr.args[-1])
        involved = instr.results if op in _MODULAR else (*instr.results, *instr.args)
        if self.has_lanes and op in _EXACT_WHEN_NARROW and any(map(_is_widened, args)):
            low, high = (
                pick(self.range(value)[end] for value in involved) for end, pick in enumerate((min, max))
            )
            for dtype in (UINT8, INT16):
                if (
                    LIMITS[dtype][0] <= low
                    and high <= LIMITS[dtype][1]
                    and dtype.itemsize < args[-1].dtype.itemsize
                ):
                    return ir.emit(op, *(arg if arg.dtype is BOOL else ir.cast(arg, dtype) for arg in args))
        if all(self.narrowest(value) is not INT64 for value in involved):
            args = [ir.cast(arg, INT32) if arg.dtype is INT64 else arg for arg in args]
        dtype = args[-1].dtype
        if op in _SHIFTS and last[0] >= 0 and last[1] < 8 * dtype.itemsize:
            return ir.emit(_SHIFTS[op], *args)
        if op in _SHIFTS:
            return ir.emit(op, *_cast_all(args, [arg.dtype for arg in instr.args]))
        if op in ("floordiv", "mod") and last[0] > 0:
            if isinstance(args[1], Const) and last[0].bit_count() == 1:
                return args[0] >> (last[0].bit_length() - 1) if op == "floordiv" else args[0] & (last[0] - 1)
            if first[0] >= 0:
                unsigned = _cast_all(args, [sized("u", dtype.itemsize)] * 2)
                return ir.cast(ir.emit("quot" if op == "floordiv" else "rem", *unsigned), dtype)
        return ir.emit(op, *args)
