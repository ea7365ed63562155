"""Finds the steps of a pipeline that repeat, so that a kernel can loop over one copy of their code.

A GPU fetches long straight code more slowly than it runs it, and the compiler's time grows with it too.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from masago.schedule.pipelines import Pipeline, Step
from masago.schedule.terms import Field


class Repeat(NamedTuple):
    """So many rounds of `period` steps, from the step `first` on."""

    first: int
    period: int
    rounds: int
    successors: dict[int, int]  # for a place of one round, that of the next
    carried: list[Field]  # what the first round reads, and later ones read in another version

    @property
    def end(self) -> int:
        return self.first + self.period * self.rounds

    def place_in(self, place: int, rounds: int) -> int:
        """The place that stands for one of the first round, so many rounds later."""
        for _ in range(rounds):
            place = self.successors[place]
        return place

    @property
    def following(self) -> list[Field]:
        """What takes the place of each carried field in the second round."""
        return [field._replace(place=self.successors[field.place]) for field in self.carried]

    @property
    def left(self) -> list[Field]:
        """The same, after the last round."""
        return [x._replace(place=self.place_in(x.place, self.rounds - 1)) for x in self.following]


@lru_cache(maxsize=16)
def longest_repeat(pipeline: Pipeline, together: int, earliest: int) -> Repeat | None:
    """A round is `together` of the shortest that repeat, and starts no earlier than given."""
    steps, found = pipeline.steps, []
    for period in range(1, len(steps) // 2 + 1):
        for first in range(earliest, min(earliest + 2 * period, len(steps) - 2 * period * together) + 1):
            counts = range((len(steps) - first) // (period * together), 1, -1)
            repeats = (_repeat(pipeline, first, period * together, count) for count in counts[:3])
            found.append(next(filter(None, repeats), None))
        if any(found):
            return max(filter(None, found), key=lambda repeat: repeat.rounds)
    return None


def _successors(earlier: Sequence[Step], later: Sequence[Step]) -> dict[int, int] | None:
    """None unless the later steps do just what the earlier ones do."""
    found: dict[int, int] = {}
    for a, b in zip(earlier, later, strict=False):
        if a.body != b.body or any(a.places[x] != b.places[x] for x in a.formulas.far):
            return None
        if any(found.setdefault(x, y) != y for x, y in zip(a.places, b.places, strict=True)):
            return None
    return found


def _repeat(pipeline: Pipeline, first: int, period: int, count: int) -> Repeat | None:
    steps, end = pipeline.steps, first + period * count
    successors = _successors(steps[first : end - period], steps[first + period : end])
    if successors is None:
        return None
    own = steps[first : first + period]
    made = [field for step in own for field in step.fields]
    read = dict.fromkeys(field for step in own for field, _ in pipeline.reads(step) if field not in made)
    carried = [field for field in read if successors[field.place] != field.place]
    repeat = Repeat(first, period, count, successors, carried)
    if not {*made, *read}.issuperset(repeat.following):
        return None
    wanted = {*pipeline.outputs, *(field for step in steps[end:] for field, _ in pipeline.reads(step))}
    lost = {field for step in steps[first:end] for field in step.fields}.difference(repeat.left)
    return None if wanted & lost else repeat
