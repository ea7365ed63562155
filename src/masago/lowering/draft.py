"""A kernel in the making: its arguments, its loads and its stores."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from masago import ir
from masago.device import Target
from masago.ir.dtypes import INT32, INT64, UINT32, DType
from masago.ir.nodes import Axis
from masago.ir.ranges import NARROW
from masago.ir.simplify import simplify
from masago.lowering.affine import Affine, Indexer
from masago.lowering.checks import Failure, Log, lower_checks
from masago.lowering.early_loads import with_early_loads

# Sizes and offsets up to this are literals. Larger ones are arguments, so a new size seldom compiles.
_LITERAL = 8


class Slot(NamedTuple):
    """What a kernel's buffer is: the body's entry that it reads or writes, or space of the stage's own."""

    role: str  # "entry", "scratch", "pack" or "faults"
    number: int


class Size(NamedTuple):
    """A scalar that is fixed in the plan. Equal sizes share an argument, unless their names differ."""

    value: int
    name: str = ""


class NodeNumber(NamedTuple):
    """A scalar that each run brings: one of the numbers of an entry of the body."""

    entry: int
    number: int


@dataclass(frozen=True, eq=False)
class Lowered:
    """A finished kernel, with where its arguments come from."""

    kernel: ir.Kernel
    groups: tuple[int, int, int]
    slots: tuple[Slot, ...]
    scalars: tuple[NodeNumber | Size, ...]
    log: Log | None  # if it has checks
    work: int

    @cached_property
    def text(self) -> str:
        return ir.show(self.kernel)


class Draft:
    def __init__(self, target: Target, fixes_sizes: bool = False) -> None:
        """With `fixes_sizes` all are literals: indices cost less, and each new size is compiled."""
        self.target, self.fixes_sizes = target, fixes_sizes
        self.indexer = Indexer(self.size, shares_rows=not fixes_sizes)
        self.memories: dict[Slot, ir.Memory] = {}
        self.failures: dict[ir.Site, Failure] = {}
        self.vector = 1  # how many neighbouring indices the code being made computes together
        self.is_brief = False  # whether its time is that of waiting for its loads
        # In a loop over a pipeline's steps, each trip has numbers of its own.
        self.node_number: Callable[[NodeNumber, DType], ir.Value] = self.argument
        self._scalars: dict[NodeNumber | Size, ir.Value] = {}

    def argument(self, source: NodeNumber | Size, dtype: DType) -> ir.Value:
        return self._scalars.setdefault(source, ir.Value(dtype))

    def scalar(self, source: NodeNumber | Size, dtype: DType) -> ir.Value:
        return (
            self.node_number(source, dtype)
            if isinstance(source, NodeNumber)
            else self.argument(source, dtype)
        )

    def size(self, n: int) -> ir.Value:
        """An int64 whose value may prove things about the code."""
        if abs(n) <= _LITERAL or self.fixes_sizes:
            return ir.const(n, INT64)
        return ir.assume(ir.cast(self.scalar(Size(n), INT32 if abs(n) <= NARROW else INT64), INT64), n, n)

    def limit(self, n: int, name: str) -> ir.Value:
        """A bound of the grid, as an int64 of which the code knows only the width."""
        if self.fixes_sizes:
            return ir.const(n, INT64)
        if n > NARROW // 2:
            return ir.assume(self.scalar(Size(n, name), INT64), 0, n)
        return ir.assume(ir.cast(self.scalar(Size(n, name), INT32), INT64), 0, NARROW // 2)

    def memory(self, slot: Slot, dtype: DType) -> ir.Memory:
        return self.memories.setdefault(slot, ir.Memory(dtype))

    def _width(self, dtype: DType, index: Affine) -> int:
        """How many elements around `index` one aligned access can move."""
        width = max(min(self.vector, self.target.vector_bytes // dtype.itemsize), 1)
        factors = [abs(factor) for _, factor in index.terms]
        while any(factor % width for factor in factors):
            width //= 2
        return width if factors and min(factors) <= 2 * self.vector else 1

    def load(self, memory: ir.Memory, index: Affine) -> ir.Value:
        width = self._width(memory.dtype, index)
        lane = index.constant % width
        start = index + -lane

        def fetch() -> tuple[ir.Value, ...]:
            results = tuple(ir.Value(memory.dtype) for _ in range(width))
            return ir.add(ir.Load((self.indexer.emit(start),), results, memory))

        key: Hashable = (memory, start, width)
        return ir.current().remember(key, fetch)[lane]

    def store(self, memory: ir.Memory, values: dict[Affine, ir.Value]) -> None:
        left = dict(values)
        for index in values:
            if index in left:
                run = [index + lane for lane in range(self._width(memory.dtype, index))]
                if index.constant % len(run) or not all(place in left for place in run):
                    run = [index]
                ir.add(ir.Store((self.indexer.emit(index), *map(left.pop, run)), (), memory))

    def finish(
        self, workgroup: int, groups: Sequence[int], work: int, fill: Callable[[Sequence[ir.Value]], object]
    ) -> Lowered:
        """Makes the kernel, whose code `fill` emits given the workgroup's (x, y, z) in a grid of `groups`."""
        with ir.Builder() as builder:
            grid = self._fit_grid(groups, fill)
        kernel = simplify(ir.Kernel((), (), workgroup, builder.finish()), self.target.lockstep)
        kernel = with_early_loads(kernel) if self.is_brief else kernel
        faults = ir.Memory(UINT32)
        kernel, log = lower_checks(kernel, self.failures, faults)

        # The arguments go in order of use, so that they do not depend on which sizes were asked for in vain.
        instrs = list(kernel.body.walk())
        slots = {memory: slot for slot, memory in self.memories.items()} | {faults: Slot("faults", 0)}
        memories = (x.memory for x in instrs if isinstance(x, ir.Load | ir.Store | ir.Atomic))
        buffers = dict.fromkeys(memory for memory in memories if memory.shared_length is None)
        sources = {value: source for source, value in self._scalars.items()}
        used = [x for instr in instrs for x in (*instr.args, *(y for b in instr.blocks for y in b.yields))]
        scalars = dict.fromkeys(value for value in used if value in sources)
        resident = self.is_brief * (1 + (math.prod(groups) > self.target.cores))
        return Lowered(
            ir.Kernel(tuple(buffers), tuple(scalars), workgroup, kernel.body, resident),
            grid,
            tuple(slots[memory] for memory in buffers),
            tuple(sources[value] for value in scalars),
            log,
            work,
        )

    def _fit_grid(
        self, groups: Sequence[int], fill: Callable[[Sequence[ir.Value]], object]
    ) -> tuple[int, int, int]:
        """A grid with more groups on an axis than the target allows is numbered through and folded."""
        x, y, z = groups
        limits = self.target.max_groups
        if all(count <= limit for count, limit in zip(groups, limits, strict=True)):
            fill([thread_index("x", x), thread_index("y", y), thread_index("z", z)])
            return x, y, z
        total = x * y * z
        height = -(-total // limits[0])
        width = -(-total // height)
        number = thread_index("y", height) * self.size(width) + thread_index("x", width)

        def unfolded() -> None:
            flat = self.indexer.variable(number, 0, total - 1)
            fill([self.indexer.bounded(index) for index in self.indexer.coordinates(flat, (z, y, x))[::-1]])

        ir.branch(number < self.size(total), unfolded)
        return width, height, 1


def thread_index(which: Axis, count: int) -> ir.Value:
    """An int64 in [0, count)."""
    (index,) = ir.add(ir.ThreadIndex((), (ir.Value(INT32),), which))
    return ir.assume(ir.cast(index, INT64), 0, count - 1)
