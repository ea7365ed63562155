"""Prints the operations of the table, on scalars and on vectors alike.

Inactive lanes compute too, on whatever they hold, so no operand of a vector may trap or give poison.
"""

from __future__ import annotations

from functools import lru_cache

from masago import ir
from masago.backends.cpu.assembly import I1, Term, Type, constant, stored_type, zero
from masago.backends.cpu.lanes import Lanes, VectorWriter
from masago.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType

NATIVE = frozenset(("copysign", dtype) for dtype in (FLOAT32, FLOAT64))

_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


@lru_cache(maxsize=1 << 12)
def literal(value: ir.Const) -> Term:
    if value.dtype is FLOAT16:
        return constant(stored_type(FLOAT16), int(FLOAT16.type(value.value).view("i2")))
    return constant(I1 if value.dtype is BOOL else stored_type(value.dtype), value.value)


def predicate(op: str, dtype: DType) -> str:
    if dtype.kind == "f":
        return _FLOAT_PREDICATES[op]
    return op if op in ("eq", "ne") else _sign(dtype) + op


def _sign(dtype: DType) -> str:
    return "s" if dtype.kind == "i" else "u"


def operate(out: VectorWriter, instr: ir.Apply, args: list[Term]) -> Term:
    op, dtype = instr.op, instr.args[-1].dtype
    if dtype is BOOL and len(args) > 1:
        args[-2:] = out.alike(*args[-2:])
    x, y = args[0], args[-1]
    is_float = dtype.kind == "f"
    match op:
        case "add" | "sub" | "mul" | "div":
            return out.binary("f" + op if is_float else op, x, y)
        case "and" | "or" | "xor":
            return out.binary(op, x, y)
        case "lt" | "le" | "eq" | "ne":
            return out.mask(out.compare(predicate(op, dtype), x, y), x.type.bits)
        case "select":
            return out.blend(*args)
        case "cast":
            return _cast(out, x, dtype, instr.results[0].dtype)
        case "bitcast":
            return out.convert("bitcast", x, x.type.of(stored_type(instr.results[0].dtype).element))
        case "muladd" if out.processor.has_fma:
            return out.intrinsic("fma", *args)
        case "muladd":
            return out.binary("fadd", out.binary("fmul", x, args[1]), y)
        case "not":
            return out.binary("xor", x, -1)
        case "neg":
            return out.emit(x.type, f"fneg {x}") if is_float else out.binary("sub", zero(x.type), x)
        case "abs":
            return out.intrinsic("fabs", x) if is_float else out.intrinsic("abs", x, constant(I1, False))
        case "min" | "max":
            return out.intrinsic(_sign(dtype) + op, x, y)
        case "shl" | "shr":
            opcode = op if op == "shl" else "ashr" if dtype.kind == "i" else "lshr"
            return out.binary(opcode, x, out.binary("and", y, x.type.bits - 1))
        case "quot" | "rem":
            return _divide(out, instr, x, y)
        case "sqrt" | "floor" | "ceil" | "trunc" | "rint" | "copysign":
            return out.intrinsic(op, *args)
    raise AssertionError(f"{op} is neither primitive nor native")


def _cast(out: VectorWriter, x: Term, source: DType, dtype: DType) -> Term:
    type = x.type.of(stored_type(dtype).element)
    if dtype is BOOL:
        return out.mask(out.compare(predicate("ne", source), x, zero(x.type)), x.type.bits)
    if source is BOOL and x.type.bits > 1 and dtype.kind != "f":
        return out.binary("and", out.resize(x, type.element, signed=True), 1)
    if source is BOOL:
        return out.blend(x, constant(type, 1), zero(type))
    if source is FLOAT16:
        return out.convert("fpext", out.convert("bitcast", x, x.type.of("half")), type)
    if dtype is FLOAT16:
        return out.convert("bitcast", out.convert("fptrunc", x, x.type.of("half")), type)
    if source.kind == "f" and dtype.kind == "f":
        return out.convert("fpext" if type.bits > x.type.bits else "fptrunc", x, type)
    if source.kind == "f":
        return _to_integer(out, x, dtype, type)
    if dtype.kind == "f":
        return out.convert(f"{_sign(source)}itofp", x, type)
    return out.resize(x, type.element, signed=source.kind == "i")


def _to_integer(out: VectorWriter, x: Term, dtype: DType, type: Type) -> Term:
    if type.bits < 32:  # through int32, so that a value out of range wraps, as it does in NumPy
        return out.convert("trunc", out.freeze(out.convert("fptosi", x, type.of("i32"))), type)
    return out.freeze(out.convert(f"fpto{_sign(dtype)}i", x, type))


def _divide(out: VectorWriter, instr: ir.Apply, x: Term, y: Term) -> Term:
    divisor = instr.args[1]
    dtype = divisor.dtype
    opcode = _sign(dtype) + ("div" if instr.op == "quot" else "rem")
    if not x.type.lanes or (isinstance(divisor, ir.Const) and divisor.value > 0):
        return out.binary(opcode, x, y)
    if dtype.itemsize == 8:
        operands = [Lanes.of(x), Lanes.of(y)]
        return out.lane_by_lane(operands, lambda a, b: out.binary(opcode, a, b), out.active)[0]
    # No processor divides vectors of integers. With this many bits to spare, a float's quotient never
    # rounds up to the next whole number.
    real = FLOAT64 if dtype.itemsize == 4 else FLOAT32
    ratio = out.binary("fdiv", _cast(out, x, dtype, real), _cast(out, y, dtype, real))
    quotient = _cast(out, ratio, real, dtype)
    return quotient if instr.op == "quot" else out.binary("sub", x, out.binary("mul", quotient, y))
