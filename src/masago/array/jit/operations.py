"""What whole arrays can do under `jit`: this module is the evaluator's `Arrays`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

import masago
from masago.array.core import Array
from masago.array.jit import exports, library, masking, ragged, staging
from masago.array.jit.inputs import Fields, inputs, needs_fixed_shape
from masago.array.jit.ragged import Ragged
from masago.array.jit.raising import site_for
from masago.array.jit.slicing import assign_item, at, has_arrays, subscript
from masago.array.jit.staging import contents as copy, only_element, placed
from masago.array.making import wrap
from masago.array.parts import from_start
from masago.array.types import ArrayType, array_type, new_type
from masago.array.zipped import Zipped
from masago.errors import CompileError
from masago.frontend import arithmetic, attributes, cells, operators, registry, sequences
from masago.frontend.calls import call, cannot_call
from masago.frontend.captures import FetchError
from masago.frontend.context import MAX_ARRAY_UNROLLING, current, refuse
from masago.frontend.failures import error, fail
from masago.frontend.values import (
    Builtin,
    Captured,
    HostNumber,
    Partial,
    Reference,
    Scalar,
    Whole,
    describe,
    is_number,
    is_unsized,
)
from masago.graph import Shape
from masago.graph.routines import array_kind
from masago.ir.dtypes import ALL, DType
from masago.plain import Plain

__all__ = [
    "assign_item", "at_method", "attribute", "common_type", "copy", "has_arrays", "identical", "meaning",
    "offset_as", "only_element", "operate", "placed", "site_for", "subscript",
]  # fmt: skip

_CONVERSIONS = (int, float, round, range, operator.index)
_READS = ("numpy", "tolist", "tofile")


def meaning(function: Any, args: Sequence[Any]) -> Callable[..., Any] | None:
    if own := _OWN.get(id(function)):
        return own
    if isinstance(function, Captured) and isinstance(function.example, Plain):
        return partial(staging.run_plain, function)
    of_numbers = registry.meaning_of(function)
    if found := library.function_for(function):
        module = found.__module__
        if not module.startswith("masago.array") or module == "masago.array.files" or found is masago.explain:
            raise refuse(f"`mg.{found.__name__}` cannot be used under `jit`.", "Use it around the call.")
        is_scalar = of_numbers not in (None, registry.PURE) and all(map(is_number, args))
        return None if is_scalar else partial(masking.run, found)
    if any(function is x for x in library.DESCRIPTIONS):
        return partial(_description, function)
    if not any(isinstance(arg, Whole) for arg in args):
        return None
    if function is bool or function is operator.truth:
        return _truth
    if any(function is x for x in _CONVERSIONS) or getattr(function, "__self__", None) is math:
        return None if function is math.prod else partial(_on_numbers, function)
    if any(function is dtype.type for dtype in ALL):
        return lambda a: masking.run(masago.astype, a, function) if _shape(a) else call(function, _number(a))
    if isinstance(of_numbers, Builtin) and str(getattr(function, "__module__", "")).startswith("numpy"):
        raise cannot_call(function)
    return None


def _linspace(*args: Any, **keywords: Any) -> Any:
    """Its ends set no shape. Where the host knows them, it makes the array at each call, as an input."""
    given = [*args, *keywords.values()]
    ends = [*args[:2], keywords.get("start"), keywords.get("stop")]
    if any(isinstance(x, HostNumber) for x in ends) and not any(isinstance(x, Scalar | Whole) for x in given):
        template = ", ".join(
            ["{}"] * len(args) + [f"{name}={{}}" for name in keywords if name.isidentifier()]
        )
        with suppress(FetchError):
            if isinstance(made := inputs().fetch(f"{{}}({template})", masago.linspace, *given), Reference):
                return staging.run(Array.copy, made)
    return staging.run(masago.linspace, *args, **keywords)


def _arange(*args: Any, **keywords: Any) -> Any:
    """The host knows the elements of a short one, which may be a stencil's offsets."""
    made = staging.run(masago.arange, *args, **keywords)
    if made.type.size <= MAX_ARRAY_UNROLLING and made.type.dtype.kind == "i":
        given, named = sequences.static((args, keywords | {"device": None}), "An argument")
        inputs().ranges[made.cell.initial] = np.arange(*given, **named).astype(made.type.dtype)
    return made


def at_method(function: Any) -> Any:
    own = library.function_for(function)
    return Builtin(partial(at, getattr(np, own.__name__))) if own and hasattr(own, "at") else None


def _scatter_add(a: Any, key: Any, values: Any, /) -> Any:
    result = staging.run(masago.array, a)
    at(np.add, result, key, values)
    return result


_OWN: dict[int, Callable[..., Any]] = {
    id(print): partial(exports.callback, print),
    id(masago.callback): exports.callback,
    id(masago.arange): _arange,
    id(np.arange): _arange,
    id(masago.linspace): _linspace,
    id(np.linspace): _linspace,
    id(masago.scatter_add): _scatter_add,
    id(masago.jit): lambda function: function,
    id(masago.eval): lambda *arrays: arrays[0] if len(arrays) == 1 else arrays,
    id(masago.synchronize): lambda: None,
}


def _description(function: Any, a: Any, *axis: Any) -> Any:
    if isinstance(a, Ragged):
        return operators.subscript(ragged.shape_of(a), *axis) if axis else attribute(a, function.__name__)
    return staging.run(lambda a, *axis: function(_stand_in(a), *axis), a, *axis)


def _stand_in(array: Any) -> Any:
    return np.broadcast_to(0, masago.asarray(array).shape)


def _shape(array: Any) -> Shape:
    shape: Shape = _shape(array.fields[0]) if isinstance(array, Fields) else ragged.shape_of(array)
    return shape


def _number(value: Any) -> Any:
    if not isinstance(value, Whole):
        return value
    if isinstance(value, Ragged):
        raise needs_fixed_shape()
    if not isinstance(value, Reference) or value.type.shape:
        message = f"an array of shape {_shape(value)} is not a number; index it, reduce it or use .item()"
        fail(error(TypeError, message))
    return only_element(value, current().store)


def _on_numbers(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return call(function, *map(_number, args), **keywords)


def _truth(array: Any) -> Any:
    if isinstance(array, Fields):
        return bool(operate(len, array))
    if isinstance(array, Ragged):
        raise needs_fixed_shape()
    if array.type.size != 1:
        message = f"the truth of an array of {array.type.size} elements is ambiguous; use a.any() or a.all()"
        fail(error(ValueError, message))
    return arithmetic.truth(only_element(array, current().store))


def _item(array: Reference, *index: Any) -> Any:
    if isinstance(array, Ragged):
        raise needs_fixed_shape()
    if index:
        key = index[0] if len(index) == 1 else index
        number = subscript(staging.run(Array.ravel, array) if is_number(key) else array, key)
    elif array.type.size == 1:
        number = only_element(array, current().store)
    else:
        fail(error(ValueError, "can only convert an array of size 1 to a Python scalar"))
    return call(attributes.attribute(number, "item"))


def operate(function: Callable[..., Any], /, *operands: Any) -> Any:
    if function is len:
        return (_shape(operands[0]) or fail(error(TypeError, "len() of unsized object")))[0]
    if all(map(is_unsized, operands)) and function in arithmetic.UFUNCS:
        return operators.apply(function, *map(_number, operands))
    return masking.run(function, *operands)


def attribute(array: Any, name: str) -> Any:
    kind = Zipped if isinstance(array, Fields) else Array
    if name == "__class__":
        return kind
    member = getattr(kind, name, None)
    if name in _READS:
        raise _read_back(name)
    if member is None or name.startswith("_"):
        raise refuse(f"{describe(array).capitalize()} has no attribute `{name}`.", "Check its spelling.")
    if isinstance(member, property):
        if isinstance(array, Ragged) and name in ("shape", "size", "nbytes"):
            return masking.describe(array, name)
        if ragged.has_shape(array) and name not in ("T", "mT"):
            return getattr(wrap([], ragged.padded_of(array).type), name)
        return masking.run(member.fget, _as_array(array))  # type: ignore[arg-type]
    if name == "item":
        return Partial(Builtin(_item), (array,), {})
    return Partial(Builtin(partial(masking.run, member)), (_as_array(array),), {})


def _as_array(value: Any) -> Any:
    return value if isinstance(value, Whole) else exports.as_scalar_array(value)


def _read_back(name: str) -> CompileError:
    return refuse(
        f"`{name}` would bring an array to the host in the middle of compiled code.",
        "Return the array, or hand it to Python with `mg.callback(function, array)`.",
    )


def identical(a: Any, b: Any) -> Any:
    if a is not b and (isinstance(a, Ragged) or isinstance(b, Ragged)):
        raise needs_fixed_shape()
    if not (isinstance(a, Reference) and isinstance(b, Reference)) or a is b:
        return a is b
    inputs().compares_arrays = True
    same = cells.link(a.cell, b.cell)
    if same is cells.COPIED or a.offset is not None or b.offset is not None:
        raise refuse(
            "Whether these views are one object is not known under `jit`.", "Compare their elements."
        )
    return a.type is b.type and Scalar(same, True)


def _is_laid_out_as(own: ArrayType, type: ArrayType) -> bool:
    return (own.role == type.role and from_start(own).view == from_start(type).view) or (
        own.role == type.role and own.is_whole and type.is_whole
    )


def common_type(references: Sequence[Reference]) -> tuple[ArrayType, DType, Shape] | None:
    types: list[ArrayType] = [reference.type for reference in references]
    first = types[0]
    if any((x.shape, x.dtype) != (first.shape, first.dtype) for x in types):
        return None
    device = next((x.device for x in types if x.device), None)
    if all(_is_laid_out_as(x, first) for x in types):
        type, shape = (
            array_type(from_start(first).view, first.dtype, device, first.role),
            references[0].cell.shape,
        )
    else:
        type, shape = new_type(first.shape, first.dtype, device), first.shape
    return type, array_kind(type.view.base_size, type.dtype), shape


def offset_as(reference: Reference, type: ArrayType) -> Any:
    if not _is_laid_out_as(reference.type, type):
        return None
    return reference.type.view.offset if reference.offset is None else reference.offset
