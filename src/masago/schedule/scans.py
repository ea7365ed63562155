"""Shares the lines of a scan out among threads.

The elements form a box of (outer, length, inner), and a line runs along its middle axis. A long line is cut
into chunks. A team takes one chunk of `width` neighbouring lines, with `lanes` threads along each. A team is
never more than a subgroup, so it needs no barrier.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from masago.device import Target
from masago.schedule.reads import EXPENSIVE
from masago.schedule.tiling import Traits, ceil_div, gpu_threads, power_above, power_below

_BUSY_THREADS = 384  # on a GPU's core: with so many, whole lines beat a second reading of the input
_FULL_THREADS = 4096
_BRIEF_ROUNDS = 4  # take no longer than the further passes would
_CHUNK_ROUNDS = 8
_WATCHED_ROUNDS = 256
_CPU_CHUNK = 1 << 13  # elements, for one workgroup
_CPU_ALONE = 1 << 16  # elements that one core scans sooner than several would in two passes


@dataclass(frozen=True)
class Sweep:
    extents: tuple[int, int, int]
    width: int
    lanes: int
    teams: int  # in a workgroup
    vector: int  # consecutive elements of a thread in a step
    steps: int  # in a round, which makes all its loads first
    rounds: int = 1  # in a chunk
    turns: int = 1  # the chunks that a team takes, one after another

    @property
    def workgroup(self) -> int:
        return self.width * self.lanes * self.teams

    @property
    def stretch(self) -> int:
        """How much of a line one round covers."""
        return self.lanes * self.vector * self.steps

    @property
    def chunks(self) -> int:
        """In a line."""
        return ceil_div(self.extents[1], self.stretch * self.rounds)

    @property
    def strips(self) -> int:
        """How many teams lie side by side."""
        return ceil_div(self.extents[2], self.width)


def sweep_for(extents: tuple[int, int, int], traits: Traits, target: Target) -> Sweep:
    return (_on_cpu if target.lockstep else _on_gpu)(extents, traits, target)


def _on_cpu(extents: tuple[int, int, int], traits: Traits, target: Target) -> Sweep:
    outer, length, inner = extents
    lanes = 2 * target.subgroup if inner == 1 and length >= 4 * target.subgroup else 1
    sweep = Sweep(extents, min(power_above(inner), 8 * target.subgroup), lanes, 1, 1, 1)
    rounds, across = ceil_div(length, lanes), min(inner, sweep.width)
    if outer * sweep.strips < 2 * target.cores and math.prod(extents) > _CPU_ALONE:
        rounds = min(rounds, _CPU_CHUNK // (lanes * sweep.width))
    return replace(sweep, rounds=rounds, turns=max(_CPU_CHUNK // (rounds * lanes * across), 1))


def _on_gpu(extents: tuple[int, int, int], traits: Traits, target: Target) -> Sweep:
    outer, length, inner = extents
    in_flight = 1 if traits.loops else power_below(min(2 * EXPENSIVE // traits.cost, 16))  # elements
    if (
        not target.shuffles
    ):  # each exchange is then a barrier, and more of them would only take long to compile
        in_flight = min(in_flight, 4 if inner == 1 or inner >= target.subgroup else 1)
    vector = 1
    if inner == 1:
        vector = min(target.vector_bytes // traits.itemsizes[1], 4, in_flight, power_below(length))
        vector = vector if outer == 1 else math.gcd(vector, length)
    width = min(power_above(inner), target.subgroup)
    lanes = min(target.subgroup // width, power_above(ceil_div(length, vector)))
    steps = min(in_flight // vector, 8, ceil_div(length, lanes * vector))
    sweep = Sweep(extents, width, lanes, gpu_threads(target) // (width * lanes), vector, steps)
    rounds, threads = sweep.chunks, outer * sweep.strips * width * lanes
    longest = (_BRIEF_ROUNDS if traits.loops else _WATCHED_ROUNDS) if target.watchdog else rounds
    if rounds > longest or (rounds > _BRIEF_ROUNDS and threads < target.cores * _BUSY_THREADS):
        rounds = min(rounds * threads // (target.cores * _FULL_THREADS), _CHUNK_ROUNDS, longest)
        rounds = max(rounds, ceil_div(_CHUNK_ROUNDS, sweep.stretch))
    return replace(sweep, rounds=rounds)
