"""Parameters in safetensors files. Arrays are named by their paths, and the metadata has the nesting."""

from __future__ import annotations

import json
import os
from collections import namedtuple
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import masago as mg
from masago import atomic
from masago.nn.optimisers import AdamState

_STRUCTURE = "masago.structure"
_DTYPES = {
    "BOOL": "?", "U8": "u1", "U16": "<u2", "U32": "<u4", "U64": "<u8", "I8": "i1", "I16": "<i2", "I32": "<i4",
    "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8",
}  # fmt: skip


def _outline(tree: Any, path: tuple[Any, ...], tensors: dict[str, Any]) -> Any:
    """The structure as JSON. Its arrays go into `tensors`."""
    if isinstance(tree, mg.Array | np.ndarray | np.generic):
        name = ".".join(map(str, path)) or "array"
        while name in tensors or name == "__metadata__":  # as for {"a.b": x, "a": {"b": y}}
            name += "_"
        data = np.asarray(tree, order="C")
        if data.dtype.newbyteorder("<") not in _DTYPES.values():
            raise TypeError(f"{name!r} cannot be saved: masago has no dtype {data.dtype}")
        tensors[name] = data
        return {"array": name}
    if isinstance(tree, dict):
        if not all(isinstance(key, str | int) for key in tree):
            raise TypeError(f"only dicts whose keys are strings or ints can be saved, not {list(tree)}")
        return {"dict": [[key, _outline(x, (*path, key), tensors)] for key, x in tree.items()]}
    if isinstance(tree, list | tuple):
        fields = getattr(tree, "_fields", None)
        items = [_outline(x, (*path, fields[k] if fields else k), tensors) for k, x in enumerate(tree)]
        if fields:
            return {"record": type(tree).__name__, "fields": fields, "items": items}
        return items if isinstance(tree, list) else {"tuple": items}
    if not isinstance(tree, int | float | str | None):
        raise TypeError(f"a {type(tree).__name__} cannot be saved; use arrays, in lists, tuples and dicts")
    return tree


def _rebuilt(outline: Any, arrays: dict[str, Any]) -> Any:
    match outline:
        case {"array": name}:
            return arrays[name]
        case {"dict": pairs}:
            return {key: _rebuilt(x, arrays) for key, x in pairs}
        case {"tuple": items}:
            return tuple(_rebuilt(items, arrays))
        case {"record": name, "fields": fields, "items": items}:
            is_adam = (name, tuple(fields)) == (AdamState.__name__, AdamState._fields)
            kind: Any = AdamState if is_adam else namedtuple(name, fields)
            return kind(*_rebuilt(items, arrays))
        case dict():
            raise ValueError(f"{outline} is no kind of container")
        case list():
            return [_rebuilt(x, arrays) for x in outline]
    return outline


def save(path: str | os.PathLike[str], params: Any) -> None:
    """Writes arrays, numbers, strings and `None`, in nested lists, tuples and dicts."""
    with atomic.writing(path) as stream:
        tensors: dict[str, Any] = {}
        outline = _outline(params, (), tensors)
        stream.write(safetensors.numpy.save(tensors, {_STRUCTURE: json.dumps(outline)}))


def _values(tensor: dict[str, Any], where: str) -> Any:
    if tensor["dtype"] == "BF16":  # the upper half of a float32
        return (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    if tensor["dtype"] not in _DTYPES:
        raise ValueError(f"{where} has the dtype {tensor['dtype']}, which masago lacks")
    return np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]])


def _fault(contents: bytes, error: Exception) -> str:
    if not contents:
        return "is empty"
    if contents.startswith((b"PK", b"\x93NUMPY")):
        return "is not a safetensors file, but NumPy's, which mg.load reads, or a zip file such as PyTorch's"
    if contents[8:9] != b"{":
        return f"is not a safetensors file: it starts with {contents[:12]!r}"
    return f"is truncated or damaged: {error}"


def load(path: str | os.PathLike[str], *, device: str | None = None) -> Any:
    """What `save` was given. A file from another program gives a dict, with bfloat16 as float32."""
    contents = Path(path).read_bytes()
    try:
        tensors = dict(safetensors.deserialize(contents))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} {_fault(contents, error)}") from None
    arrays = {
        name: mg.asarray(_values(x, f"{name!r} in {path}").reshape(x["shape"]), device=device)
        for name, x in sorted(tensors.items())
    }
    header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    outline = (header.get("__metadata__") or {}).get(_STRUCTURE)
    try:
        return arrays if outline is None else _rebuilt(json.loads(outline), arrays)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: its nesting does not match its arrays: {error!r}") from None
