"""How the writes of a scatter that meet in one row are kept in order. No way depends on the threads' timing.

in turn: on a CPU, a core takes all the writes to its share of the rows, from first to last.
compared: each write looks through all the others, which is quickest for a few.
claimed: each row records the last write to it, with an atomic maximum. That serves only to replace rows.
sorted: a stable sort brings the writes to a row together.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

from masago.device import Target
from masago.graph import Graph, Scatter

Method: TypeAlias = Literal["in turn", "compared", "claimed", "sorted"]

_FEW_WRITES = 256
_FEW_COMPARISONS = 1 << 26
_CLAIMS_A_WRITE = 64  # the most rows for each write, since each row takes a word of scratch memory


def gpu_method(scatter: Scatter) -> Method:
    count = scatter.count
    if count <= _FEW_WRITES and (count <= 16 or count * scatter.region.size <= _FEW_COMPARISONS):
        return "compared"
    can_claim = scatter.combine is None and scatter.rows.size <= _CLAIMS_A_WRITE * count and count < 1 << 32
    return "claimed" if can_claim else "sorted"


def method(scatter: Scatter, target: Target) -> Method:
    return "in turn" if target.lockstep else gpu_method(scatter)


def without_needless_sorts(graph: Graph, target: Target) -> Graph:
    """A graph is made before its device is known, so it has the sorts that a GPU would need."""
    return tuple(
        entry._replace(operands=entry.operands[:3])
        if isinstance(entry.operation, Scatter) and method(entry.operation, target) != "sorted"
        else entry
        for entry in graph
    )
