"""IR as text. Equal code prints equally, so the text is also what caches are keyed by."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields

from masago.ir.dtypes import ALL, DType
from masago.ir.nodes import Apply, Block, Function, Instr, Kernel, Loop, Memory
from masago.ir.values import Const, Value


class _Names(dict[DType, str]):
    def __missing__(self, array_kind: DType) -> str:
        return str(array_kind)


_DTYPE_NAMES = _Names({dtype: dtype.name for dtype in ALL})  # `dtype.name` is computed anew each time


def show(code: Function | Kernel) -> str:
    printer = _Printer()
    if isinstance(code, Kernel):
        buffers = ", ".join(map(printer.memory, code.buffers))
        kind = f"kernel x{code.resident}" if code.resident else "kernel"
        printer.lines.append(f"{kind}[{code.workgroup}]({buffers}; {printer.declare(code.scalars)})")
    else:
        printer.lines.append(f"function({printer.declare(code.params)})")
    printer.block(code.body, "  ")
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: dict[Value | Memory, int] = {}

    def name(self, value: Value) -> str:
        if isinstance(value, Const):
            # repr drops the sign of a NaN, which `copysign` can see.
            sign = (
                "-"
                if value.value != value.value and value.dtype.type(value.value).tobytes()[-1] > 127
                else ""
            )
            return f"{sign}{value.value!r}:{_DTYPE_NAMES[value.dtype]}"
        return f"%{self.numbers.setdefault(value, len(self.numbers))}"

    def memory(self, memory: Memory) -> str:
        number = self.numbers.setdefault(memory, len(self.numbers))
        return f"@{number}:{_DTYPE_NAMES[memory.dtype]}[{memory.shared_length or ''}]"

    def declare(self, values: Iterable[Value]) -> str:
        return ", ".join([f"{self.name(value)}:{_DTYPE_NAMES[value.dtype]}" for value in values])

    def heading(self, instr: Instr) -> str:
        if isinstance(instr, Apply):
            return instr.op
        if isinstance(instr, Loop):
            return f"{'rolled ' * instr.rolled}loop({self.declare(instr.params)})"
        words = [type(instr).__name__.lower()]
        for field in fields(instr):
            attribute = getattr(instr, field.name)
            if isinstance(attribute, Memory):
                words.append(self.memory(attribute))
            elif isinstance(attribute, int | str):
                words.append(f"{field.name}={attribute}")
        return " ".join(words)

    def block(self, block: Block, indent: str) -> None:
        for instr in block.instrs:
            results = f"{self.declare(instr.results)} = " if instr.results else ""
            self.lines.append(
                f"{indent}{results}{self.heading(instr)} {', '.join(map(self.name, instr.args))}"
            )
            for inner in instr.blocks:
                self.block(inner, indent + "  ")
        self.lines.append(f"{indent}yield {', '.join(map(self.name, block.yields))}")
