"""What a back end is: a compiler, which needs no hardware, and a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from masago.device.program import Launch, Program, Replay
from masago.device.target import Target
from masago.ir import Kernel

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Gives the binary stored under a key, calling the function to make it if there is none.
BinaryCache: TypeAlias = Callable[[str, Callable[[], bytes]], bytes]

# An allocation's address and length are multiples of this, so a vector load never leaves one.
ALIGNMENT = 64
PAGE_BYTES = 4096  # the least that any CPU has


class Compiler(ABC):
    target: Target
    fingerprint: str  # all that a binary depends on beside the kernel: versions, options, the processor

    @abstractmethod
    def source(self, kernel: Kernel) -> str:
        """Prints a kernel that has only primitive and native operations.

        float16 is only loaded, stored, selected, carried, shuffled, bitcast, and cast to and from float32.
        An integer dtype that the target lacks is only loaded or stored, and cast to or from uint32.
        """

    @abstractmethod
    def compile(self, source: str) -> bytes: ...


class Device(ABC):
    """Work runs in the order in which it is given, and may still be running when a call returns.

    Calls come from any thread, but one at a time. An allocation may be used again for later work while
    earlier work on it is still queued.
    """

    name: str  # as users write it, such as "cuda:0"
    description: str
    compiler: Compiler
    software = False  # a GPU that the CPU only imitates

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """New memory of a positive multiple of `ALIGNMENT` bytes. After a `MemoryError` all still works."""

    @abstractmethod
    def free(self, allocation: Any) -> None: ...

    @abstractmethod
    def upload(self, allocation: Any, data: NDArray[Any]) -> None:
        """Writes a C-contiguous array at the start. The caller may change `data` as soon as this returns."""

    @abstractmethod
    def download(self, allocation: Any, offset: int, out: NDArray[Any]) -> None:
        """Waits for earlier work, and fills a C-contiguous array from `offset` bytes in."""

    @abstractmethod
    def load(self, binary: bytes) -> Any:
        """Makes a compiled kernel ready to launch. It is unloaded when the result is garbage."""

    @abstractmethod
    def record(self, program: Program, loaded: Mapping[Launch, Any]) -> Replay:
        """A function of (allocations, numbers) that runs the program with as little Python as can be.

        If the program has a `While`, the function returns only when that has ended. Ctrl-C ends it within a
        second, and leaves the device working. The steps that follow may then still run, as if the flag of
        every `While` were clear.
        """

    @abstractmethod
    def synchronize(self) -> None: ...

    def __repr__(self) -> str:
        return self.name
