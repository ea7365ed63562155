"""How long a kernel takes, roughly: enough to rank the ways of doing the same work."""

from __future__ import annotations

from masago.device import Target
from masago.graph import Collective, Reduce, Update, is_input
from masago.schedule import library, products
from masago.schedule.matrices import Matrices
from masago.schedule.reads import cost
from masago.schedule.stages import Body
from masago.schedule.tiling import Traits

_CACHE_SPEED_UP = 2
_STENCIL_LOADS = 1.4  # how much more work a stencil is on a CPU, for its loads that are not aligned
_UNHIDDEN = 0.25  # the share of the lesser of computing and moving that does not overlap the greater


def moving_seconds(nbytes: float, target: Target) -> float:
    return nbytes / target.bytes_per_second / (_CACHE_SPEED_UP if nbytes <= target.cache_bytes else 1)


def kernel_seconds(computing: float, moving: float, target: Target, unhidden: float = _UNHIDDEN) -> float:
    # It also takes about a launch's time for the first loads to arrive and the last stores to leave.
    return 2 * target.launch_seconds + max(computing, moving) + unhidden * min(computing, moving)


def plain_seconds(body: Body, target: Target) -> float:
    """For a kernel that is not a pipeline."""
    if body.gemm:
        return library.seconds(body.gemm, target)
    if body.product and not (matrices := Matrices.computed_in(body)).is_plain_sum:
        return products.seconds(matrices, products.tiles_for(matrices, target), target)
    operations = [entry.operation for entry in body.graph]
    first = operations[(body.reductions or body.outputs)[0]]
    trips = first.accesses[0].view.size if isinstance(first, Reduce | Collective) else first.size
    if body.in_place and isinstance(first, Update):
        trips = first.region.size
    stored = [x for place, x in enumerate(operations) if is_input(x) or place in body.outputs]
    nbytes = sum(min(x.size, trips) * x.dtype.itemsize for x in stored)
    additions = trips * sum(map(cost, operations))
    if target.lockstep and Traits.of(body.graph).shifted:
        additions = int(additions * _STENCIL_LOADS)
    seconds = kernel_seconds(additions / target.additions_per_second, moving_seconds(nbytes, target), target)
    return seconds + 2 * target.launch_seconds * bool(body.reductions or body.collective)
