"""`mg.profile()`: where the time and the memory go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter
from typing import TYPE_CHECKING, Any

from masago.device import Copy, Device, Launch, Multiply, Replay, Straight
from masago.errors import Position
from masago.graph import Origin
from masago.ir.dtypes import Number

if TYPE_CHECKING:
    from masago.runtime.memory import Pool

PHASES = ("compile", "upload", "compute", "readback")
_MOST_LINES = 4  # shown for one kernel


def position(origin: Origin) -> Position:
    code, offset = origin
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return Position(code.co_filename, line or code.co_firstlineno)


def describe_lines(origins: Iterable[Origin]) -> str:
    places = list(dict.fromkeys(str(position(origin)) for origin in dict.fromkeys(origins)))
    more = f" and {len(places) - _MOST_LINES} more lines" if len(places) > _MOST_LINES else ""
    return ", ".join(places[:_MOST_LINES]) + more


class Profile:
    """What ran, in any thread, while its block did.

    `launches` counts kernels and BLAS calls, `compiles` those that no cache had, and `peak_bytes` the most
    device memory in use beyond what was when the block first needed some. `seconds` has each phase's time.
    """

    def __init__(self) -> None:
        self.launches = 0
        self.compiles = 0
        self.peak_bytes = 0
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._kernel_seconds: dict[str, float] = {}
        self._kernel_launches: Counter[str] = Counter()
        self._baselines: dict[Pool, int] = {}

    def note_memory(self, pool: Pool, taken: int) -> None:
        self._baselines.setdefault(pool, pool.bytes_in_use - taken)
        grown = sum(pool.bytes_in_use - baseline for pool, baseline in self._baselines.items())
        self.peak_bytes = max(self.peak_bytes, grown)

    def note_time(self, phase: str, seconds: float, kernel: str | None) -> None:
        self.seconds[phase] += seconds
        if kernel is not None:
            self.launches += 1
            self._kernel_launches[kernel] += 1
            self._kernel_seconds[kernel] = self._kernel_seconds.get(kernel, 0) + seconds

    def __repr__(self) -> str:
        lines = [f"{self.launches} launches, {self.compiles} compiles, peak memory {self.peak_bytes:,} bytes"]
        for phase, seconds in self.seconds.items():
            lines.append(f"{phase:<9}{seconds * 1e3:10.3f} ms")
            if phase == "compute":
                for kernel, spent in sorted(self._kernel_seconds.items(), key=lambda item: -item[1]):
                    lines.append(f"{spent * 1e3:19.3f} ms  {self._kernel_launches[kernel]} x {kernel}")
        return "\n".join(lines)


profiles: list[Profile] = []


@contextmanager
def profile() -> Iterator[Profile]:
    """Measures the work in the block. Each kernel is then waited for, so small ones run slower."""
    profiles.append(started := Profile())
    try:
        yield started
    finally:
        profiles.remove(started)


@contextmanager
def _timing(phase: str, device: Device, kernel: str | None) -> Iterator[None]:
    device.synchronize()
    start = perf_counter()
    yield
    device.synchronize()
    seconds = perf_counter() - start
    for each in profiles:
        each.note_time(phase, seconds, kernel)


_UNTIMED = nullcontext()


def timed(phase: str, device: Device, kernel: str | None = None) -> AbstractContextManager[None]:
    return _timing(phase, device, kernel) if profiles else _UNTIMED


def record_timed(
    program: Straight, loaded: Mapping[Launch, Any], labels: Mapping[Launch | Multiply, str], device: Device
) -> Replay:
    """Like `Device.record`, but each step is waited for, and noted in the profiles."""
    steps = [
        (
            device.record([x], loaded),
            None if isinstance(x, Copy) else labels[x] + " (BLAS)" * isinstance(x, Multiply),
        )
        for x in program
    ]

    def replay(allocations: Sequence[Any], numbers: Sequence[Number]) -> None:
        for step, label in steps:
            with timed("compute", device, label):
                step(allocations, numbers)

    return replay
