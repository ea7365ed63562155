"""What the evaluator computes with, beside ordinary Python objects, which it knows at compile time.

A number is of one of three sorts. A plain number is known now. A `HostNumber` is known on the host at
each call. A `Scalar` is known only in the kernel.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from masago import ir
from masago.ir.dtypes import DType

# A value made before a branch or a loop began is visible after it; the clock tells which those are.
now = itertools.count().__next__

ALL_BITS = 63  # of an int64, beside its sign
INDEX_BITS = 40  # of an index or an extent


class Kind(NamedTuple):
    """The type of a number: a Python bool, int or float, or a NumPy scalar."""

    dtype: DType
    python: bool

    @property
    def type(self) -> Any:
        return {"b": bool, "f": float}.get(self.dtype.kind, int) if self.python else self.dtype.type


class Scalar:
    """A number that the kernel computes."""

    __slots__ = (
        "array",
        "bits",
        "born",
        "choices",
        "formula",
        "mutable",
        "python",
        "recipe",
        "single",
        "value",
        "wrapped",
    )

    def __init__(self, value: ir.Value, python: bool, bits: int = ALL_BITS) -> None:
        self.value = value
        self.python = python
        self.born = now()
        # A Python int lies in [-2^bits, 2^bits). Where `wrapped` is true, `value` is only its low 64 bits.
        self.bits = bits
        self.wrapped: ir.Value | None = None
        # A choice among literals and captured numbers stays as weak as they are. This is the set.
        self.choices: frozenset[Any] | None = None
        # Such a choice of floats is also made in float32, so that a float32 kernel needs no float64.
        self.single: ir.Value | None = None
        # How the host could compute it too, should it be needed at compile time.
        self.recipe: Callable[[], Any] | None = None
        # Under `jit`, the array of which it is the only element. Work on arrays reads that instead.
        self.array: Reference | None = None
        # If it comes from elements at fixed places: its function and operands, and how many steps in all.
        self.formula: tuple[Any, tuple[Any, ...], int] | None = None
        # Whether on some path it stands for an array without axes, which a write could change.
        self.mutable = False


class Captured:
    """An object from outside the function. `name` is its variable in the program that fetches it anew."""

    __slots__ = ("example", "name")

    def __init__(self, example: Any, name: str) -> None:
        self.example = example
        self.name = name


class HostNumber(Captured):
    """A captured number, or arithmetic on captured numbers alone."""


class CapturedFunction(Captured):
    """A Python function, guarded on its code."""


class Owner:
    """Something that has slots in the store, which holds all mutable state so that paths can be joined."""

    def __init__(self) -> None:
        self.born = now()


Slot: TypeAlias = tuple[Owner, str]
Store: TypeAlias = dict[Slot, Any]


class Local(Owner):
    """A container made by the function. What it holds now is in the store."""

    merged = False  # whether a join copied it, after which a write could not reach every alias

    @property
    def slot(self) -> Slot:
        return (self, "the contents")


class LocalList(Local):
    """Its contents are a tuple."""


class LocalDict(Local):
    """Its contents are a dict, which is replaced and never changed."""


class Cell(Owner):
    """Under `jit`, the memory of an array and its views. It has a slot once it differs from `initial`."""

    def __init__(self, initial: ir.Value, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.initial, self.shape = initial, shape
        self.links: dict[Cell, ir.Value] = {}  # older cells that may be this one, each with the flag

    @property
    def slot(self) -> Slot:
        return (self, "the array")

    @property
    def is_outside(self) -> bool:
        """Whether the caller has it. It is then older than all else, wherever it was first seen."""
        return self.born < 0


class Whole:
    """Under `jit`, a whole array. `Context.arrays` knows what can be done with one."""


@dataclass(frozen=True, eq=False)
class Reference(Whole):
    """A view of a cell. An `offset`, which is a number, stands for that of the type's view."""

    cell: Cell
    type: Any
    offset: Any = None
    python: bool = False  # whether it stands for a list of Python numbers


class Scope(Owner):
    """The variables of one call or comprehension. The outermost has none, and stands for `function`."""

    def __init__(
        self, function: Any, parent: Scope | None = None, names: frozenset[str] = frozenset()
    ) -> None:
        super().__init__()
        self.function = function
        self.parent = parent
        self.names = names
        self.globals: set[str] = set()
        self.closed = False


@dataclass(frozen=True, eq=False)
class Composite:
    """An immutable value that may hold run-time numbers. Paths join it field by field."""


@dataclass(frozen=True, eq=False)
class Maybe(Composite):
    """What a variable holds if only some paths have assigned it."""

    bound: Any
    value: Any


@dataclass(frozen=True, eq=False)
class OrNone(Composite):
    """A value on some paths, and None on the others."""

    present: Any
    value: Any


@dataclass(frozen=True, eq=False)
class FrozenList(Composite):
    """One of several lists, depending on the path."""

    items: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Closure(Composite):
    """A function defined inside an element function."""

    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Partial(Composite):
    """A function with its first arguments given, such as a method."""

    function: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Deferred(Composite):
    """A message or an exception, which the host makes if an element fails."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass(frozen=True)
class Builtin:
    """A function of the evaluator's own, which takes and gives the evaluator's values."""

    run: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Source:
    """A captured array. `number` is its provisional place among the function's sources."""

    array: Captured
    number: int
    dtype: DType
    python: bool
    shape: tuple[int, ...] | None = None  # under `jit`, where it is known


@dataclass(frozen=True, eq=False)
class Table(Composite):
    """A captured array, or a part of one: each axis has an index that is in range, or None if it is free."""

    source: Source
    indices: tuple[Any, ...]


@dataclass(frozen=True)
class Conflict:
    """What remains where paths bring values that no one type holds. It is an error only if it is used."""

    first: str
    second: str
    are_arrays: bool = False


def is_number(value: object) -> bool:
    return isinstance(value, Scalar | HostNumber) or is_plain_number(value)


def is_plain_number(value: object) -> bool:
    return isinstance(value, int | float | np.bool_ | np.integer | np.float32 | np.float16)


def is_unsized(value: object) -> bool:
    return is_number(value) or (isinstance(value, Reference) and not value.type.shape)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def make_tuple(kind: type, items: Any) -> tuple[Any, ...]:
    return tuple.__new__(kind, items)


def is_array(value: object) -> bool:
    return isinstance(value, Table | Whole | Source)


def describe(value: Any) -> str:
    """What a user would call the value, for a message."""
    if is_number(value):
        return "a number"
    if isinstance(value, Captured):
        return describe(value.example)
    if isinstance(value, type) or (callable(value) and hasattr(value, "__name__")):
        prefix = "np." if getattr(value, "__module__", None) == "numpy" else ""
        return f"`{prefix}{value.__name__}`"
    if isinstance(value, Closure | Partial | Builtin):
        return "a function"
    if isinstance(value, LocalList | FrozenList):
        return "a list"
    if isinstance(value, LocalDict | dict):
        return "a dict"
    if isinstance(value, tuple):
        return f"a sequence of {len(value)}"
    if isinstance(value, Reference):
        return f"an array of {value.type.dtype} and shape {value.type.shape}"
    if is_array(value):
        return "an array"
    if isinstance(value, OrNone):
        return f"{describe(value.value)} or None"
    if isinstance(value, Deferred):
        return "a message"
    return "None" if value is None else f"an object of type `{type(value).__name__}`"
