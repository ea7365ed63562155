"""A kernel as CUDA C++ that needs no header: one variable for each value, one statement at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from masago import ir
from masago.backends.cuda.expressions import HELPERS, TYPES, expression, literal
from masago.ir.dtypes import BOOL, UINT8, DType, sized

ENTRY = "masago_kernel"
WARP = 32
STARTS_EARLY = 90  # the least compute capability with programmatic dependent launches

_WHOLE_WARP = f"{2**WARP - 1:#x}u"
_THREAD_INDICES = {"local": "threadIdx.x", "x": "blockIdx.x", "y": "blockIdx.y", "z": "blockIdx.z"}
_ATOMICS = {"add": "atomicAdd", "max": "atomicMax", "and": "atomicAnd", "or": "atomicOr"}
# A graph starts a kernel while the results of the one before are still on their way. This must come first.
_AWAIT_EARLIER = f"""#if __CUDA_ARCH__ >= {10 * STARTS_EARLY}
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif"""
_VECTOR = "template <class T, int N> struct alignas(N * sizeof(T)) Vector { T at[N]; };"


def print_kernel(kernel: ir.Kernel) -> str:
    printer = _Printer()
    params = [printer.buffer(memory, memory in kernel.written) for memory in kernel.buffers]
    params += map(printer.declare, kernel.scalars)
    # Told that few workgroups share a core, the compiler starts all loads before it uses the first.
    bounds = f"{kernel.workgroup}, {kernel.resident}" if kernel.resident else kernel.workgroup
    heading = f'extern "C" __global__ void __launch_bounds__({bounds})'
    with printer.braces(f"{heading}\n{ENTRY}({', '.join(params)})"):
        printer.lines.append(_AWAIT_EARLIER)
        for memory in kernel.shared:
            printer.shared(memory)
        printer.block(kernel.body)
    code = "\n".join(printer.lines)
    needed = [text for name, text in (HELPERS | {"Vector": _VECTOR}).items() if name in code]
    return "\n".join([*needed, code, ""])


def _stored(dtype: DType) -> str:
    return TYPES[UINT8 if dtype is BOOL else dtype]


def _vector(dtype: DType, count: int) -> tuple[str, int]:
    """The type that moves `count` elements in one access, and how many share each of its words.

    Narrow elements travel packed in words, because NVRTC splits a vector of more than four.
    """
    per_word = min(count, max(4 // dtype.itemsize, 1))
    word = dtype if per_word == 1 else sized("u", dtype.itemsize * per_word)
    return f"Vector<{TYPES[word]}, {count // per_word}>", per_word


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = ""
        self._names: dict[ir.Value | ir.Memory, str] = {}

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    @contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        self.line(heading + " {")
        outer, self._indent = self._indent, self._indent + "  "
        yield
        self._indent = outer
        self.line("}")

    def name(self, item: ir.Value | ir.Memory) -> str:
        if isinstance(item, ir.Const):
            return literal(item)
        return self._names.setdefault(
            item, f"{'m' if isinstance(item, ir.Memory) else 'v'}{len(self._names)}"
        )

    def declare(self, value: ir.Value) -> str:
        return f"{TYPES[value.dtype]} {self.name(value)}"

    def define(self, value: ir.Value, text: str) -> None:
        self.line(f"{self.declare(value)} = {text};")

    def assign(self, variables: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.line(f"{self.name(variable)} = {self.name(value)};")

    def copy(self, variables: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.define(variable, self.name(value))

    def buffer(self, memory: ir.Memory, written: bool) -> str:
        return f"{'' if written else 'const '}{_stored(memory.dtype)}* __restrict__ {self.name(memory)}"

    def shared(self, memory: ir.Memory) -> None:
        self.line(
            f"alignas(16) __shared__ {_stored(memory.dtype)} {self.name(memory)}[{memory.shared_length}];"
        )

    def block(self, block: ir.Block) -> None:
        for instr in block.instrs:
            args = [self.name(arg) for arg in instr.args]
            match instr:
                case ir.If():
                    self.branch(instr, args[0])
                case ir.Loop():
                    self.loop(instr)
                case ir.Load():
                    self.load(instr.memory, args[0], instr.results)
                case ir.Store():
                    self.store(instr.memory, args[0], args[1:], instr.args[1].dtype)
                case ir.Barrier():
                    self.line("__syncthreads();")
                case _:
                    text = self.computation(instr, args)
                    self.define(instr.results[0], text)

    def computation(self, instr: ir.Instr, args: Sequence[str]) -> str:
        match instr:
            case ir.Apply():
                return expression(instr, args)
            case ir.ThreadIndex():
                return _THREAD_INDICES[instr.which]
            case ir.Atomic():
                return f"{_ATOMICS[instr.op]}({self.name(instr.memory)} + {args[0]}, {args[1]})"
            case ir.Shuffle():
                # Narrow values are promoted to int on the way.
                direction = "down" if instr.distance > 0 else "up"
                return f"__shfl_{direction}_sync({_WHOLE_WARP}, {args[0]}, {abs(instr.distance)})"
            case ir.All():
                return f"__all_sync({_WHOLE_WARP}, {args[0]})"
        raise AssertionError(f"{type(instr).__name__} must be lowered before a kernel is printed")

    def branch(self, instr: ir.If, condition: str) -> None:
        for result in instr.results:
            self.line(f"{self.declare(result)};")
        with self.braces(f"if ({condition})"):
            self.block(instr.then)
            self.assign(instr.results, instr.then.yields)
        if instr.orelse.instrs or instr.results:
            with self.braces("else"):
                self.block(instr.orelse)
                self.assign(instr.results, instr.orelse.yields)

    def loop(self, instr: ir.Loop) -> None:
        # The results carry the state, and each trip works on a copy, so that values may swap places.
        self.copy(instr.results, instr.args)
        if instr.rolled:
            self.line("#pragma unroll 1")
        with self.braces("while (true)"):
            self.copy(instr.params, instr.results)
            self.block(instr.head)
            self.line(f"if (!{self.name(instr.head.yields[0])}) break;")
            self.block(instr.body)
            self.assign(instr.results, instr.body.yields)

    def load(self, memory: ir.Memory, index: str, results: Sequence[ir.Value]) -> None:
        if len(results) == 1 and results[0].dtype is memory.dtype:
            self.define(results[0], f"{self.name(memory)}[{index}]")
            return
        vector, per_word = _vector(results[0].dtype, len(results))
        words = f"{self.name(results[0])}_words"
        self.line(f"auto {words} = *(const {vector}*)({self.name(memory)} + {index});")
        for place, result in enumerate(results):
            word, slot = divmod(place, per_word)
            element = f"{words}.at[{word}]"
            if per_word == 4:
                element = f"byte_of({element}, {1 << 8 * slot:#x})"
            elif per_word > 1:
                element = f"({_stored(memory.dtype)})({element} >> {slot * memory.dtype.itemsize * 8})"
            self.define(result, element)

    def store(self, memory: ir.Memory, index: str, values: Sequence[str], dtype: DType) -> None:
        if len(values) == 1 and dtype is memory.dtype:
            self.line(f"{self.name(memory)}[{index}] = {values[0]};")
            return
        vector, per_word = _vector(dtype, len(values))
        if per_word > 1:
            size = memory.dtype.itemsize
            values = [
                _pack(values[start : start + per_word], size) for start in range(0, len(values), per_word)
            ]
        self.line(f"*({vector}*)({self.name(memory)} + {index}) = {{{{{', '.join(values)}}}}};")


def _pack(values: Sequence[str], itemsize: int) -> str:
    """One word of narrow values, the first in the lowest bits."""
    bits, word = TYPES[sized("u", itemsize)], TYPES[sized("u", itemsize * len(values))]
    parts = [f"(unsigned)({bits}){value} << {slot * itemsize * 8}" for slot, value in enumerate(values)]
    return f"({word})({' | '.join(parts)})"
