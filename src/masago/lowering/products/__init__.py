"""Products in tiles. Prologues are computed as operands are loaded, and epilogues as sums are stored."""

from __future__ import annotations

from masago.device import Target
from masago.lowering.draft import Lowered
from masago.lowering.products.blocks import Blocks
from masago.lowering.products.panels import Panels
from masago.lowering.reductions import remaining_passes
from masago.schedule import Body


def lower_product(body: Body, target: Target) -> tuple[list[Lowered], list[int]]:
    """The passes, and the bytes of each scratch buffer that they use."""
    kernel = (Panels if target.lockstep else Blocks)(body, target)
    splits, product = kernel.tiles.splits, kernel.product
    if splits == 1:
        return [kernel.lower()], []
    rest, scratch = remaining_passes(body, target, (1, splits, product.size), (1,), [splits * product.nbytes])
    return [kernel.lower(), *rest], scratch
