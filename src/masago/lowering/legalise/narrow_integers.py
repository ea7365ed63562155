"""Computes 8- and 16-bit integers in 32 bits, as a GPU's registers do.

The bits above a value's own may hold anything. They are put right only for an operation that would see
them, so a chain of sums is masked once.
"""

from __future__ import annotations

from collections.abc import Sequence

from masago import ir
from masago.device import Target
from masago.ir import Value
from masago.ir.dtypes import INT32, LIMITS, UINT8, DType, carrier, holds
from masago.ir.ops import HALF_ARITHMETIC
from masago.lowering.legalise.retyping import constants

# The low bits of these depend only on the low bits of their operands.
_MODULAR = frozenset(("add", "sub", "mul", "neg", "not", *(f"{op}_halves" for op in HALF_ARITHMETIC)))
_BITWISE = frozenset(("and", "or", "xor", "select"))


def widen_narrow_integers(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """On a target that lacks them, the only ones left go straight between memory and a uint32."""
    values = (x for instr in kernel.body.walk() for x in (*instr.args, *instr.results))
    if (target.lockstep and UINT8 in target.dtypes) or not any(_is_narrow(x.dtype) for x in values):
        return kernel
    return _Widener(kernel, UINT8 in target.dtypes).kernel(kernel)


def _is_narrow(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize < 4


def _lone_cast(value: Value, dtype: DType) -> Value:
    """A cast that the builder does not merge with those around it."""
    return ir.add(ir.Apply((value,), (Value(dtype),), "cast"))[0]


class _Widener(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, has_narrow: bool) -> None:
        self.has_narrow = has_narrow
        narrow = [x for x in constants(kernel) if _is_narrow(x.dtype)]
        super().__init__((x, ir.const(x.value, carrier(x.dtype))) for x in narrow)
        self.exact: set[Value] = set(narrow)  # the old values whose new ones are right in all 32 bits

    def extended(self, old: Value) -> Value:
        """The new value, right in all of its bits."""
        value = self.values.get(old, old)
        if old in self.exact or not _is_narrow(old.dtype):
            return value
        if self.has_narrow:
            return ir.cast(ir.cast(value, old.dtype), value.dtype)
        spare = 32 - 8 * old.dtype.itemsize
        return value << spare >> spare if old.dtype.kind == "i" else value & LIMITS[old.dtype][1]

    def rewrite(self, instr: ir.Instr, args: list[Value]) -> Sequence[Value]:
        if any(_is_narrow(x.dtype) for x in (*instr.args, *instr.results)):
            match instr:
                case ir.Apply(op="bitcast", results=(result,)):  # to or from a float16
                    if _is_narrow(result.dtype):
                        return [ir.cast(ir.bitcast(args[0], result.dtype), carrier(result.dtype))]
                    return [ir.bitcast(ir.cast(args[0], instr.args[0].dtype), result.dtype)]
                case ir.Apply():
                    value, is_exact = (
                        self.cast(instr, args[0]) if instr.op == "cast" else self.apply(instr, args)
                    )
                    if is_exact:
                        self.exact.add(instr.results[0])
                    return [value]
                case ir.Load():
                    self.exact.update(instr.results)
                    return [
                        _lone_cast(x, carrier(x.dtype))
                        for x in ir.load(instr.memory, args[0], len(instr.results))
                    ]
                case ir.Store():
                    ir.store(instr.memory, args[0], *(_lone_cast(x, instr.memory.dtype) for x in args[1:]))
                    return ()
                case ir.Shuffle():
                    return ir.add(ir.Shuffle((args[0],), (Value(args[0].dtype),), instr.distance))
        return super().rewrite(instr, args)

    def cast(self, instr: ir.Apply, value: Value) -> tuple[Value, bool]:
        source, dtype = instr.args[0].dtype, instr.results[0].dtype
        if not _is_narrow(dtype):
            return ir.cast(self.extended(instr.args[0]), dtype), True
        if source.kind == "f":
            value = ir.cast(value, INT32)
        elif source.itemsize < dtype.itemsize:
            value = self.extended(instr.args[0])
        return ir.cast(value, carrier(dtype)), holds(dtype, source)

    def apply(self, instr: ir.Apply, args: list[Value]) -> tuple[Value, bool]:
        op = instr.op
        if op in _MODULAR:
            return ir.emit(op, *args), False
        if op in _BITWISE:
            masks = op == "and" and instr.args[0].dtype.kind == "u"
            return ir.emit(op, *args), (any if masks else all)(x in self.exact for x in instr.args[-2:])
        if op == "shl":
            return args[0] << self.extended(instr.args[1]), False
        return ir.emit(op, *map(self.extended, instr.args)), op != "abs"  # the least integer's size wraps
