"""A SPIR-V module as it is written: its sections, and the types and constants that it declares on demand.

An integer type has no sign, since each instruction says how it reads its operands. A uint8 or a uint16
is held in 32 bits, and is narrow only in a buffer.
"""

from __future__ import annotations

import math
import struct

from masago.backends.vulkan.profiles import Profile
from masago.ir.dtypes import BOOL, FLOAT32, FLOATS, UINT8, UINT16, UINT32, DType, Number

ENTRY = "main"

_CAPABILITIES = {
    "i8": "StorageBuffer8BitAccess",
    "i16": "StorageBuffer16BitAccess",
    "i64": "Int64",
    "f16": "Float16",
    "f64": "Float64",
}
_IN_NAMES = str.maketrans({"-": "n", ".": "_", "+": None})


def held(dtype: DType) -> DType:
    """The dtype in which a thread holds a value."""
    return UINT32 if dtype is UINT8 or dtype is UINT16 else dtype


class Module:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.capabilities = {"Shader"}
        self.code: list[str] = []
        self._decorations: list[str] = []
        self._declarations: dict[str, str] = {}
        self._variables: list[str] = []
        self._types: dict[tuple[DType, int], str] = {}
        self._count = 0

    def fresh(self, prefix: str = "v") -> str:
        self._count += 1
        return f"%{prefix}{self._count}"

    def emit(self, opcode: str, dtype: DType, *operands: str) -> str:
        """Adds an instruction that gives a scalar, and names that."""
        return self.emit_typed(opcode, self.type(held(dtype)), *operands)

    def emit_typed(self, opcode: str, result_type: str, *operands: str) -> str:
        result = self.fresh()
        self.code.append(f"{result} = {opcode} {result_type} {' '.join(operands)}")
        return result

    def decorate(self, name: str, *decorations: str) -> None:
        self._decorations += [f"OpDecorate {name} {decoration}" for decoration in decorations]

    def declare(self, name: str, definition: str, *decorations: str) -> str:
        """Defines a name outside the function, unless it is defined already."""
        if name not in self._declarations:
            self._declarations[name] = definition
            self.decorate(name, *decorations)
        return name

    def type(self, dtype: DType, count: int = 1) -> str:
        """A scalar type, or a vector of `count`."""
        if (dtype, count) not in self._types:
            self._types[dtype, count] = self._declare_type(dtype, count)
        return self._types[dtype, count]

    def _declare_type(self, dtype: DType, count: int) -> str:
        if count > 1:
            element = self.type(dtype)
            return self.declare(f"{element}x{count}", f"OpTypeVector {element} {count}")
        target = self.profile.target
        # A driver may crash on a type that its device lacks.
        dtypes = target.dtypes | {computed for _, computed in target.exact}
        if not (dtype in dtypes if held(dtype) is dtype else target.narrow_storage):
            raise AssertionError(f"{dtype} must be legalised before a kernel is printed for {target.name}")
        if dtype is BOOL:
            return self.declare("%bool", "OpTypeBool")
        bits = dtype.itemsize * 8
        name = f"{'f' if dtype.kind == 'f' else 'i'}{bits}"
        if name in _CAPABILITIES:
            self.capabilities.add(_CAPABILITIES[name])
        return self.declare(f"%{name}", f"OpTypeFloat {bits}" if dtype.kind == "f" else f"OpTypeInt {bits} 0")

    def block_type(self, name: str, members: list[tuple[str, int]], writable: bool = True) -> str:
        """The struct of a buffer, from the type and the offset of each member."""
        if name not in self._declarations:
            self.declare(name, " ".join(["OpTypeStruct", *(member for member, _ in members)]), "Block")
            for place, (_, offset) in enumerate(members):
                self._decorations.append(f"OpMemberDecorate {name} {place} Offset {offset}")
                if not writable:
                    self._decorations.append(f"OpMemberDecorate {name} {place} NonWritable")
        return name

    def pointer(self, storage: str, pointee: str) -> str:
        return self.declare(f"{pointee}_in_{storage}", f"OpTypePointer {storage} {pointee}")

    def variable(self, name: str, storage: str, pointee: str, *decorations: str) -> str:
        if name not in self._declarations:
            self._variables.append(name)
        return self.declare(name, f"OpVariable {self.pointer(storage, pointee)} {storage}", *decorations)

    def built_in(self, name: str, count: int = 1) -> str:
        words = self.type(UINT32, count)
        return self.emit_typed("OpLoad", words, self.variable(f"%{name}", "Input", words, f"BuiltIn {name}"))

    def constant(self, value: Number, dtype: DType = UINT32) -> str:
        dtype = held(dtype)
        scalar = self.type(dtype)
        if dtype is BOOL:
            return self.declare(f"%{bool(value)}".lower(), f"OpConstant{bool(value)} {scalar}")
        if dtype.kind != "f":
            label = literal = str(value % (1 << dtype.itemsize * 8))
        elif math.isfinite(value):
            label = literal = f"{value:.9g}" if dtype is FLOAT32 else repr(float(value))
        else:
            data = struct.pack(dtype.char, value)
            label = f"{value}_{data[::-1].hex()}"
            literal = " ".join(f"!{word:#x}" for (word,) in struct.iter_unpack("I", data))
        return self.declare(f"{scalar}_{label.translate(_IN_NAMES)}", f"OpConstant {scalar} {literal}")

    def text(self, workgroup: int) -> str:
        controls = self._float_controls()
        capabilities = self.capabilities | {mode for mode, _ in controls}
        lines = [
            *(f"OpCapability {name}" for name in sorted(capabilities)),
            '%glsl = OpExtInstImport "GLSL.std.450"',
            "OpMemoryModel Logical GLSL450",
            " ".join([f'OpEntryPoint GLCompute %main "{ENTRY}"', *self._variables]),
            f"OpExecutionMode %main LocalSize {workgroup} 1 1",
            *(f"OpExecutionMode %main {mode} {bits}" for mode, bits in controls),
            "",
            *self._decorations,
            "",
            "%void = OpTypeVoid",
            "%signature = OpTypeFunction %void",
            *(f"{name} = {definition}" for name, definition in self._declarations.items()),
            "",
            "%main = OpFunction %void None %signature",
            *self.code,
            "OpReturn",
            "OpFunctionEnd",
            "",
        ]
        return "\n".join(lines)

    def _float_controls(self) -> list[tuple[str, int]]:
        """Without these a driver is free to use fast maths. Each needs the capability of the same name."""
        offered = {
            "SignedZeroInfNanPreserve": FLOATS,
            "RoundingModeRTE": self.profile.rounds_to_even,
            "DenormPreserve": self.profile.keeps_denormals,
        }
        used = [dtype for dtype in FLOATS if (dtype, 1) in self._types]
        return [(mode, x.itemsize * 8) for x in used for mode, dtypes in offered.items() if x in dtypes]
