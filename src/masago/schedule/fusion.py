"""Decides which nodes are stored in memory. Every other node is computed where it is read.

Legality comes first: results, reductions, tables and the targets of in-place updates must be stored.
Profit comes second. Going from the results back to the inputs, each node learns by which paths of index
changes its readers reach it, and so how often each element would be computed. It is stored when that
repeats too much work. Last, any kernel that would outgrow the target is cut.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from masago.device import Target
from masago.graph import Call, Collective, Graph, Product, Reduce, Scatter, Update, is_input
from masago.schedule import library
from masago.schedule.costs import moving_seconds
from masago.schedule.matrices import Matrices, keeps_prologue
from masago.schedule.reads import (
    EXPENSIVE,
    SLIVER,
    Read,
    cost,
    is_expensive,
    may_fail,
    may_overlap,
    only_moves,
    reads,
    reindexes,
)
from masago.schedule.totals import store_as_steps_go

_REPEATED_WORK = 400  # additions an element that a stencil may spend on computing its input again
_BROADCAST = 4  # from this many uses of each element
_BROADCAST_WORK = 24  # additions an element that may be spent on computing a broadcast operand again
_CHECKED_ONCE = 1 << 10  # uses of each element, such as the index of a row that a product gathers
_MAX_NODES = 256  # in one kernel; beyond it compile time grows, and speed does not
_FEW_PATHS = 16
_MANY_CHANNELS = 5  # more than a picture has colours
_MAX_NESTING = 12  # of windows, updates and transposes inside one another

# The stored node whose kernel reads, and the steps that lead from its index to this node's.
Path: TypeAlias = tuple[int, tuple[Hashable, ...]]


class Cone(NamedTuple):
    """What computing one node involves, as bit sets of places."""

    computed: int
    loaded: int
    nesting: int

    def __or__(self, other: Cone) -> Cone:
        return Cone(
            self.computed | other.computed, self.loaded | other.loaded, max(self.nesting, other.nesting)
        )


def members(bits: int) -> list[int]:
    found = []
    while bits:
        found.append(bits.bit_length() - 1)
        bits ^= 1 << found[-1]
    return found[::-1]


class Fusion:
    def __init__(self, graph: Graph, outputs: Sequence[int], target: Target) -> None:
        self.graph = graph
        self.target = target
        self.reads = [list(reads(entry)) for entry in graph]
        self.stored: dict[int, str] = dict.fromkeys(outputs, "it is a result")  # to the reason
        self.in_place: set[int] = set()
        self.costly: list[int] = []  # computed whole, and worth keeping for anyone else who wants them
        self.cones: list[Cone] = []
        self._store_what_must_be()
        self._store_what_repeats()
        store_as_steps_go(self)
        self._cut_large_kernels()

    def in_memory(self, place: int) -> bool:
        return place in self.stored or is_input(self.graph[place].operation)

    def fits(self, cone: Cone, outputs: int) -> bool:
        """Whether one kernel can compute all this. One buffer and half the scalars are kept in reserve."""
        return (
            cone.computed.bit_count() <= _MAX_NODES
            and cone.nesting <= _MAX_NESTING
            and (cone.loaded & ~cone.computed).bit_count() + outputs < self.target.max_buffers
            and sum(self.graph[place].number_count for place in members(cone.computed))
            <= self.target.max_scalars // 2
        )

    def store(self, place: int, reason: str) -> None:
        if not self.in_memory(place):
            self.stored[place] = reason

    def _patches(self) -> set[int]:
        """The small updates that make a result out of an input, if that is too large to write anew."""
        found: set[int] = set()
        for place in self.stored:
            chain, nbytes = [], self.graph[place].operation.nbytes
            while isinstance(update := self.graph[place].operation, Update) and update.region.is_small_part:
                chain.append(place)
                place = self.graph[place].operands[0]
            launches = 2 * len(chain) * self.target.launch_seconds
            if is_input(self.graph[place].operation) and launches < moving_seconds(2 * nbytes, self.target):
                found.update(chain)
        return found

    def _channels(self) -> set[int]:
        """The updates that fill many channels in turn. Fused, a CPU's lanes would each compute them all."""
        found: set[int] = set()
        chains: dict[int, list[int]] = {}  # by their last updates
        for place, (update, operands, *_) in enumerate(self.graph):
            if self.target.lockstep and isinstance(update, Update) and update.region.is_small_part:
                chain = chains[place] = chains.pop(operands[0], [])
                axes = zip(update.region.shape, update.region.strides, strict=True)
                is_strided = all(abs(stride) > 1 for extent, stride in axes if extent > 1)
                if is_strided and update.region.size >= SLIVER / 2 * update.size:
                    chain.append(place)
        for place, chain in chains.items():
            moving = moving_seconds(self.graph[place].operation.nbytes, self.target)
            if len(chain) >= _MANY_CHANNELS and moving > 2 * self.target.launch_seconds:
                found.update(chain)
        return found

    def _store_what_must_be(self) -> None:
        patches = self._patches() | self._channels()
        for place, (operation, operands, *_) in enumerate(self.graph):
            if isinstance(operation, Reduce):
                self.store(place, "a reduction ends here")
            elif isinstance(operation, Collective):
                self.store(place, f"a {type(operation).__name__.lower()} ends here")
            if library.gemm_for(operation, self.target):
                for operand in operands:
                    self.store(operand, library.REASON)
            for read in self.reads[place]:
                if read.table:
                    self.store(read.operand, "it is indexed at places that are known only when it runs")
            if not isinstance(operation, Update):
                continue
            if not (operation.moving or place in patches or operation.region.as_box(operation.shape) is None):
                continue  # it fuses, as a choice between its operands
            old, *written = operands
            scatters = isinstance(operation, Scatter)
            sorting = written[1:] if len(written) > 2 else ()  # the rows' numbers, and their order
            self.in_place.add(place)
            self.reads[place] = self.reads[place][1:] if scatters else [Read(written[0], None)]
            self.store(place, "part of it is written in place")
            self.store(old, "part of it is then written in place")
            for new in written:
                if self._reads_elsewhere(new, old, operation):
                    self.store(new, "it reads the array that it is assigned to")
                elif scatters and (new in sorting or self._upstream(new)[0] > _BROADCAST_WORK):
                    self.store(new, "a scatter reads it out of order, or one element at a time")

    def _reads_elsewhere(self, new: int, old: int, update: Update) -> bool:
        """Whether an element of `new` may need any element of `old` but the one that it replaces."""
        pending = [(new, True)]
        seen: set[tuple[int, bool]] = set()
        while pending:
            place, aligned = item = pending.pop()
            if place == old or len(seen) > _MAX_NODES:
                return True
            if place > old and item not in seen and not self.in_memory(place):
                seen.add(item)
                pending += [
                    (read.operand, aligned and read.step is None)
                    for read in self.reads[place]
                    if update.moving or not (aligned and read.operand == old and read.step == update.region)
                ]
        return False

    def _store_what_repeats(self) -> None:
        arrivals: dict[int, dict[Path, float]] = defaultdict(dict)  # how many elements each path reads
        for place in reversed(range(len(self.graph))):
            operation, paths = self.graph[place].operation, arrivals.pop(place, {})
            if not self.in_memory(place) and paths and self._is_kept_by_a_product(place, paths):
                paths = dict.fromkeys(paths, operation.size)
            if not self.in_memory(place) and paths and (reason := self._reason_to_store(place, paths)):
                self.stored[place] = reason
            if place in self.stored:
                self.costly.append(place)
                paths = {(place, ()): self.trips(place)}
            elif sum(paths.values()) >= operation.size and is_expensive(operation):
                self.costly.append(place)
            for read in self.reads[place]:
                if not self.in_memory(read.operand):
                    onward = arrivals[read.operand]
                    for (root, steps), count in paths.items():
                        path = root, steps if read.step is None else (*steps, read.step)
                        onward[path] = max(onward.get(path, 0), count * read.share)

    def trips(self, place: int) -> int:
        """How many indices the kernel of a stored node visits."""
        operation = self.graph[place].operation
        if isinstance(operation, Reduce | Collective):
            return operation.accesses[0].view.size
        return (
            operation.region.size
            if isinstance(operation, Update) and place in self.in_place
            else operation.size
        )

    def _reason_to_store(self, place: int, paths: dict[Path, float]) -> str | None:
        operation = self.graph[place].operation
        several = isinstance(operation, Call) and len(operation.function.body.yields) > 1
        if several and is_expensive(operation) and max(paths.values()) >= operation.size:
            # Its other results may be read by other kernels. If they are not, the store is dropped later.
            return "it is one of several results of an expensive function"
        if len(paths) <= _FEW_PATHS:  # a boundary row or a point is cheaper to compute again
            paths = {
                path: count for path, count in paths.items() if count >= SLIVER * operation.size
            } or paths
        repeats = sum(paths.values()) / max(operation.size, 1)
        places = len({steps for _, steps in paths})
        if only_moves(operation) or (repeats <= 1.05 and len(paths) == 1):
            return None
        if repeats > 1.05 and self._follows_a_product(place):
            return "it costs a product's kernel nothing, and its elements are used more than once"
        in_product = any(isinstance(self.graph[root].operation, Product) for root, _ in paths)
        if in_product and repeats > _CHECKED_ONCE and may_fail(operation):
            return "its check would be repeated in a product's innermost loop"
        work, is_stencil = self._upstream(place)
        if places > 1 and is_stencil:
            return "it is a stencil that feeds a stencil"
        if is_stencil and len(paths) > 1:
            return "it is a stencil that several results need"
        if work >= EXPENSIVE:
            return "it is expensive, and its elements are used more than once"
        if places > 1 and work * (places - 1) > _REPEATED_WORK:
            return f"it would be computed again at each of {places} offsets"
        if repeats > _BROADCAST * len(paths) and work > _BROADCAST_WORK:
            return "it is broadcast, so each element would be computed many times"
        return None

    def _follows_a_product(self, place: int) -> bool:
        """Whether it could be the epilogue of the last reduction that it needs, and that is a product."""
        last = self._last_reductions[place]
        product = self.graph[last].operation
        if last < 0 or not isinstance(product, Product) or library.gemm_for(product, self.target):
            return False
        pending, seen = [place], {place}
        while pending and len(seen) < _MAX_NODES and last not in seen:
            sources = {read.operand for read in self.reads[pending.pop()] if read.step is None} - seen
            pending += [x for x in sources if not self.in_memory(x)]
            seen |= sources
        return last in seen

    @cached_property
    def _last_reductions(self) -> list[int]:
        found: list[int] = []
        for place, (operation, operands, *_) in enumerate(self.graph):
            found.append(
                place if isinstance(operation, Reduce) else max((found[x] for x in operands), default=-1)
            )
        return found

    def _is_kept_by_a_product(self, place: int, paths: dict[Path, float]) -> bool:
        """Whether its one reader computes each of its elements about once, as for a depthwise convolution."""
        (root, steps), *others = paths
        product, operands = self.graph[root][:2]
        return (
            not others
            and isinstance(product, Product)
            and operands.count(place) == 1
            and not library.gemm_for(product, self.target)
            and keeps_prologue(product, operands.index(place))
            and paths[root, steps] <= self.graph[place].operation.size * Matrices.of(product).extents[2]
            and not (self._follows_a_product(place) or may_fail(self.graph[place].operation))
            and self._upstream(place)[0] < EXPENSIVE
        )

    def _upstream(self, place: int) -> tuple[int, bool]:
        """The cost of an element, counted as far as `EXPENSIVE`, and whether a stencil is part of it."""
        work = 0
        pending: list[tuple[int, Hashable]] = [(place, None)]  # with the last step on the way to each
        steps: dict[int, set[Hashable]] = {}
        while pending and work < EXPENSIVE:
            place, last = pending.pop()
            work += max(cost(self.graph[place].operation), 1)
            for read in self.reads[place]:
                step = last if read.step is None else read.step  # `2 * u + roll(3 * u)` is a stencil too
                if read.operand not in steps and not self.in_memory(read.operand):
                    pending.append((read.operand, step))
                steps.setdefault(read.operand, set()).add(step)
        return work, any(map(may_overlap, steps.values()))

    def _cut_large_kernels(self) -> None:
        for place, (operation, operands, *_) in enumerate(self.graph):
            nests = reindexes(operation)
            while True:
                cone = Cone(1 << place, 0, 0)
                for operand in operands:
                    cone |= Cone(0, 1 << operand, 0) if self.in_memory(operand) else self.cones[operand]
                cone = cone._replace(nesting=cone.nesting + nests)
                fused = [operand for operand in operands if not self.in_memory(operand)]
                if not fused or self.fits(cone, outputs=1):
                    break
                largest = max(fused, key=lambda operand: self.cones[operand].computed.bit_count())
                self.store(largest, "the kernel would grow too large")
            self.cones.append(cone)
