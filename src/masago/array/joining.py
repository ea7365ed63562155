"""`concatenate` and `stack`: an assignment of each piece to its part of a new array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from masago.array import creation, elementwise, parts
from masago.array.core import Array
from masago.array.making import build
from masago.array.types import common_device
from masago.ir.dtypes import canonical

_FUSED_PIECES = 8  # of more, the small ones are written in place, so that no element is chosen among many


def _arrays(name: str, pieces: Any) -> list[Array]:
    if not isinstance(pieces, Sequence | Array | np.ndarray):
        raise TypeError(f"{name} takes a sequence of arrays, such as a list, not {type(pieces).__name__}")
    given = list(pieces)
    if not given:
        raise ValueError(f"need at least one array to {name}")
    placed = [x for x in given if isinstance(x, Array) and x._type.device][:1]
    return [creation.beside(x, placed) for x in given]


def _require_alike(arrays: Sequence[Array], axis: int) -> None:
    first = arrays[0].shape
    for number, shape in enumerate(x.shape for x in arrays):
        if len(shape) != len(first):
            raise ValueError(
                "all the input arrays must have same number of dimensions, but the array at index 0 has "
                f"{len(first)} dimension(s) and the array at index {number} has {len(shape)} dimension(s)"
            )
        for k, (wanted, extent) in enumerate(zip(first, shape, strict=True)):
            if extent != wanted and k != axis:
                raise ValueError(
                    "all the input array dimensions except for the concatenation axis must match exactly, "
                    f"but along dimension {k}, the array at index 0 has size {wanted} and the array at "
                    f"index {number} has size {extent}"
                )


def concatenate(
    pieces: Any, /, axis: int | None = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    """The arrays joined along an axis that they have. With `axis=None`, they are flattened first."""
    arrays = _arrays("concatenate", pieces)
    arrays = [x.reshape(-1) for x in arrays] if axis is None else arrays
    first = arrays[0].shape
    if not first:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis or 0, len(first))
    _require_alike(arrays, axis)
    shape = (*first[:axis], sum(x.shape[axis] for x in arrays), *first[axis + 1 :])
    if out is not None:
        if dtype is not None:
            raise TypeError("concatenate takes `out` or `dtype`, but not both")
        dtype = elementwise.output_dtype("concatenate", out)
        if out.shape != shape:
            raise ValueError(f"concatenate: the result has shape {shape}, but `out` has {out.shape}")
    dtypes = list(dict.fromkeys(x.dtype for x in arrays))
    dtype = elementwise.promoted(dtypes) if dtype is None else canonical(dtype)
    for given in dtypes:
        if not np.can_cast(given, dtype, casting):
            raise TypeError(f"concatenate: cannot cast {given} to {dtype} by the rule {casting!r}")

    result = creation.filled(shape, 0, dtype, common_device(x._type for x in arrays))
    cell, start = result._cell, 0
    for piece in arrays:
        key = (*[slice(None)] * axis, slice(start, start + piece.shape[axis]))
        start += piece.shape[axis]
        if len(arrays) <= _FUSED_PIECES and 0 < piece.size < result.size:
            new = creation.filled(piece.shape, piece, dtype, result._type.device)
            rule = parts.update_rule(result[key]._type, shape, False)
            cell[0] = build(rule, (cell[0], new._cell[0]))._cell[0]
        else:
            result[key] = piece
    return elementwise.write_result("concatenate", result, out)


concat = concatenate


def stack(
    pieces: Any, /, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    """The arrays, which have one shape, joined along a new axis."""
    arrays = _arrays("stack", pieces)
    if len({x.shape for x in arrays}) > 1:
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, arrays[0].ndim + 1)
    key = (*[slice(None)] * axis, None)
    return concatenate([x[key] for x in arrays], axis, out, dtype=dtype, casting=casting)
