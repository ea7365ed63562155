"""The tiles in which a target computes a product.

A workgroup computes a tile of the result, and each of its threads a block of that, so that every element that
it loads serves several products.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product as combinations
from operator import mul
from typing import NamedTuple

from masago.device import Target
from masago.graph import Product
from masago.schedule.blocking import even_share, round_up
from masago.schedule.matrices import LEFT, PACKING, RIGHT, Matrices
from masago.schedule.reads import EXPENSIVE
from masago.schedule.tiling import ceil_div, gpu_threads, power_above

VECTOR = 4  # neighbours that a thread loads together, and terms that it adds in one trip

_LONGEST_SUM = 1 << 13  # terms that a thread adds in turn, which bounds the error and suits a watchdog
_LONGEST_WORKGROUP = 0.05  # seconds in its prologues, where there is a watchdog
_MOST_EPILOGUE = 6400  # additions in all its copies, which take a few seconds to compile

# A CPU's block is this many rows of two registers, which leaves four of sixteen for the operands.
# With 512 bits there are twice as many registers, and it has twice the rows.
_CPU_ROWS = 6
CPU_TILE = 96, 256, 256  # rows, columns and depth at most: both operands' parts then fit the second cache
_CPU_SHARE = 1 << 15  # products that are worth a further core

# A GPU's costs, in the time of one product on one core. They are fitted to 900 tilings timed on an H200.
_PRODUCT = 1.18
_PROLOGUE = 2  # for each of its additions, with the loads that it needs
_LOAD, _SHARED_LOAD = 90, 160  # a subgroup's instruction
_LINE = 110  # each cache line that it touches
_DISTANT_WORD = 1.3  # from the second cache
_ROUND, _CHUNK = 110_000, 17_500  # the wait for a round of loads, and the part of it that a chunk cannot hide
_EXCHANGE, _STORE = 2000, 11_000  # for each sum of a thread's block, with slices and without
_LINE_WORDS, _SECTOR_WORDS = 32, 8


class Tiles(NamedTuple):
    block: tuple[int, int]  # the rows and columns of a thread
    tile: tuple[int, int]  # and of a workgroup
    slices: int = 1  # on a GPU, the threads that share a block, each with a part of the depth
    chunk: int = 0  # the depth that goes through shared memory at a time; 0 if threads load for themselves
    splits: int = 1  # the workgroups that share a tile. A further kernel then adds up their results.
    kept: int | None = None  # without chunks, the side that is computed once into shared memory, if any

    def counts(self, matrices: Matrices) -> tuple[int, int, int]:
        """Of workgroups: along the columns, along the rows, and over the batch and the splits."""
        batch, rows, columns, _ = matrices.extents
        return ceil_div(columns, self.tile[RIGHT]), ceil_div(rows, self.tile[LEFT]), batch * self.splits

    def share(self, matrices: Matrices) -> int:
        """The depth of one split. All but the last are whole chunks, or whole vectors in each slice."""
        depth = matrices.extents[3]
        unit = self.chunk or self.slices * VECTOR
        return depth if self.splits == 1 else ceil_div(depth, self.splits * unit) * unit


@lru_cache(maxsize=1024)
def tiles_for(matrices: Matrices, target: Target) -> Tiles:
    if target.lockstep:
        return _cpu_tiles(matrices, target)
    return min(gpu_options(matrices, target), key=lambda tiles: seconds(matrices, tiles, target))


def takes_epilogue(product: Product, additions: int, target: Target) -> bool:
    """Its code is repeated for each sum that a thread stores, and a long one would take long to compile."""
    if additions < EXPENSIVE or (matrices := Matrices.of(product)).is_plain_sum:
        return True
    tiles = tiles_for(matrices, target)
    copies = tiles.block[LEFT] if target.lockstep else ceil_div(math.prod(tiles.block), tiles.slices)
    return tiles.splits > 1 or additions * copies <= _MOST_EPILOGUE


def _with_splits(tiles: Tiles, matrices: Matrices, wanted: int) -> Tiles:
    """With at least those that keep each sum short, and none that is empty."""
    depth = matrices.extents[3]
    tiles = tiles._replace(splits=max(wanted, ceil_div(depth, _LONGEST_SUM * tiles.slices)))
    return tiles._replace(splits=ceil_div(depth, tiles.share(matrices)))


def _cpu_tiles(matrices: Matrices, target: Target) -> Tiles:
    """A block's columns are the lanes of a workgroup. With few rows, more registers hide the latency."""
    _, rows, columns, depth = matrices.extents
    register = 4 * target.subgroup // matrices.product.dtype.itemsize
    height = ceil_div(rows, ceil_div(rows, _CPU_ROWS * max(target.subgroup // 8, 1)))
    registers = 8 if height == 1 else 4 if height == 2 else 2
    width = min(register * registers, max(power_above(columns), register))
    tile = [
        even_share(n, most, unit)
        for n, most, unit in zip((rows, columns), CPU_TILE, (height, width), strict=False)
    ]
    cores = max(min(target.cores, matrices.work // _CPU_SHARE), 1)

    def made() -> Tiles:
        return Tiles((height, width), (tile[LEFT], tile[RIGHT]), chunk=even_share(depth, CPU_TILE[2], VECTOR))

    # A large matrix on the right is shared out by its rows, as a map that makes it is. Then it stays in the
    # same cores' caches.
    if (
        math.prod(made().counts(matrices)) == 1
        and not matrices.runs_deep(RIGHT)
        and 4 * cores * rows <= depth
    ):
        return _with_splits(made(), matrices, cores)
    # The tile is cut until the cores have equal shares.
    while (count := math.prod(made().counts(matrices))) % cores and count < 16 * cores:
        sides = [side for side, unit in enumerate((height, width)) if tile[side] > unit]
        if not sides:
            return _with_splits(made(), matrices, cores // count)
        # A cut of one side repeats the work on the other.
        counts = made().counts(matrices)[1::-1]
        side = max(sides, key=lambda k: tile[k] * counts[k] * (PACKING + matrices.costs[k]) / counts[1 - k])
        unit = (height, width)[side]
        tile[side] = even_share((rows, columns)[side], tile[side] - unit, unit)
    return _with_splits(made(), matrices, 1)


def kept_stride(matrices: Matrices) -> int:
    """Of a kept side's rows or columns. Here and elsewhere they are padded, to fall in other banks."""
    return round_up(matrices.extents[3], 2 * VECTOR) + VECTOR


def shared_bytes(matrices: Matrices, tiles: Tiles) -> int:
    """Of a GPU's workgroup."""
    rows, columns = tiles.tile
    count = 2 * tiles.chunk * (rows + columns + 2 * VECTOR)
    count += (tiles.slices > 1) * tiles.slices * (rows * columns + VECTOR)
    count += 0 if tiles.kept is None else tiles.tile[tiles.kept] * kept_stride(matrices)
    return count * matrices.product.dtype.itemsize


def shared_room(target: Target) -> int:
    """Some is left for the exchanges of a target that cannot shuffle."""
    return target.max_shared_bytes - 8 * gpu_threads(target)


def gpu_options(matrices: Matrices, target: Target) -> Iterator[Tiles]:
    _, rows, columns, depth = matrices.extents
    threads, itemsize = gpu_threads(target), matrices.product.dtype.itemsize
    powers = [1 << k for k in range(threads.bit_length())]

    def sides(extent: int) -> list[tuple[int, int]]:
        """A block's length and a tile's, short of those that would be half empty."""
        blocks = [n for n in (1, 2, 4, 8) if n < 2 * extent]
        return [(n, n * count) for n in blocks for count in powers if count == 1 or n * count < 2 * extent]

    for (height, tall), (width, wide) in combinations(sides(rows), sides(columns)):
        slices = threads * height * width // (tall * wide)
        if not slices or (height * width + 2 * (height + width)) * itemsize > 4 * target.registers - 64:
            continue
        stages = slices == 1 and min(height, width) >= VECTOR
        plain = Tiles((height, width), (tall, wide), slices)
        chunks = [n for n in (8, 16) if stages and min(tall, wide) * n >= VECTOR * threads]
        kept = [plain._replace(kept=side) for side in (LEFT, RIGHT) if matrices.costs[side]]
        for tiles in (plain, *(plain._replace(chunk=n) for n in chunks), *kept):
            if shared_bytes(matrices, tiles) <= shared_room(target):
                least = _splits_for_a_watchdog(matrices, tiles, target)
                yield _with_splits(tiles, matrices, least)
                idle = 2 * target.cores // math.prod(tiles.counts(matrices))
                if tiles.kept is None and (splits := min(idle, depth // (16 * slices))) > least:
                    yield _with_splits(tiles, matrices, splits)


def _splits_for_a_watchdog(matrices: Matrices, tiles: Tiles, target: Target) -> int:
    """A launch can be cut only between workgroups, and costly prologues would make each a long one."""
    if not target.watchdog or tiles.kept is not None:
        return 1
    computed = tiles.tile if tiles.chunk else [n * gpu_threads(target) // tiles.slices for n in tiles.block]
    additions = matrices.extents[3] * sum(map(mul, matrices.costs, computed))
    return max(math.ceil(additions * target.cores / target.additions_per_second / _LONGEST_WORKGROUP), 1)


def seconds(matrices: Matrices, tiles: Tiles, target: Target) -> float:
    """Roughly how long the tiles take, with their launches."""
    step, words = tiles.chunk or VECTOR * tiles.slices, matrices.product.dtype.itemsize // 4
    trips, sums = ceil_div(tiles.share(matrices), step), math.prod(tiles.block)
    waves = ceil_div(math.prod(tiles.counts(matrices)), target.cores)
    work = _PRODUCT * math.prod(tiles.tile) * trips * step * words
    if not target.lockstep:
        work += _loading(matrices, tiles, target) * tiles.share(matrices) / step * words
        work += sums * (_EXCHANGE if tiles.slices > 1 else _STORE)
        # The workgroups that share a core wait together.
        waits = _CHUNK * trips if tiles.chunk else _ROUND * ceil_div(trips, in_flight(tiles))
        if tiles.kept is not None:
            waits += _ROUND * ceil_div(
                tiles.tile[tiles.kept] * matrices.extents[3],
                gpu_threads(target) * kept_in_flight(matrices, tiles),
            )
        work += waits / min(waves, 2 if sums >= 32 else 3)
    fixed = 2 * target.launch_seconds
    if tiles.splits > 1:
        fixed += (
            1.5 * target.launch_seconds + tiles.splits * matrices.product.nbytes / target.bytes_per_second
        )
    return fixed + waves * work * target.cores / target.additions_per_second


def _loading(matrices: Matrices, tiles: Tiles, target: Target) -> float:
    """The cost of the loads of a workgroup's trip."""
    (height, width), (tall, wide) = tiles.block, tiles.tile
    across = min(wide // width, target.subgroup)
    down = min(tall // height, target.subgroup // across)
    slices, subgroups = target.subgroup // (across * down), gpu_threads(target) // target.subgroup
    total = 0.0
    for side, (own, threads) in enumerate(((height, down), (width, across))):
        run, is_deep = min(own, VECTOR), matrices.runs_deep(side)
        span = tiles.tile[side] if is_deep else max(tiles.tile[side], _SECTOR_WORDS)
        total += _DISTANT_WORD * span * (tiles.chunk or VECTOR * tiles.slices)
        shares = tiles.chunk or tiles.kept == side
        computed = (
            tiles.tile[side] * (tiles.chunk or VECTOR * tiles.slices)
            if shares
            else own * VECTOR * gpu_threads(target)
        )
        total += _PROLOGUE * matrices.costs[side] * computed
        if shares:
            total += subgroups * _SHARED_LOAD * own * (tiles.chunk or VECTOR) // VECTOR
        elif is_deep:
            total += subgroups * own * (_LOAD + _LINE * threads * ceil_div(slices * VECTOR, _LINE_WORDS))
        else:
            total += (
                subgroups
                * VECTOR
                * own
                // run
                * (_LOAD + _LINE * slices * ceil_div(threads * run, _LINE_WORDS))
            )
    return total


def in_flight(tiles: Tiles) -> int:
    """How many trips a thread that loads for itself makes at once."""
    return max(32 // sum(tiles.block), 1)


def kept_in_flight(matrices: Matrices, tiles: Tiles) -> int:
    """And how many elements of a kept side."""
    assert tiles.kept is not None
    return max(min(256 // matrices.costs[tiles.kept], 16), 1)
