"""Buffers, and the pool that keeps a device's memory for the next array of about the same size."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import cache
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from masago.device import ALIGNMENT, Device
from masago.runtime.lock import lock
from masago.runtime.profiling import profiles, timed

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from masago.runtime.faults import Fault

_SPARE_BYTES = 64 << 20

# Each is told the bytes whenever a pool takes more from its device, which a steady loop never does.
growth_listeners: list[Callable[[int], None]] = []


def capacity_for(nbytes: int) -> int:
    """Sizes are rounded up by at most a sixteenth, so that arrays of nearly one size share blocks."""
    step = max(1 << max(nbytes.bit_length() - 5, 0), ALIGNMENT)
    return max(-(-nbytes // step), 1) * step


class Buffer:
    """Device memory, which goes back to its pool when the last reference does."""

    __slots__ = ("__del__", "allocation", "faults", "pool", "twin")

    # `Pool.take` makes them, just before a launch, where it is too hot to call a constructor.
    pool: Pool
    allocation: Any
    faults: tuple[Fault, ...]  # runs that its contents depend on, and that may have failed
    twin: Buffer | None  # the same contents on the last other device that read them
    # This may run in any thread at any time, so it does one atomic thing. It has no Python code, in which
    # Ctrl-C would be ignored and the memory lost.
    __del__: Callable[[], None]

    def read(self, offset: int, out: NDArray[Any]) -> NDArray[Any]:
        """Fills `out` from `offset` bytes in."""
        if out.size:
            with lock, timed("readback", self.pool.device):
                self.pool.device.download(self.allocation, offset, out)
        return out

    def moved(self, nbytes: int, device: Device) -> Buffer:
        copy = pool_of(device).filled(self.read(0, np.empty(nbytes, np.uint8)))
        copy.faults = self.faults
        return copy

    def on(self, pool: Pool, nbytes: int) -> Buffer:
        """Its contents on another device, where they stay for the next time."""
        if self.twin is None or self.twin.pool is not pool:
            self.twin = self.moved(nbytes, pool.device)
        return self.twin


class Pool:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._idle: dict[int, list[Any]] = {}  # by capacity
        self._held = 0
        self._most_in_use = 0

    @property
    def bytes_in_use(self) -> int:
        return self._held - sum(capacity * len(idle) for capacity, idle in self._idle.items())

    def take(self, capacity: int) -> Buffer:
        """The caller holds the lock."""
        idle = self._idle.get(capacity)
        if idle is None:
            idle = self._idle[capacity] = []
        allocation = idle.pop() if idle else self._allocate(capacity)
        buffer = Buffer()
        buffer.allocation = allocation
        buffer.__del__ = MethodType(idle.append, allocation)  # as `partial`, but quicker to make
        buffer.pool, buffer.faults, buffer.twin = self, (), None
        if profiles:
            for profile in profiles:
                profile.note_memory(self, capacity)
        return buffer

    def filled(self, data: NDArray[Any]) -> Buffer:
        """A new buffer with a copy of a C-contiguous array."""
        with lock:
            buffer = self.take(capacity_for(data.nbytes))
            if data.size:
                with timed("upload", self.device):
                    self.device.upload(buffer.allocation, data)
        return buffer

    def _allocate(self, capacity: int) -> Any:
        self._most_in_use = max(self._most_in_use, self.bytes_in_use + capacity)
        if self._held + capacity > 2 * self._most_in_use + _SPARE_BYTES:
            self.release_idle()
        try:
            allocation = self.device.allocate(capacity)
        except MemoryError:
            self._most_in_use = self.bytes_in_use
            gc.collect()
            self.release_idle()
            allocation = self.device.allocate(capacity)
        self._held += capacity
        for listener in growth_listeners:
            listener(capacity)
        return allocation

    def release_idle(self) -> None:
        for capacity, idle in self._idle.items():
            while idle:
                self._held -= capacity
                self.device.free(idle.pop())


pool_of = cache(Pool)
