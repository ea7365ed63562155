"""The one table of scalar operations.

Both operands of an operation have the same dtype, and so has its result unless it is a comparison.
Integers wrap. Floats follow IEEE 754, each operation rounded on its own.

Every back end prints the primitive operations. The others have NumPy's meaning for all operands, and
the lowering expands them into primitives unless the target lists them as native.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple


class Op(NamedTuple):
    name: str
    arity: int
    kinds: str  # the dtype kinds that it accepts, as NumPy's letters; "a" is a routine's array
    cost: int = 1  # roughly, in additions
    primitive: bool = False
    compares: bool = False
    fold: Callable[..., Any] | None = None  # on Python numbers; the result is then rounded or wrapped


def _primitive(
    name: str, arity: int, kinds: str, fold: Callable[..., Any] | None = None, cost: int = 1
) -> Op:
    return Op(name, arity, kinds, cost, primitive=True, fold=fold)


def _comparison(name: str) -> Op:
    return Op(name, 2, "biuf", primitive=True, compares=True, fold=getattr(operator, name))


def _maths(names: str, arity: int, cost: int) -> list[Op]:
    return [Op(name, arity, "f", cost) for name in names.split()]


HALF_ARITHMETIC = ("add", "sub", "mul")
# A GPU's own float32 versions of these are coarse, yet may have the few digits that a float16 needs.
HALF_MATHS = ("sqrt", "exp", "exp2", "log", "log2", "tanh")

_TABLE = [
    _primitive("add", 2, "iuf", operator.add),
    _primitive("sub", 2, "iuf", operator.sub),
    _primitive("mul", 2, "iuf", operator.mul),
    _primitive("neg", 1, "iuf", operator.neg),
    _primitive("abs", 1, "if", abs),
    _primitive("div", 2, "f", operator.truediv, cost=8),
    # C's division, which rounds towards zero. The divisor is never 0, nor -1 under the least integer.
    _primitive("quot", 2, "iu", cost=16),
    _primitive("rem", 2, "iu", cost=16),
    _primitive("min", 2, "iu", min),
    _primitive("max", 2, "iu", max),
    _primitive("and", 2, "biu", operator.and_),
    _primitive("or", 2, "biu", operator.or_),
    _primitive("xor", 2, "biu", operator.xor),
    _primitive("not", 1, "biu", lambda x: not x if isinstance(x, bool) else ~x),
    # A count outside [0, bits) gives some value, and no trap. `shr` keeps a signed operand's sign.
    _primitive("shl", 2, "iu", lambda x, count: x << (count & 63)),
    _primitive("shr", 2, "iu", lambda x, count: x >> (count & 63)),
    *map(_comparison, ("lt", "le", "eq", "ne")),  # with a NaN, only `ne` is true
    _primitive("select", 3, "biufa"),  # (a bool, the value if true, the value if false)
    # To the result's dtype. To bool: not zero. Float to integer truncates; out of range, it gives some value.
    _primitive("cast", 1, "biuf"),
    _primitive("bitcast", 1, "iuf"),  # to another dtype of the same size
    _primitive("sqrt", 1, "f", cost=8),
    *(_primitive(name, 1, "f") for name in ("floor", "ceil", "trunc", "rint")),
    # a * b + c, rounded once where the target has a true fma, else twice. Never made from users' code.
    _primitive("muladd", 3, "f"),
    # Division by an integer 0 gives 0. An integer `pow` has no negative exponent.
    Op("floordiv", 2, "iuf", 20, fold=operator.floordiv),
    Op("mod", 2, "iuf", 20, fold=operator.mod),
    Op("fmod", 2, "iuf", 20),
    Op("pow", 2, "iuf", 60),
    Op("left_shift", 2, "iu", 2),
    Op("right_shift", 2, "iu", 2),
    # Between the bits of a float32 and those of a float16, each in a uint32. Only where a target has them.
    Op("pack_half", 1, "u"),
    Op("unpack_half", 1, "u"),
    *(Op(f"{name}_halves", 2, "u") for name in HALF_ARITHMETIC),  # on the bits of two float16, side by side
    *_maths("minimum maximum fmin fmax copysign", 2, 2),
    *_maths("nextafter", 2, 10),
    *_maths("rsqrt", 1, 8),  # 1 / sqrt(x). A target without strict floats prints it, to 17 bits or more.
    # `ldexp` takes its exponent as a whole float, and `logb` gives floor(log2(|x|)) as one, as C's does.
    *_maths("ldexp", 2, 10),
    *_maths("logb", 1, 10),
    *_maths("exp exp2 expm1 log log2 log10 log1p cbrt", 1, 20),
    *_maths("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc", 1, 30),
    *_maths("gamma lgamma", 1, 120),
    *_maths("atan2 hypot", 2, 40),
    *_maths("remainder", 2, 40),  # IEEE 754's, as `math.remainder`
]

OPS: dict[str, Op] = {op.name: op for op in _TABLE}
