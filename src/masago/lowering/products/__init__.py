"""Products in tiles. Prologues are computed as operands are loaded, and epilogues as sums are stored."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

from masago.device import Target
from masago.lowering.affine import Affine
from masago.lowering.draft import Draft, Lowered, Slot
from masago.lowering.elements import Elements
from masago.lowering.maps import over_shape
from masago.lowering.products.blocks import Blocks
from masago.lowering.products.panels import Panels
from masago.lowering.reductions import remaining_passes
from masago.schedule import Body, Traits

_FEW_SPLITS = 16  # more are a reduction of their own


def lower_product(body: Body, target: Target) -> tuple[list[Lowered], list[int]]:
    """The passes, and the bytes of each scratch buffer that they use."""
    kernel = (Panels if target.lockstep else Blocks)(body, target)
    splits, product = kernel.tiles.splits, kernel.product
    if splits == 1:
        return [kernel.lower()], []
    if splits <= _FEW_SPLITS:
        return [kernel.lower(), _sum_of_splits(body, splits, target)], [splits * product.nbytes]
    rest, scratch = remaining_passes(body, target, (1, splits, product.size), (1,), [splits * product.nbytes])
    return [kernel.lower(), *rest], scratch


def _sum_of_splits(body: Body, splits: int, target: Target) -> Lowered:
    """It is tiled as a map is, so that the epilogue finds its rows and columns without dividing."""
    (place,), draft = body.reductions, Draft(target)
    product, elements = body.graph[place].operation, Elements(body.graph, draft)
    partials = draft.memory(Slot("scratch", 0), product.dtype)

    def visit(flats: Sequence[Affine]) -> None:
        for flat in flats:
            parts = (draft.load(partials, flat + k * product.size) for k in range(splits))
            elements.bind(place, flat, reduce(add, parts))
        elements.store(body.epilogue, flats)

    traits = Traits.of(body.graph, body.epilogue)
    traits = traits._replace(cost=traits.cost + splits, transposed=False, shifted=False)
    return over_shape(draft, product.shape, traits, visit, may_repeat=True)
