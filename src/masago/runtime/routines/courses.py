"""The usual course of a loop's trip: the one that it takes at the branches that its numbers alone decide.

Such a course is one stretch of array work, and the loop can tell how many of the next trips will take it
before it computes any array.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from masago import ir
from masago.frontend.context import MOST_FORKS
from masago.graph.routines import Compute, is_array
from masago.ir.dtypes import BOOL, INT64
from masago.runtime.routines.code import assuming, is_false, is_scalar, rewritten, uses, within

_MOST_BRANCHES = 8
_RARE = 4  # the least modulus for which a given remainder is rare


class Course(NamedTuple):
    """Only the loops' params and bodies count. Each body's last yield is whether the course holds."""

    work: ir.Loop
    forecast: ir.Loop  # only the numbers that are known ahead; it yields its other params unchanged
    is_last_resort: bool  # whether the loop ends if a trip leaves the course


def _tainted(block: ir.Block, params: Collection[ir.Value]) -> set[ir.Value]:
    """The values that depend on the params, or on any array that the code computes."""
    tainted = set(params)
    for instr in block.instrs:
        if not is_scalar(instr) or not tainted.isdisjoint(uses(instr)):
            tainted.update(instr.results)
    return tainted


def _taking(body: ir.Block, condition: ir.Value, truth: bool) -> ir.Block:
    assumed, agrees = assuming(body, condition, truth)
    holds = ir.Apply((assumed.yields[-1], agrees), (ir.Value(BOOL),), "and")
    return rewritten(
        ir.Block([*assumed.instrs, holds], (*assumed.yields[:-1], *holds.results)), ir.Rewriter()
    )


def _usually(condition: ir.Value, definitions: dict[ir.Value, ir.Apply]) -> bool | None:
    """Numbers are seldom equal."""
    instr = definitions.get(condition)
    if instr is None:
        return None
    if instr.op in ("eq", "ne"):
        return instr.op == "ne"
    truths = [_usually(arg, definitions) for arg in instr.args] if instr.op in ("not", "and", "or") else []
    if instr.op == "not":
        return None if truths[0] is None else not truths[0]
    decisive = instr.op == "or"
    return decisive if decisive in truths else truths[0] if len(set(truths)) == 1 else None


def _alternates(condition: ir.Value, definitions: dict[ir.Value, ir.Apply]) -> bool:
    """Whether it tests a remainder that comes round within a few trips."""
    instr = definitions.get(condition)
    if instr is None:
        return False
    if instr.op in ("mod", "and") and isinstance(divisor := instr.args[1], ir.Const):
        return abs(divisor.value) + (instr.op == "and") < _RARE
    return instr.op in ("eq", "ne", "not", "cast") and any(_alternates(x, definitions) for x in instr.args)


def _weight(blocks: Sequence[ir.Block]) -> list[int]:
    return [sum(isinstance(instr, Compute | ir.Loop) for instr in block.walk()) for block in blocks]


class _Fork(Exception):
    """Neither side of a branch is rare, so each has a course."""


def _straightened(
    loop: ir.Loop, unknown: Collection[ir.Value], turns: Sequence[bool]
) -> tuple[ir.Block, bool, int]:
    """`turns` are the sides to take at the first forks. At later ones it guesses, or keeps the branch."""
    body, is_last_resort = ir.Block(loop.body.instrs, (*loop.body.yields, ir.const(True, BOOL))), True
    forks = 0
    for _ in range(_MOST_BRANCHES):
        tainted = _tainted(body, unknown)
        varying = {*loop.params, *(value for instr in body.instrs for value in instr.results)}
        definitions = {x.results[0]: x for x in body.instrs if isinstance(x, ir.Apply)}
        branches = (
            x
            for x in body.instrs
            if isinstance(x, ir.If | ir.Apply) and not is_scalar(x) and x.args[0] not in tainted
            if not _alternates(x.args[0], definitions) and (x.args[0] in varying or forks < MOST_FORKS)
        )
        if (branch := next(branches, None)) is None:
            break
        sides = {truth: _taking(body, branch.args[0], truth) for truth in (True, False)}
        ends = {truth: is_false(side.yields[0]) for truth, side in sides.items()}
        truth = ends[False] if ends[True] != ends[False] else _usually(branch.args[0], definitions)
        if truth is None and forks < MOST_FORKS:
            if forks == len(turns):
                raise _Fork
            truth, forks = turns[forks], forks + 1
        elif truth is None:
            then, orelse = _weight(branch.blocks) or (0, 0)
            truth = then < orelse
        body, is_last_resort = sides[truth], is_last_resort and ends[not truth]
    return body, is_last_resort, forks


class _Forecaster(ir.Rewriter):
    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        return () if isinstance(instr, ir.Check) else super().rewrite(instr, args)


def usual_courses(loop: ir.Loop, turns: tuple[bool, ...] = ()) -> list[Course]:
    """There are several if a branch may go either way for long: `if step >= warm_up`, or `if damping > 0`."""
    try:
        course = _course(loop, turns)
    except _Fork:
        return [course for turn in (False, True) for course in usual_courses(loop, (*turns, turn))]
    return [course] if course else []


def _course(loop: ir.Loop, turns: Sequence[bool]) -> Course | None:
    """None if the loop's test depends on its arrays, or if it has another loop on its way."""
    unknown = {param for param in loop.params if is_array(param)}
    while True:
        body, is_last_resort, forks = _straightened(loop, unknown, turns)
        tainted = _tainted(body, unknown)
        found = {param for param, value in zip(loop.params, body.yields, strict=False) if value in tainted}
        if found <= unknown:
            break
        unknown |= found
    if any(turns[forks:]):
        return None  # that branch has turned out to depend on the arrays, so its other side gave this course
    if loop.params[0] in unknown or any(isinstance(instr, ir.Loop) for instr in within(body.instrs)):
        return None
    known = [instr for instr in body.instrs if is_scalar(instr) and tainted.isdisjoint(uses(instr))]
    yields = [
        param if param in unknown else value for param, value in zip(loop.params, body.yields, strict=False)
    ]
    forecast = rewritten(ir.Block(known, (*yields, body.yields[-1])), _Forecaster())
    return Course(replace(loop, body=body), replace(loop, body=forecast), is_last_resort)


class Lookahead(ir.Rewriter):
    """Copies the forecasts of several trips. Of their tests of a counter against one bound, it keeps two."""

    def __init__(self, known: Iterable[tuple[ir.Value, ir.Value]]) -> None:
        super().__init__(known)
        self.sums: dict[ir.Value, tuple[ir.Value, int]] = {}  # of a value and a small literal
        self.tests: dict[ir.Value, tuple[str, Sequence[ir.Value]]] = {}

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if not isinstance(instr, ir.Apply):
            return super().rewrite(instr, args)
        if instr.op == "add" and args[0].dtype is INT64 and isinstance(args[1], ir.Const):
            base, offset = self.sums.get(args[0], (args[0], 0))
            if abs(offset := offset + int(args[1].value)) < 1 << 32:
                self.sums[total := base + offset] = base, offset
                return [total]
        (result,) = super().rewrite(instr, args)
        if result.dtype is BOOL and not isinstance(result, ir.Const) and result not in args:
            self.tests.setdefault(result, (instr.op, args))
        return [result]

    def all_of(self, conditions: Sequence[ir.Value]) -> ir.Value:
        pending, seen, found = list(conditions), set(), list[ir.Value]()
        bounded: dict[tuple[str, ir.Value | None, ir.Value], dict[int, tuple[ir.Value, ir.Value]]] = {}
        while pending:
            if (condition := pending.pop()) in seen:
                continue
            seen.add(condition)
            op, args = self.tests.get(condition, ("", ()))
            if op == "and":
                pending += args
            elif op in ("lt", "le") and args[0].dtype is INT64:
                value = args[0]
                base, offset = (
                    (None, int(value.value))
                    if isinstance(value, ir.Const)
                    else self.sums.get(value, (value, 0))
                )
                bounded.setdefault((op, base, args[1]), {})[offset] = value, condition
            else:
                found.append(condition)
        for series in bounded.values():
            (least, _), (most, test) = series[min(series)], series[max(series)]
            found += [test, least <= most] if len(series) > 1 else [test]  # unless the counter wraps
        return reduce(operator.and_, found)
