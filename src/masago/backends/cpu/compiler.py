"""From a kernel to object code."""

from __future__ import annotations

from functools import cached_property

import llvmlite
import llvmlite.binding as llvm

from masago.backends.cpu.emulate import emulate_missing
from masago.backends.cpu.operations import NATIVE
from masago.backends.cpu.printer import print_kernel
from masago.backends.cpu.processor import host_processor, named_processor, usable_cores
from masago.device import Compiler, Target
from masago.ir import Kernel
from masago.ir.dtypes import ALL, FLOAT16, FLOAT32, FLOAT64

_MAX_GROUPS = 2**31 - 1


class CpuCompiler(Compiler):
    """Compiles for the host, or for Linux on a named processor such as "cortex-a76"."""

    def __init__(self, processor: str | None = None) -> None:
        self.processor = chosen = host_processor() if processor is None else named_processor(processor)
        self.fingerprint = f"llvmlite {llvmlite.__version__} {llvm.llvm_version_info} {chosen}"
        self.target = Target(
            name=chosen.name,
            lockstep=True,
            cores=usable_cores(),
            subgroup=chosen.register_bytes // 4,
            max_workgroup=256,
            max_groups=(_MAX_GROUPS, _MAX_GROUPS, _MAX_GROUPS),
            max_buffers=1024,
            max_scalars=4096,
            vector_bytes=0,
            true_fma=chosen.has_fma,
            native=NATIVE,
            blas_dtypes=frozenset((FLOAT32, FLOAT64)),
            bytes_per_second=1.6e10 * min(usable_cores(), 6),
            additions_per_second=2e9 * chosen.register_bytes * usable_cores(),
            cache_bytes=4 << 20,
            launch_seconds=2e-7,
            dtypes=frozenset(x for x in ALL if x is not FLOAT16 or chosen.converts_float16),
        )

    def source(self, kernel: Kernel) -> str:
        return print_kernel(emulate_missing(kernel, self.processor), self.processor)

    def compile(self, source: str) -> bytes:
        machine = self._machine
        # A context keeps every constant that it has seen, so each module gets its own.
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple = self.processor.triple
            module.data_layout = str(machine.target_data)
            module.verify()
            self._tidy(module)
            return bytes(machine.emit_object(module))

    def _tidy(self, module: llvm.ModuleRef) -> None:
        """The code comes vectorised and simplified. LLVM's pipelines would only take time, and pack masks."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_sccp_pass()
        passes.add_dead_code_elimination_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options()))

    @cached_property
    def _machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        processor = self.processor
        return llvm.Target.from_triple(processor.triple).create_target_machine(
            processor.name, processor.features, opt=2, reloc="pic", codemodel="small"
        )
