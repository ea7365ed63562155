"""Arranges a program into submissions: where its barriers go, and where it is cut short of a watchdog."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

from masago.device import Copy, Launch, Multiply, Straight, Work

Triple: TypeAlias = tuple[int, int, int]

SLICE_SECONDS = 0.05  # a tenth of the shortest watchdog's patience
_GROWTH = 64  # of one slice over the last
_PIECES = 8  # the most submissions in a slice


class Dispatch(NamedTuple):
    """A box of a launch's workgroups."""

    launch: Launch
    base: Triple
    groups: Triple


class Barrier:
    """All earlier commands finish, and later ones see what they wrote."""


Command: TypeAlias = Dispatch | Copy | Barrier


class Paced(NamedTuple):
    """A launch that may take long. It runs in slices of workgroups, each sized by the time of the last.

    The clock says nothing of later elements, so a slice is also cut into submissions of at most `most`.
    """

    launch: Launch
    first: int
    least: int
    most: int

    def run(self, submit: Callable[[int, int], None], seconds_taken: Callable[[], float]) -> None:
        """`submit` takes a range of workgroups. `seconds_taken` waits; the last slice is left running."""
        done, size, total = 0, self.first, prod(self.launch.groups)
        while True:
            end = min(done + size, total)
            for start in range(done, end, self.most):
                submit(start, min(start + self.most, end))
            done = end
            if done == total:
                return
            growth = SLICE_SECONDS / max(seconds_taken(), SLICE_SECONDS / _GROWTH)
            size = max(min(int(size * growth), _PIECES * self.most), self.least)


def _accesses(step: Launch | Copy) -> tuple[Sequence[int], Sequence[int]]:
    """The places of the allocations that a step uses, and of those among them that it writes."""
    if isinstance(step, Copy):
        return (step.source, step.destination), (step.destination,)
    kernel = step.kernel
    pairs = zip(kernel.buffers, step.buffers, strict=True)
    return step.buffers, [place for memory, place in pairs if memory in kernel.written]


def barriers_before(program: Straight, allocations: Sequence[Hashable]) -> list[bool]:
    """For each step, whether it depends on one since the last barrier."""
    used: set[Hashable] = set()
    written: set[Hashable] = set()
    needed = []
    for step in program:
        assert not isinstance(step, Multiply)
        uses, writes = ({allocations[place] for place in places} for places in _accesses(step))
        needed.append(bool(uses & written or writes & used))
        if needed[-1]:
            used, written = set(), set()
        used |= uses
        written |= writes
    return needed


def boxes(launch: Launch, start: int, stop: int) -> Iterator[Dispatch]:
    """Covers a range of the grid's workgroups, which are numbered along x first."""
    x, y, _ = launch.groups
    while start < stop:
        (k, j), i, left = divmod(start // x, y), start % x, stop - start
        width = min(x - i, left)
        height = min(y - j, left // x) if width == x else 1
        depth = left // (x * y) if (width, height) == (x, y) else 1
        yield Dispatch(launch, (i, j, k), (width, height, depth))
        start += width * height * depth


def arrange(
    program: Straight, allocations: Sequence[Hashable], works: Mapping[Launch, Work], budget: int, cores: int
) -> list[list[Command] | Paced]:
    """The program's parts. Each list is a submission, which is taken to start with a barrier.

    A submission has at most `budget` additions, unless a workgroup for each core already has more:
    those run side by side, so fewer would take no less time.
    """
    parts: list[list[Command] | Paced] = []
    spent = 0
    for step, waits in zip(program, barriers_before(program, allocations), strict=True):
        assert not isinstance(step, Multiply)
        command: Command
        if isinstance(step, Copy):
            command, cost = step, step.nbytes
        else:
            (cost, bounded), groups = works[step], prod(step.groups)
            command = Dispatch(step, (0, 0, 0), step.groups)
            most = max(groups * budget // max(cost, 1), cores)
            first = most if bounded else cores
            if first < groups:
                parts.append(Paced(step, first, cores, most))
                continue
        if not parts or isinstance(parts[-1], Paced) or spent + cost > budget:
            parts.append([command])
            spent = cost
        else:
            parts[-1] += [Barrier(), command] if waits else [command]
            spent += cost
    return parts
