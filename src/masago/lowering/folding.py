"""The accumulators of the reductions that share a kernel: their start, their terms, and how they combine."""

from __future__ import annotations

import math
from collections.abc import Sequence

from masago import ir
from masago.graph import Call, Map, Product, Reduce, Shape, c_strides
from masago.ir.dtypes import DType, sized
from masago.lowering.affine import Affine, dot
from masago.lowering.elements import Elements
from masago.lowering.walk import State


def _only_op(call: Call) -> str | None:
    """The operation that is all that its function does."""
    body = call.function.body
    match body.instrs:
        case [ir.Apply() as instr] if instr.results == body.yields and instr.args == call.function.params:
            return instr.op
    return None


class Folding:
    def __init__(self, elements: Elements, reductions: Sequence[int]) -> None:
        self.elements = elements
        self.operations: dict[int, Reduce] = {}
        # Each call has a run of accumulators, one for each result of its function.
        self.calls: dict[int, tuple[Reduce, slice]] = {}
        self.dtypes: list[DType] = []
        for place in reductions:
            operation = elements.graph[place].operation
            assert isinstance(operation, Reduce)
            self.operations[place] = operation
            if (call := elements.call_of[place]) not in self.calls:
                first = len(self.dtypes)
                self.dtypes += operation.function.result_dtypes
                self.calls[call] = operation, slice(first, len(self.dtypes))
        self.ordered = any(operation.identity is None for operation in self.operations.values())
        # A CPU has no maximum that keeps a NaN. But floats without a sign are in the order of their bits,
        # with NaN last, and the identity is a negative integer.
        self._of_magnitudes = {
            call
            for call in self.calls
            if elements.draft.target.lockstep and self._is_greatest_magnitude(call)
        }

    @property
    def rounds(self) -> bool:
        """Whether a result may have an error that grows with the terms."""
        return any(
            _only_op(operation) not in ("minimum", "maximum") and any(x.kind == "f" for x in self.dtypes[run])
            for operation, run in self.calls.values()
        )

    def _is_greatest_magnitude(self, call: int) -> bool:
        graph = self.elements.graph
        (operation, _), term = self.calls[call], graph[graph[call].operands[0]].operation
        return (
            operation.identity == (-math.inf,)
            and _only_op(operation) == "maximum"
            and isinstance(term, Map)
            and _only_op(term) == "abs"
        )

    def start(self) -> State:
        """The identities, and zeros for the calls that have none."""
        values = [
            x
            for operation, _ in self.calls.values()
            for x in operation.identity or (0,) * operation.element_count
        ]
        return [ir.const(value, dtype) for value, dtype in zip(values, self.dtypes, strict=True)]

    def flat_index(self, shape: Shape, axes: Shape, kept: Affine, reduced: Affine) -> Affine:
        """The index in a shape, from those among its kept axes and among its reduced ones."""
        strides, flat = c_strides(shape), Affine()
        for index, is_reduced in ((kept, False), (reduced, True)):
            own = [axis for axis in range(len(shape)) if (axis in axes) == is_reduced]
            coordinates = self.elements.indexer.coordinates(index, tuple(shape[axis] for axis in own))
            flat += dot(coordinates, [strides[axis] for axis in own])
        return flat

    def terms(self, flat: Affine) -> State:
        found: list[ir.Value] = []
        for call, (operation, _) in self.calls.items():
            values = [self.elements.at(*source) for source in self.elements.sources(call, flat)]
            found += [values[0] * values[1]] if isinstance(operation, Product) else values
        return found

    def combine(self, result: Affine, left: State, right: State) -> State:
        values: list[ir.Value] = []
        for call, (_, run) in self.calls.items():
            args = [*left[run], *right[run]]
            if call in self._of_magnitudes:
                bits = (ir.bitcast(x, sized("i", x.dtype.itemsize)) for x in args)
                values.append(ir.bitcast(ir.emit("max", *bits), args[0].dtype))
            else:
                values += self.elements.call(call, result, args)
        return values

    def across_lanes(self, state: State, lanes: int) -> State:
        """In the first of that many consecutive threads, their total."""
        for step in reversed(range(lanes.bit_length() - 1)):
            others = [ir.add(ir.Shuffle((x,), (ir.Value(x.dtype),), 1 << step))[0] for x in state]
            state = self.combine(Affine(), state, others)
        return state

    def bind(self, index: Affine, state: State) -> None:
        """Makes the totals the reductions' elements at an index, for an epilogue to read."""
        for place, operation in self.operations.items():
            _, run = self.calls[self.elements.call_of[place]]
            self.elements.bind(place, index, state[run][operation.output])
