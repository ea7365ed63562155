"""The blockings of a pipeline whose rows fit a CPU core's cache, and how long each would take."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from masago.device import PAGE_BYTES, Target
from masago.graph import Call, Shape, c_strides
from masago.ir.dtypes import DType
from masago.schedule.blocking import Blocking, even_share, round_up
from masago.schedule.costs import kernel_seconds, moving_seconds
from masago.schedule.pipelines import Pipeline
from masago.schedule.terms import Choice, Field, Formulas, Result

_CORE_CACHE = 480 << 10
_SPILL = 1.05  # how much slower a larger scratch buffer is, in the cache that the cores share
_ALIASED_BYTES = 256  # to either side of a whole number of pages
_MOST_CODE = 3600  # in additions; this much takes a second or two to compile
_PASS_CODE = 12
_SHARED_LOADS = 0.8  # how much more work a lone row is than one of a very tall band
_LEAST_BYTES, _MOST_LANES = 32, 64
_LONG_CHAIN = 20  # a core does not see past one as long as this, to the work of the next trip
_STORE_COST = 1.0
_INTEGER_COST = 0.5  # a core has about twice as many units for them as for adding floats
_UNHIDDEN = 0.7  # loading and storing are passes of their own, which the steps' prefetches hide in part
_PASS_COST = 120  # of starting a loop along a row, in vector additions


def scratch_margins(pipeline: Pipeline, blocking: Blocking) -> Shape:
    """The room on each side of a tile: for its halo, and for reads from there whose values are not chosen."""
    *across, along = (
        max(-low, high) + reach for (low, high), reach in zip(pipeline.halo, pipeline.reach, strict=True)
    )
    across[-1:] = [margin + blocking.rows for margin in across[-1:]]
    return (*across, round_up(along, blocking.lanes) + blocking.lanes)


def slot_shape(pipeline: Pipeline, blocking: Blocking) -> Shape:
    """Of what a sweep keeps of a field at each of its positions: a row, or in three dimensions a plane."""
    sides = zip(blocking.tile, scratch_margins(pipeline, blocking), strict=True)
    return tuple(extent + 2 * margin for extent, margin in sides)[blocking.swept :]


class Berth(NamedTuple):
    """Where a field is in a ring: how many slots behind the sweep, and how far back within each slot."""

    behind: int
    back: int


class Ring(NamedTuple):
    """Fields that follow each other round one buffer.

    Each overwrites the rows that the one before it is done with, while they are still in the nearest cache.
    """

    berths: dict[Field, Berth]
    dtype: DType
    slots: int
    pitch: int  # elements from one slot to the next

    @property
    def length(self) -> int:
        return self.slots * self.pitch


def rings(pipeline: Pipeline, blocking: Blocking) -> list[Ring]:
    """For the fields that are kept in the scratch buffer."""
    shape = slot_shape(pipeline, blocking)
    strides, units = c_strides(shape), (1, blocking.lanes)[-len(shape) :]
    newest = blocking.rows if len(blocking.tile) == 2 else 1
    found = []
    for line in _successions(pipeline):
        berths, behind, back = {}, 0, 0
        for field, reads in line.items():
            # It stays clear of what later vectors of its own pass will read in the rows that it takes.
            doomed = [
                offsets[blocking.swept :] for left, offsets in reads if left < newest or not blocking.swept
            ]
            for along, stride, unit in zip(zip(*doomed, strict=True), strides, units, strict=False):
                back += round_up(max(-min(along), 0), unit) * stride
            berths[field] = Berth(behind, back)
            behind += pipeline.oldest[field] * blocking.swept
        # A core would take a load from one row for one that must wait for a store to the row before.
        pitch, clear = math.prod(shape) + back, _ALIASED_BYTES // pipeline.itemsize(field)
        if (pitch + clear) * pipeline.itemsize(field) % PAGE_BYTES < 2 * _ALIASED_BYTES:
            pitch += 2 * clear
        found.append(Ring(berths, pipeline.dtype(field), behind + newest, pitch))
    return found


@lru_cache(maxsize=8)
def _successions(pipeline: Pipeline) -> list[dict[Field, list[tuple[int, Shape]]]]:
    """Lines of fields, each made by the last reader of the one before it, or later.

    With each go its step's reads of that one: how many rows the sweep goes on keeping it, and the offsets.
    """
    last_reader = {field: step for step in pipeline.steps for field, _ in pipeline.reads(step)}
    lines: list[dict[Field, list[tuple[int, Shape]]]] = [{field: []} for field in pipeline.inputs]
    free: list[Field] = []
    for step in pipeline.steps:
        free += [field for field, reader in last_reader.items() if reader is step]
        for field in step.fields if last_reader.keys() & step.fields else ():
            alike = [x for x in free if pipeline.dtype(x) is pipeline.dtype(field)]
            if not alike:
                lines.append({field: []})
                continue
            free.remove(before := alike[-1])
            next(line for line in lines if before in line)[field] = [
                (pipeline.oldest[before] - pipeline.age(step, read), read.offsets)
                for read in pipeline.reads(step)
                if read.field == before
            ]
    return lines


def options(pipeline: Pipeline, target: Target) -> Iterator[tuple[float, Blocking]]:
    extents, sizes = pipeline.extents, list(map(pipeline.itemsize, pipeline.fields))
    narrowest, widest = min(sizes), max(sizes)
    code = pipeline.cost + sum(len(step.formulas.terms) + _PASS_CODE for step in pipeline.steps)
    heights = [rows for rows in ((4, 2, 1) if len(extents) == 2 else (1,)) if code * (rows + 1) <= _MOST_CODE]
    choices = [(32, 64, 128, 256, 512), (8, 16, 32, 64, 128, 256)][: len(extents) - 1]
    waits = any(_longest_chain(step.formulas) >= _LONG_CHAIN for step in pipeline.steps)
    refetching = _refetching_seconds(pipeline, target)
    for rows, *limits, width in itertools.product(heights, *choices, (256, 512, 1024, 2048, 4096)):
        # Each trip of a loop has several registers' worth, to hide the loop's cost and each operation's
        # latency. A tall band has that many already, and more would seldom stay in the registers.
        nbytes = target.subgroup * 4 * (4 if len(extents) == 1 else 1 if rows == 4 and not waits else 2)
        # Narrower elements fill a register too, if they are half as wide.
        lanes = max(max(nbytes, _LEAST_BYTES) // widest, _LEAST_BYTES // max(narrowest, widest // 2))
        lanes = min(lanes, _MOST_LANES)
        tile = (*map(even_share, extents, limits), even_share(extents[-1], width, lanes))
        blocking = Blocking(tile, len(extents) > 1, lanes, rows=rows)
        scratch = sum(ring.length * ring.dtype.itemsize for ring in rings(pipeline, blocking))
        if scratch <= target.cache_bytes:
            seconds = _seconds(pipeline, blocking, target)
            yield seconds if scratch <= _CORE_CACHE else seconds * _SPILL + refetching, blocking


def _longest_chain(formulas: Formulas) -> int:
    """Of operations on floats, each of which waits for the one before."""
    lengths: dict[int, int] = {}
    for number, term in enumerate(formulas.terms):
        if isinstance(term, Choice):
            lengths[number] = max(lengths.get(term.below, 0), lengths.get(term.above, 0))
        elif isinstance(term, Result) and isinstance(call := formulas.graph[term.place].operation, Call):
            inner = {
                param: lengths.get(x, 0)
                for param, x in zip(call.function.params, term.elements, strict=False)
            }
            for instr in call.function.body.walk():
                length = max((inner.get(x, 0) for x in instr.args), default=0)
                inner |= {x: length + (x.dtype.kind == "f") for x in instr.results}
            lengths[number] = max(inner.values(), default=0)
    return max(lengths.values(), default=0)


def _refetching_seconds(pipeline: Pipeline, target: Target) -> float:
    """For a scratch buffer beyond the core's own cache: to fetch the fields that were not just written."""
    nbytes = 0
    for step in pipeline.steps:
        reads = pipeline.reads(step)
        stale = {x.field for x in reads} - {x.field for x in reads if not pipeline.age(step, x)}
        nbytes += sum(math.prod(field.shape) * pipeline.itemsize(field) for field in stale)
    return nbytes / target.bytes_per_second


def _seconds(pipeline: Pipeline, blocking: Blocking, target: Target) -> float:
    # On average, a step covers half of the halo.
    axes = zip(blocking.tile, pipeline.halo, pipeline.extents, strict=True)
    *across, width = (n + (high - low) / 2 * (n < extent) for n, (low, high), extent in axes)
    additions = pipeline.cost + _STORE_COST * len(pipeline.fields)
    additions *= max(map(pipeline.itemsize, pipeline.fields)) / 4
    additions *= 1 if any(pipeline.dtype(field).kind == "f" for field in pipeline.fields) else _INTEGER_COST
    additions *= 1 + _SHARED_LOADS / blocking.rows
    passes = _PASS_COST * target.subgroup * len(pipeline.fields) / blocking.rows
    rows = round_up(blocking.tiles(pipeline), target.cores) * math.prod(across)
    computing = (
        rows * (round_up(int(width), blocking.lanes) * additions + passes) / target.additions_per_second
    )
    overlap = math.prod(across) * width / math.prod(blocking.tile)
    return kernel_seconds(computing, moving_seconds(pipeline.traffic(overlap), target), target, _UNHIDDEN)
