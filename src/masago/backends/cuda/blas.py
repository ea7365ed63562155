"""Large products through cuBLAS: queued directly, or captured for a graph."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from masago.backends.cuda.driver import Context, checked
from masago.backends.cuda.installation import cublas_path
from masago.device import Multiply, Replay
from masago.errors import DeviceError
from masago.ir.dtypes import FLOAT32, FLOAT64, Number

_WORKSPACE_BYTES = 32 << 20  # what cuBLAS's manual advises for the largest GPUs
_ALLOC_FAILED = 3
_DEFAULT_ALGORITHM = -1
# A scalar, its `cudaDataType` and its `cublasComputeType_t`. The pedantic type for float32 rules out TF32 and
# emulation, whatever the environment says.
_TYPES = {FLOAT32: (c_float, 0, 69), FLOAT64: (c_double, 1, 70)}

_MATRIX = c_void_p, c_int, c_int, c_longlong  # its address, type, leading dimension and spacing
_SIGNATURES = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, *[c_int] * 3
    ),
}  # fmt: skip


@cache
def library() -> Any:
    loaded = ctypes.CDLL(cublas_path())
    for name, parameters in _SIGNATURES.items():
        getattr(loaded, name).argtypes = parameters
    return loaded


def _check(status: int) -> None:
    if status == _ALLOC_FAILED:
        raise MemoryError("the GPU has no room for cuBLAS")
    if status:
        raise DeviceError(f"cuBLAS failed with status {status}")


class Blas:
    """A device's cuBLAS. It has its own workspace, since a graph's loops may not allocate."""

    def __init__(self, context: Context, stream: Any) -> None:
        self._library, self._context, self._stream = library(), context, stream
        self._handle = c_void_p()
        self._bound: Any = None  # the stream that the handle has
        with context:
            self._workspace = int(checked(cu.cuMemAlloc(_WORKSPACE_BYTES)))
            if status := self._library.cublasCreate_v2(ctypes.byref(self._handle)):
                checked(cu.cuMemFree(self._workspace))
            _check(status)
            self._capturing = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    def queuer(self, step: Multiply) -> Replay:
        def run(allocations: Sequence[int], numbers: Sequence[Number]) -> None:
            with self._context:
                self._queue(step, allocations, self._stream)

        return run

    def add_node(self, graph: Any, last: list[Any], step: Multiply, allocations: Sequence[int]) -> Any:
        """Needs the context to be current."""
        relaxed = (
            cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        )  # other threads may use CUDA meanwhile
        try:
            checked(cu.cuStreamBeginCapture(self._capturing, relaxed))
            self._queue(step, allocations, self._capturing)
        finally:
            ended = cu.cuStreamEndCapture(self._capturing)
        captured = checked(ended)
        try:
            return checked(cu.cuGraphAddChildGraphNode(graph, last, len(last), captured))
        finally:
            checked(cu.cuGraphDestroy(captured))

    def _queue(self, step: Multiply, allocations: Sequence[int], stream: Any) -> None:
        if stream is not self._bound:
            self._bound = None  # in case of an interrupt
            _check(self._library.cublasSetStream_v2(self._handle, int(stream)))
            # Setting the stream has reset the workspace.
            _check(self._library.cublasSetWorkspace_v2(self._handle, self._workspace, _WORKSPACE_BYTES))
            self._bound = stream
        gemm = step.gemm
        scalar, data, arithmetic = _TYPES[gemm.dtype]
        left, right, result = (
            (allocations[place] + x.offset * gemm.dtype.itemsize, data, x.leading, x.spacing)
            for place, x in zip(step.buffers, (gemm.left, gemm.right, gemm.result), strict=True)
        )
        # cuBLAS sees each matrix transposed, so the operands change places.
        shape = gemm.right.transposed, gemm.left.transposed, gemm.columns, gemm.rows, gemm.depth
        one, zero = ctypes.byref(scalar(1)), ctypes.byref(scalar(0))
        _check(
            self._library.cublasGemmStridedBatchedEx(
                self._handle,
                *shape,
                one,
                *right,
                *left,
                zero,
                *result,
                gemm.batch,
                arithmetic,
                _DEFAULT_ALGORITHM,
            )
        )
