"""NumPy's ufuncs as IR. Element functions and the operators of arrays both go through here."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from masago import ir
from masago.ir import Const, Value
from masago.ir.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    UINT32,
    UINT64,
    DType,
    canonical,
    sized,
)

Rule: TypeAlias = Callable[..., Value | tuple[Value, ...]]
OperandType: TypeAlias = DType | type[int] | type[float]

COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)

# Up to this exponent, repeated squaring inline beats the general loop.
_MULTIPLIED_EXPONENT = 64
_NEGATIVE_POWER = ir.Site(lambda _: ValueError("Integers to negative integer powers are not allowed."), None)


@lru_cache(maxsize=1 << 12, typed=True)  # a dtype compares equal to the Python type that it stands for
def _resolve(
    ufunc: np.ufunc, float_dtype: DType, *operands: Any
) -> tuple[tuple[DType, ...], tuple[DType, ...]]:
    if ufunc in COMPARISONS and all(operand is int for operand in operands):
        return (INT64, INT64), (BOOL,)  # NumPy would compare them as objects
    loop = [canonical(dtype) for dtype in ufunc.resolve_dtypes((*operands, *[None] * ufunc.nout))]
    if not any(operand is FLOAT64 for operand in operands):
        loop = [float_dtype if dtype is FLOAT64 else dtype for dtype in loop]
    return tuple(loop[: ufunc.nin]), tuple(loop[ufunc.nin :])


def resolve(
    ufunc: np.ufunc, operands: tuple[OperandType, ...], float_dtype: DType
) -> tuple[tuple[DType, ...], tuple[DType, ...]]:
    """The dtypes of the loop's inputs and outputs. `int` and `float` stand for weak Python scalars.

    A float64 that no operand has already becomes `float_dtype`.
    """
    hashable: tuple[Any, ...] = operands
    return _resolve(ufunc, float_dtype, *hashable)


def apply(ufunc: np.ufunc, values: Sequence[Value]) -> tuple[Value, ...]:
    """Emits a ufunc on values that have its loop's input dtypes."""
    result = SUPPORTED[ufunc](*values)
    return result if isinstance(result, tuple) else (result,)


def convert(value: Value, dtype: DType) -> Value:
    """`astype`. As on x86, a float reaches a narrow or unsigned integer through a signed one, and wraps."""
    if value.dtype.kind != "f" or dtype.kind not in "iu":
        return ir.cast(value, dtype)
    if dtype is not UINT64:
        return ir.cast(ir.cast(value, INT64 if dtype in (UINT32, INT64) else INT32), dtype)
    if value.dtype is FLOAT16:
        return ir.cast(ir.cast(value, INT64), dtype)
    high = value >= 2.0**63
    low_bits = ir.cast(ir.cast(ir.select(high, value - 2.0**63, value), INT64), dtype)
    return ir.select(high, low_bits ^ (1 << 63), low_bits)


def _op(name: str) -> Callable[..., Value]:
    return partial(ir.emit, name)


def _by_kind(**rules: Callable[..., Value]) -> Callable[..., Value]:
    """A rule for each set of dtype kinds, spelt as NumPy's letters."""
    table = {kind: rule for kinds, rule in rules.items() for kind in kinds}
    return lambda *values: table[values[0].dtype.kind](*values)


def _rounded_once(rule: Rule) -> Rule:
    """Computes float16 in float32, as NumPy does for a formula of several steps."""

    def widened(*values: Value) -> Value | tuple[Value, ...]:
        if values[0].dtype is not FLOAT16:
            return rule(*values)
        result = rule(*(ir.cast(x, FLOAT32) if x.dtype is FLOAT16 else x for x in values))
        results = result if isinstance(result, tuple) else (result,)
        return tuple(ir.cast(x, FLOAT16) if x.dtype is FLOAT32 else x for x in results)

    return widened


def _same(x: Value) -> Value:
    return x


def _always(truth: bool) -> Callable[[Value], Value]:
    return lambda _: ir.const(truth, BOOL)


def _logical(op: str) -> Rule:
    return lambda *values: ir.emit(op, *(ir.cast(x, BOOL) for x in values))


def _comparison(op: str, swapped: bool = False) -> Rule:
    def compare(a: Value, b: Value) -> Value:
        if swapped:
            a, b = b, a
        if a.dtype is b.dtype:
            return ir.emit(op, a, b)
        # An int64 against a uint64: a negative number is below every unsigned one.
        negative = (a if a.dtype is INT64 else b) < 0
        outcome = op == "ne" or (op != "eq" and a.dtype is INT64)
        return ir.select(negative, outcome, ir.emit(op, ir.cast(a, UINT64), ir.cast(b, UINT64)))

    return compare


def _isnan(x: Value) -> Value:
    return ir.emit("ne", x, x)


def _isinf(x: Value) -> Value:
    return ir.emit("eq", abs(x), math.inf)


def _isfinite(x: Value) -> Value:
    return abs(x) < math.inf


def _signbit(x: Value) -> Value:
    return ir.bitcast(x, sized("i", x.dtype.itemsize)) < 0


def _sign(x: Value) -> Value:
    rest = ir.select(_isnan(x), x, 0) if x.dtype.kind == "f" else ir.const(0, x.dtype)
    return ir.select(x > 0, 1, rest if x.dtype.kind == "u" else ir.select(x < 0, -1, rest))


def _heaviside(x: Value, at_zero: Value) -> Value:
    return ir.select(x > 0, 1, ir.select(x < 0, 0, ir.select(_isnan(x), x, at_zero)))


def _integer_reciprocal(x: Value) -> Value:
    return ir.select(ir.emit("eq", _absolute(x), 1), x, 0)


def _float_power(x: Value, exponent: Value) -> Value:
    # NumPy computes these two as `square` and `sqrt`, which differs from `pow` at -0 and -inf.
    if isinstance(exponent, Const) and exponent.value in (2, 0.5):
        return x * x if exponent.value == 2 else ir.emit("sqrt", x)
    return ir.emit("pow", x, exponent)


def _shift(op: str, within_width: str) -> Rule:
    def shift(x: Value, count: Value) -> Value:
        known = isinstance(count, Const) and 0 <= count.value < 8 * count.dtype.itemsize
        return ir.emit(within_width if known else op, x, count)

    return shift


def _integer_power(x: Value, exponent: Value) -> Value:
    if isinstance(exponent, Const) and 0 <= exponent.value <= _MULTIPLIED_EXPONENT:
        result: Value = ir.const(1, x.dtype)
        for bit in f"{exponent.value:b}":
            result = result * result * x if bit == "1" else result * result
        return result
    if exponent.dtype.kind == "i":
        ir.add(ir.Check((exponent >= 0,), (), _NEGATIVE_POWER))
        exponent = ir.emit("max", exponent, 0)
    return ir.emit("pow", x, exponent)


def _log_of_sum(exp: str, ln_base: float) -> Rule:
    def log_of_sum(a: Value, b: Value) -> Value:
        rest = ir.emit("log1p", ir.emit(exp, -abs(a - b)))
        if ln_base != 1:
            rest = rest * (1 / ln_base)
        # Equal infinities have no difference. That of other ties is 0, but gives `grad` its derivatives.
        gap = ir.select(_isinf(a), 0, b - a)
        tied = a + gap * (gap * (ln_base / 8) + 0.5) + math.log(2) / ln_base
        return ir.select(ir.emit("eq", a, b), tied, ir.select(a > b, a, b) + rest)

    return _rounded_once(log_of_sum)


def _gcd(a: Value, b: Value) -> Value:
    unsigned = sized("u", a.dtype.itemsize)
    magnitudes = [ir.cast(_absolute(x), unsigned) for x in (a, b)]
    divisor, _ = ir.loop(magnitudes, lambda x, y: ir.emit("ne", y, 0), lambda x, y: (y, x % y))
    return ir.cast(divisor, a.dtype)


def _lcm(a: Value, b: Value) -> Value:
    unsigned = sized("u", a.dtype.itemsize)
    x, y, divisor = (ir.cast(value, unsigned) for value in (_absolute(a), _absolute(b), _gcd(a, b)))
    return ir.cast(x // divisor * y, a.dtype)


def _modf(x: Value) -> tuple[Value, ...]:
    whole = ir.emit("trunc", x)
    return ir.emit("copysign", ir.select(_isinf(x), 0, x - whole), x), whole


def _frexp(x: Value) -> tuple[Value, ...]:
    exponent = ir.select(_isfinite(x) & ir.emit("ne", x, 0), ir.emit("logb", x) + 1, 0)
    return ir.emit("ldexp", x, -exponent), ir.cast(exponent, INT32)


def _ldexp(x: Value, exponent: Value) -> Value:
    # Beyond this every result is 0 or infinite, and within it a float32 holds the exponent exactly.
    bounded = ir.emit("max", ir.emit("min", exponent, 4096), -4096)
    return ir.emit("ldexp", x, ir.cast(ir.cast(bounded, INT32), x.dtype))


def _spacing(x: Value) -> Value:
    # NumPy steps away from zero, except in float16, where it always steps up.
    upwards = ir.const(math.inf, x.dtype)
    towards = upwards if x.dtype is FLOAT16 else ir.select(x < 0, -math.inf, upwards)
    return ir.select(_isinf(x), math.nan, ir.emit("nextafter", x, towards) - x)


def _bitwise_count(x: Value) -> Value:
    wide = UINT64 if x.dtype.itemsize == 8 else UINT32
    bits = ir.cast(ir.cast(_absolute(x), sized("u", x.dtype.itemsize)), wide)
    ones = (1 << 8 * wide.itemsize) - 1
    bits = bits - ((bits >> 1) & (ones // 3))
    bits = (bits & (ones // 5)) + ((bits >> 2) & (ones // 5))
    bits = (bits + (bits >> 4)) & (ones // 17)
    return ir.cast((bits * (ones // 255)) >> (8 * wide.itemsize - 8), UINT8)


def _scaled(numerator: float, denominator: float) -> Rule:
    # NumPy divides the two constants in the loop's own precision.
    return _rounded_once(lambda x: x * (ir.const(numerator, x.dtype) / denominator))


_absolute = _by_kind(bu=_same, fi=_op("abs"))
_power = _by_kind(f=_float_power, iu=_integer_power)

_OPS = {
    np.subtract: "sub", np.divide: "div", np.floor_divide: "floordiv", np.remainder: "mod", np.fmod: "fmod",
    np.negative: "neg", np.fabs: "abs", np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor",
    np.invert: "not", np.arcsin: "asin", np.arccos: "acos", np.arctan: "atan", np.arctan2: "atan2",
    np.arcsinh: "asinh", np.arccosh: "acosh", np.arctanh: "atanh",
}  # fmt: skip
_NAMESAKES = (
    "sqrt cbrt rint exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot copysign nextafter"
)

_RULES: dict[np.ufunc, Rule] = {
    **{ufunc: _op(name) for ufunc, name in _OPS.items()},
    **{getattr(np, name): _op(name) for name in _NAMESAKES.split()},
    **{getattr(np, name): _by_kind(f=_op(name), biu=_same) for name in ("floor", "ceil", "trunc")},
    np.add: _by_kind(b=_op("or"), iuf=_op("add")),
    np.multiply: _by_kind(b=_op("and"), iuf=_op("mul")),
    np.divmod: lambda a, b: (a // b, a % b),
    np.left_shift: _shift("left_shift", "shl"),
    np.right_shift: _shift("right_shift", "shr"),
    np.power: _power,
    np.float_power: _power,
    np.positive: _same,
    np.conjugate: _same,
    np.absolute: _absolute,
    np.sign: _sign,
    np.square: lambda x: x * x,
    np.reciprocal: _by_kind(f=lambda x: 1 / x, iu=_integer_reciprocal),
    np.less: _comparison("lt"),
    np.less_equal: _comparison("le"),
    np.greater: _comparison("lt", swapped=True),
    np.greater_equal: _comparison("le", swapped=True),
    np.equal: _comparison("eq"),
    np.not_equal: _comparison("ne"),
    np.logical_and: _logical("and"),
    np.logical_or: _logical("or"),
    np.logical_xor: _logical("xor"),
    np.logical_not: _logical("not"),
    np.minimum: _by_kind(b=_op("and"), iu=_op("min"), f=_op("minimum")),
    np.maximum: _by_kind(b=_op("or"), iu=_op("max"), f=_op("maximum")),
    np.fmin: _by_kind(b=_op("and"), iu=_op("min"), f=_op("fmin")),
    np.fmax: _by_kind(b=_op("or"), iu=_op("max"), f=_op("fmax")),
    np.isnan: _by_kind(f=_isnan, biu=_always(False)),
    np.isinf: _by_kind(f=_isinf, biu=_always(False)),
    np.isfinite: _by_kind(f=_isfinite, biu=_always(True)),
    np.signbit: _signbit,
    np.heaviside: _heaviside,
    np.deg2rad: _scaled(math.pi, 180),
    np.radians: _scaled(math.pi, 180),
    np.rad2deg: _scaled(180, math.pi),
    np.degrees: _scaled(180, math.pi),
    np.logaddexp: _log_of_sum("exp", 1),
    np.logaddexp2: _log_of_sum("exp2", math.log(2)),
    np.gcd: _gcd,
    np.lcm: _lcm,
    np.modf: _modf,
    np.frexp: _rounded_once(_frexp),
    np.ldexp: _rounded_once(_ldexp),
    np.spacing: _spacing,
    np.bitwise_count: _bitwise_count,
}
SUPPORTED: Mapping[np.ufunc, Rule] = _RULES
