"""Operators and conversions on numbers: Python's rules among Python numbers, and otherwise NumPy's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from masago import ir
from masago.frontend import flow, integers, turns, ufuncs
from masago.frontend.context import current, refuse, site_here
from masago.frontend.failures import check, error, exactly
from masago.frontend.scalars import (
    bits_of,
    common_kind,
    fits,
    is_float,
    kind_of,
    lower,
    operate,
    pin,
    present,
    python_int,
)
from masago.frontend.values import HostNumber, Scalar
from masago.ir.dtypes import BOOL, FLOAT64, INT64, UINT64, DType

Operator = Callable[..., Any]

UFUNCS: dict[Operator, np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, divmod: np.divmod, operator.pow: np.power,
    operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor, operator.invert: np.invert,
    operator.neg: np.negative, operator.pos: np.positive, operator.abs: np.absolute,
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.eq: np.equal, operator.ne: np.not_equal,
}  # fmt: skip

_LONGEST_FORMULA = 32
_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.divmod)
_SHIFTS = (np.left_shift, np.right_shift)
_NEGATIVE_POWER = "an int to a negative power would be a float; write the base as a float"
_LOGIC = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def apply(function: Operator, *numbers: Any) -> Any:
    """One of Python's operators."""
    if (remainder := turns.known_remainder(function, numbers)) is not None:
        return remainder
    return _noted(operate(function, partial(_emit_operator, UFUNCS[function]), *numbers), function, numbers)


def call_ufunc(ufunc: np.ufunc, *numbers: Any) -> Any:
    return _noted(operate(ufunc, partial(_emit_numpy, ufunc), *numbers), ufunc, numbers)


def _noted(result: Any, function: Operator, numbers: tuple[Any, ...]) -> Any:
    """If the result goes back into an array, as in `u[3, 4] += x`, it is made as an array too, and fuses."""
    steps = [x.formula[2] for x in numbers if isinstance(x, Scalar) and x.formula]
    if steps and sum(steps) < _LONGEST_FORMULA and isinstance(result, Scalar):
        result.formula = function, numbers, sum(steps) + 1
    return result


def truth(number: Any) -> Any:
    """`bool(number)`."""
    return operate(bool, lambda x: Scalar(lower(x, BOOL), True), number)


def negate(number: Any) -> Any:
    """`not number`."""
    return operate(operator.not_, lambda x: Scalar(~lower(x, BOOL), True), number)


def to_int(number: Any) -> Any:
    def emit(x: Any) -> Any:
        dtype = kind_of(x).dtype
        bits = 64 if dtype.kind == "f" else 8 * dtype.itemsize
        return python_int(exactly(x, UINT64 if dtype is UINT64 else INT64), bits)

    return present(number) if kind_of(number).type is int else operate(int, emit, number)


def to_float(number: Any) -> Any:
    return operate(float, lambda x: Scalar(lower(x, current().float_dtype), True), number)


def to_index(number: Any) -> Any:
    """A Python int, from an integer of any type."""
    kind = kind_of(number)
    if kind.dtype.kind == "f":
        raise refuse(
            f"An integer is needed here, but this is a {kind.type.__name__}.",
            "Use `//`, or convert it with `int`.",
        )
    if kind.dtype is UINT64:
        return operate(int, lambda x: Scalar(exactly(x, INT64), True), number)
    return to_int(number)


def cast(dtype: DType, number: Any) -> Any:
    """`np.uint8(number)` and its kin: a Python number must fit, and a NumPy scalar wraps."""

    def emit(x: Any) -> Scalar:
        return Scalar(exactly(x, dtype) if kind_of(x).python else lower(x, dtype), False)

    # On the host a float64 would be taken for one that `mg.precision` may narrow.
    named = dtype is FLOAT64 and current().float_dtype is not FLOAT64
    return emit(number) if named else operate(dtype.type, emit, number)


def extreme(function: Operator, a: Any, b: Any) -> Any:
    """Python's `min` or `max` of two numbers, which is the first unless the second beats it."""

    def emit(a: Any, b: Any) -> Any:
        kind = common_kind([a, b])
        if (
            kind
            and kind.dtype.kind in "iu"
            and kind != (UINT64, True)
            and all(fits(x, kind.dtype) for x in (a, b))
        ):
            value = ir.emit(function.__name__, lower(a, kind.dtype), lower(b, kind.dtype))
            return python_int(value, max(bits_of(a), bits_of(b))) if kind.python else Scalar(value, False)
        return flow.choose(apply(operator.lt if function is min else operator.gt, b, a), lambda: b, lambda: a)

    return operate(function, emit, a, b)


def _emit_operator(ufunc: np.ufunc, *numbers: Any) -> Any:
    if ufunc is np.power and isinstance(numbers[1], HostNumber):
        exponent = numbers[1]
        if current().captures.pin("{} in (2, 0.5)", exponent):  # far quicker than a general power
            numbers = (numbers[0], pin(exponent, "An exponent"))
    python = all(kind_of(number).python for number in numbers)
    return (_emit_python if python else _emit_numpy)(ufunc, *numbers)


def _emit_python(ufunc: np.ufunc, *numbers: Any) -> Any:
    last, dtypes = numbers[-1], [kind_of(number).dtype for number in numbers]
    floating = ufunc is np.divide or any(map(is_float, numbers))
    if ufunc is np.power and not isinstance(last, Scalar) and not floating:
        floating = pin(apply(operator.lt, last, 0), "An exponent")
    if floating:
        dtype = current().float_dtype
    else:
        dtype = BOOL if ufunc in _LOGIC and all(own is BOOL for own in dtypes) else INT64
    _resolve(ufunc, numbers, (dtype,) * len(numbers))
    if ufunc in _DIVISIONS:
        check(truth(last), error(ZeroDivisionError, "division by zero"))
    elif ufunc in _SHIFTS:
        check(apply(operator.ge, last, 0), error(ValueError, "negative shift count"))
    if dtype is INT64:
        return _emit_integers(ufunc, numbers)
    return _emit(ufunc, [lower(number, dtype) for number in numbers], python=True)


def _emit_integers(ufunc: np.ufunc, numbers: tuple[Any, ...]) -> Any:
    if ufunc is np.divmod:
        return tuple(_emit_integers(part, numbers) for part in (np.floor_divide, np.remainder))
    if ufunc is np.power:
        check(apply(operator.ge, numbers[1], 0), error(ValueError, _NEGATIVE_POWER))
    if result := integers.on_low_bits(ufunc, *numbers):
        return result
    dtypes = [INT64 if fits(number, INT64) else UINT64 for number in numbers]
    if ufunc in ufuncs.COMPARISONS:
        return _emit(ufunc, list(map(lower, numbers, dtypes)), python=True)
    dtype = UINT64 if UINT64 in dtypes else INT64
    return integers.narrowed(ufunc, ufuncs.apply(ufunc, [exactly(x, dtype) for x in numbers])[0], *numbers)


def loop_dtypes(ufunc: np.ufunc, numbers: tuple[Any, ...]) -> tuple[DType, ...]:
    """The dtypes to which NumPy converts the operands."""
    kinds = map(kind_of, numbers)
    return _resolve(
        ufunc, numbers, tuple(k.type if k.python and k.dtype is not BOOL else k.dtype for k in kinds)
    )


def _emit_numpy(ufunc: np.ufunc, *numbers: Any) -> Any:
    pairs = list(zip(numbers, loop_dtypes(ufunc, numbers), strict=True))
    if ufunc in ufuncs.COMPARISONS and not all(dtype.kind in "bf" or fits(x, dtype) for x, dtype in pairs):
        # NumPy compares a Python int of any size exactly.
        pairs = [(x, INT64 if fits(x, INT64) else UINT64) for x in numbers]
    return _emit(ufunc, [exactly(number, dtype) for number, dtype in pairs], python=False)


def _resolve(
    ufunc: np.ufunc, numbers: tuple[Any, ...], types: tuple[ufuncs.OperandType, ...]
) -> tuple[DType, ...]:
    try:
        return ufuncs.resolve(ufunc, types, current().float_dtype)[0]
    except TypeError:
        names = " and ".join(kind_of(number).type.__name__ for number in numbers)
        raise refuse(
            f"The operation `{ufunc.__name__}` is not defined for {names}.",
            "Convert the operands first, for example with `int`.",
        ) from None


def _emit(ufunc: np.ufunc, values: list[ir.Value], python: bool) -> Any:
    instrs = ir.current().block.instrs
    start = len(instrs)
    results = [Scalar(value, python) for value in ufuncs.apply(ufunc, values)]
    for instr in instrs[start:]:
        if isinstance(instr, ir.Check):  # a ufunc does not know where it was called
            instr.site = site_here(instr.site.error)
    return results[0] if len(results) == 1 else tuple(results)
