"""SPIR-V assembly to its binary, for the instructions that the printer uses.

It reads one instruction from each line, and numbers ids in the order in which they first appear.
"""

from __future__ import annotations

import struct
from array import array

_MAGIC = 0x07230203
_VERSION = 0x00010500


def _numbered(text: str) -> dict[str, int]:
    return {name: int(number) for name, number in (entry.split("=") for entry in text.split())}


# These have no result, or a result without a type.
_UNTYPED = _numbered("""
    OpExtInstImport=11 OpMemoryModel=14 OpEntryPoint=15 OpExecutionMode=16 OpCapability=17
    OpTypeVoid=19 OpTypeBool=20 OpTypeInt=21 OpTypeFloat=22 OpTypeVector=23 OpTypeArray=28
    OpTypeRuntimeArray=29 OpTypeStruct=30 OpTypePointer=32 OpTypeFunction=33
    OpFunctionEnd=56 OpStore=62 OpDecorate=71 OpMemberDecorate=72 OpControlBarrier=224
    OpLoopMerge=246 OpSelectionMerge=247 OpLabel=248 OpBranch=249 OpBranchConditional=250 OpReturn=253
""")
_TYPED = _numbered("""
    OpExtInst=12 OpConstantTrue=41 OpConstantFalse=42 OpConstant=43 OpFunction=54
    OpVariable=59 OpLoad=61 OpAccessChain=65 OpCompositeConstruct=80 OpCompositeExtract=81
    OpConvertFToU=109 OpConvertFToS=110 OpConvertSToF=111 OpConvertUToF=112
    OpUConvert=113 OpSConvert=114 OpFConvert=115 OpBitcast=124
    OpSNegate=126 OpFNegate=127 OpIAdd=128 OpFAdd=129 OpISub=130 OpFSub=131 OpIMul=132 OpFMul=133
    OpUDiv=134 OpSDiv=135 OpFDiv=136 OpUMod=137
    OpLogicalEqual=164 OpLogicalNotEqual=165 OpLogicalOr=166 OpLogicalAnd=167 OpLogicalNot=168 OpSelect=169
    OpIEqual=170 OpINotEqual=171 OpULessThan=176 OpSLessThan=177 OpULessThanEqual=178 OpSLessThanEqual=179
    OpFOrdEqual=180 OpFUnordNotEqual=183 OpFOrdLessThan=184 OpFOrdLessThanEqual=188
    OpShiftRightLogical=194 OpShiftRightArithmetic=195 OpShiftLeftLogical=196
    OpBitwiseOr=197 OpBitwiseXor=198 OpBitwiseAnd=199 OpNot=200
    OpAtomicIAdd=234 OpAtomicUMax=239 OpAtomicAnd=240 OpAtomicOr=241 OpPhi=245
    OpGroupNonUniformAll=334 OpGroupNonUniformShuffleUp=347 OpGroupNonUniformShuffleDown=348
""")
_OPCODES = _UNTYPED | _TYPED

_STORAGE_CLASSES = _numbered("Input=1 Uniform=2 Workgroup=4 StorageBuffer=12")
_DECORATIONS = _numbered("""
    Block=2 ArrayStride=6 BuiltIn=11 Restrict=19 Aliased=20 NonWritable=24 Binding=33 DescriptorSet=34
    Offset=35 NoContraction=42
    WorkgroupId=26 LocalInvocationIndex=29 SubgroupId=40 SubgroupLocalInvocationId=41
""")
_CONTROLS = _numbered("None=0 DontUnroll=2")

# The words that each instruction takes by name. One name may stand for different numbers in two of them.
_KEYWORDS = {
    "OpCapability": _numbered("""
        Shader=1 Float16=9 Float64=10 Int64=11 GroupNonUniform=61 GroupNonUniformVote=62
        GroupNonUniformShuffleRelative=66 StorageBuffer16BitAccess=4433 StorageBuffer8BitAccess=4448
        DenormPreserve=4464 SignedZeroInfNanPreserve=4466 RoundingModeRTE=4467
    """),
    "OpMemoryModel": _numbered("Logical=0 GLSL450=1"),
    "OpEntryPoint": _numbered("GLCompute=5"),
    "OpExecutionMode": _numbered(
        "LocalSize=17 DenormPreserve=4459 SignedZeroInfNanPreserve=4461 RoundingModeRTE=4462"
    ),
    "OpExtInst": _numbered(
        "RoundEven=2 Trunc=3 FAbs=4 SAbs=5 Floor=8 Ceil=9 Tanh=21 Exp=27 Log=28 Exp2=29 Log2=30 Sqrt=31 "
        "InverseSqrt=32 UMin=38 SMin=39 UMax=41 SMax=42 Fma=50 PackHalf2x16=58 UnpackHalf2x16=62"
    ),
    "OpTypePointer": _STORAGE_CLASSES,
    "OpVariable": _STORAGE_CLASSES,
    "OpDecorate": _DECORATIONS,
    "OpMemberDecorate": _DECORATIONS,
    "OpFunction": _CONTROLS,
    "OpLoopMerge": _CONTROLS,
    "OpSelectionMerge": _CONTROLS,
}

_NUMBER_FORMATS = {
    ("OpTypeInt", "32"): "I",
    ("OpTypeInt", "64"): "Q",
    ("OpTypeFloat", "32"): "f",
    ("OpTypeFloat", "64"): "d",
}


def assemble(text: str) -> bytes:
    ids: dict[str, int] = {}
    formats: dict[str, str] = {}  # for each type of number, how `struct` packs its constants
    words = array("I", (_MAGIC, _VERSION, 0, 0, 0))
    for number, line in enumerate(text.splitlines(), 1):
        tokens = line.split()
        if not tokens:
            continue
        try:
            name, operands = _in_binary_order(tokens)
            start = len(words)
            words.append(_OPCODES[name])
            for token in operands:
                if token[0] == "%":
                    words.append(ids.setdefault(token, len(ids) + 1))
                else:
                    words.extend(_literal(token, name, formats[operands[0]] if name == "OpConstant" else "I"))
            words[start] |= len(words) - start << 16
            if name in ("OpTypeInt", "OpTypeFloat"):
                formats[operands[0]] = _NUMBER_FORMATS.get((name, operands[1]), "I")
        except (LookupError, ValueError, OverflowError, struct.error) as error:
            raise ValueError(f"cannot assemble line {number} of the SPIR-V: {line.strip()}") from error
    words[3] = len(ids) + 1
    return words.tobytes()


def _in_binary_order(tokens: list[str]) -> tuple[str, list[str]]:
    """An instruction's name, and its operands with the result among them."""
    if tokens[0][0] != "%":
        return tokens[0], tokens[1:]
    result, _, name, *operands = tokens
    operands.insert(name in _TYPED, result)
    return name, operands


def _literal(token: str, instruction: str, number_format: str) -> array[int] | tuple[int]:
    if token[0].isalpha():
        return (_KEYWORDS[instruction][token],)
    if token[0] == "!":  # a word as it is
        return (int(token[1:], 0),)
    if token[0] == '"':
        data = token[1:-1].encode()
        return array("I", data + bytes(4 - len(data) % 4))
    return array("I", struct.pack(number_format, float(token) if number_format in "fd" else int(token)))
