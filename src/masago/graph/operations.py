"""What a node of the graph computes.

An operation holds all that is known when a plan is made: shapes, dtypes, views and scalar code. It
holds no array and no number that may change from call to call. Operations compare by identity, so
whoever makes one keeps it for the next call that is alike.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, TypeAlias

from masago import ir
from masago.graph.views import Shape, View
from masago.ir.dtypes import DType, Number

Boundary: TypeAlias = Literal["constant", "edge", "wrap", "reflect", "symmetric"]


class Access(NamedTuple):
    """How a function sees an operand.

    element: the one at the function's own index, as a parameter.
    window: those around that index, through `ir.Read`; beyond the view, as `boundary` says.
    table: any of them, through `ir.Read`.
    """

    kind: Literal["element", "window", "table"]
    view: View
    boundary: Boundary | None = None


@dataclass(eq=False, repr=False)
class Operation:
    """On its own, an input: an array whose elements came from outside."""

    shape: Shape
    dtype: DType

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(eq=False, repr=False)
class Call(Operation):
    """An operation that runs scalar code, and keeps result number `output` of it.

    Its operands are the elements, then the windows, then the tables. Its numbers are the function's
    last parameters, and then the fill of each window with a constant boundary.
    """

    function: ir.Function
    accesses: tuple[Access, ...]
    output: int

    @cached_property
    def element_count(self) -> int:
        return sum(access.kind == "element" for access in self.accesses)


@dataclass(eq=False, repr=False)
class Map(Call):
    """The function at every index. A stencil, a pad, a roll and a copy of a view are all maps."""

    indexed: bool = False  # whether the index follows the elements among the parameters
    origin: Shape | None = None  # added to the index, for the function and its windows
    reach: tuple[tuple[int, int], ...] = ()  # for each axis, the least and greatest offset of a read

    @cached_property
    def window_reads(self) -> tuple[tuple[int, Shape | None], ...]:
        """The operand and the offsets of each distinct read of a window; None for offsets that vary."""
        reads: dict[object, tuple[int, Shape | None]] = {}
        for instr in self.function.body.walk():
            if isinstance(instr, ir.Read):
                operand = self.element_count + instr.source
                if self.accesses[operand].kind == "window":
                    offsets = tuple(int(arg.value) for arg in instr.args if isinstance(arg, ir.Const))
                    reads[operand, instr.args] = operand, offsets if len(offsets) == len(instr.args) else None
        return tuple(reads.values())


@dataclass(eq=False, repr=False)
class Excerpt(Map):
    """A copy of a small view of a stored array. The view's offset is its number, so a loop has one plan."""

    alignment: int = 1  # the offset is a multiple of it


@dataclass(eq=False, repr=False)
class Reduce(Call):
    """Folds the `axes` of its k element operands with an associative function of 2k values to k.

    With an `identity` the function is commutative too, and the elements may meet in any order.
    """

    axes: Shape
    identity: tuple[Number, ...] | None

    @property
    def source_shape(self) -> Shape:
        return self.accesses[0].view.shape


class Product(Reduce):
    """Sums the products of its two operands' elements, with a function that adds two values.

    The views show both operands stretched to one shape, whose last axes are summed. So a matrix product, a
    batch of them and a convolution differ only in their strides.
    """


@dataclass(eq=False, repr=False)
class Collective(Call):
    """Any element of it may need a whole line of its operands, along `axis`.

    So it is always stored, by passes of its own. Those compute its element operands on the spot.
    """

    axis: int

    @property
    def source_shape(self) -> Shape:
        return self.accesses[0].view.shape


@dataclass(eq=False, repr=False)
class Scan(Collective):
    """The running totals of its k element operands, with an associative function of 2k values to k."""

    commutes: bool


class Compaction(Collective):
    """The elements of its further operands where the first is true, and then any values. All have one axis.

    Its function only hands those elements on.
    """


@dataclass(eq=False, repr=False)
class Sort(Collective):
    """Its operand in stable order along the last axis, with NaN last. Its function only hands it on."""

    places: bool  # whether the result is where each element came from
    descending: bool


@dataclass(eq=False, repr=False)
class Update(Operation):
    """The first operand, with the elements that `region` shows replaced by those of the second.

    If it is `moving`, the region's offset is its number, and only the region is written.
    """

    region: View
    moving: bool


@dataclass(eq=False, repr=False)
class Scatter(Update):
    """A moving update whose region is a list of rows, each written to a place of its own, in order.

    The third operand has for each the number of an element of `rows`, which is where it goes. It replaces
    what is there, or joins it by `combine`, which is associative. A fourth operand sorts the third stably.
    """

    rows: View
    combine: ir.Function | None
    alignment: int  # the offset is a multiple of it

    @property
    def count(self) -> int:
        return self.region.shape[0]

    @property
    def row(self) -> View:
        return self.region._replace(shape=self.region.shape[1:], strides=self.region.strides[1:])


@lru_cache(maxsize=4096)
def input_of(shape: Shape, dtype: DType) -> Operation:
    return Operation(shape, dtype)


def input_like(operation: Operation) -> Operation:
    """What a stored result is to those who read it."""
    return input_of(operation.shape, operation.dtype)


def is_input(operation: Operation) -> bool:
    return type(operation) is Operation
