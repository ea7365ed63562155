"""The driver API's conventions: its statuses, its start-up, and its current context."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from masago.errors import DeviceError

_LEAST_CAPABILITY = 75
_AFTER_FORK = (
    "CUDA cannot be used in a process forked from one that has started it; start the process with "
    'multiprocessing\'s "spawn" method, or use device="cpu" in it'
)
_NO_GPU = "the NVIDIA driver finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
_EXPLANATIONS = {
    cu.CUresult.CUDA_ERROR_NO_DEVICE: _NO_GPU,
    # This is how the driver answers where another library started it before the fork.
    cu.CUresult.CUDA_ERROR_NOT_INITIALIZED: f"the NVIDIA driver did not start. {_AFTER_FORK}",
}


class _Process:
    """Whether this process may call the driver. A forked child has its parent's state without its threads."""

    started = False
    forked = False

    def note_fork(self) -> None:
        self.forked = self.started


process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process.note_fork)


def failure(status: Any) -> Exception:
    """The exception for a status other than success."""
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError("the GPU is out of memory")
    if status in _EXPLANATIONS:
        return DeviceError(_EXPLANATIONS[status])
    unknown, text = cu.cuGetErrorString(status)
    return DeviceError(
        f"the NVIDIA driver failed with {status.name}{'' if unknown else ': ' + text.decode()}"
    )


def checked(reply: tuple[Any, ...]) -> Any:
    """The result of a driver call, whose reply starts with a status."""
    if reply[0]:
        raise failure(reply[0])
    return reply[-1]


class Gpu(NamedTuple):
    handle: Any
    model: str
    capability: int  # 90 for sm_90
    cores: int
    memory: int

    @classmethod
    def at(cls, index: int) -> Gpu:
        handle = checked(cu.cuDeviceGet(index))
        major, minor, cores = (
            checked(
                cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
            )
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        model = checked(cu.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(errors="replace")
        return cls(handle, model, major * 10 + minor, cores, checked(cu.cuDeviceTotalMem(handle)))

    def require_supported(self) -> None:
        if self.capability < _LEAST_CAPABILITY:
            raise DeviceError(
                f"the {self.model} is sm_{self.capability}, and CUDA 13 needs sm_{_LEAST_CAPABILITY} "
                '(Turing, 2018) or later; use device="cpu"'
            )


def count_gpus() -> int:
    """Starts the driver."""
    if process.forked:
        raise DeviceError(_AFTER_FORK)
    checked(cu.cuInit(0))
    process.started = True
    gpus = [Gpu.at(index) for index in range(checked(cu.cuDeviceGetCount()))]
    if not gpus:
        raise DeviceError(_NO_GPU)
    max(gpus, key=lambda gpu: gpu.capability).require_supported()
    return len(gpus)


class Context:
    """Makes a GPU's primary context, which other libraries share, current for a block on any thread.

    The thread's own context comes back afterwards, because it is PyTorch's and CuPy's "current device".
    """

    __slots__ = ("_unused", "capability", "handle", "used")

    def __init__(self, gpu: Gpu) -> None:
        self.handle = checked(cu.cuDevicePrimaryCtxRetain(gpu.handle))
        self.capability = gpu.capability
        self.used = False  # whether work may have been queued since the last wait
        self._unused: list[tuple[Callable[[Any], Any], Any]] = []

    def release_after(self, owner: object, release: Callable[[Any], Any], resource: Any) -> None:
        """Leaves the resource to `release_unused` once its owner is garbage.

        A finaliser may run on any thread, in a forked child, or while queued work still needs the resource.
        """
        weakref.finalize(owner, self._unused.append, (release, resource))

    def release_unused(self, stream: Any) -> None:
        while self._unused:
            checked(cu.cuStreamSynchronize(stream))
            release, resource = self._unused.pop(0)
            checked(release(resource))

    def note_use(self) -> None:
        self.used = True
        if process.forked:
            raise DeviceError(_AFTER_FORK)

    def __enter__(self) -> None:
        self.note_use()
        if status := cu.cuCtxPushCurrent(self.handle)[0]:
            raise failure(status)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if (status := cu.cuCtxPopCurrent()[0]) and error is None:
            raise failure(status)
