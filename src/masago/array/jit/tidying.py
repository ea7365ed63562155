"""Takes out of a routine what only the evaluator's way of joining paths has put there."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from masago import ir
from masago.graph.routines import Alias, Compute, is_array


def tidy(body: ir.Block, keeps_aliases: bool = False) -> ir.Block:
    with ir.Builder() as builder:
        yields = _Tidier(keeps_aliases).inline(ir.prune(body))
    return ir.prune(builder.finish(yields))


class _Tidier(ir.Rewriter):
    """Has a loop carry each array once, and nothing that it leaves as it is.

    The evaluator carries the arrays of each way out on their own, but most are the next iteration's too.
    """

    def __init__(self, keeps_aliases: bool) -> None:
        super().__init__()
        self._keeps_aliases = keeps_aliases

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if isinstance(instr, Alias) and not self._keeps_aliases:
            return args
        if isinstance(instr, Compute):  # `grad` copies code, and the copies have the very same operations
            copy = partial(super().rewrite, instr, args)
            return ir.current().remember((id(instr.operations), *args), copy)
        if not isinstance(instr, ir.Loop):
            return super().rewrite(instr, args)
        yields, unset = instr.body.yields, [is_array(arg) and isinstance(arg, ir.Const) for arg in args]
        first: dict[ir.Value, int] = {}
        for place in sorted(range(len(args)), key=unset.__getitem__):
            first.setdefault(yields[place], place)
        twins = [first[value] if unset[place] else place for place, value in enumerate(yields)]

        def needed(carried: Sequence[ir.Value]) -> list[ir.Value]:
            return [args[k] if yields[k] is instr.params[k] else carried[k] for k in twins]

        def test(*params: ir.Value) -> ir.Value:
            self.values.update(zip(instr.params, needed(params), strict=True))
            return self.inline(instr.head)[0]

        # A loop that surely runs ends with whatever constants its body yields.
        probe = ir.Rewriter([*self.values.items(), *zip(instr.params, args, strict=True)])
        (entered,) = ir.nested(lambda: probe.inline(instr.head)).yields
        results = needed(ir.loop(args, test, lambda *_: self.inline(instr.body), instr.rolled))
        if not (isinstance(entered, ir.Const) and entered.value):
            return results
        return [x if isinstance(x, ir.Const) else result for x, result in zip(yields, results, strict=True)]
