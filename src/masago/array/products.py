"""Matrix products and their kin. Each names its operands' axes, and `contract` does the rest."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from operator import index
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from masago import frontend
from masago.array import creation, elementwise, indexing, parts, reductions
from masago.array.core import Array
from masago.array.making import Rule, build, wrap
from masago.array.types import ArrayType, array_type, common_device, common_shape, new_type
from masago.graph import Access, Product, Shape, View
from masago.ir.dtypes import canonical, carrier
from masago.runtime.settings import in_force

Labels: TypeAlias = Sequence[Hashable]  # one for each axis. Axes with the same label share their index.


def labelled(type: ArrayType, labels: Labels, extents: dict[Hashable, int]) -> ArrayType:
    """A view with an axis for each of `extents`. A label twice gives a diagonal; a missing one repeats."""
    view = type.view
    axes = list(zip(labels, view.shape, view.strides, strict=True))
    strides = [sum(stride for own, n, stride in axes if own == label and n != 1) for label in extents]
    shape = tuple(extents.values())
    found = View(shape, tuple(strides), view.offset if all(shape) else 0, view.base_size)
    return array_type(found, type.dtype, type.device, "read-only")


def extents_of(operands: Sequence[tuple[Array, Labels]], result: Labels) -> dict[Hashable, int]:
    """For the result's labels, and then for those that are summed. An axis of length 1 stretches."""
    extents = dict.fromkeys(result, 1)
    for x, labels in operands:
        for label, extent in zip(labels, x.shape, strict=True):
            if extents.setdefault(label, 1) == 1:
                extents[label] = extent
    return extents


@lru_cache(maxsize=1 << 12)
def _rule(a: ArrayType, b: ArrayType, rank: int, sources: tuple[ArrayType, ...]) -> Rule:
    shape, axes = a.shape[:rank], tuple(range(rank, len(a.shape)))
    accesses = Access("element", a.view), Access("element", b.view)
    operation = Product(shape, a.dtype, reductions.combiner(np.add, a.dtype)[0], accesses, 0, axes, (0,))
    return Rule(operation, new_type(shape, a.dtype, common_device((a, b)), scalar=True), sources)


def contract(a: Array, of_a: Labels, b: Array, of_b: Labels, result: Labels) -> Array:
    """The sum of the operands' products over the labels that the result lacks. They have the same dtype."""
    dtype, extents = a.dtype, extents_of([(a, of_a), (b, of_b)], result)
    shape, depth = (tuple(extents.values())[part] for part in (slice(len(result)), slice(len(result), None)))
    if not all(extents.values()):
        return elementwise.cast(creation.filled(shape, 0, dtype, common_device((a._type, b._type))), dtype)
    # Narrow integers wrap to the same result, and NumPy sums float16 in float32 too.
    a, b = (parts.readable(x).astype(carrier(dtype), copy=False) for x in (a, b))
    left, right = labelled(a._type, of_a, extents), labelled(b._type, of_b, extents)
    if all(extent == 1 for extent in depth):
        total = elementwise.call_ufunc(np.multiply, wrap(a._cell, left), wrap(b._cell, right)).reshape(shape)
        total = elementwise.cast(total + 0, total.dtype)  # a sum starts from 0.0, and so is never -0.0
    else:
        total = build(_rule(left, right, len(result), (a._type, b._type)), (a._cell[0], b._cell[0]))
    found: Array = total.astype(dtype, copy=False)
    return found


def alike(values: Sequence[Any], dtype: Any = None) -> list[Array]:
    """Arrays of their common dtype, or of the one that is named."""
    arrays = [creation.beside(x, values) for x in values]
    common = elementwise.promoted([x.dtype for x in arrays]) if dtype is None else canonical(dtype)
    if unfit := [x.dtype for x in arrays if not np.can_cast(x.dtype, common, "same_kind")]:
        raise TypeError(f"cannot cast an operand from {unfit[0]} to {common} by the rule 'same_kind'")
    return [parts.readable(x).astype(common, copy=False) for x in arrays]


def written(name: str, result: Array, out: Any, core: int | None = None) -> Any:
    """The last `core` axes, or all of them, must be those of `out`. Any others are broadcast."""
    if isinstance(out, Array | np.ndarray) and out.shape[::-1][:core] != result.shape[::-1][:core]:
        raise ValueError(f"{name}: the result has shape {result.shape}, but `out` has shape {out.shape}")
    return elementwise.write_result(name, result, out)


def _summed(name: str, a: Array, a_axes: Shape, b: Array, b_axes: Shape) -> Array:
    """The result has the other axes of `a`, and then those of `b`."""
    if [a.shape[axis] for axis in a_axes] != [b.shape[axis] for axis in b_axes]:
        raise ValueError(f"{name}: axes {a_axes} of shape {a.shape} do not match axes {b_axes} of {b.shape}")
    of_a = range(a.ndim)
    of_b = [a_axes[b_axes.index(axis)] if axis in b_axes else a.ndim + axis for axis in range(b.ndim)]
    return contract(a, of_a, b, of_b, [label for label in (*of_a, *of_b) if label not in a_axes])


def matmul(a: Any, b: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    """The matrix product over the last two axes; the others are broadcast. A vector loses its axis."""
    plain = type(a) is type(b) is Array and out is None and dtype is None
    rules = in_force()[0].rules
    if plain and (rule := rules.get((np.matmul, a._type, b._type))):
        return build(rule, (a._cell[0], b._cell[0]))
    x, y = alike((a, b), dtype)
    if not (x.ndim and y.ndim):
        raise ValueError("matmul: an operand has no axes; multiply by a number with `*`")
    if x.shape[-1] != y.shape[-min(y.ndim, 2)]:
        raise ValueError(
            f"matmul: shapes {x.shape} and {y.shape} do not match: "
            f"rows of {x.shape[-1]} against columns of {y.shape[-min(y.ndim, 2)]}"
        )
    batch = range(-len(common_shape("matmul", (x.shape[:-2], y.shape[:-2]))), 0)
    rows, columns = ["row"] * (x.ndim > 1), ["column"] * (y.ndim > 1)
    of_x, of_y = [*range(2 - x.ndim, 0), *rows, "sum"], [*range(2 - y.ndim, 0), "sum", *columns]
    result = contract(x, of_x, y, of_y, [*batch, *rows, *columns])
    node = result._cell[0]
    if plain and isinstance(node.operation, Product) and node.operands == (a._cell[0], b._cell[0]):
        rules.keep((np.matmul, a._type, b._type), Rule(node.operation, result._type, (a._type, b._type)))
    (out,) = out if isinstance(out, tuple) else (out,)
    return written("matmul", result, out, len(rows + columns))


def matmul_in_place(a: Array, b: Any) -> Any:
    """Unlike `out`, the array takes no result of another shape."""
    return written("matmul", matmul(a, b), a)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """The sum of products over the last axis of `a` and the last but one of `b`, or its only one."""
    x, y = alike((a, b))
    axes = ((x.ndim - 1,), (max(y.ndim - 2, 0),)) if x.ndim and y.ndim else ((), ())
    return written("dot", _summed("dot", x, axes[0], y, axes[1]), out)


def inner(a: Any, b: Any, /) -> Array:
    """The sum of products over the last axes."""
    x, y = alike((a, b))
    axes = ((x.ndim - 1,), (y.ndim - 1,)) if x.ndim and y.ndim else ((), ())
    return _summed("inner", x, axes[0], y, axes[1])


def outer(a: Any, b: Any, out: Any = None) -> Any:
    """The product of each element of `a` with each of `b`, as a matrix."""
    x, y = alike((a, b))
    return written("outer", indexing.ravel(x)[:, None] * indexing.ravel(y), out)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    """The sum of products over a pair of sequences of axes; or over `a`'s last and `b`'s first so many."""
    x, y = alike((a, b))
    of_x, of_y = axes if np.iterable(axes) else (range(-index(axes), 0), range(index(axes)))
    x_axes, y_axes = normalize_axis_tuple(of_x, x.ndim), normalize_axis_tuple(of_y, y.ndim)
    return creation.asarray(_summed("tensordot", x, x_axes, y, y_axes))


_function: Callable[..., Any]
for _function in (dot, inner, matmul):
    frontend.register_alias(_function, getattr(np, _function.__name__))
