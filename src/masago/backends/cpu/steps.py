"""A program as a table that walk.ll runs, so that no Python runs between its steps.

A run packs the arguments of all steps into one block. Steps with the same arguments share them.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Mapping, Sequence
from itertools import count

from masago.backends.cpu.linker import Library
from masago.backends.cpu.pool import Job, Pool
from masago.device import Copy, Launch, Multiply, Program, Replay, When, argument_layout, picker
from masago.ir.dtypes import Number

_END, _LAUNCH, _COPY, _TEST = range(4)
_STEP = struct.Struct("5Q")
_START = 2  # the bookmark of the first step


class _Table:
    def __init__(self, loaded: Mapping[Launch, Library], pool: Pool) -> None:
        self._loaded, self._pool = loaded, pool
        self.steps: list[bytes] = []
        self.owners: list[object] = []  # of all that the steps point to
        self.letters = "@"
        self.buffers: list[int] = []
        self.scalars: list[int] = []
        self.constants: list[Number] = []  # they follow a run's numbers, in reverse
        self.is_buffer: list[bool] = []  # for each field of the block
        self._block_bytes = 0
        self._offsets: dict[tuple[object, ...], int] = {}

    def add(self, program: Program) -> None:
        are_awake = any(isinstance(step, Launch) and self._pool.wakes_workers(step) for step in program)
        for step in program:
            if isinstance(step, Launch):
                at = self._arguments(argument_layout(step.kernel).format[1:], step.buffers, step.scalars)
                self._add_job(self._pool.job(step, self._loaded[step], are_awake), at)
            elif isinstance(step, Multiply):
                self._add_product(step)
            elif isinstance(step, Copy):
                at = self._arguments("QQ", (step.destination, step.source))
                offsets = step.destination_offset, step.source_offset
                self.steps.append(_STEP.pack(_COPY, at, *offsets, step.nbytes))
            else:
                # A loop is tested before its body, and again after it.
                head = len(self.steps)
                self.steps.append(b"")
                self.add(step.body)
                tests = [head] if isinstance(step, When) else [head, len(self.steps)]
                self.steps += [b""] * (len(tests) - 1)
                at = self._arguments("Q", (step.flag.place,))
                for place in tests:
                    self.steps[place] = _STEP.pack(_TEST, at, step.flag.offset, head + 2, len(self.steps) + 1)

    def _add_job(self, job: Job, arguments: int) -> None:
        fields = ctypes.create_string_buffer(job.fields)
        self.owners += job, fields
        self.steps.append(_STEP.pack(_LAUNCH, arguments, ctypes.addressof(fields), 0, 0))

    def _add_product(self, step: Multiply) -> None:
        from masago.backends.cpu import blas  # few programs need it

        threads = min(self._pool.threads, blas.MOST_THREADS)
        for tiles, letters, numbers in blas.sweeps(step.gemm, threads):
            places = tuple(~(len(self.constants) + k) for k in range(len(numbers)))
            self.constants += numbers
            self._add_job(
                self._pool.product_job(tiles, threads), self._arguments(letters, step.buffers, places)
            )

    def _arguments(self, letters: str, buffers: tuple[int, ...], scalars: tuple[int, ...] = ()) -> int:
        """Where they start in the block."""
        key = letters, buffers, scalars
        if key not in self._offsets:
            self._offsets[key] = self._block_bytes
            padded = letters + "0Q"
            self._block_bytes += struct.calcsize(padded)
            self.letters += padded
            self.buffers += buffers
            self.scalars += scalars
            self.is_buffer += [True] * len(buffers) + [False] * len(scalars)
        return self._offsets[key]


def record(program: Program, loaded: Mapping[Launch, Library], pool: Pool) -> Replay:
    table = _Table(loaded, pool)
    table.add(program)
    table.steps.append(_STEP.pack(_END, 0, 0, 0, 0))
    steps, walk, pack = b"".join(table.steps), pool.walk, struct.Struct(table.letters).pack
    buffers, scalars = picker(table.buffers), picker(table.scalars)
    # The fields of the block, as places in a list of all the buffers and then all the scalars.
    next_buffer, next_scalar = count(), count(len(table.buffers))
    order = [next(next_buffer if is_buffer else next_scalar) for is_buffer in table.is_buffer]
    reorder = None if order == sorted(order) else picker(order)

    def replay(allocations: Sequence[int], numbers: Sequence[Number], _owners: object = table.owners) -> None:
        fields = (*buffers(allocations), *scalars(numbers))
        block = pack(*(reorder(fields) if reorder else fields))
        bookmark = _START
        while bookmark:
            bookmark = walk(steps, block, bookmark)

    if constants := table.constants[::-1]:
        return lambda allocations, numbers: replay(allocations, [*numbers, *constants])
    return replay
