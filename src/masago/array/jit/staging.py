"""Calls the ordinary array code on arrays whose nodes are placeholders, and records the nodes that it makes.

So shapes, dtypes, views and errors under `jit` are those of plain code, with no rule written twice.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np

from masago import ir
from masago.array import creation, joining, parts
from masago.array.core import Array
from masago.array.jit import library
from masago.array.jit.elements import ElementFunction
from masago.array.jit.inputs import Fields, inputs, item_of, needs_fixed_shape
from masago.array.late import Late, staging
from masago.array.making import Rule, build, wrap
from masago.array.types import ArrayType, array_type, float_dtype, new_type
from masago.array.zipped import Zipped
from masago.frontend import arithmetic, cells, sequences
from masago.frontend.context import current
from masago.frontend.failures import exactly, fail
from masago.frontend.scalars import fits, kind_of, lower, on_host, pin, present
from masago.frontend.values import (
    Captured,
    Cell,
    Deferred,
    HostNumber,
    Reference,
    Scalar,
    Store,
    Whole,
    is_number,
    is_plain_number,
    make_tuple,
)
from masago.graph import Call, Excerpt, Node, Operation, Origin, View, input_of
from masago.graph.routines import Compute, array_kind, kind_of as array_kind_of
from masago.ir.dtypes import FLOAT64, INT64, DType, carrier

# The parameters of masago's functions that take values. Any other sets a shape, an axis or a mode.
_OPERANDS = {
    "self", "a", "b", "m", "x", "y", "array", "arrays", "object", "operands", "rest", "condition", "a_min",
    "a_max", "min", "max", "fill_value", "value", "target", "out", "divisor", "arr", "indices", "values",
}  # fmt: skip
_FILLS = frozenset(("cval", "constant_values", "initial"))  # numbers, or tuples of them


class _Number(Late):
    def __init__(self, number: Any) -> None:
        self.number, self.kind = number, kind_of(number).type

    def as_number(self, dtype: DType) -> ir.Value:
        convert = exactly if kind_of(self.number).python else lower
        return ir.cast(convert(self.number, dtype), carrier(dtype))

    def known_if_among(self, numbers: Collection[float]) -> Any:
        known = on_host(self.number)
        among = known is not None and inputs().pin("{} in {}", known, tuple(numbers))
        return pin(known, "This number") if among else self

    def beside(self, dtype: DType) -> Late:
        holds = self.kind is not int or fits(self.number, dtype)
        return self if holds else _Number(Scalar(exactly(self.number, INT64), False))

    def limited(self, extreme: Callable[..., Any], bound: float) -> Late:
        within = self.kind is not int or abs(bound) >= 2**63 - 1
        return self if within else _Number(arithmetic.extreme(extreme, self.number, bound))


def origin() -> Origin:
    position = current().position()
    return _origin_at(*position[:2]) if position else _origin_at("<unknown>", 1)


@lru_cache(maxsize=1024)
def _origin_at(file: str, line: int) -> Origin:
    """Code that starts at the line, and an offset that is nowhere in it."""
    return compile("", file, "exec").replace(co_firstlineno=line), -1


def _number_dtypes(operation: Operation, operands: Sequence[Node], count: int) -> list[DType]:
    if not isinstance(operation, Call) or isinstance(operation, Excerpt):
        return [INT64] * count
    pairs = zip(operation.accesses, operands, strict=True)
    fills = [carrier(x.operation.dtype) for access, x in pairs if access.boundary == "constant"]
    params = operation.function.params
    return [param.dtype for param in params[len(params) - count + len(fills) :]] + fills


def placed(reference: Reference) -> Reference:
    """The reference, with an offset that is known now in its type."""
    type, offset = reference.type, reference.offset
    if not is_plain_number(offset) and not (offset is not None and (type.is_whole or not type.size)):
        return reference
    moved = type.view.offset + (offset if is_plain_number(offset) else 0)
    return Reference(reference.cell, type.viewed(type.view._replace(offset=moved)), None, reference.python)


def moving(reference: Reference, view: View, offset: Any) -> Reference:
    """A view of the reference's cell, further on by an offset, if there is one."""
    type = reference.type.viewed(view)
    if offset is None:
        return Reference(reference.cell, type, None, reference.python)
    total = Scalar(lower(offset, INT64) + view.offset, True) if view.offset else offset
    return placed(Reference(reference.cell, parts.from_start(type), total, reference.python))


class Stage:
    """One call of the array code. With `excerpts`, it gets a copy of each view whose offset is not known."""

    def __init__(self, store: Store | None = None, excerpts: bool = True) -> None:
        self._store = current().store if store is None else store
        self._excerpts = excerpts
        self._values: dict[Node, ir.Value] = {}
        self._nodes: dict[ir.Value, Node] = {}
        self._lent: dict[Cell | Reference, list[Node]] = {}
        self._owners: dict[int, tuple[Cell | Reference, Node]] = {}  # by the id of what was lent
        self._made: dict[int, Cell] = {}
        self._given: list[tuple[Array, Any]] = []
        self.has_moving_views = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """What the array code raises is raised when the compiled code gets here, as it would be in Python."""
        token = staging.set(True)
        try:
            yield
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            fail(Deferred(copy.copy, (error.with_traceback(None),), {}))
        finally:
            staging.reset(token)

    # From the evaluator's values to real ones

    def real(self, value: Any, parameter: str = "x") -> Any:
        value = present(value)
        if parameter == "function":
            return ElementFunction(value, self.real)
        if parameter == "pieces":
            is_sequence = sequences.is_list(value) or sequences.is_tuple(value)
            return [*map(self.real, sequences.items(value))] if is_sequence else self.real(value)
        if parameter in _FILLS:
            return self._fill(value)
        if isinstance(value, Whole) and not isinstance(value, Reference | Fields):
            raise needs_fixed_shape()
        if parameter not in _OPERANDS:
            return sequences.static(value, f"The argument `{parameter}`")
        if isinstance(value, Fields):
            return Zipped(value.kind, map(self.real, value.fields))
        if isinstance(value, Reference):
            return self._lend(value, value)
        if isinstance(value, Scalar) and value.array:
            return self._lend(value.array, value)
        if isinstance(value, Scalar) and value.formula:
            function, operands, _ = value.formula
            return (library.function_for(function) or function)(*map(self.real, operands))
        if isinstance(value, Scalar | HostNumber):
            named = kind_of(value) == (FLOAT64, False) and float_dtype() is not FLOAT64
            return creation.filled((), _Number(value), FLOAT64, None)[()] if named else _Number(value)
        if parameter == "out" and sequences.is_tuple(value):
            return tuple(map(self.real, sequences.items(value)))
        if sequences.is_list(value) or sequences.is_tuple(value):
            return self._stacked(value)
        return sequences.static(value, "An operand")

    def _fill(self, value: Any) -> Any:
        if isinstance(value, Reference) and not value.type.shape:
            value = only_element(value, self._store)
        if sequences.is_list(value) or sequences.is_tuple(value):
            return tuple(map(self._fill, sequences.items(value)))
        return _Number(value) if isinstance(value, Scalar | HostNumber) else sequences.static(value, "A fill")

    def _stacked(self, sequence: Any) -> Any:
        """A list or a tuple as itself if it is known now, and otherwise as an array."""
        if isinstance(sequence, Captured) and (table := inputs().sequence_table(sequence)):
            return self.real(table)
        found = [self.real(item) for item in sequences.items(sequence)]
        if not any(isinstance(item, Array | Late) for item in found):
            return found
        rows = [creation.beside(item, found) for item in found]
        if len({row.shape for row in rows}) > 1:
            raise ValueError("the items of the sequence have different shapes")
        return joining.stack(rows)

    def _placeholder(self, cell: Cell) -> Node:
        value = cells.read(cell, self._store)
        if value not in self._nodes:
            dtype = array_kind_of(value).element
            rule = Rule(input_of(cell.shape, dtype), new_type(cell.shape, dtype, None))
            self._nodes[value] = build(rule, ())._cell[0]
            self._values[self._nodes[value]] = value
        return self._nodes[value]

    def _lend(self, reference: Reference, given: Any) -> Array:
        type: ArrayType = reference.type
        inputs().note_device(type.device)
        owner = reference.cell if reference.offset is None else reference
        self.has_moving_views |= owner is reference
        excerpted = owner is reference and self._excerpts
        if owner not in self._lent:
            node = self._placeholder(reference.cell)
            if excerpted:
                node = parts.excerpt(node, type, lower(reference.offset, INT64))._cell[0]
            self._lent[owner] = [node]
            self._owners[id(self._lent[owner])] = owner, node
        if excerpted:
            type = array_type(View.whole(type.shape), type.dtype, type.device, type.role)
        self._given.append((wrap(self._lent[owner], type), given))
        return self._given[-1][0]

    # And back

    def value_of(self, root: Node) -> ir.Value:
        """Emits the node, and those that it needs."""
        values, pending = self._values, [root]
        while pending:
            node = pending.pop()
            if node in values:
                continue
            if node.buffer is not None:
                values[node] = ir.Value(array_kind(node.operation.size, node.operation.dtype))
                inputs().constants[values[node]] = node
            elif missing := [x for x in node.operands if x not in values]:
                pending += [node, *missing]
            else:
                self._compute(node)
        return values[root]

    def _compute(self, node: Node) -> None:
        together = [x for reference in node.siblings if (x := reference())] or [node]
        dtypes = _number_dtypes(node.operation, node.operands, len(node.numbers))
        numbers = [
            x if isinstance(x, ir.Value) else ir.const(x, dtype)
            for x, dtype in zip(cast(Sequence[Any], node.numbers), dtypes, strict=True)
        ]
        operations = tuple(x.operation for x in together)
        results = tuple(ir.Value(array_kind(x.size, x.dtype)) for x in operations)
        ir.add(Compute((*(self._values[x] for x in node.operands), *numbers), results, operations, origin()))
        self._values.update(zip(together, results, strict=True))

    def only_viewed(self, result: Any) -> bool:
        """Whether the call wrote nothing, and gave only views of what it was lent."""
        if isinstance(result, Zipped | tuple):
            return all(map(self.only_viewed, result._fields if isinstance(result, Zipped) else result))
        if any(self._lent[owner][0] is not node for owner, node in self._owners.values()):
            return False
        return not isinstance(result, Array) or (
            id(result._cell) in self._owners and result._type.role != "scalar"
        )

    def finish(self, result: Any) -> Any:
        """The result as the evaluator's value. Makes the call's writes."""
        staged = self._staged(result)
        changed = [(x, self._lent[x][0]) for x, node in self._owners.values() if self._lent[x][0] is not node]
        for owner, node in changed:
            if isinstance(owner, Reference):
                old = self._placeholder(owner.cell)
                node = parts.moved_into(old, owner.type, node, lower(owner.offset, INT64))
            cells.write(
                owner.cell if isinstance(owner, Reference) else owner, self.value_of(node), self._store
            )
        return staged

    def finish_with(self, make: Callable[[], Array]) -> Any:
        with self.running():
            return self.finish(make())

    def _staged(self, result: Any) -> Any:
        if isinstance(result, Zipped):
            return Fields(result._kind, tuple(map(self._staged, result._fields)))
        if isinstance(result, tuple):
            return make_tuple(type(result), map(self._staged, result))
        if not isinstance(result, Array):
            return result if is_number(result) or isinstance(result, np.dtype) else inputs().adopt(result)
        for array, given in self._given:
            if array is result:
                return given
        inputs().note_device(result._type.device)
        if result._type.role == "scalar":
            result = result.copy()
        owner, node = self._owners.get(id(result._cell), (None, result._cell[0]))
        if isinstance(owner, Cell):
            return Reference(owner, result._type)
        if owner and not self._excerpts:
            return moving(Reference(owner.cell, result._type), result._type.view, owner.offset)
        cell = Cell(self.value_of(result._cell[0]), node.operation.shape)
        self._given.append((result, Reference(self._made.setdefault(id(result._cell), cell), result._type)))
        reference = self._given[-1][1]
        return item_of(reference, cell.initial) if result._type.role == "scalar" else reference


def run(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Calls one of masago's functions, or an operator, on the evaluator's values."""
    names, rest = library.parameter_names(function)
    for excerpts in (False, True):
        stage = Stage(excerpts=excerpts)
        with stage.running():
            # One too many goes as an operand, so that the call itself says what is wrong.
            given = [stage.real(x, names[k] if k < len(names) else rest or "x") for k, x in enumerate(args)]
            result = function(*given, **{name: stage.real(x, name) for name, x in keywords.items()})
            if excerpts or not stage.has_moving_views or stage.only_viewed(result):
                return stage.finish(result)


def run_plain(captured: Captured, /, *args: Any, **keywords: Any) -> Any:
    """Calls a `Plain` on the evaluator's values."""
    plain, stage = captured.example, Stage()
    inputs().require(f"{captured.name} is {inputs().text(plain)}")

    def real(key: int | str, value: Any) -> Any:
        return sequences.static(value, f"The argument {key!r}") if key in plain.known else stage.real(value)

    with stage.running():
        given = [real(k, x) for k, x in enumerate(args)]
        return stage.finish(plain.function(*given, **{name: real(name, x) for name, x in keywords.items()}))


def contents(value: Whole | Scalar | Any, store: Store) -> ir.Value:
    """The elements of an array or a number, in C order."""
    stage = Stage(store)
    with stage.running():
        return stage.value_of(creation.beside(stage.real(value), ()).copy()._cell[0])


def only_element(reference: Reference, store: Store) -> Any:
    """The host knows those of a NumPy array or a literal one, unless it has been written to."""
    cell, type = reference.cell, reference.type
    untouched = reference.offset is None and not cells.is_written(cell, store)
    outside = inputs().outside.get(cell)
    if untouched and outside and outside.is_numpy and not reference.python:
        return inputs().fetch("{}.flat[{}]", outside.array, type.view.offset)
    value = contents(reference, store)
    scalar = item_of(Reference(Cell(value, ()), new_type((), type.dtype, type.device, scalar=True)), value)
    element = None if cells.is_written(cell, store) else _reader(cell, type.dtype)
    if element and reference.offset is not None:
        inputs().lookups[scalar.value] = element, reference.offset
    if reference.python:
        scalar.python, scalar.array = True, None
        return scalar
    scalar.formula = (None, (), 0) if reference.offset is None and type.view.base_size > 1 else None
    if element and untouched:
        scalar.recipe = partial(element, type.view.offset)
    return scalar


def _reader(cell: Cell, dtype: DType) -> Callable[[int], Any] | None:
    """Gives what the cell has at a place before any write, if the host has that."""
    if node := inputs().constants.get(cell.initial):
        return lambda place: node.buffer.read(place * dtype.itemsize, np.empty(1, dtype))[0]
    outside = inputs().outside.get(cell)
    known = outside.array.example if outside and outside.is_numpy else inputs().ranges.get(cell.initial)
    return None if known is None else lambda place: known.flat[place]
