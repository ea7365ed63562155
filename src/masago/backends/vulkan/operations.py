"""The primitive scalar operations as SPIR-V, clear of what Vulkan leaves undefined."""

from __future__ import annotations

from collections.abc import Sequence

from masago.backends.vulkan.module import Module, held
from masago.ir import Apply, Const
from masago.ir.dtypes import BOOL, FLOAT16, FLOAT32, LIMITS, UINT32, DType

_INTEGER = {
    "add": "OpIAdd", "sub": "OpISub", "mul": "OpIMul", "neg": "OpSNegate", "shl": "OpShiftLeftLogical",
    "and": "OpBitwiseAnd", "or": "OpBitwiseOr", "xor": "OpBitwiseXor", "not": "OpNot",
    "eq": "OpIEqual", "ne": "OpINotEqual",
}  # fmt: skip

# By the operands' kind. A name without "Op" is from GLSL's extended instructions.
_INSTRUCTIONS = {
    "b": {
        "and": "OpLogicalAnd", "or": "OpLogicalOr", "xor": "OpLogicalNotEqual", "not": "OpLogicalNot",
        "eq": "OpLogicalEqual", "ne": "OpLogicalNotEqual",
    },
    "i": _INTEGER | {
        "quot": "OpSDiv", "abs": "SAbs", "min": "SMin", "max": "SMax", "shr": "OpShiftRightArithmetic",
        "lt": "OpSLessThan", "le": "OpSLessThanEqual",
    },
    "u": _INTEGER | {
        "quot": "OpUDiv", "rem": "OpUMod", "min": "UMin", "max": "UMax", "shr": "OpShiftRightLogical",
        "lt": "OpULessThan", "le": "OpULessThanEqual",
    },
    "f": {
        "add": "OpFAdd", "sub": "OpFSub", "mul": "OpFMul", "div": "OpFDiv", "muladd": "Fma",
        "neg": "OpFNegate", "abs": "FAbs", "sqrt": "Sqrt", "rsqrt": "InverseSqrt",
        "exp": "Exp", "exp2": "Exp2", "log": "Log", "log2": "Log2", "tanh": "Tanh",
        "floor": "Floor", "ceil": "Ceil", "trunc": "Trunc", "rint": "RoundEven",
        "lt": "OpFOrdLessThan", "le": "OpFOrdLessThanEqual", "eq": "OpFOrdEqual", "ne": "OpFUnordNotEqual",
    },
}  # fmt: skip

# Unless told not to, a driver may fuse and reorder these.
_ROUNDED_ALONE = frozenset(("OpFAdd", "OpFSub", "OpFMul", "OpFDiv", "Fma"))

_CONVERSIONS = {
    "ff": "OpFConvert", "fi": "OpConvertFToS", "fu": "OpConvertFToU",
    "if": "OpConvertSToF", "ii": "OpSConvert", "iu": "OpSConvert",
    "uf": "OpConvertUToF", "ui": "OpUConvert", "uu": "OpUConvert",
}  # fmt: skip


def apply(module: Module, instr: Apply, args: Sequence[str]) -> str:
    """Emits the operation on these operands, and names its result."""
    op, last, result = instr.op, instr.args[-1], instr.results[0].dtype
    dtype = last.dtype

    def step(name: str, *operands: str) -> str:
        return _instruction(module, name, dtype, result, operands)

    match op, dtype.kind:
        case "select", _:
            return module.emit("OpSelect", result, *args)
        case "cast", _:
            return cast(module, args[0], dtype, result)
        case "bitcast", _:
            return args[0] if _same_type(module, dtype, result) else module.emit("OpBitcast", result, *args)
        case "shl" | "shr", _:
            mask = dtype.itemsize * 8 - 1
            if isinstance(last, Const):
                return step(op, args[0], module.constant(int(last.value) & mask, dtype))
            return step(op, args[0], step("and", args[1], module.constant(mask, dtype)))
        case "rem", "i":
            # Vulkan leaves OpSRem undefined for negative operands.
            return step("sub", args[0], step("mul", step("quot", *args), args[1]))
        case "lt" | "le", "b":
            return step("and" if op == "lt" else "or", step("not", args[0]), args[1])
        case "pack_half" | "unpack_half", _:
            return _convert_half(module, op, args[0])
        case "add_halves" | "sub_halves" | "mul_halves", _:
            return _on_halves(module, op.removesuffix("_halves"), args)
        case "muladd", _ if not module.profile.target.true_fma:
            return step("add", step("mul", args[0], args[1]), args[2])
    return step(op, *args)


def cast(module: Module, operand: str, source: DType, result: DType) -> str:
    if source is BOOL:
        return module.emit("OpSelect", result, operand, *(module.constant(x, result) for x in (1, 0)))
    if result is BOOL:
        return _instruction(module, "ne", source, BOOL, (operand, module.constant(0, source)))
    if not _same_type(module, source, result):
        operand = module.emit(_CONVERSIONS[source.kind + result.kind], result, operand)
        if "f" in (source.kind, result.kind):  # else a driver drops a conversion there and back
            module.decorate(operand, "NoContraction")
    if held(result) is not result:
        operand = module.emit("OpBitwiseAnd", result, operand, module.constant(LIMITS[result][1]))
    return operand


def _unforeseeable_zero(module: Module) -> str:
    """No square leaves 2 when it is divided by 3, which compilers do not know."""
    group = module.emit("OpCompositeExtract", UINT32, module.built_in("WorkgroupId", 3), "0")
    small = module.emit("OpBitwiseAnd", UINT32, group, module.constant(0xFFF))
    left = module.emit("OpUMod", UINT32, module.emit("OpIMul", UINT32, small, small), module.constant(3))
    return module.emit("OpShiftRightLogical", UINT32, left, module.constant(1))


def _convert_half(module: Module, op: str, bits: str) -> str:
    pair = module.type(FLOAT32, 2)
    if op == "unpack_half":
        # A compiler that sees where the bits come from may give back the number that was packed, unrounded.
        hidden = module.emit("OpBitwiseXor", UINT32, bits, _unforeseeable_zero(module))
        both = module.emit_typed("OpExtInst", pair, "%glsl", "UnpackHalf2x16", hidden)
        return module.emit("OpBitcast", UINT32, module.emit("OpCompositeExtract", FLOAT32, both, "0"))
    number = module.emit("OpBitcast", FLOAT32, bits)
    both = module.emit_typed("OpCompositeConstruct", pair, number, module.constant(0, FLOAT32))
    packed = module.emit("OpExtInst", UINT32, "%glsl", "PackHalf2x16", both)
    module.decorate(packed, "NoContraction")
    return packed


def _on_halves(module: Module, op: str, words: Sequence[str]) -> str:
    pair = module.type(FLOAT16, 2)
    operands = [module.emit_typed("OpBitcast", pair, word) for word in words]
    result = module.emit_typed(_INSTRUCTIONS["f"][op], pair, *operands)
    module.decorate(result, "NoContraction")
    return module.emit("OpBitcast", UINT32, result)


def _same_type(module: Module, a: DType, b: DType) -> bool:
    return module.type(held(a)) == module.type(held(b))


def _instruction(module: Module, op: str, dtype: DType, result: DType, operands: Sequence[str]) -> str:
    name = _INSTRUCTIONS[dtype.kind].get(op)
    if name is None:
        raise AssertionError(f"{op} of {dtype} must be legalised before a kernel is printed")
    if name.startswith("Op"):
        value = module.emit(name, result, *operands)
    else:
        value = module.emit("OpExtInst", result, "%glsl", name, *operands)
    if name in _ROUNDED_ALONE:
        module.decorate(value, "NoContraction")
    return value
