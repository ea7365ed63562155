"""Correctly rounded division and square root, from hardware that gives only their first 17 bits.

Both take one of Newton's steps from a start that is too small on purpose. The step then falls short, by a
small part of the last place, so the answer is its result or the next float; an exact residual says which.
No intermediate that matters is denormal, and the hardware's answer counts only for ordinary operands.
"""

from __future__ import annotations

import math

from masago import ir
from masago.ir import Const, Value
from masago.lowering.maths.formats import Format, clamp, equal, is_finite_positive, muladd


def _short_of_one(f: Format) -> float:
    """The square of what this lacks is at most a sixteenth of a float's last place."""
    return 1 - 2.0 ** -(f.half_bits + 2)


def _next_from_zero(f: Format, x: Value) -> Value:
    return f.from_bits(f.bits(x) + 1)


def _nearest_halves(f: Format, x: Value) -> tuple[Value, Value]:
    """Unlike `wide.halves` it rounds, so that the lower half is as short as the upper."""
    unit = 1 << (f.fraction_bits + 1 - f.half_bits)
    upper = f.from_bits((f.bits(x) + unit // 2) & -unit)
    return upper, x - upper


def _residual(f: Format, goal: Value, a: Value, b: Value) -> Value:
    """goal - a * b. It is rounded only once if the product is within a few ulp of `goal`."""
    if f.true_fma:
        return muladd(-a, b, goal)
    (a_upper, a_lower), (b_upper, b_lower) = _nearest_halves(f, a), _nearest_halves(f, b)
    return goal - a_upper * b_upper - a_upper * b_lower - a_lower * b_upper - a_lower * b_lower


def _ordinary_root(f: Format, x: Value) -> Value:
    inverse = ir.emit("rsqrt", x)
    if f.width == 64:
        inverse = muladd(muladd(-(x * inverse), inverse, 1), inverse * 0.5, inverse)
    inverse *= _short_of_one(f)
    start = x * inverse
    low = muladd(_residual(f, x, start, start), inverse * 0.5, start)
    # Tuckerman's test: no float lies between low * high and the square of their midpoint.
    excess = _residual(f, -x, -low, _next_from_zero(f, low))
    return f.from_bits(f.bits(low) + (f.bits(excess) >> (f.width - 1)))


def _any_root(f: Format, x: Value) -> Value:
    # Scaled like this, no residual is denormal and no square overflows.
    small, lift = x < 1, 2.0 ** (2 * f.fraction_bits + 4)
    scaled = x * ir.select(small, f.const(lift * lift), 0.25)
    root = _ordinary_root(f, scaled) * ir.select(small, f.const(1 / lift), 2)
    return ir.select(is_finite_positive(scaled), root, ir.select(scaled < 0, math.nan, scaled))


def square_root(f: Format, x: Value) -> Value:
    least, most = f.encode(f.least_normal * 2.0 ** (2 * f.fraction_bits + 4)), f.encode(2.0 ** (f.bias - 1))
    root = _ordinary_root(f, x)  # ahead of the branch, the work can overlap with that for other elements
    return ir.branch(f.bits(x) - least < most - least, lambda: [root], lambda: [_any_root(f, x)])[0]


def by_reciprocal(f: Format, a: Value, b: Value, inverse: Value) -> Value:
    """With the nearest reciprocal, one correction is enough (Brisebarre, Muller and Raina, 2004)."""
    start = a * inverse
    return f.with_sign_of(muladd(_residual(f, a, start, b), inverse, start), start)


def _ordinary_quotient(f: Format, a: Value, b: Value) -> Value:
    if f.true_fma and isinstance(b, Const):
        return by_reciprocal(f, a, b, 1 / b)
    if f.width == 64:
        inverse = 1 / b
        inverse = muladd(muladd(-b, inverse, 1), inverse, inverse) * _short_of_one(f)
    else:
        inverse = _short_of_one(f) / b
    start = a * inverse
    low = muladd(_residual(f, a, start, b), inverse, start)
    high = _next_from_zero(f, low)
    left = _residual(f, a, low, b)
    over = _residual(f, a, high, b) if f.true_fma else left - (high - low) * b
    return f.with_sign_of(ir.select(abs(over) < abs(left), high, low), start)


def _round_if_denormal(f: Format, quotient: Value, left: Value, exponent: Value) -> Value:
    """`quotient` without the bits that 2**exponent times it has no room for. `left` is its residual."""
    # The least normal number in the quotient's scale. Beyond the clamp, all bits stay or all go.
    edge = f.power_of_two(clamp((1 - f.bias) - exponent, f.width))
    nearest = (quotient + edge) - edge
    lost = quotient - nearest
    # A tie may be the work of the first rounding.
    false_tie = equal(abs(lost), edge * 2.0 ** -(f.fraction_bits + 1)) & (lost * left > 0)
    return ir.select(quotient < edge, ir.select(false_tie, quotient + lost, nearest), quotient)


def _any_quotient(f: Format, a: Value, b: Value) -> Value:
    (above, a_exponent), (below, b_exponent) = f.decompose(abs(a)), f.decompose(abs(b))
    exponent = clamp(a_exponent - b_exponent, f.scale_limit)
    quotient = _ordinary_quotient(f, above, below)
    quotient = _round_if_denormal(f, quotient, _residual(f, above, quotient, below), exponent)
    usual = f.scale(quotient, exponent + f.scale_rounder)
    # Only once a denormal is lifted is it known whether the device takes it for zero.
    top, bottom = f.lift(abs(a)), f.lift(abs(b))
    special = top * ir.select(equal(bottom, 0), math.inf, ir.select(equal(bottom, math.inf), 0, bottom))
    size = ir.select(is_finite_positive(top) & is_finite_positive(bottom), usual, special)
    return f.flip(size, f.sign_of(a) ^ f.sign_of(b))


def _has_exact_inverse(f: Format, b: Value) -> bool:
    if not isinstance(b, Const):
        return False
    return abs(math.frexp(b.value)[0]) == 0.5 and f.least_normal <= abs(b.value) <= 1 / f.least_normal


def divide(f: Format, a: Value, b: Value, trusted: bool = False) -> Value:
    """If the hardware is `trusted`, its own quotient of ordinary operands stands."""
    if _has_exact_inverse(f, b):
        return a * (1 / b)
    # Within this reach the quotient is normal; without an fma, so is its last place.
    far = 2.0 ** (f.bias // 2 - 1 if f.true_fma else 3 * f.bias // 8)
    is_zero = equal(f.size_bits(a), 0)  # a comparison might flush a denormal that the product keeps
    ordinary = ((abs(a) > 1 / far) | is_zero) & (abs(a) < far) & (abs(b) > 1 / far) & (abs(b) < far)
    # Ahead of the branch, the work can overlap with that for other elements.
    quotient = a / b if trusted else _ordinary_quotient(f, a, b)
    return ir.branch(ordinary, lambda: [quotient], lambda: [_any_quotient(f, a, b)])[0]
