"""Finds the steps of a pipeline that need no tests along x, if the rows that they read lie between fills.

On a CPU a row is in a scratch buffer, where there is room to write such a border on both sides of it.
"""

from __future__ import annotations

from typing import NamedTuple

from masago.schedule.pipelines import Pipeline, Step
from masago.schedule.terms import Choice, Fetch, Field, Fill, Term


class Borders(NamedTuple):
    fills: dict[Field, Fill]  # by their places in the pipeline's graph
    steps: set[Step]


def has_plain_rows(pipeline: Pipeline) -> bool:
    """Whether all fields have rows of one length, which neither wrap nor join channels."""
    widths = {field.shape[-1] for field in pipeline.fields}
    return widths == {pipeline.extents[-1]} and pipeline.channels == 1 and not pipeline.rings[-1]


def borders(pipeline: Pipeline, width: int) -> Borders:
    """For borders of that width. A field has one fill, which the first step to want one chooses."""
    found = Borders({}, set())
    for step in pipeline.steps if has_plain_rows(pipeline) and pipeline.reach[-1] <= width else ():
        if (wanted := _wanted(pipeline, step)) is not None:
            fills = dict(wanted) | found.fills
            if all(fills[field] == fill for field, fill in wanted):
                found.fills.update(fills)
                found.steps.add(step)
    return found


def _wanted(pipeline: Pipeline, step: Step) -> list[tuple[Field, Fill]] | None:
    """None unless each choice along x is between a fetch and the fill that lies beyond its row."""
    terms, axis = step.formulas.terms, len(pipeline.shape) - 1
    if step.formulas.uses_position:
        return None
    wanted = []
    for number in step.formulas.needed((*pipeline.interior[:-1], pipeline.whole[-1])):
        if isinstance(choice := terms[number], Choice) and choice.axis == axis:
            sides: tuple[Term, Term] = terms[choice.below], terms[choice.above]
            match sides:
                case Fill() as fill, Fetch() as fetch:
                    edge = 0
                case Fetch() as fetch, Fill() as fill:
                    edge = pipeline.shape[-1]
                case _:
                    return None
            if choice.threshold + fetch.offsets[-1] != edge:
                return None
            wanted.append((step.field(fetch), Fill(step.places[fill.place], fill.source)))
    return wanted
