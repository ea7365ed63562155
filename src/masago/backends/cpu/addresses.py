"""Splits the indices in a loop into a start, which is worked out before it, and a part that moves along.

Indices are 32-bit, so LLVM would add up and widen each one on every trip. Summed in 64 bits, the moving part
is shared by most accesses, and an address absorbs it.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from masago import ir
from masago.backends.cpu.spread import UNIFORM, Spread
from masago.ir.dtypes import BOOL

_LINEAR = Spread(1, False)
_NEAR = 1 << 16  # a constant up to this cannot make the rest of an index overflow


class Split(NamedTuple):
    """An index, as a sum."""

    fixed: tuple[ir.Value, ...]
    moving: tuple[ir.Value, ...]
    constant: int


class Addresses:
    def __init__(
        self, loop: ir.Loop, spreads: Mapping[ir.Value, Spread], outside: Container[ir.Value]
    ) -> None:
        self._loop, self._spreads, self._outside = loop, spreads, outside
        self._instrs = list(self._on_most_trips(loop.body))
        self._definitions = {x.results[0]: x for x in self._instrs if isinstance(x, ir.Apply)}
        # The scalar work that is the same on every trip, and cannot trap, in order.
        self.invariants: dict[ir.Value, ir.Apply] = {}
        for value, instr in self._definitions.items():
            is_scalar = not spreads[value].needs_vector
            if is_scalar and instr.op not in ("quot", "rem") and all(map(self._is_fixed, instr.args)):
                self.invariants[value] = instr

    def broadcasts(self) -> list[ir.Value]:
        """The numbers that every trip needs in all lanes. LLVM would often spread them anew each time."""
        vectors = (x for value, x in self._definitions.items() if self._spreads[value].needs_vector)
        args = dict.fromkeys(arg for instr in vectors for arg in instr.args if not isinstance(arg, ir.Const))
        return [x for x in args if x.dtype is not BOOL and self._is_fixed(x) and self._spreads[x] == UNIFORM]

    def splits(self) -> Iterator[tuple[ir.Load | ir.Store | ir.Prefetch, Split]]:
        for instr in self._instrs:
            if isinstance(instr, ir.Load | ir.Store | ir.Prefetch):
                split = self._split(instr.args[0])
                # Only then is it sure that no part wraps around, as a user's own arithmetic may.
                is_safe = instr.memory.shared_length or all(map(self._is_position, split.moving))
                if is_safe and split.moving and self._spreads[instr.args[0]] in (UNIFORM, _LINEAR):
                    yield instr, split

    def _on_most_trips(self, block: ir.Block) -> Iterator[ir.Instr]:
        """Code under a mask counts, unless it has atomics, for which it may go lane by lane."""
        for instr in block.instrs:
            yield instr
            if isinstance(instr, ir.If) and self._spreads[instr.args[0]] != UNIFORM:
                for side in instr.blocks:
                    if not any(isinstance(x, ir.Atomic) for x in side.walk()):
                        yield from self._on_most_trips(side)

    def _is_fixed(self, value: ir.Value) -> bool:
        return isinstance(value, ir.Const) or value in self._outside or value in self.invariants

    def _is_position(self, value: ir.Value) -> bool:
        """Whether it is the counter of a loop over a grid, perhaps scaled or held back."""
        instr = self._definitions.get(value)
        if instr and (
            instr.op in ("min", "max") or (instr.op == "mul" and isinstance(instr.args[1], ir.Const))
        ):
            return self._is_position(instr.args[0])
        return self._loop.rolled and value is self._loop.params[0]

    def _split(self, index: ir.Value) -> Split:
        fixed, moving, constant, terms = list[ir.Value](), list[ir.Value](), 0, [index]
        while terms:
            term = terms.pop()
            instr = self._definitions.get(term)
            if isinstance(term, ir.Const) and abs(term.value) <= _NEAR:
                constant += int(term.value)
            elif (
                instr
                and instr.op == "add"
                and all(self._spreads[x] in (UNIFORM, _LINEAR) for x in instr.args)
            ):
                terms += instr.args
            else:
                (fixed if self._is_fixed(term) else moving).append(term)
        return Split(tuple(fixed), tuple(moving), constant)
