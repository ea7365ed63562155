"""A routine: a function over arrays, with its loops and branches, as `jit` compiles it.

It is the scalar IR, in which a value may also be a whole array. Such a value has an `ArrayKind` for its
dtype, and is only computed, selected, carried and yielded. So the IR's own passes copy, unroll and prune it.
`ir.const(0, kind)` stands for an array on a path that never reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from masago import ir
from masago.graph.nodes import Node, Origin
from masago.graph.operations import Operation
from masago.ir.dtypes import DType, Number


@dataclass(frozen=True, eq=False, repr=False)
class ArrayKind:
    """Like a node's, the elements are in C order, and each reader brings its own view and shape."""

    size: int
    element: DType
    kind = "a"

    @property
    def num(self) -> Any:
        return self

    @property
    def nbytes(self) -> int:
        return self.size * self.element.itemsize

    def __repr__(self) -> str:
        return f"{self.element}[{self.size}]"


@cache
def array_kind(size: int, element: DType) -> DType:
    """The one object that stands as the dtype of all such arrays."""
    return cast(DType, ArrayKind(size, element))


def is_array(value: ir.Value) -> bool:
    return isinstance(value.dtype, ArrayKind)


def kind_of(value: ir.Value) -> ArrayKind:
    return cast(ArrayKind, value.dtype)


def free_values(block: ir.Block) -> list[ir.Value]:
    """What the code uses and does not define, in order of use. Literals are left out."""
    defined: set[ir.Value] = set()
    used: list[ir.Value] = []
    for instr in block.walk():
        defined.update(instr.results, instr.params if isinstance(instr, ir.Loop) else ())
        used += [*instr.args, *(value for inner in instr.blocks for value in inner.yields)]
    distinct = dict.fromkeys([*used, *block.yields])
    return [value for value in distinct if value not in defined and not isinstance(value, ir.Const)]


@dataclass(eq=False, repr=False)
class Compute(ir.Instr):
    """The nodes of one call. args: their operands, then their numbers. It has a result for each operation."""

    operations: tuple[Operation, ...]
    origin: Origin

    @property
    def operands(self) -> tuple[ir.Value, ...]:
        return tuple(filter(is_array, self.args))

    @property
    def numbers(self) -> tuple[ir.Value, ...]:
        return self.args[len(self.operands) :]


@dataclass(eq=False, repr=False)
class Item(ir.Instr):
    """The element of an array of size 1, as a scalar of its dtype.

    With an int64 as a second argument, the element at that place in an array of any size.
    """


@dataclass(eq=False, repr=False)
class Alias(ir.Instr):
    """Its argument under another name, by which `grad` tells it apart. It is gone after tracing."""

    stops: bool  # whether no cotangent passes it


@dataclass(eq=False, repr=False)
class Poke(ir.Effect):
    """args: (array, place, element). Only the compiler makes it, in a loop that has the array to itself."""


@dataclass(eq=False, repr=False)
class Callback(ir.Effect):
    """Calls Python with the args: a stored node, which it may keep, for each array, and numbers."""

    function: Callable[[Sequence[Node | Number]], None]


@dataclass(eq=False, repr=False)
class Routine(ir.Function):
    """Its results are what `body` yields. An `ir.Check` in it raises its site's exception, and ends it."""
