"""What a function takes from outside itself, and the guards under which its trace stays valid.

Every look at the outside is an expression, which is evaluated now and also written into a small Python
program. Run on a later call's function, that program fetches the same things, gives None if the trace
relied on something that has changed, and otherwise gives the kernel's scalars and tables.
"""

from __future__ import annotations

import array
import enum
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from masago import ir
from masago.frontend import registry
from masago.frontend.context import refuse
from masago.frontend.values import (
    Captured,
    CapturedFunction,
    HostNumber,
    Scalar,
    Source,
    Table,
    is_named_tuple,
    is_plain_number,
    make_tuple,
)
from masago.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, Number, canonical, convert, sized

Replay: TypeAlias = Callable[[Any], tuple[tuple[Number, ...], tuple[Any, ...]] | None]

# Captured ints up to this size travel as int32, with room for a loop counter to step past them.
SMALL_INT = 2**30 - 1


class FetchError(Exception):
    """An expression raised its `__cause__`. The trace is now guarded on its raising."""


def _is_constant(value: object) -> bool:
    """Whether the value is known by its identity, so that the guard may keep it."""
    if isinstance(value, types.BuiltinFunctionType):
        return value.__self__ is None or isinstance(value.__self__, types.ModuleType)
    kinds = bool | types.EllipsisType | types.ModuleType | type | np.ufunc | enum.Enum | None
    return isinstance(value, kinds) or registry.meaning_of(value) is not None


class Captures:
    def __init__(self, function: object, float_dtype: DType, first_source: int) -> None:
        # Code that depends on captures alone goes before the rest, where every path sees it.
        self.prologue = ir.Builder()
        self.parameters: dict[ir.Value, str] = {}
        self.tables: dict[int, str] = {}
        self._float_dtype = float_dtype
        self._first_source = first_source
        self._lines: dict[str, None] = {}
        self._constants: dict[str, Any] = {}
        self._examples: dict[str, Any] = {"function": function}
        self._fetched: dict[str, Any] = {}

    def root(self) -> Any:
        return self.fetch("function")

    def fetch(self, template: str, *operands: Any) -> Any:
        """What the expression gives, as a value for the evaluator."""
        return self._bind(self._format(template, operands), self._classify)

    def compute(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Like `fetch` of a call, but a bool is a number too, where a captured flag would specialise."""

        def classify(example: Any, name: str) -> Any:
            return (self._typed if isinstance(example, bool) else self._classify)(example, name)

        call = "{}(" + ", ".join(["{}"] * len(operands)) + ")"
        return self._bind(self._format(call, (function, *operands)), classify)

    def pin(self, template: str, *operands: Any) -> Any:
        """The number that the expression gives now. The trace is valid only while it gives the same."""
        expression = self._format(template, operands)
        value = self._examples[expression] if expression in self._examples else self._evaluate(expression)
        if all(map(is_plain_number, operands)):
            return value
        if isinstance(value, float | np.floating):  # `==` confuses the zeros, and fails on NaN
            self.require(f"repr({expression}) == {repr(value)!r}")
        else:
            self.require(f"({expression}) == {self.text(value)}")
        return value

    def items(self, sequence: Captured) -> tuple[Any, ...]:
        """The items of a captured tuple or list, as a named tuple if it is one."""
        kind = type(sequence.example) if is_named_tuple(type(sequence.example)) else tuple
        places = range(self.pin("len({})", sequence))
        return make_tuple(kind, [self.fetch("{}[{}]", sequence, place) for place in places])

    def adopt(self, value: Any) -> Any:
        """A Python object that is the same at every call, as a value for the evaluator."""
        if type(value) is tuple or is_named_tuple(type(value)):
            return make_tuple(type(value), map(self.adopt, value))
        if is_plain_number(value) or isinstance(value, str) or _is_constant(value):
            return value
        return self.fetch("{}", value)

    def is_small(self, integer: HostNumber) -> bool:
        return bool(self.pin(f"{-SMALL_INT} <= {{}} <= {SMALL_INT}", integer))

    def parameter(self, number: HostNumber, dtype: DType) -> ir.Value:
        """The number as the kernel gets it. An integer dtype must hold it."""
        name, passed = number.name, INT32 if dtype is BOOL else sized(dtype.kind, max(dtype.itemsize, 4))
        small = dtype is INT64 and self.is_small(number)
        if dtype is BOOL:
            expression = f"1 if {name} else 0"
        elif dtype.kind != "f":
            expression, passed = f"int({name})", INT32 if small else passed
        elif dtype is FLOAT64:
            expression = f"float({name})"
        elif dtype is FLOAT32:
            expression = self._format("{}('f', ({},))[0]", (array.array, number))
        else:
            expression = self._format("{}({}, {})", (convert, number, dtype))

        def declare() -> ir.Value:
            value = ir.Value(passed)
            self.parameters[value] = expression
            return ir.cast(ir.assume(value, -SMALL_INT, SMALL_INT) if small else value, dtype)

        with self.prologue:
            return self.prologue.remember((name, dtype.num), declare)

    def finish(self, parameters: Sequence[ir.Value], tables: Sequence[int]) -> tuple[Replay, Any]:
        """The program that gives these scalars and tables, and what it gives for this call."""
        groups = [self.parameters[value] for value in parameters], [self.tables[number] for number in tables]
        result = ", ".join("(" + "".join(f"({item}), " for item in group) + ")" for group in groups)
        return self.program("function", [f"return {result}"]), self._evaluate(result)

    def program(self, parameters: str, guarded: Sequence[str], then: Sequence[str] = ()) -> Any:
        """A function that gives None unless the guards hold and `guarded` runs. It goes on with `then`."""
        tried = "\n".join([*self._lines, *guarded]).replace("\n", "\n ")
        body = "\n".join([f"try:\n {tried}\nexcept Exception:\n return None", *then]).replace("\n", "\n ")
        namespace = dict(self._constants)
        exec(f"def replay({parameters}):\n {body}", namespace)
        return namespace.pop("replay")

    def text(self, value: Any) -> str:
        if isinstance(value, Captured):
            return value.name
        if type(value) in (bool, str) or (type(value) in (int, float) and abs(value) < math.inf):
            return repr(value)
        name = f"k{id(value)}"
        self._constants[name] = value
        return name

    def _format(self, template: str, operands: Sequence[Any]) -> str:
        return template.format(*map(self.text, operands))

    def _evaluate(self, expression: str) -> Any:
        return eval(expression, self._constants, self._examples)

    def require(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return None"] = None

    def _bind(self, expression: str, classify: Callable[[Any, str], Any]) -> Any:
        if expression not in self._fetched:
            try:
                example = self._evaluate(expression)
            except Exception as error:
                self._lines[f"try: {expression}\nexcept Exception: pass\nelse: return None"] = None
                raise FetchError from error
            name = f"t{len(self._examples)}"
            self._examples[name] = example
            self._lines[f"{name} = {expression}"] = None
            self._fetched[expression] = classify(example, name)
        return self._fetched[expression]

    def _classify(self, example: Any, name: str) -> Any:
        if _is_constant(example):
            self.require(f"{name} is {self.text(example)}")
            return example
        captured = self._typed(example, name)
        if isinstance(example, str | range | np.dtype):
            self.require(f"{name} == {self.text(example)}")
            return example
        if isinstance(example, types.FunctionType):
            self.require(f"{name}.__code__ is {self.text(example.__code__)}")
            return CapturedFunction(example, name)
        if type(example) in registry.array_types:
            return self.table(captured, python=False)
        return captured

    def _typed(self, example: Any, name: str) -> Captured:
        self.require(f"type({name}) is {self.text(type(example))}")
        return (HostNumber if is_plain_number(example) else Captured)(example, name)

    def table(self, captured: Captured, python: bool) -> Any:
        example, expression = captured.example, captured.name
        try:
            dtype = canonical(example.dtype)
        except TypeError as error:
            raise refuse(f"This array cannot be read: {error}.", "Convert it with `astype`.") from None
        self.require(f"{expression}.dtype == {self.text(example.dtype)}")
        self.require(f"{expression}.ndim == {example.ndim}")
        if isinstance(example, np.ndarray):
            dtype = self._float_dtype if dtype is FLOAT64 else dtype
            if dtype != example.dtype:
                expression += f".astype({self.text(dtype)})"
        source = Source(captured, self._first_source + len(self.tables), dtype, python)
        self.tables[source.number] = expression
        if example.ndim:
            return Table(source, (None,) * example.ndim)
        return Scalar(self.prologue.add(ir.Read((), (ir.Value(dtype),), source.number))[0], python)

    def sequence_table(self, sequence: Any) -> Any:
        """A list or tuple of numbers as a table, or None if an array would not stand for it faithfully."""

        def classify(example: Any, name: str) -> Any:
            self.require(f"{name}[0] == {self.text(example[0])}")
            if example[0] is None:
                return None
            return self._bind(f"{name}[1]", lambda *found: self.table(Captured(*found), example[0]))

        return self._bind(self._format("{}({})", (_as_array, sequence)), classify)


def _as_array(sequence: Sequence[Any]) -> tuple[bool | None, Any]:
    """Whether the items are Python numbers, and the array of them; or two Nones."""
    kinds = set(map(type, sequence))
    if any(kind in registry.array_types and not issubclass(kind, np.ndarray) for kind in kinds):
        return None, None  # they would have to be read back
    try:
        result = np.array(sequence)
    except ValueError:
        return None, None
    if result.dtype.kind not in "biuf":
        return None, None
    if result.ndim > 1:
        if not kinds <= {list, tuple}:
            return (False, result) if kinds == {np.ndarray} else (None, None)
        kinds = set(map(type, np.array(sequence, dtype=object).flat))
        if len(kinds) > 1:  # rows such as (index, weight) keep each column's type
            return None, None
    if kinds <= {bool, int} and result.size and result.dtype.kind not in "bi":
        return None, None
    return kinds <= {bool, int, float}, result
