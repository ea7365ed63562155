"""Types, literals and scalar operations as CUDA C++, free of undefined behaviour.

Integer arithmetic is done on unsigned words, where it wraps, and is then narrowed to the result's type.
A float16 is its 16 bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from masago.ir import Apply, Const
from masago.ir.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    LIMITS,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    DType,
)
from masago.ir.ops import HALF_ARITHMETIC

TYPES = {
    BOOL: "bool",
    INT8: "signed char",
    INT16: "short",
    INT32: "int",
    INT64: "long long",
    UINT8: "unsigned char",
    UINT16: "unsigned short",
    UINT32: "unsigned",
    UINT64: "unsigned long long",
    FLOAT16: "unsigned short",
    FLOAT32: "float",
    FLOAT64: "double",
}
_HALF = TYPES[FLOAT16]

# What C++ lacks, by the name that expressions call it. A kernel gets only those that it uses.
HELPERS = {
    name: f"__device__ inline {result} {name}({params}) {{ {result} r; asm({code}); return r; }}"
    for name, result, params, code in (
        ("from_half", "float", "unsigned short a", '"cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(a)'),
        ("to_half", "unsigned short", "float a", '"cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(a)'),
        ("low_half", "unsigned short", "unsigned a", '"cvt.u16.u32 %0, %1;" : "=h"(r) : "r"(a)'),
        *(
            (
                f"{op}_half",
                _HALF,
                f"{_HALF} a, {_HALF} b",
                f'"{op}.rn.f16 %0, %1, %2;" : "=h"(r) : "h"(a), "h"(b)',
            )
            for op in HALF_ARITHMETIC
        ),
        *(
            (
                f"{op}_halves",
                "unsigned",
                "unsigned a, unsigned b",
                f'"{op}.rn.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b)',
            )
            for op in HALF_ARITHMETIC
        ),
        ("minimumf", "float", "float a, float b", '"min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)'),
        ("maximumf", "float", "float a, float b", '"max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)'),
    )
}
# A dot product picks a byte in one instruction, and outside the unit that shifts and masks would crowd.
HELPERS["byte_of"] = (
    "__device__ inline unsigned char byte_of(unsigned a, unsigned unit) { unsigned r; "
    'asm("dp4a.u32.u32 %0, %1, %2, 0;" : "=r"(r) : "r"(a), "r"(unit)); __builtin_assume(r < 256); return r; }'
)

# CUDA documents these as within 4 ulp in both precisions, and its erfc, lgamma and tgamma as worse.
_LIBDEVICE = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logb", "cbrt", "pow", "erf",
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
    "fmod", "remainder", "fmin", "fmax", "copysign", "nextafter",
)  # fmt: skip

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_OPERATORS = _ARITHMETIC | {
    "div": "/", "quot": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip
_C_NAMES = {"abs": "fabs", "muladd": "fma"}
_SUFFIXES = {UINT32: "u", INT64: "ll", UINT64: "ull"}
_TO_BITS = {FLOAT16: "", FLOAT32: "__float_as_int", FLOAT64: "__double_as_longlong"}
_FROM_BITS = {FLOAT16: "", FLOAT32: "__int_as_float", FLOAT64: "__longlong_as_double"}


def native_operations(capability: int) -> frozenset[tuple[str, DType]]:
    """What is printed beyond the primitives, on a GPU such as 90 for sm_90."""
    native = {(name, dtype) for name in _LIBDEVICE for dtype in (FLOAT32, FLOAT64)}
    native.add(("hypot", FLOAT32))  # in float64 it overflows beside the greatest number
    if capability >= 80:
        native |= {("minimum", FLOAT32), ("maximum", FLOAT32)}
    return frozenset(native)


def literal(constant: Const) -> str:
    value, dtype = constant.value, constant.dtype
    if dtype is BOOL:
        return "true" if value else "false"
    if dtype is FLOAT16 or not math.isfinite(value):
        return f"{_FROM_BITS[dtype]}({dtype.type(value).view(f'u{dtype.itemsize}'):#x})"
    if dtype.kind == "f":
        text = repr(value) + ("f" if dtype is FLOAT32 else "")
    elif dtype.kind == "i" and value == LIMITS[dtype][0]:
        # C++ has no negative literals, and the least integer has no positive counterpart to negate.
        text = f"{value + 1}{_SUFFIXES.get(dtype, '')} - 1"
    else:
        text = f"{value}{_SUFFIXES.get(dtype, '')}"
    return f"({text})" if text.startswith("-") else text


def expression(instr: Apply, args: Sequence[str]) -> str:
    """The operation on these operands, to be assigned to a variable of the result's type."""
    op, dtype, result = instr.op, instr.args[-1].dtype, instr.results[0].dtype
    if op == "select":
        return "{} ? {} : {}".format(*args)
    if result in (INT16, UINT16) and op == "cast" and dtype.itemsize > 2:
        # NVRTC 13.0 makes 32768 of a 16-bit -(-32768). This hides the width, so it negates only whole words.
        return f"low_half({_cast(args[0], dtype, INT32)})"
    if op == "cast":
        return _cast(args[0], dtype, result)
    if op == "bitcast":
        return f"{_TO_BITS[dtype] if dtype.kind == 'f' else _FROM_BITS[result]}({args[0]})"
    if dtype is FLOAT16:
        return f"{op}_half({', '.join(args)})"
    if op in HELPERS and dtype is UINT32:
        return f"{op}({', '.join(args)})"
    if dtype.kind == "f":
        return _float_operation(op, dtype, args)
    return _integer_operation(op, dtype, args)


def _cast(operand: str, source: DType, result: DType) -> str:
    if source is FLOAT16:
        return f"from_half({operand})"
    if result is FLOAT16:
        return f"to_half({operand})"
    if source.kind == "f" and result.kind in "iu":
        # A plain cast is undefined out of range, where these saturate.
        integer = {UINT32: "uint", INT64: "ll", UINT64: "ull"}.get(result, "int")
        return f"__{TYPES[source]}2{integer}_rz({operand})"
    return f"({TYPES[result]}){operand}"


def _float_operation(op: str, dtype: DType, args: Sequence[str]) -> str:
    if op in _OPERATORS:
        return f" {_OPERATORS[op]} ".join(args)
    if op == "neg":
        return f"-{args[0]}"
    return f"{_C_NAMES.get(op, op)}{'f' if dtype is FLOAT32 else ''}({', '.join(args)})"


def _integer_operation(op: str, dtype: DType, args: Sequence[str]) -> str:
    a, b = args[0], args[-1]
    word = UINT64 if dtype.itemsize == 8 else UINT32
    unsigned = "" if dtype is word else f"({TYPES[word]})"
    count = f"({b} & {word.itemsize * 8 - 1})"
    if op in _ARITHMETIC:
        return f"{unsigned}{a} {_ARITHMETIC[op]} {b}"
    match op:
        case "neg":
            return f"-{unsigned}{a}"
        case "abs":
            return f"{a} < 0 ? -{unsigned}{a} : {a}"
        case "min":
            return f"{a} < {b} ? {a} : {b}"
        case "max":
            return f"{a} > {b} ? {a} : {b}"
        case "not":
            return f"!{a}" if dtype is BOOL else f"~{a}"
        case "shl":
            return f"{unsigned}{a} << {count}"
        case "shr":
            return f"{a} >> {count}"
    return f"{a} {_OPERATORS[op]} {b}"
