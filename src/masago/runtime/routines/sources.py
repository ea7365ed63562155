"""Makes a map of an assignment to one element whose place is known only at run time, as `u[i, j] += w` is.

On its own it takes several launches, and parts the steps on either side. As a choice at every element it
fuses with them, so it is worth it in a loop that computes the whole array anyway.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from masago import ir
from masago.graph import Access, Excerpt, Map, Update, View, c_strides
from masago.graph.routines import Compute, Item, is_array, kind_of
from masago.ir.dtypes import INT32, INT64, LIMITS, carrier
from masago.runtime.routines.code import is_single_element, uses


def variants(loop: ir.Loop) -> list[ir.Loop]:
    """The loop, and if it has such assignments to an array about as large as its maps, the other form."""
    body = loop.body
    computes = [instr for instr in body.instrs if isinstance(instr, Compute)]
    largest = max((x.operations[0].size for x in computes if type(x.operations[0]) is Map), default=0)
    for instr in computes:
        update = instr.operations[0]
        if (
            type(update) is Update
            and update.moving
            and update.region.size == 1
            and largest <= 2 * update.size <= min(4 * largest, LIMITS[INT32][1])
        ):
            body = _with_choice(body, instr, update) or body
    return [loop] if body is loop.body else [loop, replace(loop, body=ir.prune(body))]


def _with_choice(body: ir.Block, instr: Compute, update: Update) -> ir.Block | None:
    """None if the new element depends on the old one through more than plain arithmetic."""
    place = body.instrs.index(instr)
    old, new, offset = instr.args
    element = ir.Value(update.dtype)
    index = [ir.Value(INT64) for _ in update.shape]
    with ir.Builder() as builder:
        rule = _Rule(old, offset, update.region.offset, element)
        for earlier in body.instrs[:place]:
            rule.follow(earlier)
        value = rule.value(new)
        if value is None:
            return None
        flat = sum(
            (ir.cast(x, INT32) * stride for x, stride in zip(index, c_strides(update.shape), strict=True)),
            ir.const(-update.region.offset, INT32),
        )
        chosen = ir.select(ir.emit("eq", flat, start := ir.Value(INT32)), value, element)
    code = ir.prune(builder.finish([chosen]))
    used = {value for x in code.walk() for value in x.args}
    arrays = {x: param for x, param in rule.params.items() if param in used and is_array(x)}
    numbers = {x: param for x, param in rule.params.items() if param in used and not is_array(x)}
    with ir.Builder() as builder:
        carried = [*(ir.cast(x, carrier(x.dtype)) for x in numbers), ir.cast(offset, INT32)]
    function = ir.Function("source", (element, *arrays.values(), *index, *numbers.values(), start), code)
    accesses = [View.whole(update.shape), *[View.whole(()).broadcast(update.shape)] * len(arrays)]
    choice = Map(
        update.shape, update.dtype, function, tuple(Access("element", x) for x in accesses), 0, indexed=True
    )
    made = [
        *builder.finish().instrs,
        Compute((old, *arrays, *carried), instr.results, (choice,), instr.origin),
    ]
    return ir.Block([*body.instrs[:place], *made, *body.instrs[place + 1 :]], body.yields)


class _Rule:
    """Emits the code that leads from the element that an update replaces to its new value."""

    def __init__(self, old: ir.Value, offset: ir.Value, first: int, element: ir.Value) -> None:
        self.old, self.offset, self.first, self.element = old, offset, first, element
        self.derived: dict[ir.Value, ir.Value | None] = {}  # None if it cannot be computed here
        self.params: dict[ir.Value, ir.Value] = {}  # for the other values, and arrays of one element

    def value(self, old: ir.Value) -> ir.Value | None:
        if old in self.derived:
            return self.derived[old]
        if is_array(old):
            return self.params.setdefault(old, ir.Value(kind_of(old).element))
        if isinstance(old, ir.Const):
            return old
        return ir.cast(self.params.setdefault(old, ir.Value(carrier(old.dtype))), old.dtype)

    def follow(self, instr: ir.Instr) -> None:
        operation = instr.operations[0] if isinstance(instr, Compute) else None
        if instr.args == (self.old, self.offset) and (
            operation.size == 1 and operation.accesses[0].view.offset == self.first
            if isinstance(operation, Excerpt)
            else isinstance(instr, Item) and not self.first
        ):
            self.derived[instr.results[0]] = self.element
        elif not self.derived.keys().isdisjoint(uses(instr)):
            self.derived.update(zip_longest(instr.results, self.emitted(instr) or ()))

    def emitted(self, instr: ir.Instr) -> Sequence[ir.Value] | None:
        if any(is_array(x) and kind_of(x).size != 1 for x in instr.args):
            return None
        args = [value for x in instr.args if (value := self.value(x)) is not None]
        if len(args) < len(instr.args):
            return None
        if isinstance(instr, Item):
            return args[:1]
        if _is_arithmetic(instr):
            return ir.Rewriter().rewrite(instr, args)
        if not isinstance(instr, Compute) or len(instr.results) > 1 or not is_single_element(instr):
            return None
        call = instr.operations[0]
        if type(call) is not Map or not all(map(_is_arithmetic, call.function.body.instrs)):
            return None
        inliner = ir.Rewriter(zip(call.function.params, args, strict=True))
        return [inliner.inline(call.function.body)[call.output]]


def _is_arithmetic(instr: ir.Instr) -> bool:
    """Whether it is harmless for any element."""
    return isinstance(instr, ir.Apply) and instr.op not in ("quot", "rem")
