"""Runs a program in parts, for what a back end cannot hand to its device in one piece."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from masago.device.program import Copy, Multiply, Program, Replay, Straight, When, While
from masago.device.protocol import Device
from masago.ir.dtypes import Number


def in_turn(parts: Sequence[Replay]) -> Replay:
    if len(parts) == 1:
        return parts[0]

    def replay(allocations: Sequence[Any], numbers: Sequence[Number]) -> None:
        for part in parts:
            part(allocations, numbers)

    return replay


def split_at_copies(program: Program) -> list[Program]:
    """Each part has only copies and library calls, or none."""
    return [list(steps) for _, steps in groupby(program, lambda step: isinstance(step, Copy | Multiply))]


def if_straight(program: Program) -> Straight | None:
    """The program, unless it has a loop or a branch."""
    steps = [step for step in program if not isinstance(step, While | When)]
    return steps if len(steps) == len(program) else None


def stepwise(program: Program, device: Device, record: Callable[[Straight], Replay]) -> Replay:
    """The host waits for each flag. `record` is given each run of the other steps."""
    parts: list[Replay] = []
    for _, group in groupby(program, lambda step: isinstance(step, While | When)):
        steps = list(group)
        if straight := if_straight(steps):
            parts.append(record(straight))
        parts += [_tester(step, device, record) for step in steps if isinstance(step, While | When)]
    return in_turn(parts)


def _tester(step: While | When, device: Device, record: Callable[[Straight], Replay]) -> Replay:
    body, word = stepwise(step.body, device, record), np.empty(1, np.uint32)

    def run(allocations: Sequence[Any], numbers: Sequence[Number]) -> None:
        while True:
            device.download(allocations[step.flag.place], step.flag.offset, word)
            if not word[0]:
                return
            body(allocations, numbers)
            if isinstance(step, When):
                return

    return run
