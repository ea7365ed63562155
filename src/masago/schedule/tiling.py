"""Shares a kernel's indices out among threads.

The indices form a box of (z, y, x), each a run of the array's axes. A team of `lanes` threads works
along x, side by side. In one trip a thread takes `vector` neighbouring indices at each of `spread` places,
a team's width apart, in each of `rows` rows; they are computed together, so that their loads overlap and
are shared. It makes `column_trips` trips along x and `row_trips` along y. A workgroup has `teams` teams
along x and `height` along y.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from masago.device import Target
from masago.graph import Call, Graph, Map, Shape, Update
from masago.schedule.reads import EXPENSIVE, cost

_SHORTEST_ROW = 32  # a shorter axis is joined with the one before it
_SHORTEST_VECTOR = 8  # on a CPU, a row this long is worth vectors of its own
_RAGGED_ROW = 384  # in a shorter one that is not aligned, too much would be left after whole trips
_PACKED_ROWS = 8  # the fewest that make packing short rows worth a further pass
_LONG_ROW = 4096  # beyond it, the part of a row that is left over after whole trips hardly counts
_FEW_CHANNELS = 4
_GPU_WORKGROUP = 256
_UNROLLED_COST = 1000  # additions that one trip may grow to
_AMPLE_BYTES = 1 << 16  # for each core of a GPU: enough to keep it busy with large blocks of them
_BYTE_BLOCK_REGISTERS = 80  # what such a block takes
_CPU_GROUP_COST = 1 << 16  # additions in a CPU's workgroup: enough to hide the cost of starting it
# The error of a float sum grows with the terms that one thread adds in turn.
SERIAL_TERMS = 64
_LOOPING_TERMS = 4  # the same, for terms with loops under a watchdog: a workgroup cannot be cut short


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_above(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def power_below(n: int) -> int:
    return 1 << max(n.bit_length() - 1, 0)


def gpu_threads(target: Target) -> int:
    """In the usual workgroup."""
    return min(_GPU_WORKGROUP, target.max_workgroup)


@dataclass(frozen=True)
class Tiling:
    extents: tuple[int, int, int]
    lanes: int
    teams: int = 1
    height: int = 1
    vector: int = 1
    spread: int = 1
    rows: int = 1
    row_trips: int = 1
    column_trips: int = 1

    @property
    def workgroup(self) -> int:
        return self.lanes * self.teams * self.height

    @property
    def stretch(self) -> int:
        """How much of x a team covers in one trip."""
        return self.lanes * self.vector * self.spread

    def aligned(self) -> Tiling:
        """Where rows do not start on a vector, a thread's indices are spread instead."""
        z, y, x = self.extents
        return (
            self
            if z * y == 1 or x % self.vector == 0
            else replace(self, vector=1, spread=self.spread * self.vector)
        )

    @property
    def column_chunks(self) -> int:
        """How many teams it takes to cover x."""
        return ceil_div(self.extents[2], self.stretch * self.column_trips)

    @property
    def row_chunks(self) -> int:
        """How many threads it takes to cover y."""
        return ceil_div(self.extents[1], self.rows * self.row_trips)

    @property
    def groups(self) -> tuple[int, int, int]:
        return (
            ceil_div(self.column_chunks, self.teams),
            ceil_div(self.row_chunks, self.height),
            self.extents[0],
        )


class Traits(NamedTuple):
    """What matters about a kernel's work when its tiling is chosen."""

    cost: int
    itemsizes: tuple[int, int]  # the least and the greatest
    flat: bool  # it never needs an index axis by axis
    loops: bool
    transposed: bool
    shifted: bool  # neighbouring indices read some of the same elements
    gathers_rows: bool = False  # along the last axis, a table is read at one index that is loaded
    fills_channels: bool = False  # an update chooses by the place on a short last axis

    @staticmethod
    def of(graph: Graph, stored: Shape = ()) -> Traits:
        operations = [entry.operation for entry in graph]
        calls = [operation for operation in operations if isinstance(operation, Call)]
        accesses = [access for call in calls for access in call.accesses if access.kind != "table"]
        views = [access.view for access in accesses] + [x.region for x in operations if isinstance(x, Update)]
        in_memory = [
            x for place, x in enumerate(operations) if place in stored or not isinstance(x, Call | Update)
        ]
        itemsizes = [operation.dtype.itemsize for operation in in_memory] or [4]
        windows = any(access.kind == "window" for access in accesses)
        return Traits(
            cost=max(sum(map(cost, operations)), 1),
            itemsizes=(min(itemsizes), max(itemsizes)),
            flat=not windows
            and all(view.is_contiguous or view.is_uniform for view in views)
            and not any(isinstance(x, Map) and x.indexed and len(x.shape) > 1 for x in operations),
            loops=any(call.function.has_loop for call in calls),
            transposed=any(view.is_transposed for view in views),
            shifted=windows or len({view.offset for view in views}) > 2,
            gathers_rows=any(map(_gathers_rows, calls)),
            fills_channels=any(isinstance(x, Update) and _fills_channels(x) for x in operations),
        )


def _fills_channels(update: Update) -> bool:
    spans = update.region.as_box(update.shape)
    return bool(spans and spans[-1].length < update.shape[-1] <= _FEW_CHANNELS)


def _gathers_rows(call: Call) -> bool:
    indices = [access.view for access in call.accesses if access.kind == "element"]
    has_table = any(access.kind == "table" for access in call.accesses)
    return has_table and bool(indices) and all(view.strides[-1:] == (0,) for view in indices)


def _split_last(shape: Shape, flat: bool) -> tuple[Shape, int]:
    """The leading axes, and the length of the run of trailing ones that makes x."""
    leading, x = [extent for extent in shape if extent != 1], 1
    while leading and (flat or x < _SHORTEST_ROW):
        x *= leading.pop()
    return tuple(leading), x


def _cpu_lanes(traits: Traits, target: Target) -> int:
    """Several registers hide each operation's latency, as long as the code stays small."""
    if traits.transposed or (traits.cost > _UNROLLED_COST // 2 and not traits.loops):
        return target.subgroup
    return target.subgroup * (4 if traits.itemsizes[1] == 1 else 2)


def _gpu_vector(traits: Traits, size: int, target: Target) -> int:
    """Work that does not fill the GPU is better spread thin, and its shorter code compiles sooner."""
    if traits.loops or size <= target.cores * _GPU_WORKGROUP:
        return 1
    least, greatest = traits.itemsizes
    widest = min(target.vector_bytes // least, 2 * target.vector_bytes // greatest)
    return power_below(min(widest, _UNROLLED_COST // traits.cost))


def _fill_workgroup(tiling: Tiling, target: Target, most_teams: int, threads: int = _GPU_WORKGROUP) -> Tiling:
    """Adds teams along x, as far as they have work, and makes up the workgroup along y."""
    room = min(threads, target.max_workgroup) // tiling.lanes
    teams = room if tiling.extents[1] == 1 else min(room, most_teams, power_above(tiling.column_chunks))
    return replace(tiling, teams=teams, height=room // teams).aligned()


def _stencil_block(vector: int, x: int, size: int, traits: Traits, target: Target) -> tuple[int, int]:
    """A thread's columns and rows. Neighbours either way share reads; in unaligned rows, only those in y."""
    cost = _UNROLLED_COST
    if x % vector:
        vector, rows = min(vector, 8 if x % 8 == 0 else 2 if traits.itemsizes[0] > 2 else 4), 4
    elif vector > 8 and size > target.cores * _AMPLE_BYTES and target.registers >= _BYTE_BLOCK_REGISTERS:
        rows, cost = 4, 2 * cost  # bytes take longer to unpack than to fetch, so more of them are shared
    else:
        vector, rows = min(vector, 8), 2
    return vector, min(rows, cost // (traits.cost * vector))


def _tile_by_rows(shape: Shape, traits: Traits, target: Target) -> Tiling:
    """For a CPU. A vector that ran on into the next row would have to be loaded lane by lane."""
    *leading, x = shape
    lanes = min(_cpu_lanes(traits, target), power_below(x))
    trips = max(_CPU_GROUP_COST // (lanes * traits.cost), 1)
    extents = math.prod(leading[:-1]), math.prod(leading[-1:]), x
    return Tiling(extents, lanes, row_trips=max(trips // ceil_div(x, lanes), 1), column_trips=trips)


def tile_map(shape: Shape, traits: Traits, target: Target) -> Tiling:
    if target.lockstep and not traits.transposed and shape[-1:] >= (min(target.subgroup, _SHORTEST_VECTOR),):
        is_short = shape[-1] < _SHORTEST_ROW and not (traits.flat or traits.shifted)
        if traits.gathers_rows or is_short:
            return _tile_by_rows(shape, traits, target)
    leading, x = _split_last(shape, traits.flat)
    extents = math.prod(leading[:-1]), math.prod(leading[-1:]), x
    if target.lockstep:
        lanes = _cpu_lanes(traits, target)
        if traits.transposed:
            return Tiling(extents, lanes, row_trips=64)
        trips = max(_CPU_GROUP_COST // (lanes * traits.cost), 1)
        if traits.fills_channels and shape and 1 < shape[-1] <= _FEW_CHANNELS and x > shape[-1]:
            # Each lane takes a whole pixel, and so knows which channel it is at.
            return Tiling(extents, target.subgroup, vector=shape[-1], column_trips=max(trips // shape[-1], 1))
        # Short rows go several to a workgroup, each of which costs a call.
        rows = power_below(min(trips // ceil_div(x, lanes) // 4, extents[1] // (4 * target.cores)))
        return Tiling(extents, lanes, column_trips=trips, row_trips=rows)
    vector = _gpu_vector(traits, math.prod(shape), target)
    if (traits.loops or traits.transposed) and leading:
        # A square patch: its loops tend to end together, and its reads share cache lines both ways.
        return _fill_workgroup(Tiling(extents, 8, vector=vector), target, most_teams=1)
    vector = 1 if leading and x % vector and x < _RAGGED_ROW else vector
    rows, aligned = 1, x % vector == 0
    if traits.shifted and leading and vector > 1:
        vector, rows = _stencil_block(vector, x, math.prod(shape), traits, target)
        rows = power_below(min(rows, leading[-1]))
    lanes = min(target.subgroup, power_above(ceil_div(x, vector))) if leading else target.subgroup
    tiling = Tiling(extents, lanes, vector=vector, rows=rows)
    return _fill_workgroup(tiling, target, most_teams=2 if aligned else 1)


class Fold(NamedTuple):
    """One pass of a reduction. The letters say which of z, y and x are kept (k) and reduced (r).

    "kkr" and "krr": a workgroup's threads along x share a result, so the order is free.
    "krk": each thread folds its own result, in order.
    """

    layout: str
    tiling: Tiling
    # In "krk", x may span this many rows of a short kept axis, so that the lanes still read neighbours.
    packed: int = 1

    @property
    def partials(self) -> tuple[int, int, int]:
        """The shape of what the pass leaves. Its middle axis is still to be reduced."""
        z, y, x = self.tiling.extents
        if self.layout == "kkr":
            return y, self.tiling.groups[0], 1
        if self.layout == "krr":
            return z, self.tiling.row_chunks * self.tiling.groups[0], 1
        return z, self.tiling.row_chunks * self.packed, x // self.packed


def tile_reduction(shape: Shape, axes: Shape, ordered: bool, traits: Traits, target: Target) -> Fold:
    long_axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    along_last = bool(long_axes) and long_axes[-1] in axes
    run: list[int] = []  # the trailing extents that are all reduced, or all kept
    while long_axes and (long_axes[-1] in axes) == along_last:
        run.insert(0, shape[long_axes.pop()])
    reduced = math.prod(shape[axis] for axis in axes)
    kept = math.prod(shape) // reduced
    _, x = _split_last(tuple(run), traits.flat)
    if along_last and not ordered and (x >= _SHORTEST_ROW or kept == 1):
        return _fold_along_rows(kept, reduced, x, traits, target)
    if not along_last and not ordered and x < _SHORTEST_ROW and reduced >= _PACKED_ROWS * _SHORTEST_ROW:
        return _fold_down_columns(kept // x, reduced, x, _SHORTEST_ROW, traits, target)
    if along_last or x < _SHORTEST_ROW:
        x = kept
    return _fold_down_columns(kept // x, reduced, x, 1, traits, target)


def _within_watchdog(terms: int, traits: Traits, target: Target) -> int:
    return _LOOPING_TERMS if traits.loops and target.watchdog else terms


def _is_lonely(rows: int, length: int, traits: Traits, target: Target) -> bool:
    """Whether a workgroup for each row would keep the other cores waiting for longer than a pass takes."""
    seconds = length * traits.cost * target.cores / target.additions_per_second
    return rows < target.cores and seconds > target.launch_seconds


def _fold_along_rows(kept: int, reduced: int, x: int, traits: Traits, target: Target) -> Fold:
    """`x` is the length of a row: the trailing part of the reduced elements."""
    lanes, vector, terms, threads = _cpu_lanes(traits, target), 1, SERIAL_TERMS, 0
    if not target.lockstep:
        # A GPU needs many threads more than it needs long ones, unless long ones save a pass.
        lanes, terms, threads = target.subgroup, 16, 2 * _GPU_WORKGROUP
        vector = _gpu_vector(traits, kept * reduced * terms, target)  # each thread has many loads to wait for
        if x > SERIAL_TERMS * target.max_workgroup or x != reduced or _is_lonely(kept, x, traits, target):
            # In a small stencil, the threads at the border would set the time: they take their terms in turn.
            vector = 1 if traits.shifted and kept * reduced <= target.cores * threads else vector
            terms = min(terms, max(power_above(kept * reduced // (target.cores * threads)), vector))
        else:
            threads = (
                _GPU_WORKGROUP if x <= terms * _GPU_WORKGROUP or kept > target.cores else target.max_workgroup
            )
            terms = min(max(power_above(ceil_div(x, threads)), terms), SERIAL_TERMS)
    terms = _within_watchdog(terms, traits, target)
    # A trip's loads are in flight together, so a light trip on a long row makes several.
    spread = (
        power_below(min(terms // vector, 4, EXPENSIVE // traits.cost)) if vector > 1 and x >= _LONG_ROW else 1
    )
    trips = max(terms // (vector * spread), 1)
    tiling = Tiling((1, kept, x), lanes, vector=vector, spread=spread, column_trips=trips)
    if x != reduced:
        row_trips = max(trips // ceil_div(x, tiling.stretch), 1)
        tiling = replace(tiling, extents=(kept, reduced // x, x), row_trips=row_trips)
    if not target.lockstep:
        # The teams' results are combined across the lanes of one team.
        tiling = _fill_workgroup(tiling, target, lanes, min(threads, lanes * lanes))
    return Fold("kkr" if x == reduced else "krr", tiling)


def _fold_down_columns(depth: int, reduced: int, x: int, packed: int, traits: Traits, target: Target) -> Fold:
    height, x = ceil_div(reduced, packed), x * packed
    rows = 1 if traits.loops else power_below(min(4, height, _UNROLLED_COST // traits.cost))
    # Where lanes lie a whole chunk apart, short chunks keep their reads close together.
    terms = _within_watchdog(SERIAL_TERMS if x >= _SHORTEST_ROW else 16, traits, target)
    widest = _cpu_lanes(traits, target) if target.lockstep else target.subgroup
    tiling = Tiling((depth, height, x), min(widest, power_above(x)), rows=rows, row_trips=terms // rows)
    if target.lockstep:
        return Fold("krk", replace(tiling, height=widest // tiling.lanes), packed)
    return Fold("krk", _fill_workgroup(tiling, target, _GPU_WORKGROUP), packed)
