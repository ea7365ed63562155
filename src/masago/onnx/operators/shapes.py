"""Constants, shapes, and the operators that move elements."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from masago.onnx.operators.layout import in_layout
from masago.onnx.operators.table import among, operator, require_room

operator("Identity")(lambda xp, x: x)
operator("Size", descriptions="x")(lambda xp, x: np.int64(x.size))
operator("Shape", descriptions="x")(lambda xp, x, start=0, end=None: np.array(x.shape[start:end], np.int64))
operator("Transpose")(lambda xp, x, perm=None: xp.transpose(x, perm))


def along(x: Any, axis: int, key: Any) -> Any:
    return x[(*[slice(None)] * axis, key)]


@operator("Constant")
def constant(
    xp: Any,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    floats = [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    ints = [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    return (floats + ints)[0] if value is None else value


@operator("ConstantOfShape", "shape")
def constant_of_shape(xp: Any, shape: list[int], value: Any = None) -> Any:
    require_room(xp, shape)
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@operator("Range", "start limit delta", "start limit delta")
def arange(xp: Any, start: Any, limit: Any, delta: Any, stash_type: int = 1) -> Any:
    count = max(math.ceil((limit.item() - start.item()) / delta.item()), 0)
    require_room(np, [count])
    return (start.item() + np.arange(count) * delta.item()).astype(start.dtype)


@operator("Dropout", "training_mode", "ratio")
def dropout(
    xp: Any, x: Any, ratio: Any = None, training_mode: Any = False, *, outputs: int, seed: int = 0
) -> Any:
    if training_mode:
        raise ValueError("masago runs models only for inference")
    return [x, xp.ones_like(x, bool)][:outputs]


@operator("Reshape", "shape")
def reshape(xp: Any, x: Any, shape: list[int], allowzero: int = 0) -> Any:
    return x.reshape([x.shape[k] if size == 0 and not allowzero else size for k, size in enumerate(shape)])


@operator("Flatten")
def flatten(xp: Any, x: Any, axis: int = 1) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", "axes")
def squeeze(xp: Any, x: Any, axes: Any = None) -> Any:
    return x.squeeze(None if axes is None else normalize_axis_tuple(axes, x.ndim))


@operator("Unsqueeze", "axes")
def unsqueeze(xp: Any, x: Any, axes: Any) -> Any:
    return xp.expand_dims(x, axes if isinstance(axes, int) else tuple(axes))


@operator("Expand", "shape")
def expand(xp: Any, x: Any, shape: list[int]) -> Any:
    whole = np.broadcast_shapes(x.shape, tuple(shape))
    require_room(xp, whole)
    return xp.broadcast_to(x, whole)


def spread(xp: Any, x: Any, counts: list[int], whole: bool) -> Any:
    """Each axis repeated: as a whole, or element by element."""
    pairs = list(zip(counts, x.shape, strict=True))
    require_room(xp, [*counts, *x.shape])
    step = 1 if whole else -1
    apart = x.reshape([size for _, own in pairs for size in (1, own)[::step]])
    return xp.broadcast_to(apart, [size for pair in pairs for size in pair[::step]]).reshape(
        [count * size for count, size in pairs]
    )


operator("Tile", "repeats")(lambda xp, x, repeats: spread(xp, x, repeats, whole=True))


@operator("Concat", mixes=lambda *_, axis: [axis])
def concat(xp: Any, *pieces: Any, axis: int) -> Any:
    if len({x.ndim for x in pieces}) > 1:
        raise ValueError(f"the shapes {[x.shape for x in pieces]} differ in their number of axes")
    axis = normalize_axis_index(axis, pieces[0].ndim)
    require_room(xp, [sum(x.size for x in pieces)])
    return in_layout(lambda order, *laid: xp.concatenate(laid, order.index(axis)), *pieces)


@operator("Split", "split", mixes=lambda *_, axis=0, **__: [axis])
def split(xp: Any, x: Any, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    size = x.shape[axis]
    if not split:
        part = -(-size // outputs)
        split = [part] * (outputs - 1) + [size - part * (outputs - 1)]
    if sum(split) != size or min(split) < 0:
        raise ValueError(f"parts of {split} do not make up an axis of {size}")
    return [along(x, axis, slice(end - n, end)) for n, end in zip(split, accumulate(split), strict=True)]


def _slices(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> dict[int, slice]:
    axes = normalize_axis_tuple(range(len(starts)) if axes is None else axes, x.ndim)
    # Backwards from before the first element, Python takes nothing and ONNX takes that one.
    return {
        axis: slice(max(start, -x.shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(starts), strict=True)
    }


def sliced_ranges(x: Any, *settings: Any, **attributes: Any) -> dict[int, range]:
    return {axis: range(x.shape[axis])[key] for axis, key in _slices(x, *settings, **attributes).items()}


@operator("Slice", "starts ends axes steps", mixes=_slices)
def sliced(xp: Any, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    keys = _slices(x, starts, ends, axes, steps)
    return x[(*(keys.get(axis, slice(None)) for axis in range(x.ndim)), ...)]


@operator("Gather")
def gather(xp: Any, x: Any, indices: Any, axis: int = 0) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    require_room(xp, (*x.shape[:axis], indices.size, *x.shape[axis + 1 :]))
    return xp.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(xp: Any, x: Any, indices: Any, axis: int = 0) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    part = tuple(slice(None if k == axis else size) for k, size in enumerate(indices.shape))
    return xp.take_along_axis(x[part], indices, axis)


def _coordinates(indices: Any) -> tuple[Any, ...]:
    return tuple(indices[..., k] for k in range(indices.shape[-1]))


@operator("GatherND", folds=False)
def gather_nd(xp: Any, x: Any, indices: Any, batch_dims: int = 0) -> Any:
    batches = np.indices(indices.shape[:-1], np.int32, sparse=True)[:batch_dims]
    return x[(*batches, *_coordinates(indices))]


@operator("ScatterND", folds=False, reduction=among("none", "add"))
def scatter_nd(xp: Any, x: Any, indices: Any, updates: Any, reduction: str = "none") -> Any:
    if reduction == "add":
        return xp.scatter_add(x, _coordinates(indices), updates)
    result = xp.array(x)
    result[_coordinates(indices)] = updates
    return result


@operator("TopK", "k", folds=False)
def top_k(xp: Any, x: Any, k: Any, *, outputs: int, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    axis, count = normalize_axis_index(axis, x.ndim), k if isinstance(k, int) else k[0]
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"an axis of {x.shape[axis]} does not have {count} elements")
    keys = (-x if x.dtype.kind == "f" else ~x) if largest else x
    places = along(xp.argsort(keys, axis, stable=True), axis, slice(count))
    return [xp.take_along_axis(x, places, axis), places][:outputs]


@operator("Pad", "pads value axes", mode=among("constant", "reflect", "edge", "wrap"))
def pad(xp: Any, x: Any, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        wanted = before + x.shape[axis] + after
        x = along(x, axis, slice(max(-before, 0), after if after < 0 else None))
        first = min(max(before, 0), wanted)  # one side may crop what the other adds
        widths[axis] = first, wanted - x.shape[axis] - first
    require_room(xp, [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)])
    fill = {"constant_values": np.ravel(value or 0)[0].item()} if mode == "constant" else {}
    return in_layout(lambda order, x: xp.pad(x, [widths[k] for k in order], mode, **fill), x)


@operator("DepthToSpace", mode=among("DCR", "CRD"))
def depth_to_space(xp: Any, x: Any, blocksize: int, mode: str = "DCR") -> Any:
    (batch, channels, rows, columns), b = x.shape, blocksize
    if mode == "DCR":
        blocks = x.reshape(batch, b, b, channels // b**2, rows, columns).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels // b**2, b, b, rows, columns).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels // b**2, rows * b, columns * b)


@operator("SpaceToDepth", mode=among("DCR", "CRD"))
def space_to_depth(xp: Any, x: Any, blocksize: int, mode: str = "DCR") -> Any:
    (batch, channels, rows, columns), b = x.shape, blocksize
    blocks = x.reshape(batch, channels, rows // b, b, columns // b, b)
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(batch, channels * b**2, rows // b, columns // b)
