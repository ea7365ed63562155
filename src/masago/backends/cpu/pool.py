"""Spreads a launch's workgroups over native threads. The threads' own code is in pool.ll.

Each thread has a share of consecutive workgroups, so that launch after launch it meets the same data in
its own cache. It claims them a chunk at a time, and then claims what is left of the other shares. That
evens out uneven work, and means that nobody waits for a worker that has not been given a core. In a brief
launch, that would cost more than it saves: a share is one chunk, and only the caller takes another's.

The caller is one of the threads. It comes back to Python at intervals, with all workers at rest, so that
Python can act on Ctrl-C.
"""

from __future__ import annotations

import ctypes
import math
import os
import struct
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from masago.backends.cpu.access import shared_layout
from masago.backends.cpu.assembly import I32, Writer, constant
from masago.backends.cpu.compiler import CpuCompiler
from masago.backends.cpu.linker import Library
from masago.backends.cpu.memory import HostMemory
from masago.backends.cpu.printer import ENTRY
from masago.backends.cpu.processor import Processor
from masago.device import BinaryCache, Launch

# In the units of `Launch.work`. A core does some ten thousand of them in a microsecond.
_LEAST_WORK_FOR_A_THREAD = 1 << 17
_LEAST_WORK_IF_AWAKE = 1 << 15  # beside launches that keep the workers spinning
_MOST_WORK_IN_A_CHUNK = 1 << 20
_LEAST_CHUNKS_IN_A_SHARE = 16
_LEAST_WORK_TO_EVEN_OUT = 1 << 20  # in a share

_CURSOR_BYTES = 128  # a cache line to itself


def pool_source(processor: Processor) -> str:
    # Tells the core that it is in a spin loop.
    hint, args = (
        ("llvm.aarch64.hint", [constant(I32, 1)]) if processor.is_arm else ("llvm.x86.sse2.pause", [])
    )
    relax = Writer()
    relax.do(relax.call("void", hint, *args))
    written = "".join(
        Path(__file__).with_name(name).read_text() for name in ("pool.ll", "walk.ll", "blas.ll")
    )
    return written + relax.finish("internal void @relax() nounwind")


class Job(NamedTuple):
    fields: bytes  # as pool.ll reads them
    owners: tuple[object, ...]  # of the code and the memory that `fields` points to


class Pool:
    """`walk` runs a table of steps, whose launches are jobs."""

    def __init__(self, compiler: CpuCompiler, cache: BinaryCache) -> None:
        source = pool_source(compiler.processor)
        binary = cache(f"{compiler.fingerprint}\n{source}", lambda: compiler.compile(source))
        library = Library(binary)
        # With no argument types declared, ctypes passes bytes as pointers by its quickest path.
        self.walk = ctypes.CFUNCTYPE(ctypes.c_int)(library.address("walk"))
        self.threads = compiler.target.cores
        self._multiply = library.address("multiply")
        reset = partial(ctypes.CFUNCTYPE(None)(library.address("reset")), time.CLOCK_MONOTONIC, self.threads)
        library.keep_forever()  # workers run this code until the process ends
        reset()
        os.register_at_fork(after_in_child=reset)
        self._make_desks(2 * _CURSOR_BYTES)

    def wakes_workers(self, launch: Launch) -> bool:
        return math.prod(launch.groups) > 1 and launch.work >= 2 * _LEAST_WORK_FOR_A_THREAD

    def job(self, launch: Launch, library: Library, are_awake: bool) -> Job:
        scratch = shared_layout(launch.kernel)[1]
        if _CURSOR_BYTES + scratch > self._desk_bytes:
            # Cursors that were a power of two apart would all fall in one cache set.
            self._make_desks(_CURSOR_BYTES + (1 << (scratch - 1).bit_length()))
        groups, work = math.prod(launch.groups), max(launch.work, 1)
        least = _LEAST_WORK_IF_AWAKE if are_awake else _LEAST_WORK_FOR_A_THREAD
        threads = max(min(self.threads, groups, work // least), 1)
        share = -(-groups // threads)
        brief = work < threads * _LEAST_WORK_TO_EVEN_OUT and not launch.work_varies
        even = share if brief or threads == 1 else share // _LEAST_CHUNKS_IN_A_SHARE
        chunk = max(min(even, groups * _MOST_WORK_IN_A_CHUNK // work), 1)
        return self._job(library.address(ENTRY), launch.groups, threads, chunk, not brief, library)

    def product_job(self, tiles: tuple[int, int, int], threads: int) -> Job:
        return self._job(self._multiply, tiles, min(threads, math.prod(tiles)), 1, True)

    def _job(
        self, kernel: int, grid: tuple[int, int, int], threads: int, chunk: int, roam: bool, *owners: object
    ) -> Job:
        groups, memory = math.prod(grid), (kernel, self._desks.address, self._desk_bytes, _CURSOR_BYTES)
        fields = struct.pack("11Q", *memory, threads, groups, -(-groups // threads), chunk, *grid[:2], roam)
        return Job(fields, (*owners, self._desks))

    def _make_desks(self, nbytes: int) -> None:
        self._desks = HostMemory(self.threads * nbytes)
        self._desk_bytes = nbytes
