"""`Array`: a cell that holds a node, and a type that says how the node's elements are seen.

Views share the cell. An assignment puts a new node in it, and nodes never change, so whatever was
computed from the array before keeps the values that it had.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from masago import lazy
from masago.array.types import ArrayType, new_type
from masago.graph import Node, Shape
from masago.ir.dtypes import DType, canonical

if TYPE_CHECKING:
    from numpy.typing import NDArray

Operator = Callable[["Array", Any], Any]


class Array:
    """An N-dimensional array on a device, computed when it is needed. `asarray` and its kin make one."""

    __slots__ = ("__weakref__", "_cell", "_type")
    _cell: list[Node]
    _type: ArrayType

    def __init__(self) -> None:
        raise TypeError("make an array with mg.asarray, mg.zeros or another creation function")

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def size(self) -> int:
        return self._type.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in self._type.view.strides)

    @property
    def device(self) -> str:
        return self._type.placement.name

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(reductions.any(self == value))

    # Copies and views

    def copy(self) -> Array:
        return self.astype(self.dtype)

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        dtype, type = canonical(dtype), self._type
        if dtype is type.dtype and not copy:
            return self
        if dtype is not type.dtype and type.shape and (rule := elementwise.known_cast(type, dtype)):
            return making.build(rule, (self._cell[0],))  # from here, the user's frame is found at once
        result = self if dtype is type.dtype and type.is_whole else elementwise.cast(self, dtype)
        if result is not self and type.shape:
            return result
        return making.wrap(
            [result._cell[0]], new_type(type.shape, dtype, result._type.device, type.role == "scalar")
        )

    def to_device(self, device: str) -> Array:
        """A copy on another device; on its own, the array itself."""
        return reading.to_device(self, device)

    def fill(self, value: Any) -> None:
        indexing.assign(self, value)

    def reshape(self, *shape: Any) -> Array:
        return indexing.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        return indexing.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Array:
        return self.transpose()

    @property
    def mT(self) -> Array:
        return self.swapaxes(-1, -2)

    def ravel(self) -> Array:
        return indexing.ravel(self)

    def flatten(self) -> Array:
        return self.copy().ravel()

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        return indexing.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Any = None) -> Array:
        return indexing.squeeze(self, axis)

    # Reading

    def numpy(self) -> NDArray[Any]:
        """Computes the array, and gives a copy on the host."""
        return reading.to_numpy(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a masago array cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def item(self, *index: Any) -> Any:
        if not index:
            if self.size != 1:
                raise ValueError("can only convert an array of size 1 to a Python scalar")
            return self.numpy().item()
        key = index[0] if len(index) == 1 else index
        return (self[key] if isinstance(key, tuple) else self.ravel()[key]).item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def tofile(self, file: Any) -> None:
        """Writes the elements as raw bytes, in C order."""
        files.tofile(self, file)

    def _scalar(self) -> Any:
        if self._type.shape:
            raise TypeError(
                f"an array of shape {self.shape} is not a number; index it, reduce it or use .item()"
            )
        return reading.to_numpy(self)[()]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth of an array of {self.size} elements is ambiguous; use a.any() or a.all()"
            )
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"an array of dtype {self.dtype} cannot be used as an integer")
        return int(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._scalar()) if ndigits is None else self.round(ndigits)

    def __hash__(self) -> int:
        if self._type.role != "scalar":
            raise TypeError("unhashable type: 'Array'")
        return hash(self._scalar())

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec or not self.shape else str(self)

    def __str__(self) -> str:
        return reading.show(self, as_repr=False)

    def __repr__(self) -> str:
        return reading.show(self, as_repr=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return creation.restored, (self.numpy(), self._type.role == "scalar")

    # Element functions

    def map(self, function: Callable[..., Any], *, index: bool = False, dtype: Any = None) -> Any:
        """`mg.map(function, self)`."""
        return parallel.map(function, self, index=index, dtype=dtype)

    def stencil(self, function: Callable[..., Any], **options: Any) -> Any:
        """`mg.stencil(function, self)`."""
        if type(self) is Array and not options:
            result = calls.repeated(function, (self._cell[0],), (*parallel.USUAL_STENCIL, self._type), 2)
            if result is not None:
                return result
        return parallel.stencil(function, self, **options)

    def reduce(self, function: Callable[..., Any], axis: Any = None, **options: Any) -> Any:
        """`mg.reduce(function, self)`."""
        return parallel.reduce(function, self, axis, **options)

    def scan(self, function: Callable[..., Any], axis: int | None = None) -> Any:
        """`mg.scan(function, self)`."""
        return scans.scan(function, self, axis)

    def filter(self, function: Callable[..., Any]) -> Any:
        """`mg.filter(function, self)`."""
        return scans.filter(function, self)

    # NumPy's functions as methods

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        return scans.cumsum(self, axis, dtype, out)

    def cumprod(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        return scans.cumprod(self, axis, dtype, out)

    def sort(self, axis: int = -1, kind: str | None = None, order: None = None, **options: Any) -> None:
        """In place. `mg.sort` gives a sorted copy."""
        sorting.sort_in_place(self, axis, kind, order, **options)

    def argsort(self, axis: Any = -1, kind: str | None = None, order: None = None, **options: Any) -> Array:
        return sorting.argsort(self, axis, kind, order, **options)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return elementwise.clip(self, min, max, out)

    def round(self, decimals: int = 0, out: Any = None) -> Any:
        return elementwise.round(self, decimals, out)

    def take(self, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
        return gathering.take(self, indices, axis, out, mode)

    def dot(self, b: Any, out: Any = None) -> Any:
        return products.dot(self, b, out)

    def __matmul__(self, other: Any) -> Any:
        return products.matmul(self, other) if isinstance(other, operators.OPERANDS) else NotImplemented

    def __rmatmul__(self, other: Any) -> Any:
        return products.matmul(other, self) if isinstance(other, operators.OPERANDS) else NotImplemented

    def __imatmul__(self, other: Any) -> Any:
        return products.matmul_in_place(self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and method == "__call__" and options.keys() <= {"out", "dtype"}:
            return products.matmul(*inputs, **options)
        if method == "at" and len(inputs) == 3:
            return scattering.at(ufunc, *inputs)
        if method != "__call__" or ufunc not in ufuncs.SUPPORTED or not options.keys() <= {"out", "dtype"}:
            return NotImplemented
        return elementwise.call_ufunc(ufunc, *inputs, **options)

    # These are set below, from the functions that implement them.
    __getitem__: ClassVar[Callable[[Array, Any], Array]]
    __setitem__: ClassVar[Callable[[Array, Any, Any], None]]
    sum: Callable[..., Any]
    prod: Callable[..., Any]
    mean: Callable[..., Any]
    min: Callable[..., Any]
    max: Callable[..., Any]
    any: Callable[..., Any]
    all: Callable[..., Any]
    argmin: Callable[..., Any]
    argmax: Callable[..., Any]
    __neg__: Callable[[Array], Array]
    __pos__: Callable[[Array], Array]
    __abs__: Callable[[Array], Array]
    __invert__: Callable[[Array], Array]
    __add__: Operator
    __radd__: Operator
    __sub__: Operator
    __rsub__: Operator
    __mul__: Operator
    __rmul__: Operator
    __truediv__: Operator
    __rtruediv__: Operator
    __floordiv__: Operator
    __rfloordiv__: Operator
    __mod__: Operator
    __rmod__: Operator
    __pow__: Operator
    __rpow__: Operator
    __and__: Operator
    __rand__: Operator
    __or__: Operator
    __ror__: Operator
    __xor__: Operator
    __rxor__: Operator
    __lshift__: Operator
    __rlshift__: Operator
    __rshift__: Operator
    __rrshift__: Operator
    __divmod__: Operator
    __rdivmod__: Operator
    __lt__: Operator
    __le__: Operator
    __gt__: Operator
    __ge__: Operator
    __eq__: Operator
    __ne__: Operator


# Each of these modules needs the class, and the class's methods need them.
from masago.array import (  # noqa: E402
    creation,
    elementwise,
    indexing,
    making,
    operators,
    reading,
    reductions,
)  # fmt: skip
from masago.frontend import registry, ufuncs  # noqa: E402

if TYPE_CHECKING:
    from masago.array import calls, files, gathering, parallel, products, scans, scattering, sorting
else:  # what many programs never call
    lazy.defer(globals(), "masago.array.gathering", "masago.array.parallel", "masago.array.products")
    lazy.defer(globals(), "masago.array.scans", "masago.array.scattering", "masago.array.sorting")
    lazy.defer(globals(), "masago.array.calls", "masago.array.files")

for _name, _method in (operators.methods() | reductions.METHODS | indexing.METHODS).items():
    setattr(Array, _name, _method)

registry.register_array_type(Array)
for _module, _names in ((elementwise, "where clip round"), (reductions, "sum prod min max any all mean")):
    for _name in _names.split():
        registry.register_alias(getattr(_module, _name), getattr(np, _name))
