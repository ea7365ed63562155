"""Starts at the top of a kernel the loads that would follow a barrier or a shuffle, as compilers do not.

A brief kernel spends most of its time waiting for memory. This way it waits once, and not after each barrier.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from masago import ir

_MOST_VALUES = 24  # each holds a register until it is used

_Conditions: TypeAlias = tuple[tuple[ir.Value, bool], ...]  # of the branches around an instruction


def with_early_loads(kernel: ir.Kernel) -> ir.Kernel:
    mover = _Mover(kernel)
    with ir.Builder() as builder:
        for conditions, loads in mover.late.items():
            values = iter(mover.under(conditions, loads))
            mover.loaded |= {load: [next(values) for _ in load.results] for load in loads}
        mover.inline(kernel.body)
    return replace(kernel, body=ir.prune(builder.finish()))


class _Mover(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self.written = kernel.written
        self.recipes: dict[ir.Value, ir.Instr] = {}  # of the values that need only arguments and indices
        self.computed: set[ir.Value] = set()  # all the others
        self.late: dict[_Conditions, list[ir.Load]] = defaultdict(list)
        self.loaded: dict[ir.Instr, Sequence[ir.Value]] = {}
        self.room, self.past_barrier = _MOST_VALUES, False
        self.survey(kernel.body, ())

    def survey(self, block: ir.Block, conditions: _Conditions) -> None:
        for instr in block.instrs:
            is_known = self.computed.isdisjoint(instr.args)
            if is_known and isinstance(instr, ir.Apply | ir.ThreadIndex):
                self.recipes[instr.results[0]] = instr
                continue
            self.computed.update(instr.results)
            if is_known and isinstance(instr, ir.If):
                before = self.past_barrier
                for side, truth in ((instr.then, True), (instr.orelse, False)):
                    self.past_barrier = before
                    self.survey(side, (*conditions, (instr.args[0], truth)))
            elif is_known and isinstance(instr, ir.Load) and self.is_late(instr):
                self.late[conditions].append(instr)
                self.room -= len(instr.results)
            self.past_barrier |= any(isinstance(x, ir.Barrier | ir.Shuffle) for x in ir.Block([instr]).walk())

    def is_late(self, load: ir.Load) -> bool:
        is_constant = load.memory.shared_length is None and load.memory not in self.written
        return self.past_barrier and is_constant and len(load.results) <= self.room

    def again(self, value: ir.Value) -> ir.Value:
        if not (instr := self.recipes.get(value)):
            return value
        return ir.current().remember(instr, lambda: self.rewrite(instr, [*map(self.again, instr.args)])[0])

    def under(self, conditions: _Conditions, loads: Sequence[ir.Load]) -> Sequence[ir.Value]:
        """What the loads give where the conditions hold, and zeros elsewhere."""
        if not conditions:
            return [x for load in loads for x in self.rewrite(load, [self.again(load.args[0])])]
        (condition, truth), zeros = (
            conditions[0],
            [ir.const(0, x.dtype) for load in loads for x in load.results],
        )
        holds = self.again(condition) if truth else ~self.again(condition)
        return ir.branch(holds, partial(self.under, conditions[1:], loads), lambda: zeros)

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        return self.loaded.get(instr) or super().rewrite(instr, args)
