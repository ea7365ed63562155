"""Terms, which are views of a routine's values, and the two ways in which a rule computes on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from masago import ir
from masago.array import indexing
from masago.array.core import Array
from masago.array.jit import elements, staging
from masago.array.types import array_type
from masago.frontend.values import Cell, Reference
from masago.graph import Access, Boundary, Map, Operation, Shape, View
from masago.graph.routines import Compute, array_kind, free_values, is_array, kind_of
from masago.ir.dtypes import INT64, DType, carrier

_SHARED_COST = 32  # results are computed together if apart they would cost more than twice as much, and this


class Term(NamedTuple):
    """The value is an array, or else a number that stands for every element."""

    value: ir.Value
    view: View

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> DType:
        return kind_of(self.value).element if is_array(self.value) else self.value.dtype

    def seen(self, view: View) -> Term:
        return Term(self.value, view)

    def reshape(self, shape: Shape) -> Term:
        if not is_array(self.value):
            return uniform(self.value, shape)
        return self if shape == self.shape else on_arrays(lambda a: a.reshape(shape), self)

    def stored(self) -> ir.Value:
        """An array of its elements in C order."""
        if is_array(self.value) and self.view.is_whole:
            return self.value
        formula = Formula(self.shape)
        return formula.mapped([formula.element(self)])[0].value

    def __add__(self, other: Any) -> Term:
        first, second = (self, other) if len(self.shape) >= len(other.shape) else (other, self)
        return elementwise(lambda a, b: a + b, first, second.reshape(first.shape))


def whole(value: ir.Value, shape: Shape) -> Term:
    return Term(value, View.whole(shape))


def uniform(number: ir.Value, shape: Shape) -> Term:
    return Term(number, View.whole(()).broadcast(shape))


def zeros(shape: Shape, dtype: DType) -> Term:
    return uniform(ir.const(0, dtype), shape)


def computed(operations: Sequence[Operation], *args: ir.Value) -> list[Term]:
    results = tuple(ir.Value(array_kind(x.size, x.dtype)) for x in operations)
    ir.add(Compute(args, results, tuple(operations), staging.origin()))
    return [whole(result, x.shape) for result, x in zip(results, operations, strict=True)]


def read_at(source: int, place: Shape, dtype: DType) -> ir.Value:
    return ir.add(ir.Read(tuple(ir.const(x, INT64) for x in place), (ir.Value(dtype),), source))[0]


def on_arrays(function: Callable[..., Array], *terms: Term) -> Term:
    """What the ordinary array code makes of the terms."""
    stage = staging.Stage()

    def lent(term: Term) -> Array:
        if not is_array(term.value):
            return indexing.stretched(lent(whole(uniform(term.value, ()).stored(), ())), term.shape)
        type = array_type(term.view, term.dtype, None, "array")
        array: Array = stage.real(Reference(Cell(term.value, term.view.implied_base()), type))
        return array

    with stage.running():
        result = function(*map(lent, terms))
        return Term(stage.value_of(result._cell[0]), result._type.view)


class Formula:
    """Scalar code for every index of a shape. It goes in `builder`, and may use a routine's numbers."""

    def __init__(
        self, shape: Shape, origin: Shape | None = None, reach: Sequence[tuple[int, int]] = ()
    ) -> None:
        self.shape, self.origin, self.reach = shape, origin, tuple(reach)
        self.builder = ir.Builder()
        self.index = [ir.Value(INT64) for _ in shape]
        self._elements: dict[Term, ir.Value] = {}
        self._sources: list[tuple[ir.Value, Access, ir.Value | None]] = []

    def element(self, term: Term) -> ir.Value:
        return self._elements.setdefault(term, ir.Value(term.dtype)) if is_array(term.value) else term.value

    def window(self, term: Term, boundary: Boundary | None, fill: ir.Value | None = None) -> int:
        """The number of a new source. Windows come before tables."""
        if not is_array(term.value):
            term = whole(term.stored(), term.shape)
        if boundary == "constant" and fill is None:
            fill = ir.const(0, carrier(term.dtype))
        self._sources.append(
            (term.value, Access("window" if boundary else "table", term.view, boundary), fill)
        )
        return len(self._sources) - 1

    def table(self, term: Term) -> int:
        return self.window(term, None)

    def _code(self, results: Sequence[ir.Value]) -> ir.Block:
        return ir.prune(ir.Block(self.builder.block.instrs, tuple(results)))

    def varies(self, results: Sequence[ir.Value], axes: Sequence[int]) -> bool:
        """Whether any may differ along one of the axes."""
        code = self._code(results)
        moving = {self.index[axis] for axis in axes}
        moving |= {x for term, x in self._elements.items() if any(term.view.strides[axis] for axis in axes)}
        return not moving.isdisjoint(free_values(code)) or any(
            isinstance(x, ir.Read) and self._sources[x.source][1].boundary for x in code.walk()
        )

    def as_multiple(self, result: ir.Value, among: Sequence[Term]) -> tuple[Term, ir.Value] | None:
        """For a result that is linear in these terms: if it is one of them times a number, those two."""
        code = self._code([result])
        used = set(free_values(code))
        read = [term for term, value in self._elements.items() if value in used]
        is_plain = used.isdisjoint(self.index) and all(isinstance(x, ir.Apply) for x in code.instrs)
        if not (is_plain and len(read) == 1 and read[0] in among):
            return None
        return read[0], ir.Rewriter([(self._elements[read[0]], ir.const(1, read[0].dtype))]).inline(code)[0]

    def terms(self, results: Sequence[ir.Value]) -> list[Term]:
        """The results at every index. Each reads only what it needs, unless they share much work."""
        found = {value: term for term, value in self._elements.items()}
        inner = {*found, *self.index, *(x for instr in self.builder.block.instrs for x in instr.results)}
        found |= {x: uniform(x, self.shape) for x in results if x not in inner}
        left = [x for x in dict.fromkeys(results) if x not in found]
        shared = sum(self._code([x]).cost() for x in left) > 2 * self._code(left).cost() + _SHARED_COST
        for group in [left] if shared else [[x] for x in left]:
            found.update(zip(group, self.mapped(group), strict=True))
        return [found[x] for x in results]

    def mapped(self, results: Sequence[ir.Value]) -> list[Term]:
        with ir.Builder() as builder:
            body = builder.finish(ir.Rewriter().inline(self._code(results)))
        used = set(free_values(body))
        read = {term: value for term, value in self._elements.items() if value in used}
        reads = [x for x in body.walk() if isinstance(x, ir.Read | ir.Extent)]
        numbers = sorted({x.source for x in reads})
        for instr in reads:
            instr.source = numbers.index(instr.source)
        sources = [self._sources[number] for number in numbers]
        indexed = not used.isdisjoint(self.index)
        function, scalars = elements.closed("gradient", [*read.values(), *self.index * indexed], body)
        accesses = (*(Access("element", term.view) for term in read), *(access for _, access, _ in sources))
        has_windows = any(access.boundary for access in accesses)
        origin, reach = self.origin if indexed or has_windows else None, self.reach if has_windows else ()
        operations = [
            Map(self.shape, dtype, function, accesses, output, indexed, origin, reach)
            for output, dtype in enumerate(function.result_dtypes)
        ]
        operands = (*(term.value for term in read), *(value for value, _, _ in sources))
        return computed(operations, *operands, *scalars, *(x for _, _, x in sources if x is not None))


def elementwise(emit: Callable[..., ir.Value], *terms: Term) -> Term:
    """For terms of one shape."""
    formula = Formula(terms[0].shape)
    with formula.builder:
        result = emit(*map(formula.element, terms))
    return formula.terms([result])[0]


def summed(term: Term, axes: Shape) -> Term:
    """The sum along the axes, which are dropped."""
    if all(term.shape[axis] == 1 for axis in axes):
        return term.reshape(tuple(n for axis, n in enumerate(term.shape) if axis not in axes))
    return on_arrays(lambda a: a.sum(axes), term)
