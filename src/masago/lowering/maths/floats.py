"""The exact operations on a float's order, sign and exponent."""

from __future__ import annotations

import math

from masago import ir
from masago.ir import Value
from masago.ir.dtypes import DType, sized
from masago.lowering.maths.formats import Format, clamp, equal, is_finite_positive, is_nan


def minimum(f: Format, a: Value, b: Value) -> Value:
    return ir.select(is_nan(a), a, ir.select(a < b, a, b))


def maximum(f: Format, a: Value, b: Value) -> Value:
    if isinstance(b, ir.Const) and b.value == b.value:  # as in a rectifier
        return ir.select(a <= b, b, a)
    return ir.select(is_nan(a), a, ir.select(a > b, a, b))


def fmin(f: Format, a: Value, b: Value) -> Value:
    return ir.select(is_nan(b), a, ir.select(a < b, a, b))


def fmax(f: Format, a: Value, b: Value) -> Value:
    return ir.select(is_nan(b), a, ir.select(a > b, a, b))


def _sign_bit(dtype: DType) -> int:
    return 1 << (8 * dtype.itemsize - 1)


def with_sign(magnitude: Value, sign: Value) -> Value:
    """`copysign`, for floats of any width."""
    dtype, word = magnitude.dtype, sized("u", magnitude.dtype.itemsize)
    size_bits = ir.bitcast(magnitude, word) & (_sign_bit(dtype) - 1)
    return ir.bitcast(size_bits | (ir.bitcast(sign, word) & _sign_bit(dtype)), dtype)


def copysign(f: Format, magnitude: Value, sign: Value) -> Value:
    return with_sign(magnitude, sign)


def step_towards(x: Value, goal: Value, dtype: DType) -> Value:
    """The neighbour of `x` among the floats of `dtype`. The operands may be held in a wider dtype."""
    word = sized("u", dtype.itemsize)
    bits, goal_bits = (ir.bitcast(ir.cast(value, dtype), word) for value in (x, goal))
    least = (goal_bits & _sign_bit(dtype)) | 1
    stepped = ir.select(equal(x, 0), least, ir.select((x < goal) ^ (x < 0), bits + 1, bits - 1))
    return ir.bitcast(
        ir.select((x < goal) | (x > goal), stepped, ir.select(is_nan(x), bits, goal_bits)), dtype
    )


def nextafter(f: Format, x: Value, goal: Value) -> Value:
    return step_towards(x, goal, f.dtype)


def ldexp(f: Format, x: Value, count: Value) -> Value:
    mantissa, exponent = f.decompose(abs(x))
    scaled = f.scale(mantissa, clamp(exponent + count, f.scale_limit) + f.scale_rounder)
    return ir.select(is_finite_positive(abs(x)), f.flip(scaled, f.sign_of(x)), x)


def logb(f: Format, x: Value) -> Value:
    size = abs(x)
    return ir.select(is_finite_positive(size), f.decompose(size)[1], ir.select(equal(x, 0), -math.inf, size))
