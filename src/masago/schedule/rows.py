"""Makes one kernel of reductions, small products and maps that each stay within the rows of the one before.

Such are a softmax, a normalisation, and the last layers of a network with their gradients. The rows are cut
into equal blocks. A workgroup takes its block through every step, with what lies between in shared memory.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from masago.device import Target
from masago.graph import Call, Excerpt, Reduce, View, c_strides, is_input
from masago.schedule.combining import Combiner
from masago.schedule.costs import moving_seconds, plain_seconds
from masago.schedule.reads import cost, may_fail
from masago.schedule.stages import Body, Stage
from masago.schedule.tiling import SERIAL_TERMS, ceil_div, gpu_threads, power_above, power_below

IN_FLIGHT = 8  # the loads of an operand that a thread waits for at once

_MOST_TURNS = 8
_LOOK_AHEAD = 24  # kernels
_RESIDENT = 6  # workgroups on a core, whose waits overlap
_WAIT = 0.15  # of a launch's time: for a round of loads, or for a barrier
_LOAD_COST = 6  # additions, for one that is not part of a vector


class Turn(NamedTuple):
    """How a workgroup does its share of one step."""

    results: int
    terms: int  # of each result
    team: int  # neighbouring threads that share a result

    @staticmethod
    def of(body: Body, blocks: int, target: Target) -> Turn:
        first, threads = body.graph[(body.reductions or body.outputs)[0]].operation, gpu_threads(target)
        results = first.size // blocks
        terms = math.prod(first.source_shape) // first.size if isinstance(first, Reduce) else 1
        # Beyond a subgroup, a team's total takes barriers.
        spare = min(power_below(max(threads // results, 1)), target.subgroup, power_above(terms))
        return Turn(results, terms, min(max(spare, power_above(ceil_div(terms, 2 * IN_FLIGHT))), threads))


def can_take_turns(body: Body) -> bool:
    operations = [entry.operation for entry in body.graph]
    return not (
        body.in_place
        or body.is_combined
        or body.gemm
        or body.collective
        or any(isinstance(x, Reduce) and x.identity is None for x in operations)
        or any(isinstance(x, Call) and x.function.has_loop for x in operations)
    )


def halvings(count: int) -> list[int]:
    """The numbers of blocks worth trying, where any that divides `count` would do."""
    return [count >> k for k in range((count & -count).bit_length())]


def turn_seconds(body: Body, blocks: int, target: Target) -> float:
    """Without a launch. Infinite where sums would be too long to be accurate."""
    results, terms, team = Turn.of(body, blocks, target)
    if terms > team * SERIAL_TERMS or blocks > target.max_groups[0]:
        return math.inf
    operations = [entry.operation for entry in body.graph]
    inputs = [x.nbytes for x in operations if is_input(x)]
    first = operations[(body.reductions or body.outputs)[0]]
    # Where a team's loads are far apart, each brings a whole sector.
    strided = isinstance(first, Reduce) and len(first.source_shape) - 1 not in first.axes
    loads = min(len(inputs), 2) * _LOAD_COST * (min(team, 8) if strided else 1)
    work = results * terms * (sum(map(cost, operations)) + loads) * ceil_div(blocks, target.cores)
    rounds = ceil_div(results * team, gpu_threads(target)) * ceil_div(terms, team) / IN_FLIGHT
    waits = (1 + math.ceil(rounds) + (team > target.subgroup)) * ceil_div(blocks, _RESIDENT * target.cores)
    computing = work * target.cores / target.additions_per_second + waits * _WAIT * target.launch_seconds
    return max(computing, moving_seconds(sum(inputs), target))


def rows_seconds(body: Body, target: Target) -> float:
    return 2 * target.launch_seconds + sum(turn_seconds(x.body, body.blocks, target) for x in body.turns)


def shared_bytes(body: Body) -> int:
    """For what the turns hand on. A narrow element may take a whole word."""
    read = {place for turn in body.turns for place in turn.inputs}
    kept = (body.graph[place].operation for turn in body.turns for place in turn.outputs if place in read)
    return sum(x.size // body.blocks * max(x.dtype.itemsize, 4) for x in kept)


def _rows_of(view: View) -> int:
    """The most equal parts that a view can be cut into, so that each shows only that part of the base."""
    if view.is_whole:
        return view.size
    for rank in reversed(range(1, len(view.shape) + 1)):
        rows = math.prod(view.shape[:rank])
        length = view.base_size // rows
        leading = zip(view.shape, view.strides, c_strides(view.shape[:rank]), strict=False)
        spans = [(n - 1) * stride for n, stride in zip(view.shape[rank:], view.strides[rank:], strict=True)]
        if (
            rows * length == view.base_size
            and all(n == 1 or stride == dense * length for n, stride, dense in leading)
            and view.offset + sum(max(span, 0) for span in spans) < length
        ):
            return rows
    return 1


def _most_blocks(stage: Stage, made: Collection[int]) -> int:
    """Any number of blocks that divides it lets the stage read only its own block of what was `made`.

    It is 0 if the stage reads that other than element by element.
    """
    body = stage.body
    most = body.graph[(body.reductions or body.outputs)[0]].operation.size
    derived = {local for local, place in enumerate(stage.places) if place in made}
    for local, (operation, operands, *_) in enumerate(body.graph):
        if isinstance(operation, Reduce):
            leading = operation.source_shape[: min(operation.axes, default=None)]
            most = math.gcd(most, math.prod(leading))
        if derived.isdisjoint(operands):
            continue
        if not isinstance(operation, Call) or isinstance(operation, Excerpt):
            return 0
        derived.add(local)
        for operand, access in zip(operands, operation.accesses, strict=True):
            if operand in derived:
                if access.kind != "element":
                    return 0
                most = math.gcd(most, _rows_of(access.view))
    return most


class Rows(Combiner):
    def choose(self, stages: Sequence[Stage]) -> tuple[list[Stage], Stage] | None:
        first, stages = stages[0], stages[:_LOOK_AHEAD]
        if not (first.body.reductions and self._is_welcome(first)):
            return None
        readers = [x for x in stages if self._is_welcome(x) and not set(first.outputs).isdisjoint(x.inputs)]
        most = {
            math.gcd(_most_blocks(first, ()), n) for x in readers if (n := _most_blocks(x, first.outputs))
        }
        counts = {count for n in most for count in halvings(n)}
        runs = [run for blocks in sorted(counts) if (run := self._run(stages, blocks))]
        return max(runs, key=lambda run: run[0])[1:] if runs else None

    def _is_welcome(self, stage: Stage) -> bool:
        return can_take_turns(stage.body) and not self.feeds_scalar_code(stage)

    def _run(self, stages: Sequence[Stage], blocks: int) -> tuple[float, list[Stage], Stage] | None:
        """The seconds saved, the turns, and their kernel."""
        turns: list[Stage] = []
        made: set[int] = set()
        waiting: set[int] = set()
        saved, failing, best = -2 * self.target.launch_seconds, 0, None
        for stage in stages:
            follows = not turns or (waiting.isdisjoint(stage.inputs) and not made.isdisjoint(stage.inputs))
            most = _most_blocks(stage, made) if follows and self._is_welcome(stage) else 0
            gain = -1.0
            if most and most % blocks == 0:
                gain = plain_seconds(stage.body, self.target) - turn_seconds(stage.body, blocks, self.target)
            if gain <= 0:
                if not turns:
                    break
                waiting.update(stage.outputs)
                continue
            turns.append(stage)
            made.update(stage.outputs)
            saved += gain
            # Of the failures in one kernel, the first element's is reported and not the first step's.
            failing += any(may_fail(entry.operation) for entry in stage.body.graph)
            whole = self.combined(turns, "turns")
            whole = whole._replace(body=whole.body._replace(blocks=blocks))
            if (
                len(turns) > _MOST_TURNS
                or failing > 1
                or shared_bytes(whole.body) > self.target.max_shared_bytes // 2
            ):
                break
            if len(turns) > 1 and saved > 0 and self.fits(whole) and self.shares_risks(whole):
                best = saved, list(turns), whole
        return best
