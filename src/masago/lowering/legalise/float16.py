"""Carries float16 as its bits, on a target that lacks it.

By now float16 is only moved, converted to and from float32, and given to the operations that the target lists
for it. Unless the target's own conversions are exact, they round in integer code and meet no float32
denormal, so that neither the device's rounding mode nor its flushing can change them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from masago import ir
from masago.device import Target
from masago.ir import Value
from masago.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT16, UINT32
from masago.ir.ops import HALF_ARITHMETIC, HALF_MATHS
from masago.lowering.legalise.retyping import Views, constants

_FRACTION_32 = 23
_DROPPED_BITS = _FRACTION_32 - 10
_BIAS_GAP = 127 - 15
SIGN_16 = 0x8000
_LEAST_NORMAL_16 = 0x0400
_INFINITY_16 = 0x7C00
_QUIET_NAN_16 = 0x7E00
_INFINITY_32 = 0x7F800000


def float16_as_bits(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    return kernel if FLOAT16 in target.dtypes else _Carrier(kernel, target).kernel(kernel)


class _Carrier(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        halves = (x for x in constants(kernel) if x.dtype is FLOAT16)
        super().__init__((x, ir.const(int(np.float16(x.value).view(UINT16)), UINT16)) for x in halves)
        self.views = Views()
        self.native = ("pack_half", UINT32) in target.exact

    def convert(self, x: Value) -> Value:
        """From a float32 to the bits of a float16, or back."""
        if not self.native or isinstance(x, ir.Const):
            return _round(x) if x.dtype is FLOAT32 else _widen(x)
        if x.dtype is FLOAT32:
            return ir.cast(ir.emit("pack_half", ir.bitcast(x, UINT32)), UINT16)
        return ir.bitcast(ir.emit("unpack_half", ir.cast(x, UINT32)), FLOAT32)

    def rewrite(self, instr: ir.Instr, args: list[Value]) -> Sequence[Value]:
        takes, gives = (any(x.dtype is FLOAT16 for x in values) for values in (instr.args, instr.results))
        if takes or gives:
            match instr:
                case ir.Apply(op="cast"):
                    return [self.convert(args[0])]
                case ir.Apply(op="bitcast"):
                    return [ir.cast(args[0], UINT16 if gives else instr.results[0].dtype)]
                case ir.Apply(op=op) if op in HALF_ARITHMETIC:
                    return [ir.emit(f"{op}_halves", *args)]
                case ir.Apply(op=op) if op in HALF_MATHS:
                    return [self.convert(ir.emit(op, self.convert(args[0])))]
                case ir.Load():
                    return ir.load(self.views.of(instr.memory, UINT16), args[0], len(instr.results))
                case ir.Store():
                    ir.store(self.views.of(instr.memory, UINT16), *args)
                    return ()
                case ir.Shuffle():
                    return ir.add(ir.Shuffle((args[0],), (Value(UINT16),), instr.distance))
        return super().rewrite(instr, args)


def _widen(half: Value) -> Value:
    bits = ir.cast(half, UINT32)
    size = bits & SIGN_16 - 1
    denormal = ir.bitcast(ir.cast(ir.cast(size, INT32), FLOAT32) * 2.0**-24, UINT32)
    moved = size << _DROPPED_BITS
    normal = ir.select(size < _INFINITY_16, moved + (_BIAS_GAP << _FRACTION_32), moved | _INFINITY_32)
    return ir.bitcast(ir.select(size < _LEAST_NORMAL_16, denormal, normal) | (bits & SIGN_16) << 16, FLOAT32)


def _round(x: Value) -> Value:
    bits = ir.bitcast(x, UINT32)
    size = bits & 0x7FFFFFFF
    # Below the least normal float16, the exponent field becomes the leading 1, and more bits are dropped.
    exponent = ir.emit("min", size >> _FRACTION_32, _BIAS_GAP + 1)
    rebiased = size - (exponent - 1 << _FRACTION_32)
    dropped = ir.emit("min", _DROPPED_BITS + _BIAS_GAP + 1 - exponent, 31)
    to_even = (1 << dropped - 1) - 1 + (rebiased >> dropped & 1)
    number = ir.emit("min", rebiased + to_even >> dropped, _INFINITY_16)
    nan = size >> _DROPPED_BITS & _LEAST_NORMAL_16 - 1 | _QUIET_NAN_16
    return ir.cast(ir.select(size > _INFINITY_32, nan, number) | bits >> 16 & SIGN_16, UINT16)
