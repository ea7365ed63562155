"""A plan as a device runs it: plain data, the same for every back end."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from masago.device.gemm import Gemm
from masago.ir import Kernel, Loop
from masago.ir.dtypes import Number


class Work(NamedTuple):
    additions: int
    bounded: bool = True  # else a loop may take any number of trips, and `additions` is a guess


@dataclass(eq=False, repr=False)
class Launch:
    """Runs a kernel. Each run of a program brings a list of allocations and a list of numbers."""

    kernel: Kernel  # for its arguments and its workgroup; the code is what `Device.load` gave
    groups: tuple[int, int, int]  # none is 0
    buffers: tuple[int, ...]  # for each of the kernel's buffers, its place among the allocations
    scalars: tuple[int, ...]  # for each of the kernel's scalars, its place among the numbers
    work: int  # roughly, in additions over the whole grid

    @cached_property
    def work_varies(self) -> bool:
        """Whether it has loops of the user's, whose trips `work` only guesses."""
        return any(isinstance(instr, Loop) and not instr.rolled for instr in self.kernel.body.walk())

    def most_work(self, numbers: Sequence[Number]) -> Work:
        """An upper estimate of the work, for a run with these numbers."""
        if not self.work_varies:
            return Work(self.work)
        bits = tuple([int(numbers[place]).bit_length() for place in self._integers])
        if bits not in self._estimates:
            from masago.device.work import most_work  # few devices ask, and it brings the range analysis

            threads = math.prod(self.groups) * self.kernel.workgroup
            each, bounded = most_work(self.kernel, bits)
            self._estimates[bits] = Work(max(self.work, threads * each), bounded)
        return self._estimates[bits]

    @cached_property
    def _integers(self) -> list[int]:
        return [
            place for place, x in zip(self.scalars, self.kernel.scalars, strict=True) if x.dtype.kind != "f"
        ]

    @cached_property
    def _estimates(self) -> dict[tuple[int, ...], Work]:
        return {}


@dataclass(eq=False, repr=False)
class Copy:
    """Copies `nbytes` from one allocation to another."""

    source: int
    destination: int
    nbytes: int
    source_offset: int = 0
    destination_offset: int = 0


@dataclass(eq=False, repr=False)
class Multiply:
    """Calls the device's BLAS, with one of its target's `blas_dtypes`."""

    gemm: Gemm
    buffers: tuple[int, ...]  # the places of the left operand, the right one and the result


@dataclass(eq=False, repr=False)
class Flag:
    """A uint32 that kernels write: number `word` of the allocation at `place`. It is set unless it is 0."""

    place: int
    word: int

    @property
    def offset(self) -> int:
        return 4 * self.word


@dataclass(eq=False, repr=False)
class While:
    """Runs `body` for as long as the flag is set, which is tested before each trip. It holds no `Copy`."""

    flag: Flag
    body: Program


@dataclass(eq=False, repr=False)
class When:
    """Runs `body` once if the flag is set. It holds no `Copy`."""

    flag: Flag
    body: Program


Step: TypeAlias = Launch | Copy | Multiply | While | When
Program: TypeAlias = Sequence[Step]
Straight: TypeAlias = Sequence[Launch | Copy | Multiply]

_FORMATS = {"i4": "i", "u4": "I", "f4": "f", "i8": "q", "u8": "Q", "f8": "d"}


def walk(program: Program) -> Iterator[Step]:
    """Every step, nested ones too."""
    for step in program:
        yield step
        if isinstance(step, While | When):
            yield from walk(step.body)


def scalar_layout(kernel: Kernel) -> struct.Struct:
    """The kernel's scalars as a C struct."""
    return struct.Struct("@" + "".join(_FORMATS[f"{x.dtype.kind}{x.dtype.itemsize}"] for x in kernel.scalars))


def argument_layout(kernel: Kernel) -> struct.Struct:
    """The kernel's arguments as a C struct: a 64-bit address for each buffer, then the scalars."""
    return struct.Struct("@" + "Q" * len(kernel.buffers) + scalar_layout(kernel).format[1:])


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """The quickest function that takes the items at `places` from a list."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


Replay: TypeAlias = Callable[[Sequence[Any], Sequence[Number]], None]
