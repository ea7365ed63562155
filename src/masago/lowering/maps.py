"""The kernel that visits each index once and stores values there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from masago import ir
from masago.device import Target
from masago.graph import Shape, Update
from masago.lowering.affine import Affine, dot
from masago.lowering.draft import Draft, Lowered
from masago.lowering.elements import Elements
from masago.lowering.strips import walk_of
from masago.lowering.walk import Point, State
from masago.schedule import Body, Traits, tile_map
from masago.schedule.strips import in_strips


def lower_map(body: Body, target: Target) -> Lowered:
    draft = Draft(target)
    elements = Elements(body.graph, draft)
    first, operands = body.graph[body.outputs[0]][:2]
    update = first if body.in_place and isinstance(first, Update) else None
    shape = update.region.shape if update else first.shape

    def visit(flats: Sequence[Affine]) -> None:
        if update:
            old, new = operands
            start = elements.offset(body.outputs[0], update.region) if update.moving else 0
            values = {elements.through(update.region, flat) + start: elements.at(new, flat) for flat in flats}
            draft.store(elements.memory(old), values)
        else:
            elements.store(body.outputs, flats)

    return over_shape(draft, shape, Traits.of(body.graph, body.outputs), visit, may_repeat=not update)


def over_shape(
    draft: Draft, shape: Shape, traits: Traits, visit: Callable[[Sequence[Affine]], None], may_repeat: bool
) -> Lowered:
    """The kernel in which `visit` gets every flat index, with those of a thread's trip together."""
    tiling = in_strips(tile_map(shape, traits, draft.target), traits, draft.target)
    _, height, width = tiling.extents

    def trip(points: Sequence[Point], state: State) -> State:
        visit([dot(point, (height * width, width, 1)) for point in points])
        return state

    def fill(group: Sequence[ir.Value]) -> None:
        walk_of(draft, tiling, group, may_repeat).run(trip)

    return draft.finish(tiling.workgroup, tiling.groups, math.prod(shape) * traits.cost, fill)
