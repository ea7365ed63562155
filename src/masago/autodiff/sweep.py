"""Takes cotangents from the end of some code back to its start.

A value is active if it is a float that may depend on what is differentiated. Only those get cotangents. The
values of a branch or of a loop's trip are out of sight afterwards, so its code is run again on the way back.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self

from masago import ir
from masago.autodiff.derivatives import pulled
from masago.graph.routines import Alias, free_values, is_array, kind_of


def is_real(value: ir.Value) -> bool:
    """Whether it can have a cotangent."""
    if is_array(value):
        return kind_of(value).element.kind == "f" and kind_of(value).size > 0
    return value.dtype.kind == "f"


def step_of(loop: ir.Loop) -> ir.Block:
    """One trip, from the params to the next ones."""
    return ir.Block(loop.head.instrs + loop.body.instrs, loop.body.yields)


class Sweep(ABC):
    def __init__(self, active: set[ir.Value]) -> None:
        self.active = active
        self.cotangents: dict[ir.Value, Any] = {}

    @abstractmethod
    def fork(self) -> Self:
        """A sweep for a nested block, with no cotangents yet."""

    @abstractmethod
    def copier(self, known: Iterable[tuple[ir.Value, ir.Value]]) -> ir.Rewriter: ...

    @abstractmethod
    def pull_loop(self, loop: ir.Loop) -> None: ...

    def add(self, value: ir.Value, cotangent: Any) -> None:
        if value in self.active and cotangent is not None:
            old = self.cotangents.get(value)
            self.cotangents[value] = cotangent if old is None else old + cotangent

    def total(self, value: ir.Value) -> ir.Value:
        """The cotangent so far, as a value that a branch can yield."""
        found: ir.Value = self.cotangents.get(value, ir.const(0, value.dtype))
        return found

    def set_total(self, value: ir.Value, total: ir.Value) -> None:
        self.cotangents[value] = total

    def active_inputs(self, instr: ir.Instr) -> list[ir.Value]:
        return [value for value in free_values(ir.Block([instr])) if value in self.active]

    def replay(self, block: ir.Block, known: Iterable[tuple[ir.Value, ir.Value]] = ()) -> ir.Block:
        """Emits a copy of the code, and gives it. It shares no expression with the code around it."""
        with ir.Builder() as builder:
            copy = builder.finish(self.copier(known).inline(block))
        ir.current().block.instrs += copy.instrs
        self._mark(copy)
        return copy

    def _mark(self, block: ir.Block) -> None:
        for instr in block.instrs:
            if isinstance(instr, ir.If):
                for side in instr.blocks:
                    self._mark(side)
                    self._inherit(instr.results, side.yields)
            elif isinstance(instr, ir.Loop):
                self._inherit(instr.params, instr.args)
                self._mark(step_of(instr))
                while self._inherit(instr.params, instr.body.yields):
                    self._mark(step_of(instr))
                self._inherit(instr.results, instr.params)
            elif self.is_affected(instr):
                self.active.update(filter(is_real, instr.results))

    def _inherit(self, values: Sequence[ir.Value], sources: Sequence[ir.Value]) -> bool:
        """Whether any has become active."""
        count = len(self.active)
        self.active.update([x for x, source in zip(values, sources, strict=True) if source in self.active])
        return len(self.active) > count

    def is_affected(self, instr: ir.Instr) -> bool:
        return not self.active.isdisjoint(instr.args) and not (isinstance(instr, Alias) and instr.stops)

    def back_through(self, block: ir.Block, seeds: Sequence[Any]) -> None:
        """The block has been replayed, and the seeds are the cotangents of what it yields."""
        for value, seed in zip(block.yields, seeds, strict=True):
            self.add(value, seed)
        for instr in reversed(block.instrs):
            if any(result in self.cotangents for result in instr.results):
                self.pull(instr)

    def pull(self, instr: ir.Instr) -> None:
        """Hands the cotangents of the results on to what they came from."""
        if isinstance(instr, ir.If):
            self.pull_branch(instr)
        elif isinstance(instr, ir.Loop):
            self.pull_loop(instr)
        elif isinstance(instr, Alias):
            self.add(instr.args[0], self.cotangents[instr.results[0]])
        else:
            assert isinstance(instr, ir.Apply), instr
            cotangent, result = self.cotangents[instr.results[0]], self.cheapest(instr.results[0])
            for place, arg in enumerate(instr.args):
                if arg in self.active:
                    self.add(arg, pulled(instr, place, cotangent, result, self.active))

    def cheapest(self, result: ir.Value) -> ir.Value:
        """What stands for the result in its own derivative."""
        return result

    def pull_branch(self, instr: ir.If) -> None:
        seeds, inputs = [self.cotangents.get(x) for x in instr.results], self.active_inputs(instr)
        sides = [(self.fork(), ir.Block()) for _ in instr.blocks]
        for block, (sweep, backward) in zip(instr.blocks, sides, strict=True):
            sweep.cotangents |= {x: self.cotangents[x] for x in inputs if x in self.cotangents}
            with ir.current().inside(backward):
                sweep.back_through(sweep.replay(block), seeds)
                backward.yields = tuple(map(sweep.total, inputs))
        totals = self.join(instr.args[0], sides)
        for value, total in zip(inputs, totals, strict=True):
            if any(sweep.cotangents.get(value) is not self.cotangents.get(value) for sweep, _ in sides):
                self.set_total(value, total)

    def join(self, condition: ir.Value, sides: Sequence[tuple[Self, ir.Block]]) -> Sequence[ir.Value]:
        return ir.current().join(condition, sides[0][1], sides[1][1])
