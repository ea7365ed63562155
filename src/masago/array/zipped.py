"""Arrays of tuples. Each field is an array of its own, so zipping and unzipping move nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from masago.array import creation, indexing, reading
from masago.array.core import Array
from masago.array.types import common_device, common_shape
from masago.frontend import Element, Group, Window
from masago.graph import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

Operand: TypeAlias = "Array | Zipped"


def as_tuple(kind: type, items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple, or a named tuple of the given class."""
    return tuple.__new__(kind, items)


class Zipped:
    """An array whose elements are tuples. `mg.zip` makes one, and so does a function that returns a tuple."""

    def __init__(self, kind: type, fields: Iterable[Operand]) -> None:
        self._kind, self._fields = kind, tuple(fields)

    def unzip(self) -> tuple[Any, ...]:
        """One array for each place in the tuples, with the same names if they have names."""
        return as_tuple(self._kind, self._fields)

    @property
    def shape(self) -> Shape:
        return self._fields[0].shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._fields[0].size

    @property
    def device(self) -> str:
        return self._fields[0].device

    @property
    def dtype(self) -> np.dtype[np.void]:
        names = getattr(self._kind, "_fields", [""] * len(self._fields))
        return np.dtype([(name, field.dtype) for name, field in zip(names, self._fields, strict=True)])

    def __eq__(self, other: object) -> bool:
        # Python's own answer, which goes by identity, would pass for a comparison of the elements.
        raise TypeError("arrays of tuples cannot be compared; compare the arrays that .unzip() gives")

    def __len__(self) -> int:
        return len(self._fields[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """A view, or where NumPy would give one element, a tuple of scalars."""
        return transform(self, lambda field: field[key], scalars=True)

    def __setitem__(self, key: Any, value: Any) -> None:
        # Every value is taken before any field changes, as the fields may be each other's values.
        values = [x.copy() if isinstance(x, Array) else x for x in matching(self, value)]
        for field, item in zip(leaves(self), values, strict=True):
            field[key] = item

    def copy(self) -> Any:
        return transform(self, Array.copy)

    def reshape(self, *shape: Any) -> Any:
        return transform(self, lambda field: field.reshape(*shape))

    def transpose(self, *axes: Any) -> Any:
        return transform(self, lambda field: field.transpose(*axes))

    @property
    def T(self) -> Any:
        return self.transpose()

    def to_device(self, device: str) -> Any:
        return transform(self, lambda field: field.to_device(device))

    def numpy(self) -> NDArray[np.void]:
        """Computes the fields together, and gives a structured array."""
        reading.eval(self)
        data = np.empty(self.shape, self.dtype)
        for name, field in zip(data.dtype.names or (), self._fields, strict=True):
            data[name] = field.numpy()
        return data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def tolist(self) -> Any:
        def nest(item: Any, depth: int) -> Any:
            return [nest(x, depth - 1) for x in item] if depth else self._named(item)

        return nest(self.numpy().tolist(), self.ndim)

    def _named(self, item: tuple[Any, ...]) -> tuple[Any, ...]:
        pairs = zip(self._fields, item, strict=True)
        return as_tuple(
            self._kind, (field._named(x) if isinstance(field, Zipped) else x for field, x in pairs)
        )

    def __repr__(self) -> str:
        reading.eval(self)
        return "zip(" + ",\n    ".join(repr(field).replace("\n", "\n    ") for field in self._fields) + ")"

    map, stencil, reduce, scan, filter = Array.map, Array.stencil, Array.reduce, Array.scan, Array.filter


def leaves(operand: Operand) -> list[Array]:
    return (
        [operand] if isinstance(operand, Array) else [x for field in operand._fields for x in leaves(field)]
    )


def matching(operand: Operand, value: Any) -> list[Any]:
    """For each of an operand's arrays, its part of a value: a tuple like its elements, or one for all."""
    if isinstance(operand, Array):
        return [value]
    items = value.unzip() if isinstance(value, Zipped) else value
    if not isinstance(items, tuple):
        items = (items,) * len(operand._fields)
    if len(items) != len(operand._fields):
        raise ValueError(f"expected a tuple of {len(operand._fields)} values, not of {len(items)}")
    return [x for field, item in zip(operand._fields, items, strict=True) for x in matching(field, item)]


def describe(operand: Operand, leaf: Callable[[Array], Element | Window]) -> Element | Window | Group:
    """How an element function sees the operand."""
    if isinstance(operand, Array):
        return leaf(operand)
    return Group(operand._kind, tuple([describe(field, leaf) for field in operand._fields]))


def assemble(structure: Element | Window | Group, arrays: Iterator[Array], scalars: bool = False) -> Any:
    """The arrays in the given structure. With `scalars`, those without axes make a plain tuple."""
    if not isinstance(structure, Group):
        return next(arrays)
    fields = [assemble(item, arrays, scalars) for item in structure.items]
    plain = scalars and (isinstance(fields[0], tuple) or not fields[0].shape)
    return as_tuple(structure.kind, fields) if plain else Zipped(structure.kind, fields)


def transform(operand: Operand, change: Callable[[Array], Array], scalars: bool = False) -> Any:
    return assemble(describe(operand, lambda x: Element(x.dtype)), map(change, leaves(operand)), scalars)


def aligned(name: str, values: tuple[Any, ...]) -> list[Operand]:
    """The values as arrays of one shape."""
    known = [x for value in values if isinstance(value, Array | Zipped) for x in leaves(value)]
    operands = [value if isinstance(value, Zipped) else creation.beside(value, known) for value in values]
    if all(x.shape == operands[0].shape for x in operands):
        return operands
    shape = common_shape(name, (x.shape for x in operands))
    return [transform(x, lambda field: indexing.stretched(field, shape)) for x in operands]


def zip_arrays(*arrays: Any) -> Zipped:
    """An array of tuples of corresponding elements. The inputs are broadcast, and nothing is copied."""
    if not arrays:
        raise TypeError("zip needs at least one array")
    zipped = Zipped(tuple, aligned("zip", arrays))
    common_device(x._type for x in leaves(zipped))
    return zipped
