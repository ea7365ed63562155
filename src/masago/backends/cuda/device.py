"""One GPU: its memory, its loaded kernels, and the stream that orders all of masago's work on it."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from masago.backends.cuda import conditions
from masago.backends.cuda.blas import Blas
from masago.backends.cuda.compiler import CudaCompiler
from masago.backends.cuda.driver import Context, Gpu, checked, process
from masago.backends.cuda.launches import LoadedKernel
from masago.backends.cuda.printer import ENTRY
from masago.backends.cuda.replay import record
from masago.device import ALIGNMENT, BinaryCache, Device, Launch, Program, Replay

# Small transfers pass through a ring of pinned memory: an upload need not wait, and a download is quicker.
# Large ones are left to the driver, which overlaps its own staging with the transfer.
_RING_BYTES = 4 << 20
_SMALL_BYTES = _RING_BYTES // 4  # a camera's frame of 640 by 480 fits


class CudaDevice(Device):
    """An allocation is its address, as an int."""

    def __init__(self, index: int, cache: BinaryCache) -> None:
        gpu = Gpu.at(index)
        gpu.require_supported()
        self.name = f"cuda:{index}"
        self.description = (
            f"{gpu.model}, sm_{gpu.capability}, {gpu.cores} multiprocessors, {gpu.memory / 2**30:.0f} GiB"
        )
        self.compiler = CudaCompiler(f"sm_{gpu.capability}", gpu.cores)
        self._context = Context(gpu)
        with self._context:
            self._stream = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
            # Writes that go past the cache are quicker to make and to send, but slow to read back.
            self._outgoing, self._incoming = (
                int(checked(cu.cuMemHostAlloc(_RING_BYTES, flags)))
                for flags in (cu.CU_MEMHOSTALLOC_WRITECOMBINED, 0)
            )
        self._rings = {
            ring: memoryview((ctypes.c_char * _RING_BYTES).from_address(ring))
            for ring in (self._outgoing, self._incoming)
        }
        self._ring_used = 0
        self._cache = cache

    def allocate(self, nbytes: int) -> int:
        try:
            with self._context:
                return int(checked(cu.cuMemAlloc(min(nbytes, sys.maxsize))))
        except MemoryError:
            raise MemoryError(f"{self.name} has no room for {nbytes:,} more bytes") from None

    def free(self, allocation: int) -> None:
        # A forked child drops its copies of the parent's arrays, but the memory is still the parent's.
        if not process.forked:
            with self._context:
                self._wait()
                checked(cu.cuMemFree(allocation))

    def upload(self, allocation: int, data: NDArray[Any]) -> None:
        if not data.nbytes:
            return
        with self._context:
            if data.nbytes <= _SMALL_BYTES:
                staged, address = self._stage(data, self._outgoing)
                staged[...] = data
                checked(cu.cuMemcpyHtoDAsync(allocation, address, data.nbytes, self._stream))
            else:
                checked(cu.cuMemcpyHtoDAsync(allocation, data.ctypes.data, data.nbytes, self._stream))
                self._wait()

    def download(self, allocation: int, offset: int, out: NDArray[Any]) -> None:
        with self._context:
            staged, address = (
                self._stage(out, self._incoming) if out.nbytes <= _SMALL_BYTES else (out, out.ctypes.data)
            )
            if out.nbytes:
                checked(cu.cuMemcpyDtoHAsync(address, allocation + offset, out.nbytes, self._stream))
            self._wait()
        self._context.used = False
        if staged is not out:
            out[...] = staged

    def load(self, binary: bytes) -> LoadedKernel:
        with self._context:
            self._context.release_unused(self._stream)
            library = checked(cu.cuLibraryLoadData(binary, None, None, 0, None, None, 0))
            kernel = checked(cu.cuLibraryGetKernel(library, ENTRY.encode()))
            loaded = LoadedKernel(checked(cu.cuKernelGetFunction(kernel)), cu.CUfunction(int(kernel)))
        self._context.release_after(loaded, cu.cuLibraryUnload, library)
        return loaded

    def record(self, program: Program, loaded: Mapping[Launch, LoadedKernel]) -> Replay:
        return record(
            program, loaded, self._context, self._stream, lambda: self._conditions, lambda: self._blas
        )

    def synchronize(self) -> None:
        if self._context.used and not process.forked:
            self._wait()  # a stream knows its context
            self._context.used = False

    @cached_property
    def _conditions(self) -> conditions.Conditions:
        compiler, source = self.compiler, conditions.SOURCE
        binary = self._cache(f"{compiler.fingerprint}\n{source}", lambda: compiler.compile(source))
        return conditions.Conditions(self.load(binary), self._stream)

    @cached_property
    def _blas(self) -> Blas:
        return Blas(self._context, self._stream)

    def _wait(self) -> None:
        checked(cu.cuStreamSynchronize(self._stream))
        self._ring_used = 0

    def _stage(self, like: NDArray[Any], ring: int) -> tuple[NDArray[Any], int]:
        """A pinned array that no queued transfer uses, and its address."""
        if self._ring_used + like.nbytes > _RING_BYTES:
            self._wait()
        start = self._ring_used
        self._ring_used += like.nbytes + -like.nbytes % ALIGNMENT
        return np.ndarray(like.shape, like.dtype, self._rings[ring], start), ring + start
