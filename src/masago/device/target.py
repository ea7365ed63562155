"""All that the scheduler and the lowering may know about a device."""

from __future__ import annotations

from typing import NamedTuple

from masago.ir.dtypes import ALL, DType


class Target(NamedTuple):
    name: str  # the instruction set, such as "sm_90" or "cortex-a76"
    # A workgroup is one SIMD vector on one core: it is its own subgroup, whatever its size, and code is
    # fastest where all of its threads take the same path and touch consecutive elements.
    lockstep: bool
    cores: int  # CPU cores, or a GPU's multiprocessors
    subgroup: int  # threads that can shuffle; in lockstep, the 32-bit lanes of one register
    max_workgroup: int
    max_groups: tuple[int, int, int]
    max_buffers: int  # for one kernel
    max_scalars: int  # for one kernel
    vector_bytes: int  # the widest `Load` or `Store` of several elements; 0 where there is none
    true_fma: bool  # whether `muladd` rounds once
    # The operations beyond the primitives that the back end prints itself, within 4 ulp.
    native: frozenset[tuple[str, DType]] = frozenset()
    dtypes: frozenset[DType] = frozenset(ALL)  # those that it has values of; all but float64 can be emulated
    narrow_storage: bool = True  # whether it loads and stores single 8- and 16-bit elements
    shuffles: bool = True  # whether it has `Shuffle` and `All`
    # Whether `div` and `sqrt` round correctly and comparisons are sure to see NaN. Else the first two are
    # only within a few ulp, for ordinary operands, and denormals may be flushed.
    strict_floats: bool = True
    # What rounds correctly even so: `div` of two variables, `sqrt`, or `pack_half` and its inverse.
    # A float64 `div` is trusted only for ordinary operands. Any target lists its float16 arithmetic here,
    # and the maths functions whose own float32 version is within 1 ulp for every float16.
    exact: frozenset[tuple[str, DType]] = frozenset()
    blas_dtypes: frozenset[DType] = frozenset()  # those for which the device takes a `Multiply`
    carries_bools: bool = True  # whether a loop's state may include them
    watchdog: bool = False  # whether a workgroup that runs for long may get the device reset
    max_shared_bytes: int = 48 << 10  # for one workgroup
    max_buffer_bytes: int = 1 << 62
    # For the cost model: rough, and of the whole device.
    bytes_per_second: float = 1e11
    additions_per_second: float = 1e12
    cache_bytes: int = 1 << 20
    registers: int = 64  # 32-bit words that a thread can have while its core is still kept busy
    launch_seconds: float = 2e-6  # from the end of one kernel of a recorded program to the start of the next
