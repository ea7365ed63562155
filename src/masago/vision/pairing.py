"""Sources at different rates, paired by time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from masago.vision.sources import Sample, Source

Timed = Iterable[tuple[float, Any]]


def pair(lead: Timed, *others: Timed, tolerance: float = 1.0) -> Iterator[tuple[Any, ...]]:
    """`(time, array, other, ...)` for each sample of `lead`, with the nearest in time from each of `others`.

    One that has nothing within `tolerance` seconds gives None. A live one is never waited for.
    """
    if not tolerance >= 0:
        raise ValueError(f"the tolerance is 0 or more seconds, not {tolerance}")
    followers = [_Follower(source, number) for number, source in enumerate(others, 2)]
    return (
        (time, data, *(follower.nearest(time, tolerance) for follower in followers))
        for time, data in _in_order(lead, 1)
    )


def _in_order(source: Timed, number: int) -> Iterator[Sample]:
    last = -math.inf
    for sample in source:
        if not isinstance(sample, tuple | list) or len(sample) != 2:
            raise TypeError(f"source {number} must give (time, array), not {type(sample).__name__}")
        time = float(sample[0])
        if not time >= last:
            raise ValueError(f"the times of source {number} must not go back, but {time} follows {last}")
        last = time
        yield Sample(time, sample[1])


class _Follower:
    """Holds the samples on either side of the last time asked for."""

    def __init__(self, source: Timed, number: int) -> None:
        self._samples = _in_order(source, number)
        self._ready = source.ready if isinstance(source, Source) and source.live else lambda: True
        self._held: list[Sample] = []

    def nearest(self, time: float, tolerance: float) -> Any:
        while (not self._held or self._held[-1].time < time) and self._ready():
            if self._held and isinstance(self._held[-1].data, np.ndarray):
                # A driver may fill the same buffer again.
                self._held[-1] = Sample(self._held[-1].time, self._held[-1].data.copy())
            if (sample := next(self._samples, None)) is None:
                break
            self._held = [*self._held[-1:], sample]
        best = min(self._held, key=lambda sample: abs(sample.time - time), default=None)
        return best.data if best and abs(best.time - time) <= tolerance else None
