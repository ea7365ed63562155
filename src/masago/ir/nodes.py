"""Typed, structured SSA: the one IR of element functions and of kernels.

A value is defined once, and is visible in the rest of its block and in the blocks nested there. There
are no jumps: `If` and `Loop` own blocks, and a block hands values back by yielding them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from masago.errors import Position
from masago.ir.dtypes import DType, Number
from masago.ir.ops import OPS
from masago.ir.values import Value

# What a loop of unknown length is taken to cost, in trips.
_ASSUMED_TRIPS = 64


@dataclass(eq=False, repr=False)
class Block:
    """Instructions in order, and the values that they hand back."""

    instrs: list[Instr] = field(default_factory=list)
    yields: tuple[Value, ...] = ()

    def walk(self) -> Iterator[Instr]:
        """Every instruction, nested ones included."""
        for instr in self.instrs:
            yield instr
            for block in instr.blocks:
                yield from block.walk()

    def cost(self) -> int:
        """Roughly the work of one run, in additions."""
        total = 0
        for instr in self.instrs:
            inner = sum(block.cost() for block in instr.blocks)
            if isinstance(instr, Apply):
                total += OPS[instr.op].cost
            else:
                total += 1 + inner * (_ASSUMED_TRIPS if isinstance(instr, Loop) else 1)
        return total


@dataclass(eq=False, repr=False)
class Instr:
    """It uses its `args`, and defines its `results`."""

    args: tuple[Value, ...]
    results: tuple[Value, ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


@dataclass(eq=False, repr=False)
class Apply(Instr):
    """An operation of `ops.OPS`."""

    op: str


@dataclass(eq=False, repr=False)
class If(Instr):
    """args: (condition,). The results are what the block that ran yields."""

    then: Block
    orelse: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.then, self.orelse)


@dataclass(eq=False, repr=False)
class Loop(Instr):
    """A while loop. `params` start as `args`; the results are the `params` when the test fails.

    `head` yields the test. `body`, which sees the values of `head`, yields the next `params`.
    """

    params: tuple[Value, ...]
    head: Block
    body: Block
    rolled: bool = False  # unrolling it would only cost compile time

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.head, self.body)


# What follows is gone before a back end sees a kernel.


class Effect(Instr):
    """Something that is done although nothing uses its results."""


@dataclass(eq=False, repr=False)
class Assume(Instr):
    """Gives back its integer argument, with the promise that low <= it <= high."""

    low: int
    high: int


@dataclass(eq=False, repr=False)
class Site:
    """A place where user code can raise. `error` makes the exception from a check's details."""

    error: Callable[[Sequence[Number]], BaseException]
    position: Position | None


@dataclass(eq=False, repr=False)
class Check(Instr):
    """args: (ok, *details). Unless ok, the element fails with the site's exception.

    Only an element's first failure counts. The code after it still runs, so it must be safe for any
    values, but every loop ends at its next test.
    """

    site: Site


@dataclass(eq=False, repr=False)
class Read(Instr):
    """One element of a function's `source`, with one int64 argument for each axis.

    For a window they are offsets within its reach. For a table they are indices within its extents
    (0 on an empty axis, where the read gives 0).
    """

    source: int


@dataclass(eq=False, repr=False)
class Extent(Instr):
    """The length of an axis of a function's `source`, as an int64."""

    source: int
    axis: int


@dataclass(eq=False, repr=False)
class Function:
    """Scalar code: its results are what `body` yields."""

    name: str
    params: tuple[Value, ...]
    body: Block

    @cached_property
    def cost(self) -> int:
        return self.body.cost()

    @cached_property
    def has_loop(self) -> bool:
        return any(isinstance(instr, Loop) for instr in self.body.walk())

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        return tuple(value.dtype for value in self.body.yields)


# What follows exists only in kernels.

Axis: TypeAlias = Literal["local", "x", "y", "z"]
AtomicOp: TypeAlias = Literal["add", "max", "and", "or"]


@dataclass(eq=False, repr=False)
class Memory:
    """A flat array: a kernel's argument, or with `shared_length` one that each workgroup has to itself.

    A bool takes a byte, 0 or 1. Two arguments overlap only if the kernel writes to neither.
    """

    dtype: DType
    shared_length: int | None = None
    # The argument whose bytes this shows as elements of another dtype, on a target that lacks the argument's.
    base: Memory | None = None

    @property
    def argument(self) -> Memory:
        return self.base or self


@dataclass(eq=False, repr=False)
class Load(Instr):
    """args: (index,), an int32 or int64. Several results are consecutive elements, aligned to their count.

    On a GPU, an argument's narrow elements may also move as the uint32 words that hold them.
    """

    memory: Memory


class SafeLoad(Load):
    """One whose index is in range even for the threads that skip it, so that lanes need no mask."""


@dataclass(eq=False, repr=False)
class Store(Instr):
    """args: (index, *values). The values are as the results of a `Load`."""

    memory: Memory


@dataclass(eq=False, repr=False)
class Prefetch(Effect):
    """args: (index,), the same in all threads, and perhaps out of range. Only for a target in lockstep."""

    memory: Memory


@dataclass(eq=False, repr=False)
class Atomic(Instr):
    """args: (index, value), on uint32 memory. The result is the element as it was before."""

    memory: Memory
    op: AtomicOp


@dataclass(eq=False, repr=False)
class ThreadIndex(Instr):
    """An int32: the thread's place in its workgroup ("local"), or the workgroup's on an axis of the grid."""

    which: Axis


class Barrier(Instr):
    """Every thread of the workgroup arrives, and then sees what the others stored in shared memory."""


@dataclass(eq=False, repr=False)
class Shuffle(Instr):
    """The argument as the thread `distance` places higher in the subgroup has it; past either end, any value.

    A subgroup is a run of consecutive threads of a workgroup. All of them must arrive. A distance of whole
    subgroups reaches across the workgroup, all of which must then arrive.
    """

    distance: int


class All(Instr):
    """Whether the argument is true in every thread of the subgroup. All of them must arrive."""


@dataclass(eq=False, repr=False)
class Kernel:
    """Code that every thread of a grid of workgroups runs.

    Its arguments are `buffers`, then `scalars`, which are 32- or 64-bit. `workgroup` is a power of two.
    """

    buffers: tuple[Memory, ...]
    scalars: tuple[Value, ...]
    workgroup: int
    body: Block
    # If not 0, no more workgroups need share a core. It is brief, and all its loads are worth a register.
    resident: int = 0

    @cached_property
    def shared(self) -> tuple[Memory, ...]:
        used = (instr.memory for instr in self.body.walk() if isinstance(instr, Load | Store | Atomic))
        return tuple(dict.fromkeys(memory for memory in used if memory.shared_length is not None))

    @cached_property
    def written(self) -> frozenset[Memory]:
        return frozenset(x.memory.argument for x in self.body.walk() if isinstance(x, Store | Atomic))
