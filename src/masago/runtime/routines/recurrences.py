"""Makes scalar code of a loop that reads and writes its arrays one element at a time.

That is right if each array's versions follow one another in a line, and only the latest is ever read. Then
they can all be the one array, which the loop has to itself and changes in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from masago import ir
from masago.graph import Update
from masago.graph.routines import Callback, Compute, Item, Poke, is_array, kind_of
from masago.ir.dtypes import INT64
from masago.runtime.routines.code import contains, is_single_element, repeat, rewritten, within


def with_recurrences_in_place(body: ir.Block) -> ir.Block:
    return rewritten(body, _Finder())


def _is_large(value: ir.Value) -> bool:
    return is_array(value) and kind_of(value).size != 1


def _update(instr: ir.Instr) -> Update | None:
    """The operation, if it assigns to one element of a larger array."""
    operation = instr.operations[0] if isinstance(instr, Compute) else None
    return operation if type(operation) is Update and operation.region.size == 1 < operation.size else None


class _Finder(ir.Rewriter):
    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        computes = (
            [x for x in within([instr]) if isinstance(x, Compute)] if isinstance(instr, ir.Loop) else []
        )
        if (
            isinstance(instr, ir.Loop)
            and any(map(_update, computes))
            and all(_update(x) or is_single_element(x) for x in computes)
            and not contains([instr], Callback)
        ):
            with suppress(_Branches):
                block = ir.nested(lambda: _InPlace(self.values.items()).outermost(instr, args))
                ir.current().block.instrs += block.instrs
                return block.yields
        return super().rewrite(instr, args)


class _Branches(Exception):
    """An array's versions are not in a line."""


class _InPlace(ir.Rewriter):
    """All versions of an array become its root, which is a param of the outermost loop."""

    roots: list[ir.Value]
    latest: set[ir.Value]  # of the old code's values

    def outermost(self, loop: ir.Loop, args: list[ir.Value]) -> Sequence[ir.Value]:
        places = [k for k, x in enumerate(loop.args) if _is_large(x) and not isinstance(x, ir.Const)]
        self.roots, self.latest = [ir.Value(args[k].dtype) for k in places], set()
        roots = dict(zip(places, self.roots, strict=True))
        found = self.loop(loop, [roots.get(k, arg) for k, arg in enumerate(args)])
        made = ir.current().block.instrs.pop() if ir.current().block.instrs else None
        if not isinstance(made, ir.Loop):
            raise _Branches
        finals = {root: ir.Value(root.dtype) for root in self.roots}
        body = ir.Block(made.body.instrs, (*made.body.yields, *finals))
        starts, results = (*made.args, *(args[k] for k in places)), (*made.results, *finals.values())
        ir.add(ir.Loop(starts, results, (*made.params, *finals), made.head, body))
        return [finals.get(value, value) for value in found]

    def root(self, old: ir.Value) -> ir.Value | None:
        """Of a large array, which must be the latest version of one; None if it stands for no array."""
        if isinstance(old, ir.Const):
            return None
        if old not in self.latest:
            raise _Branches
        return self.values[old]

    def joined(
        self,
        results: Sequence[ir.Value],
        paths: Sequence[Sequence[ir.Value | None]],
        others: Sequence[ir.Value],
    ) -> list[ir.Value]:
        """The results, given the roots that each path has for the large ones, and the others' values."""
        roots, rest, found = zip(*paths, strict=True), iter(others), list[ir.Value]()
        for result in results:
            distinct = {x for x in next(roots) if x is not None} if _is_large(result) else {next(rest)}
            if len(distinct) != 1:
                raise _Branches
            found += distinct
        self.latest.update(filter(_is_large, results))
        return found

    def side(self, block: ir.Block, paths: list[list[ir.Value | None]]) -> list[ir.Value]:
        yields = self.inline(block)
        paths.append([self.root(old) for old in block.yields if _is_large(old)])
        return [value for value in yields if not _is_large(value)]

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if any(
            new in self.roots and old not in self.latest for old, new in zip(instr.args, args, strict=True)
        ):
            raise _Branches
        if isinstance(instr, ir.Loop):
            return self.loop(instr, args)
        if isinstance(instr, ir.If):
            return self.branch(instr, args[0])
        if isinstance(instr, ir.Apply) and _is_large(args[-1]):
            return self.joined(instr.results, [[self.root(x)] for x in instr.args[1:]], ())
        if not (update := _update(instr)):
            return super().rewrite(instr, args)
        root = self.root(instr.args[0])
        if root is None:
            raise _Branches
        (element,) = ir.add(Item((args[1],), (ir.Value(update.dtype),)))
        place = args[2] if update.moving else ir.const(0, INT64)
        ir.add(Poke((root, place + update.region.offset, element), ()))
        self.latest = {old for old in self.latest if self.values[old] is not root} | {instr.results[0]}
        return [root]

    def branch(self, instr: ir.If, condition: ir.Value) -> Sequence[ir.Value]:
        before, after, paths = self.latest, [], list[list[ir.Value | None]]()

        def side(block: ir.Block) -> list[ir.Value]:
            self.latest = set(before)
            yields = self.side(block, paths)
            after.append(self.latest)
            return yields

        others = ir.branch(condition, lambda: side(instr.then), lambda: side(instr.orelse))
        self.latest = before.intersection(*after)
        return self.joined(instr.results, paths, others)

    def loop(self, loop: ir.Loop, args: list[ir.Value]) -> Sequence[ir.Value]:
        large = {param: arg for param, arg in zip(loop.params, args, strict=True) if _is_large(param)}
        entry = [None if isinstance(arg, ir.Const) else arg for arg in large.values()]
        if any(root is not None and root not in self.roots for root in entry):
            raise _Branches
        paths, outside = [entry], {old for old in self.latest if self.values[old] not in entry}

        def step(*state: ir.Value) -> list[ir.Value]:
            self.values.update(zip([x for x in loop.params if x not in large], state, strict=True))
            self.values.update(large)
            self.latest = outside | {param for param, root in large.items() if root in self.roots}
            return self.side(loop.body, paths)

        others = repeat([arg for arg in args if not _is_large(arg)], step)
        if not outside <= self.latest:
            raise _Branches
        self.latest = outside
        return self.joined(loop.results, paths, others)
