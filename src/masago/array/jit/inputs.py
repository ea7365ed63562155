"""The arrays that a `jit` function takes from outside: arguments, globals, attributes and items alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from masago import ir
from masago.array import creation, parts
from masago.array.core import Array
from masago.array.jit import library
from masago.array.types import ArrayType, new_type, unnamed
from masago.array.zipped import Zipped
from masago.device import Device
from masago.errors import CompileError, Position
from masago.frontend.captures import Captures
from masago.frontend.context import current, refuse
from masago.frontend.values import Captured, Cell, Composite, HostNumber, Reference, Scalar, Whole
from masago.graph import Node
from masago.graph.routines import Item, array_kind
from masago.ir.dtypes import DType
from masago.runtime import devices, settings


@dataclass(frozen=True, eq=False)
class Fields(Composite, Whole):
    """An array of tuples."""

    kind: type
    fields: tuple[Any, ...]


class Outside(NamedTuple):
    """The caller's array for a cell, and the type that the function sees it as."""

    array: Captured
    type: ArrayType

    @property
    def is_numpy(self) -> bool:
        return not isinstance(self.array.example, Array)


class Inputs(Captures):
    def __init__(self, function: object, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        super().__init__(function, settings.current().choices.float_dtype, 0)
        self._examples |= {"args": args, "keywords": keywords}
        self.require(f"{self.text(settings.active.get)}()[0] is {self.text(settings.current())}")
        self.outside: dict[Cell, Outside] = {}
        self.objects: dict[tuple[Cell, ArrayType, Any], Captured] = {}  # by a reference's fields
        self.constants: dict[ir.Value, Node] = {}  # arrays that the function made of literals
        self.ranges: dict[ir.Value, NDArray[Any]] = {}  # the elements of the short ones that `arange` made
        # For a number read at a moving place of an array that the host has: a reader, and that place.
        self.lookups: dict[ir.Value, tuple[Callable[[int], Any], Any]] = {}
        self.numbers: dict[ir.Value, HostNumber] = {}
        self.callbacks: list[str] = []  # the source of each call
        self.exits: dict[ir.Site, Any] = {}  # see `raising`
        self.written: dict[Cell, None] = {}  # the outside cells that any way out finds changed
        self.compares_arrays = False
        self.device: Device | None = None
        self._cells: dict[int, Cell] = {}  # by the id of the caller's cell, or NumPy array

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        args, keywords = self._examples["args"], self._examples["keywords"]
        self.require(f"len(args) == {len(args)}")
        self.require(f"tuple(keywords) == {self.text(tuple(keywords))}" if keywords else "not keywords")
        positional = [self.fetch("args[{}]", place) for place in range(len(args))]
        return positional, {name: self.fetch("keywords[{}]", name) for name in keywords}

    def parameter(self, number: HostNumber, dtype: DType) -> ir.Value:
        value = super().parameter(number, dtype)
        self.numbers[value] = number
        return value

    def note_device(self, device: Device | None) -> None:
        if device and self.device and device is not self.device:
            raise refuse(
                f"A compiled function runs on one device, but this has arrays on {self.device.name} and on "
                f"{device.name}.",
                "Move them with `.to_device(...)` before the call.",
            )
        self.device = self.device or device

    def _classify(self, example: Any, name: str) -> Any:
        if library.knows(example):
            self.require(f"{name} is {self.text(example)}")
            return example
        if type(example) is Zipped:
            zipped = self._typed(example, name)
            return Fields(self.fetch("{}._kind", zipped), self.items(self.fetch("{}._fields", zipped)))
        return super()._classify(example, name)

    def table(self, captured: Captured, python: bool) -> Any:
        example, name = captured.example, captured.name
        offset = None
        if isinstance(example, Array):
            type, expression = example._type, f"{name}._type"
            if parts.is_small_view(type):  # such as a batch, which is elsewhere at the next call
                type, expression = parts.from_start(type), f"{self.text(parts.from_start)}({expression})"
                offset = self.fetch("{}._type.view.offset", captured)
            self.require(f"{expression} is {self.text(type)}")
        else:
            try:
                type = new_type(example.shape, unnamed(example.dtype), devices.named(None))
            except TypeError as error:
                raise refuse(f"This array cannot be read: {error}.", "Convert it with `astype`.") from None
            self.require(f"{name}.dtype == {self.text(example.dtype)} and {name}.shape == {example.shape}")
        reference = Reference(self._cell(Outside(captured, type)), type, offset, python)
        self.objects.setdefault((reference.cell, type, offset), captured)
        if type.role == "scalar" and type.is_whole:
            with self.prologue:
                return item_of(reference, reference.cell.initial)
        return reference

    def _cell(self, outside: Outside) -> Cell:
        example, type = outside.array.example, outside.type
        identity = id(example if outside.is_numpy else example._cell)
        if cell := self._cells.get(identity):
            self.require(f"{_memory(outside)} is {_memory(self.outside[cell])}")
            return cell
        shape = type.shape if type.is_whole else type.view.implied_base()
        cell = self._cells[identity] = Cell(ir.Value(array_kind(type.view.base_size, type.dtype)), shape)
        cell.born = -len(self._cells)
        self.outside[cell] = outside
        return cell

    def guard_aliases(self, written: Sequence[Cell], position: Position | None) -> list[str]:
        """Requires that the cells stay apart, if that matters. Gives the lines that check NumPy's arrays."""
        if not (written or self.compares_arrays):
            return []
        memories = [_memory(outside) for outside in self.outside.values()]
        if len(memories) > 3:
            self.require(f"len(set(map(id, ({', '.join(memories)})))) == {len(memories)}")
        else:
            for a, b in combinations(memories, 2):
                self.require(f"{a} is not {b}")
        hosts = {cell: outside.array.name for cell, outside in self.outside.items() if outside.is_numpy}
        return [
            f"{self.text(_refuse_overlap)}({hosts[a]}, {hosts[b]}, {self.text(position)})"
            for a, b in combinations(hosts, 2)
            if a in written or b in written
        ]


def inputs() -> Inputs:
    return cast(Inputs, current().captures)


def needs_fixed_shape() -> CompileError:
    return refuse(
        "The length of this array depends on the loop's index or on the data, and this needs a fixed shape.",
        "Only index it, assign to it, reduce it and compute on it elementwise; or work on the whole array, "
        "and slice the result.",
    )


def item_of(reference: Reference, contents: ir.Value) -> Scalar:
    """The only element of an array that never changes."""
    instr = Item((contents,), (ir.Value(reference.type.dtype),))
    scalar = Scalar(ir.add(instr)[0], False)
    scalar.array = reference
    return scalar


def _memory(outside: Outside) -> str:
    return outside.array.name if outside.is_numpy else f"{outside.array.name}._cell"


def _refuse_overlap(a: NDArray[Any], b: NDArray[Any], position: Position | None) -> None:
    if np.shares_memory(a, b):
        raise CompileError(
            "Two of this function's NumPy arrays overlap, and it writes to one of them.",
            "Pass the array that they are views of, and slice it inside; or pass masago arrays.",
            position,
        )


def uploaded(data: NDArray[Any]) -> Node:
    return creation.asarray(data)._cell[0]


def copy_back(original: NDArray[Any], array: Array) -> None:
    """Under `mg.precision(32)`, the float64 elements that were not written keep their digits."""
    new = array.numpy()
    if new.itemsize == original.itemsize:
        original[...] = new
    else:
        with np.errstate(over="ignore"):
            old = original.astype(new.dtype)
        np.copyto(original, new, where=old.view(np.uint32) != new.view(np.uint32))
