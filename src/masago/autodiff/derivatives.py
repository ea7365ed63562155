"""The one table of scalar derivatives.

A cotangent of zero stays zero, even where the derivative is infinite or NaN. That is what keeps the side of a
`where` that was not selected, or the part of an array that was sliced away, out of a gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from typing import TypeAlias

from masago import ir
from masago.ir import Const, Operand, Value, emit, select
from masago.ir.dtypes import FLOAT16, FLOAT32

# Of the result and the operands. None stands for a derivative that is zero wherever there is one.
Derivative: TypeAlias = Callable[..., Operand] | None

_DIGAMMA_SHIFT = 10
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def chain(cotangent: Value, derivative: Operand) -> Value:
    """Their product. A finite factor stays even beside a zero, so that a second derivative sees it."""
    factor = derivative if isinstance(derivative, Value) else ir.const(derivative, cotangent.dtype)
    for known, other in ((factor, cotangent), (cotangent, factor)):
        if isinstance(known, Const) and known.value and math.isfinite(known.value):
            return other if known.value == 1 else -other if known.value == -1 else other * known
    return cotangent * select(emit("eq", cotangent, 0), select(abs(factor) < math.inf, factor, 0), factor)


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, x))


def _direction(x: Value) -> Value:
    return emit("copysign", 1, x)


def _bell(x: Value) -> Value:
    return emit("exp", -(x * x)) * (2 / math.sqrt(math.pi))


def _digamma(x: Value) -> Value:
    """Reflects a negative argument, and shifts it to where the asymptotic series converges."""
    if x.dtype is FLOAT16:
        return ir.cast(_digamma(ir.cast(x, FLOAT32)), FLOAT16)
    reflected = x <= 0
    total = select(reflected, -math.pi / emit("tan", (x - emit("rint", x)) * math.pi), 0)
    x = select(reflected, 1 - x, x)
    for _ in range(_DIGAMMA_SHIFT):
        total, x = total - 1 / x, x + 1
    square = 1 / (x * x)
    series: Operand = 0
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = square * (series + coefficient)
    return total + emit("log", x) - 0.5 / x - series


def _over_squares(numerator: Value, a: Value, b: Value) -> Value:
    length = emit("hypot", a, b)
    return numerator / length / length


_REMAINDER = (lambda y, a, b: 1, lambda y, a, b: emit("rint", (y - a) / b))

DERIVATIVES: dict[str, tuple[Derivative, ...]] = {
    "add": (lambda y, a, b: 1, lambda y, a, b: 1),
    "sub": (lambda y, a, b: 1, lambda y, a, b: -1),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "muladd": (lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: 1),
    "div": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "neg": (lambda y, x: -1,),
    "abs": (lambda y, x: _sign(x),),
    "sqrt": (lambda y, x: 0.5 / y,),
    "rsqrt": (lambda y, x: -0.5 * y / x,),
    "cbrt": (lambda y, x: 1 / (3 * y * y),),
    "pow": (lambda y, a, b: chain(b, emit("pow", a, b - 1)), lambda y, a, b: chain(y, emit("log", a))),
    "hypot": (lambda y, a, b: chain(a, 1 / y), lambda y, a, b: chain(b, 1 / y)),
    "exp": (lambda y, x: y,),
    "exp2": (lambda y, x: y * math.log(2),),
    "expm1": (lambda y, x: emit("exp", x),),
    "log": (lambda y, x: 1 / x,),
    "log2": (lambda y, x: (1 / math.log(2)) / x,),
    "log10": (lambda y, x: (1 / math.log(10)) / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "sin": (lambda y, x: emit("cos", x),),
    "cos": (lambda y, x: -emit("sin", x),),
    "tan": (lambda y, x: 1 + y * y,),
    "asin": (lambda y, x: 1 / emit("sqrt", (1 - x) * (1 + x)),),
    "acos": (lambda y, x: -1 / emit("sqrt", (1 - x) * (1 + x)),),
    "atan": (lambda y, x: 1 / (1 + x * x),),
    "atan2": (lambda y, a, b: _over_squares(b, a, b), lambda y, a, b: _over_squares(-a, a, b)),
    "sinh": (lambda y, x: emit("cosh", x),),
    "cosh": (lambda y, x: emit("sinh", x),),
    "tanh": (lambda y, x: (1 - y) * (1 + y),),
    "asinh": (lambda y, x: 1 / emit("hypot", x, 1),),
    "acosh": (lambda y, x: 1 / (emit("sqrt", x - 1) * emit("sqrt", x + 1)),),
    "atanh": (lambda y, x: 1 / ((1 - x) * (1 + x)),),
    "erf": (lambda y, x: _bell(x),),
    "erfc": (lambda y, x: -_bell(x),),
    "gamma": (lambda y, x: y * _digamma(x),),
    "lgamma": (lambda y, x: _digamma(x),),
    "copysign": (lambda y, a, b: _direction(a) * _direction(b), None),
    "nextafter": (lambda y, a, b: 1, None),
    "ldexp": (lambda y, a, b: emit("ldexp", 1, b), None),
    "floordiv": (None, None),
    **dict.fromkeys(("mod", "fmod", "remainder"), _REMAINDER),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "logb"), (None,)),
}

# The result of each of these is one of its operands.
CHOICES = frozenset(("minimum", "maximum", "fmin", "fmax"))


def is_chosen(x: Value, extreme: Value) -> Value:
    """Whether it is the greatest or least of the values that it is one of. NaN always is."""
    return emit("eq", x, extreme) | emit("ne", x, x)


def pulled(
    instr: ir.Apply, place: int, cotangent: Value, result: Value, active: Container[Value]
) -> Value | None:
    """What the cotangent of an operation's result adds to that of one float operand."""
    op, args = instr.op, instr.args
    if op == "cast":
        return ir.cast(cotangent, args[0].dtype)
    if op == "select":
        return select(args[0], cotangent, 0) if place == 1 else select(args[0], 0, cotangent)
    if op in CHOICES:
        # A tie with a constant goes to the constant. So a ReLU needs only its output, and not its input.
        own, other = args[place], args[1 - place]
        tied = select(emit("eq", result, own), cotangent * 0.5, 0) if other in active else 0
        return select(emit("ne", result, other), cotangent, tied)
    derivative = DERIVATIVES[op][place]
    return derivative and chain(cotangent, derivative(result, *args))
