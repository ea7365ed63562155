"""The blockings of a pipeline that a GPU has room for, and how long each would take.

The weights are fitted to times measured on an H100.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from masago.device import Target
from masago.graph import Shape
from masago.ir.dtypes import FLOAT16
from masago.schedule.blocking import Blocking, even_share, round_up
from masago.schedule.costs import kernel_seconds, moving_seconds
from masago.schedule.pipelines import Pipeline
from masago.schedule.repeats import longest_repeat
from masago.schedule.terms import Field
from masago.schedule.tiling import ceil_div

_SWEEPS = (8, 16, 32, 48, 64, 96, 128)
_CODE = 24  # additions in the longest run of a thread's code, for each register that it has
# Larger blocks are slow to compile, and may take so many registers that a core has room for half the threads.
_MOST_WORDS, _MOST_BYTE_CELLS = 32, 128
_SPARE_REGISTERS = 16  # for addresses, counters and intermediates
_ROOMY_THREADS = 512  # on a core, if each has the target's registers
_BUSY_THREADS = 320  # the fewest that keep a core busy
_SHUFFLE, _LENDING, _BARRIER, _ACCESS = 1, 2, 8, 7  # in additions
_PACKED = 0.2  # the share of the work that is left when bytes go four to a word
_BORDER = 0.35  # how much more work a tile at the border is
_IDLE_END = 0.3  # of a wave of tiles: how much the cores idle while the last ones finish
_REREAD = 0.22  # how much of what neighbouring tiles both read has left the cache
_SWEEPING = 1.3  # how much longer sweeps take, whose loads are scattered and whose rows wait for each other
_ALONE = 0.45  # the share of the lesser of computing and moving that a tile alone on its core cannot hide
_DRIFT = 48  # rows of a sweep after which twice as much has, since neighbours drift apart
_NARROW = 20  # bytes: what the ends of a tile's row add to it, since memory moves in sectors
_ROLLED = 0.16  # how much more work a step is as a trip of a loop
_PACKED_ROOM = 1.2  # how many more registers packed bytes seem to need than they do
_LATENCY = 0.25  # of a load, in launches


class _Demand(NamedTuple):
    """What one trip takes of a thread."""

    additions: float
    registers: int


def _words(pipeline: Pipeline, *fields: Field) -> int:
    return sum(ceil_div(pipeline.itemsize(field), 4) for field in fields)


def _borrowed(offsets: Sequence[Shape], has_rows: bool, rows: int, vector: int) -> tuple[int, int]:
    """How many values a block needs from beside it, and from above and below it."""
    across = [x[-1] for x in offsets]
    down = [x[-2] if has_rows else 0 for x in offsets]
    wide, tall = (max(0, *found) - min(0, *found) for found in (across, down))
    corners = any(x and y for x, y in zip(across, down, strict=True))
    return wide * (rows + tall * corners), tall * vector


def _packs_bytes(pipeline: Pipeline, vector: int) -> bool:
    return vector >= 4 and len(pipeline.steps) > 1 and all(pipeline.itemsize(x) == 1 for x in pipeline.fields)


def _cells_a_word(pipeline: Pipeline, vector: int) -> int:
    return 2 if vector > 1 and all(pipeline.dtype(field) is FLOAT16 for field in pipeline.fields) else 1


def _pieces(pipeline: Pipeline, field: Field, vector: int) -> int:
    """How many accesses it takes to move a vector of a field, where each must be aligned."""
    return vector // math.gcd(vector, pipeline.extents_of(field.shape)[-1])


def _demand(pipeline: Pipeline, swept: bool, rows: int, vector: int, target: Target) -> _Demand:
    has_rows, width = len(pipeline.extents) - swept > 1, vector // _cells_a_word(pipeline, vector)
    cells = rows * width
    additions: float = cells * pipeline.cost * max(_words(pipeline, field) for field in pipeline.fields)
    if _packs_bytes(pipeline, vector):
        additions *= _PACKED * (1 + 2 / len(pipeline.steps))  # the first step has any bytes, and costs more
    for field in pipeline.inputs + pipeline.outputs:
        additions += _ACCESS * rows + 2 * cells * (pipeline.itemsize(field) < 4)  # narrow ones come packed
        # In rows that are not aligned, each element's access goes over the whole subgroup's memory.
        pieces = min(_pieces(pipeline, field, vector), ceil_div(vector * pipeline.itemsize(field), 4) + 1)
        additions += rows * (pieces - 1) * vector * pipeline.itemsize(field) / 4
    kept = cells * sum(age * _words(pipeline, field) for field, age in pipeline.oldest.items()) * swept
    passing, live = 0, set[Field]()
    for step in reversed(pipeline.steps):
        by_field: dict[Field, list[Shape]] = {}
        for field, offsets in pipeline.reads(step):
            by_field.setdefault(field, []).append(offsets)
        borrowed = 0
        for field, found in by_field.items():
            beside, above = (n * _words(pipeline, field) for n in _borrowed(found, has_rows, rows, width))
            additions += beside * (_SHUFFLE if target.shuffles else 2 * _LENDING) + above * _LENDING
            additions += _BARRIER * bool(above)
            ages = [x[0] for x in found if any(x[1:])] or [0]
            kept += swept * (beside + above) * (max(ages) - min(ages))
            borrowed += beside // rows + above
        # A step's results take the place of what it is the last to read, but for a row or two.
        before = live.difference(step.fields).union(by_field)
        held = _words(pipeline, *step.fields) if swept else max(_words(pipeline, *x) for x in (live, before))
        spare_rows = 2 * width * _words(pipeline, *step.fields) * (not swept)
        passing, live = max(passing, borrowed + cells * held + spare_rows), before
    return _Demand(additions, kept + passing + _SPARE_REGISTERS)


def _shapes(pipeline: Pipeline, target: Target) -> Iterator[Blocking]:
    """With no tile yet."""
    rank, least = len(pipeline.extents), min(map(pipeline.itemsize, pipeline.fields))
    vectors = [x for x in (1, 2, 4, 8, 16) if x <= max(16 // least, 8 if rank == 1 else 4)]
    if rank < 3:
        yield from (Blocking((), rank == 2, target.subgroup, vector=vector) for vector in vectors)
    if rank > 1:
        heights = [x for x in (4, 8, 16) if x * target.subgroup <= target.max_workgroup]
        is_narrow = rank == 2 and all(pipeline.itemsize(field) < 4 for field in pipeline.fields)
        for vector, rows, height in itertools.product(vectors, (1, 2, 3, 4, 6, 8, 12, 16), heights):
            cells = vector * rows // _cells_a_word(pipeline, vector) * (1 + (least == 8 and rank == 2))
            if cells <= (_MOST_BYTE_CELLS if least == 1 else _MOST_WORDS) and (rows < 16 or is_narrow):
                yield Blocking((), rank == 3, target.subgroup, (), vector, rows, height)


def _with_tile(pipeline: Pipeline, blocking: Blocking) -> Blocking | None:
    """The tile is what the halo leaves of the threads' blocks."""
    units = (1, 1, blocking.vector)[-len(pipeline.halo) :]
    blocking = blocking._replace(tile=units)
    *across, (low, high) = pipeline.halo
    axes = list(zip(blocking.spans, units, (*across, (low - blocking.overhang, high)), strict=True))
    margins = [round_up(-low, unit) for _, unit, (low, _) in axes]
    tile = [span - round_up(-low, unit) - round_up(high, unit) for span, unit, (low, high) in axes]
    if blocking.swept:
        margins[0], tile[0] = 0, 1
    if min(tile) <= 0:
        return None
    blocking = blocking._replace(tile=tuple(tile), margins=tuple(margins))
    # Stores are best aligned without it, so an axis is made flush only where that saves a tile.
    open_axes = tuple(axis for axis in range(blocking.swept, len(tile)) if not pipeline.rings[axis])
    fewer, usual = blocking._replace(flush=open_axes).counts(pipeline), blocking.counts(pipeline)
    return blocking._replace(flush=tuple(axis for axis in open_axes if fewer[axis] < usual[axis]))


def options(pipeline: Pipeline, target: Target) -> Iterator[tuple[float, Blocking]]:
    demand_of = lru_cache(lambda swept, rows, vector: _demand(pipeline, swept, rows, vector, target))
    for shape in _shapes(pipeline, target):
        is_ragged = any(_pieces(pipeline, field, shape.vector) > 1 for field in pipeline.outputs)
        blocking = _with_tile(pipeline, shape._replace(realigns=is_ragged and target.shuffles))
        if blocking is None:
            continue
        demand = demand_of(blocking.swept, blocking.rows, blocking.vector)
        room = target.registers * min(_ROOMY_THREADS / blocking.threads, 7 / 4)
        room *= _PACKED_ROOM if _packs_bytes(pipeline, blocking.vector) and not blocking.realigns else 1
        copies = _CODE * target.registers / demand.additions  # of a trip that the code has room for
        for variant in (_sweeps if blocking.swept else _straight_or_rolled)(pipeline, blocking, copies):
            early = variant.ahead * variant.rows * variant.vector * _words(pipeline, *pipeline.inputs)
            whole = demand._replace(registers=demand.registers + early)
            if whole.registers <= room:
                yield _seconds(pipeline, variant, whole, target), variant


def _straight_or_rolled(pipeline: Pipeline, blocking: Blocking, copies: float) -> Iterator[Blocking]:
    """Straight code is a little quicker, while it is short."""
    packs = _packs_bytes(pipeline, blocking.vector)
    if copies >= 1 + packs:
        yield blocking
        return
    for together in (2, 1):
        if repeat := longest_repeat(pipeline, together, packs):
            written = len(pipeline.steps) - repeat.period * (repeat.rounds - 1)
            if written <= copies * len(pipeline.steps):
                yield blocking._replace(rolled=together)
                return
    yield from [blocking] * (copies >= 1)


def _sweeps(pipeline: Pipeline, blocking: Blocking, copies: float) -> Iterator[Blocking]:
    if copies < 1:
        return
    unroll = max(pipeline.oldest.values()) + 1
    unroll = unroll if unroll <= copies else 1
    lengths = dict.fromkeys(even_share(pipeline.extents[0], most) for most in _SWEEPS)
    for length, ahead in itertools.product(lengths, {1, unroll}):
        yield blocking._replace(tile=(length, *blocking.tile[1:]), unroll=unroll, ahead=ahead)


def _seconds(pipeline: Pipeline, blocking: Blocking, demand: _Demand, target: Target) -> float:
    threads, trips = blocking.threads, blocking.trips(pipeline)
    # A compiler is free to take more registers than are needed, and does.
    resident = min(max(int(target.registers * _ROOMY_THREADS / (1.25 * demand.registers * threads)), 1), 32)
    share = ceil_div(blocking.tiles(pipeline), target.cores)
    waves = max(share / resident, 1) + _IDLE_END * (share > resident)
    load = waves * max(min(share, resident) * threads, _BUSY_THREADS)
    inner = math.prod(max(count - 2, 0) / count for count in blocking.counts(pipeline))
    additions = (
        demand.additions
        * (1 + _BORDER * (1 - inner))
        * (1 + _ROLLED / blocking.rolled if blocking.rolled else 1)
    )
    computing = trips * additions * load * target.cores / target.additions_per_second
    waiting = waves * trips * _LATENCY * target.launch_seconds / max(blocking.ahead, 1)
    overlap = blocking.covered(pipeline) / math.prod(pipeline.shape) - 1
    moving = moving_seconds(pipeline.traffic(1 + _REREAD * overlap * (1 + trips / _DRIFT)), target)
    moving *= 1 + _NARROW / (blocking.tile[-1] * max(map(pipeline.itemsize, pipeline.outputs)))
    # A tile that is not swept loads, computes and stores in turn. Only other tiles can fill its pauses.
    phases = blocking.ahead + 1 if blocking.swept else min(share, resident)
    seconds = kernel_seconds(computing, max(moving, waiting), target, _ALONE / phases)
    return seconds * (_SWEEPING if blocking.swept else 1)
