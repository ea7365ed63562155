"""Kernels to machine code, through NVRTC. It needs no GPU and no driver."""

from __future__ import annotations

from typing import Any

from masago.backends.cuda.expressions import native_operations
from masago.backends.cuda.installation import require_extra
from masago.backends.cuda.printer import WARP, print_kernel
from masago.device import Compiler, Target
from masago.errors import DeviceError
from masago.ir import Kernel
from masago.ir.dtypes import FLOAT16, FLOAT32, FLOAT64
from masago.ir.ops import HALF_ARITHMETIC

_OPTIONS = (
    "--std=c++17",
    # Every operation rounds on its own, as NumPy's do.
    "--fmad=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--ftz=false",
    # Leaves out the declarations of textures and of the runtime API, which take time to parse.
    "--minimal",
    # NVRTC's own cache would start the driver, and masago keeps the binaries itself.
    "--no-cache",
)


class CudaCompiler(Compiler):
    def __init__(self, architecture: str = "sm_90", cores: int = 132) -> None:
        major, minor = require_extra()
        self._options = [f"--gpu-architecture={architecture}", *_OPTIONS]
        self.fingerprint = " ".join([f"nvrtc {major}.{minor}", *self._options])
        self.target = Target(
            name=architecture,
            lockstep=False,
            cores=cores,
            subgroup=WARP,
            max_workgroup=1024,
            max_groups=(2**31 - 1, 65535, 65535),
            # At 8 bytes each, these fill the 4 KiB of arguments that every GPU takes.
            max_buffers=128,
            max_scalars=384,
            vector_bytes=16,
            true_fma=True,
            bytes_per_second=23e9 * cores,
            additions_per_second=2.4e11 * cores,
            cache_bytes=cores << 17,
            registers=128,
            launch_seconds=1e-6,
            native=native_operations(int("".join(filter(str.isdigit, architecture)))),
            exact=frozenset((op, FLOAT16) for op in HALF_ARITHMETIC),
            blas_dtypes=frozenset((FLOAT32, FLOAT64)),
        )

    def source(self, kernel: Kernel) -> str:
        return print_kernel(kernel)

    def compile(self, source: str) -> bytes:
        from cuda.bindings import nvrtc

        options = [option.encode() for option in self._options]
        program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        try:
            if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
                log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
                _checked(nvrtc.nvrtcGetProgramLog(program, log))
                reason = log.decode(errors="replace").rstrip("\0\n")
                raise DeviceError(f"NVRTC could not compile a kernel for {self.target.name}:\n{reason}")
            cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
            _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
            return bytes(cubin)
        finally:
            _checked(nvrtc.nvrtcDestroyProgram(program))


def _checked(reply: tuple[Any, ...]) -> Any:
    """The result of an NVRTC call, whose reply starts with a status."""
    if reply[0]:
        raise DeviceError(f"NVRTC failed with {reply[0].name}")
    return reply[-1]
