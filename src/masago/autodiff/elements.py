"""The sweep through an element function, which has no memory, and reads arrays at indices of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from masago import ir
from masago.autodiff.derivatives import chain
from masago.autodiff.sweep import Sweep, step_of
from masago.ir.dtypes import BOOL

MOST_UNROLLED = 64  # trips of a loop that reads an active table
MOST_OFFSETS = 343  # of an active window that is read at offsets that vary


class Unsupported(Exception):
    """Its arguments are the problem and the remedy. Whoever catches it knows the user's line."""


class Gathered(NamedTuple):
    """A read of a table at indices that vary, and its cotangent. Where it did not run, all are 0."""

    source: int
    values: tuple[ir.Value, ...]  # the cotangent, and then the indices


@dataclass
class Sources:
    """What a function reads. `fixed` has a value for each read of an active source at literal indices."""

    windows: int
    reach: Sequence[tuple[int, int]]
    active: set[int]
    fixed: dict[tuple[int, tuple[int, ...]], ir.Value] = field(default_factory=dict)

    def is_active(self, instr: ir.Instr) -> bool:
        return isinstance(instr, ir.Read) and instr.source in self.active

    def places(self, read: ir.Read) -> list[tuple[int, ...]]:
        """Where a window may be read; where a table is read, if that is known."""
        known = [[int(x.value)] if isinstance(x, ir.Const) else [] for x in read.args]
        if read.source < self.windows and not all(known):
            known = [x or [*range(low, high + 1)] for x, (low, high) in zip(known, self.reach, strict=True)]
        found = list(itertools.islice(itertools.product(*known), MOST_OFFSETS + 1))
        if len(found) > MOST_OFFSETS:
            raise Unsupported(
                f"this stencil's offsets depend on the data, and its window has over {MOST_OFFSETS} elements",
                "Use a smaller `radius`, or index the array itself in a `map`.",
            )
        return found


class _Copier(ir.Rewriter):
    """Uses the fixed reads, and unrolls a loop that reads an active table, as each read needs a result."""

    def __init__(self, known: Iterable[tuple[ir.Value, ir.Value]], sources: Sources) -> None:
        super().__init__(known)
        self.sources = sources

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        sources = self.sources
        if isinstance(instr, ir.Read) and sources.is_active(instr) and (places := sources.places(instr)):
            found = sources.fixed[instr.source, places[0]]
            for place in places[1:]:
                here: ir.Value = ir.const(True, BOOL)
                for arg, offset in zip(args, place, strict=True):
                    here &= ir.emit("eq", arg, offset)
                found = ir.select(here, sources.fixed[instr.source, place], found)
            return [found]
        if isinstance(instr, ir.Loop) and any(map(self._gathers, step_of(instr).walk())):
            return self._unrolled(instr, args)
        return super().rewrite(instr, args)

    def _gathers(self, instr: ir.Instr) -> bool:
        return isinstance(instr, ir.Read) and self.sources.is_active(instr) and not self.sources.places(instr)

    def _unrolled(self, loop: ir.Loop, state: Sequence[ir.Value]) -> Sequence[ir.Value]:
        for _ in range(MOST_UNROLLED + 1):
            self.values.update(zip(loop.params, state, strict=True))
            if not isinstance(going := self.inline(loop.head)[0], ir.Const):
                break
            if not going.value:
                return state
            state = self.inline(loop.body)
        raise Unsupported(
            "this function indexes an array that is being differentiated in a loop, whose count is not "
            f"a literal of at most {MOST_UNROLLED}",
            "Give the loop's index an axis of its own, and sum over it; or use `@` or `mg.einsum`.",
        )


class ElementSweep(Sweep):
    """`stored` has, for a result of the function, the same element of the array that it has made."""

    def __init__(self, active: set[ir.Value], sources: Sources) -> None:
        super().__init__(active)
        self.sources = sources
        self.stored: dict[ir.Value, ir.Value] = {}
        self.gathered: list[Gathered] = []

    def fork(self) -> Self:
        return type(self)(self.active, self.sources)

    def copier(self, known: Iterable[tuple[ir.Value, ir.Value]]) -> ir.Rewriter:
        return _Copier(known, self.sources)

    def is_affected(self, instr: ir.Instr) -> bool:
        return self.sources.is_active(instr) or super().is_affected(instr)

    def cheapest(self, result: ir.Value) -> ir.Value:
        return self.stored.get(result, result)

    def pull(self, instr: ir.Instr) -> None:
        if isinstance(instr, ir.Read):
            self.gathered.append(Gathered(instr.source, (self.cotangents[instr.results[0]], *instr.args)))
        else:
            super().pull(instr)

    def join(self, condition: ir.Value, sides: Sequence[tuple[Self, ir.Block]]) -> Sequence[ir.Value]:
        count = len(sides[0][1].yields)
        reads = [(read, block) for sweep, block in sides for read in sweep.gathered]
        for _, block in sides:
            for read, home in reads:
                block.yields += tuple(x if home is block else ir.const(0, x.dtype) for x in read.values)
        results = super().join(condition, sides)
        rest = iter(results[count:])
        self.gathered += [Gathered(x.source, tuple(next(rest) for _ in x.values)) for x, _ in reads]
        return results[:count]

    def pull_loop(self, loop: ir.Loop) -> None:
        """With nowhere to keep its trips, it runs again, carrying the derivatives by each of its inputs."""
        carried = [k for k, param in enumerate(loop.params) if param in self.active]
        inputs, count = self.active_inputs(loop), len(loop.params)
        pairs = list(itertools.product(carried, inputs))

        def test(*state: ir.Value) -> ir.Value:
            return ir.Rewriter(zip(loop.params, state, strict=False)).inline(loop.head)[0]

        def step(*state: ir.Value) -> list[ir.Value]:
            derivatives = dict(zip(pairs, state[count:], strict=True))
            self.active.update(state[k] for k in carried)
            trip, following = self.replay(step_of(loop), zip(loop.params, state, strict=False)), []
            for k in carried:
                local = self.fork()
                local.back_through(
                    trip, [ir.const(1, x.dtype) if j == k else None for j, x in enumerate(trip.yields)]
                )
                for x in inputs:
                    total = local.total(x)
                    for j in carried:
                        if (partial := local.cotangents.get(state[j])) is not None:
                            total += _both_ways(ir.cast(partial, x.dtype), derivatives[j, x])
                    following.append(total)
            return [*trip.yields, *following]

        start = [ir.const(loop.args[k] is x, x.dtype) for k, x in pairs]
        for (k, x), derivative in zip(pairs, ir.loop([*loop.args, *start], test, step)[count:], strict=True):
            if (cotangent := self.cotangents.get(loop.results[k])) is not None:
                self.add(x, chain(ir.cast(cotangent, x.dtype), derivative))


def _both_ways(a: ir.Value, b: ir.Value) -> ir.Value:
    """Their product, which is zero if either is."""
    product = chain(a, b)
    return ir.select(ir.emit("eq", b, 0) & ir.emit("ne", product, product), 0, product)
