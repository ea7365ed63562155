"""Moves work out of loops if every trip would repeat it, and into them if it is cheaper than a load."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from masago import ir
from masago.graph import Call, Collective, Map, Operation, Reduce
from masago.graph.routines import Compute, is_array
from masago.runtime.routines.code import has_offset, is_scalar, is_total, rewritten, uses, within
from masago.schedule.reads import cost

_CHEAP = 16  # additions an element, that cost less than loading their result


def hoisted(block: ir.Block) -> ir.Block:
    instrs: list[ir.Instr] = []
    for instr in block.instrs:
        if isinstance(instr, ir.If):
            instr = replace(instr, then=hoisted(instr.then), orelse=hoisted(instr.orelse))
        elif isinstance(instr, ir.Loop):
            body = hoisted(instr.body)
            lifted = _worth_lifting(list(_invariants(body, set(instr.params))))
            instrs += lifted
            instr = replace(instr, body=_without(body, set(lifted)))
        instrs.append(instr)
    return ir.Block(instrs, block.yields)


def _is_harmless(instr: ir.Instr) -> bool:
    """Whether it may run although its branch is not taken, or its loop makes no trip."""
    if isinstance(instr, Compute):
        return is_total(instr) and not has_offset(instr.operations[0])
    return all(
        isinstance(x, ir.If) or (isinstance(x, ir.Apply) and x.op not in ("quot", "rem"))
        for x in within([instr])
    )


def _invariants(block: ir.Block, varying: set[ir.Value]) -> Iterator[ir.Instr]:
    for instr in block.instrs:
        if _is_harmless(instr) and varying.isdisjoint(uses(instr)):
            yield instr
            continue
        varying.update(instr.results)
        for side in instr.blocks if isinstance(instr, ir.If) else ():
            yield from _invariants(side, varying)


def _worth_lifting(invariants: list[ir.Instr]) -> list[ir.Instr]:
    """Costly arrays, and all numbers: outside the loops the host computes those, even in float64."""
    work: dict[ir.Value, int] = {}  # of the arrays that are cheaper to compute in each trip
    wanted: set[ir.Value] = set()
    for instr in invariants:
        own = _CHEAP + 1
        if isinstance(instr, Compute) and not isinstance(instr.operations[0], Reduce | Collective):
            own = cost(instr.operations[0]) + sum(work.get(x, 0) for x in set(instr.operands))
        if own > _CHEAP:
            wanted.update(instr.results)
        else:
            work |= dict.fromkeys(instr.results, own)
    for instr in reversed(invariants):
        if not wanted.isdisjoint(instr.results):
            wanted.update(uses(instr))
    return [instr for instr in invariants if not wanted.isdisjoint(instr.results)]


def _without(block: ir.Block, lifted: set[ir.Instr]) -> ir.Block:
    kept = [
        replace(x, then=_without(x.then, lifted), orelse=_without(x.orelse, lifted))
        if isinstance(x, ir.If)
        else x
        for x in block.instrs
        if x not in lifted
    ]
    return ir.Block(kept, block.yields)


def rematerialised(body: ir.Block) -> ir.Block:
    """An array that is cheap to make from nothing, such as zeros or a mask, is made where it is read."""
    return rewritten(body, _Rematerialiser())


def _fuses(operation: Operation, operand: int) -> bool:
    if has_offset(operation):
        return operand > 0
    return not isinstance(operation, Call) or operation.accesses[operand].kind != "table"


class _Rematerialiser(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.recipes: dict[ir.Value, tuple[Compute, int]] = {}  # with their costs
        self.here: dict[ir.Value, ir.Value] = {}  # the copies made since the last branch or loop

    def inline(self, block: ir.Block) -> list[ir.Value]:
        self.here = {}
        return super().inline(block)

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if not isinstance(instr, Compute):
            here, results = self.here, super().rewrite(instr, args)
            self.here = here if is_scalar(instr) else {}
            return results
        operation = instr.operations[0]
        local = [self.local(x) if is_array(x) and _fuses(operation, k) else x for k, x in enumerate(args)]
        made = replace(instr, args=tuple(local), results=tuple(ir.Value(x.dtype) for x in instr.results))
        sources = [self.recipes.get(x) if _fuses(operation, k) else None for k, x in enumerate(made.operands)]
        if isinstance(operation, Map) and is_total(made) and all(sources):
            additions = 1 + cost(operation) + sum(source[1] for source in sources if source)
            if additions <= _CHEAP:
                self.recipes |= dict.fromkeys(made.results, (made, additions))
                self.here |= {result: result for result in made.results}
        return ir.add(made)

    def local(self, array: ir.Value) -> ir.Value:
        if array in self.recipes and array not in self.here:
            recipe, _ = self.recipes[array]
            self.here.update(zip(recipe.results, self.rewrite(recipe, list(recipe.args)), strict=True))
        return self.here.get(array, array)
