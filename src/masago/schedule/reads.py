"""Where each operation reads its operands, and what it costs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from masago import ir
from masago.graph import Call, Collective, Entry, Excerpt, Map, Operation, Reduce, Scatter, Update, View
from masago.ir.ranges import Ranges

EXPENSIVE = 100  # additions an element: about what a trip through memory and back costs
SLIVER = 1 / 16  # of a node's elements
# What a window read at offsets that vary is taken to be worth, in fixed reads.
_VARYING_READS = 16


class Read(NamedTuple):
    operand: int
    # Two reads with equal `step`s turn an index into the same index. None leaves it as it is.
    step: Hashable | None
    share: float = 1.0  # how many elements are read for each one that is computed
    table: bool = False


def reads(entry: Entry) -> Iterator[Read]:
    operation = entry.operation
    if isinstance(operation, Scatter):
        yield from (Read(operand, (operation, k)) for k, operand in enumerate(entry.operands))
    elif isinstance(operation, Update):
        old, new = entry.operands
        share = operation.region.size / operation.size
        yield Read(old, None, 1 - share)
        yield Read(new, ("inside", operation.region), share)
    elif isinstance(operation, Call):
        share = 2 if isinstance(operation, Collective) else 1  # a pass may have to count before another
        for operand, access in zip(entry.operands, operation.accesses, strict=True):
            if access.kind == "table" or isinstance(operation, Excerpt):
                yield Read(operand, access, table=True)
            elif access.kind == "element":
                yield Read(operand, None if access.view.is_whole else access.view, share)
    if isinstance(operation, Map):
        for place, offsets in operation.window_reads:
            operand, access = entry.operands[place], operation.accesses[place]
            if offsets is None:
                yield Read(operand, (operation, place), _VARYING_READS)
            elif any(offsets) or operation.origin or not access.view.is_whole:
                yield Read(operand, (access, operation.origin, offsets))
            else:
                yield Read(operand, None)


def may_overlap(steps: Collection[Hashable]) -> bool:
    """Whether reads of one operand are a stencil, and not of separate parts, as of packed weights."""
    spans = []
    for view in steps:
        if not isinstance(view, View):
            return len(steps) > 1
        reaches = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides, strict=True)]
        spans.append([view.offset + sum(side(x, 0) for x in reaches) for side in (min, max)])
    return any(last >= first for (_, last), (first, _) in pairwise(sorted(spans)))


def cost(operation: Operation) -> int:
    return operation.function.cost if isinstance(operation, Call) else 1


def is_expensive(operation: Operation) -> bool:
    return isinstance(operation, Reduce | Collective) or cost(operation) >= EXPENSIVE


def only_moves(operation: Operation) -> bool:
    """Whether it hands on one element as it is, like a pad, a roll or a copy."""
    return (
        isinstance(operation, Map)
        and len(operation.accesses) == 1
        and len(operation.window_reads) <= 1
        and all(isinstance(instr, ir.Read) for instr in operation.function.body.instrs)
    )


def reindexes(operation: Operation) -> bool:
    """Whether it makes the index of all that it reads more complicated to compute."""
    if not isinstance(operation, Call):
        return isinstance(operation, Update)
    return any(
        x.kind == "window" or (x.kind == "element" and x.view.is_transposed) for x in operation.accesses
    )


@lru_cache(maxsize=1024)
def may_fail(operation: Operation) -> bool:
    """Whether it has a check that its shapes and dtypes do not prove needless."""
    if not isinstance(operation, Call):
        return False
    instrs, first = list(operation.function.body.walk()), operation.element_count
    checks = [instr.args[0] for instr in instrs if isinstance(instr, ir.Check)]
    if not checks:
        return False
    known = {}
    for instr in instrs:
        if isinstance(instr, ir.Extent):
            extent = operation.accesses[first + instr.source].view.shape[instr.axis]
            known[instr.results[0]] = extent, extent
    if isinstance(operation, Map) and operation.indexed:
        starts = operation.origin or [0] * len(operation.shape)
        for index, start, extent in zip(
            operation.function.params[first:], starts, operation.shape, strict=False
        ):
            known[index] = start, start + extent - 1
    ranges = Ranges(operation.function.body, known)
    return any(ranges.of(ok) != (1, 1) for ok in checks)
