"""Python's unbounded ints in 64 bits.

A sum, product, power or left shift gives the low 64 bits of its result, and a flag for whether they are
less than all of it. These operations and the bitwise ones need only the low bits, and pass the flag on. A
mask clears it, so a hash costs nothing more. Any other use fails on it: see `scalars.lower`.

An int is held as an int64, or as a uint64 where a mask or a literal reaches into the top bit.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from masago import ir
from masago.frontend import ufuncs
from masago.frontend.context import current
from masago.frontend.scalars import bits_of, compute, fits, low_bits, lower, may_wrap, python_int
from masago.frontend.values import ALL_BITS, INDEX_BITS, HostNumber, Scalar
from masago.ir.dtypes import BOOL, FLOAT32, INT64, LIMITS, UINT64

_NO = ir.const(False, BOOL)


def _within(value: ir.Value, bits: int) -> ir.Value:
    return (value >= -(1 << bits)) & (value < 1 << bits)


def _wraps(result: ir.Value, safe: ir.Value, estimate: Callable[..., ir.Value], *args: ir.Value) -> ir.Value:
    """Whether the result lost bits. `safe` is a quick proof that it did not, which ranges can often give."""

    def differs() -> list[ir.Value]:
        # A wrong result is off by a multiple of 2^64, which even float32 can see.
        gap = estimate(*(ir.cast(x, FLOAT32) for x in args)) - ir.cast(result, FLOAT32)
        return [abs(gap) > 2.0**62]

    # Not `ir.branch`, which would compute both sides.
    return ir.add(ir.If((safe,), (ir.Value(BOOL),), ir.nested(lambda: [_NO]), ir.nested(differs)))[0]


def _sum(function: Callable[..., ir.Value], a: Any, b: Any) -> Scalar:
    (x, x_wrapped), (y, y_wrapped) = low_bits(a, INT64), low_bits(b, INT64)
    result, wrapped = function(x, y), x_wrapped | y_wrapped
    lesser, greater = sorted((a, b), key=bits_of)
    # Counters and running totals would pay for a test in every iteration, and do not come near the limit.
    counting = isinstance(greater, Scalar) and bits_of(lesser) <= INDEX_BITS
    if bits_of(greater) >= ALL_BITS and not counting:
        wrapped |= _wraps(result, _within(x, ALL_BITS - 1) & _within(y, ALL_BITS - 1), function, x, y)
    return python_int(result, bits_of(greater) + 1, wrapped)


def _product(a: Any, b: Any) -> Scalar:
    a, b = sorted((a, b), key=bits_of)
    (x, x_wrapped), (y, y_wrapped) = low_bits(a, INT64), low_bits(b, INT64)
    result, wrapped, bits = x * y, x_wrapped | y_wrapped, bits_of(a) + bits_of(b) + 1
    if bits > ALL_BITS and isinstance(x, ir.Const) and x.value > 0:
        limit = 1 << ALL_BITS
        wrapped |= (y < -(limit // x.value)) | (y > (limit - 1) // x.value)
    elif bits > ALL_BITS:
        share = min(bits_of(a), ALL_BITS // 2)
        wrapped |= _wraps(result, _within(x, share) & _within(y, ALL_BITS - 1 - share), operator.mul, x, y)
    return python_int(result, bits, wrapped)


def _power(base: Any, exponent: Any) -> Scalar:
    (x, wrapped), count = low_bits(base, INT64), lower(exponent, INT64)
    result = ufuncs.apply(np.power, [x, count])[0]
    times = max(int(count.value), 1) if isinstance(count, ir.Const) else ALL_BITS - 1
    bits = bits_of(base) * times + 1
    if bits > ALL_BITS or not isinstance(count, ir.Const):
        safe = _within(x, (ALL_BITS - 1) // times) & (count <= times)
        wrapped |= _wraps(result, safe, lambda *floats: ir.emit("pow", *floats), x, count)
    return python_int(result, bits, wrapped)


def _left_shift(number: Any, places: Any) -> Scalar:
    (x, wrapped), count = low_bits(number, INT64), lower(places, INT64)
    result = ufuncs.apply(np.left_shift, [x, count])[0]
    bits = bits_of(number) + (int(count.value) if isinstance(count, ir.Const) else ALL_BITS + 1)
    if bits > ALL_BITS:
        share = max(ALL_BITS - int(count.value), 0) if isinstance(count, ir.Const) else ALL_BITS // 2
        safe = _within(x, share) & (count <= ALL_BITS - share)
        wrapped |= _wraps(result, safe, lambda x, count: x * ir.emit("exp2", count), x, count)
    return python_int(result, bits, wrapped)


def _mask(a: Any, b: Any) -> Scalar:
    masks = [x for x in (a, b) if not isinstance(x, Scalar) and fits(x, INT64) and fits(x, UINT64)]
    dtype = INT64 if masks or (fits(a, INT64) and fits(b, INT64)) else UINT64
    (x, x_wrapped), (y, y_wrapped) = low_bits(a, dtype), low_bits(b, dtype)
    # The lost bits of one operand vanish if the other has none set there.
    wrapped = x_wrapped & y_wrapped
    if dtype is INT64:
        wrapped |= (x_wrapped & (y < 0)) | (y_wrapped & (x < 0))
    return python_int(x & y, min(map(bits_of, masks), default=max(bits_of(a), bits_of(b))), wrapped)


def _bitwise(function: Callable[..., ir.Value], *numbers: Any) -> Scalar:
    dtype = INT64 if all(fits(number, INT64) for number in numbers) else UINT64
    (x, x_wrapped), (y, y_wrapped) = (low_bits(number, dtype) for number in numbers)
    return python_int(function(x, y), max(map(bits_of, numbers)), x_wrapped | y_wrapped)


_RULES: dict[np.ufunc, Callable[..., Scalar]] = {
    np.add: lambda a, b: _sum(operator.add, a, b),
    np.subtract: lambda a, b: _sum(operator.sub, a, b),
    np.negative: lambda a: _sum(operator.sub, 0, a),
    np.invert: lambda a: _sum(operator.sub, -1, a),
    np.multiply: _product,
    np.power: _power,
    np.left_shift: _left_shift,
    np.bitwise_and: _mask,
    np.bitwise_or: lambda a, b: _bitwise(operator.or_, a, b),
    np.bitwise_xor: lambda a, b: _bitwise(operator.xor, a, b),
}


def on_low_bits(ufunc: np.ufunc, *numbers: Any) -> Scalar | None:
    """The operation, if the low bits of its operands are all that it needs."""
    if ufunc is np.remainder and any(may_wrap(x, INT64) for x in numbers) and _is_power_of_two(numbers[1]):
        return _mask(numbers[0], compute(operator.sub, (numbers[1], 1)))
    return _RULES[ufunc](*numbers) if ufunc in _RULES else None


def _is_power_of_two(number: Any) -> bool:
    if isinstance(number, HostNumber):
        return bool(current().captures.pin("{0} > 0 and {0}.bit_count() == 1", number))
    return not isinstance(number, Scalar) and number > 0 and number.bit_count() == 1


def narrowed(ufunc: np.ufunc, result: ir.Value, *numbers: Any) -> Scalar:
    """The result of any other operation, with what its operands tell of its size."""
    first, last = numbers[0], numbers[-1]
    size = bits_of(first) if result.dtype is INT64 else ALL_BITS + 1
    if ufunc is np.remainder and fits(last, INT64):
        bits = bits_of(last)
    elif ufunc is np.right_shift and isinstance(last, int):
        bits = max(size - last, 0)
    else:
        bits = size + 1
    wrapped = None
    if size == ALL_BITS and _may_negate(ufunc, last):  # the least int has no opposite
        wrapped = ir.emit("eq", result, LIMITS[INT64][0])
        if ufunc is np.floor_divide:
            wrapped &= lower(last, INT64) < 0
    return python_int(ir.cast(result, INT64) if bits <= ALL_BITS else result, bits, wrapped)


def _may_negate(ufunc: np.ufunc, last: Any) -> bool:
    if ufunc is not np.floor_divide:
        return ufunc is np.absolute
    if isinstance(last, HostNumber):
        return bool(current().captures.pin("{} == -1", last))
    return isinstance(last, Scalar) or last == -1
