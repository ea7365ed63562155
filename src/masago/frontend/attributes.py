"""Attributes and methods."""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from masago.errors import CompileError
from masago.frontend import arithmetic, operators, prelude, sequences, tables
from masago.frontend.calls import call, mapping
from masago.frontend.captures import FetchError
from masago.frontend.context import arrays, current, refuse, worded
from masago.frontend.scalars import is_float, kind_of, present
from masago.frontend.sequences import is_captured, items, static
from masago.frontend.values import (
    Builtin,
    Captured,
    Composite,
    LocalDict,
    Owner,
    Partial,
    Table,
    Whole,
    describe,
    is_named_tuple,
    is_number,
)
from masago.ir.dtypes import canonical

# Nobody assigns to these modules, so `math.pi` is a literal and `math.sin` needs no guard.
_UNCHANGING = {"math", "numpy", "operator", "functools", "itertools", "builtins"}


def _item(number: Any) -> Any:
    convert = {"b": arithmetic.truth, "f": arithmetic.to_float}
    return convert.get(kind_of(number).dtype.kind, arithmetic.to_int)(number)


def _astype(number: Any, dtype: Any, *, copy: Any = True) -> Any:
    return arithmetic.cast(canonical(static(dtype, "A dtype")), number)


def _changing(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that changes a list, as Python's own run on a copy of the items."""

    def change(target: Any, *args: Any) -> Any:
        contents = list(items(target))
        if method is list.extend:
            args = tuple(map(items, args))
        elif method is not list.append and args:
            args = (static(arithmetic.to_index(args[0]), "A place in a list"), *args[1:])
        try:
            result = method(contents, *args)
        except (IndexError, TypeError) as error:
            raise refuse(f"`{method.__name__}` raised {error!r}.", "Correct its arguments.") from None
        sequences.rewrite(target, tuple(contents))
        return result

    return change


def _sort(target: Any, *, key: Any = None, reverse: Any = False) -> None:
    sequences.rewrite(target, items(call(prelude.ordered, target, key=key, reverse=reverse)))


def _type_of(value: Any) -> Any:
    return type(value.example if isinstance(value, Captured) else value)


def _replace(record: Any, **fields: Any) -> Any:
    kind = _type_of(record)
    return call(kind, **(dict(zip(kind._fields, items(record), strict=True)) | fields))


_NUMBER_METHODS: dict[str, Any] = {
    "item": Builtin(_item),
    "astype": Builtin(_astype),
    "conjugate": operator.pos,
    "is_integer": prelude.is_integer,
    "bit_length": prelude.bit_length,
    "bit_count": Builtin(lambda x: arithmetic.to_int(arithmetic.call_ufunc(np.bitwise_count, x))),
    "clip": prelude.clip,
    "round": np.round,
}
_SEQUENCE_METHODS: dict[str, Any] = {"index": prelude.index_of, "count": prelude.count_of}
_LIST_METHODS: dict[str, Any] = {
    **{
        name: Builtin(_changing(getattr(list, name)))
        for name in ["append", "extend", "insert", "pop", "reverse", "clear"]
    },
    "sort": Builtin(_sort),
    "copy": list,
}
_DICT_METHODS: dict[str, Any] = {
    "get": Builtin(operators.lookup),
    "copy": dict,
    "keys": tuple,
    "values": Builtin(lambda value: tuple(mapping(value).values())),
    "items": Builtin(lambda value: tuple(mapping(value).items())),
}


def attribute(value: Any, name: str) -> Any:
    value = present(value)
    if isinstance(value, Whole):
        return arrays().attribute(value, name)
    if name == "at" and current().arrays and (method := arrays().at_method(value)):
        return method
    if is_number(value):
        return _number_attribute(value, name)
    if isinstance(value, Table):
        return _table_attribute(value, name)
    if name in _SEQUENCE_METHODS and (sequences.is_list(value) or _type_of(value) is tuple):
        return _method(value, name, _SEQUENCE_METHODS)
    if sequences.is_list(value):
        if isinstance(value, Captured) and name != "copy":
            if current().arrays:  # it cannot be called, but it may be a callback
                return _object_attribute(value, name)
            raise refuse(
                f"`{name}` cannot be used on a list from outside the function.",
                "Elements run in parallel and change nothing outside: return the value, or use a local copy.",
            )
        return _method(value, name, _LIST_METHODS)
    if isinstance(value, dict | LocalDict) or (is_captured(value, dict) and name in _DICT_METHODS):
        return _method(value, name, _DICT_METHODS)
    if isinstance(value, str) and callable(getattr(value, name, None)):
        return Partial(Builtin(operators.text), (getattr(value, name),), {})
    if isinstance(value, Composite | Owner | tables.Window):
        raise _missing(value, name)
    return _object_attribute(value, name)


def _method(value: Any, name: str, methods: dict[str, Any]) -> Partial:
    if name not in methods:
        raise _missing(value, name)
    return Partial(methods[name], (value,), {})


def _missing(value: Any, name: str) -> CompileError:
    where = worded("in an element function", "under `jit`")
    return refuse(
        f"{describe(value).capitalize()} has no attribute `{name}` {where}.",
        "Check its spelling, or compute it outside the function and capture the result.",
    )


def _number_attribute(number: Any, name: str) -> Any:
    kind = kind_of(number)
    if name == "real":
        return number
    if name == "imag":
        return (0.0 if is_float(number) else 0) if kind.python else kind.dtype.type(0)
    if not kind.python and name in ("dtype", "shape", "ndim"):
        return {"dtype": kind.dtype, "shape": (), "ndim": 0}[name]
    if current().arrays and not kind.python and name not in _NUMBER_METHODS:
        return arrays().attribute(number, name)
    return _method(number, name, _NUMBER_METHODS)


def _table_attribute(table: Table, name: str) -> Any:
    match name:
        case "shape":
            return tables.shape(table)
        case "ndim":
            return len(tables.shape(table))
        case "size":
            return call(prelude.product, tables.shape(table))
        case "dtype":
            return table.source.dtype
        case "sum" | "prod" | "min" | "max" | "mean" | "dot":
            return Partial(getattr(np, name), (table,), {})
    raise refuse(
        f"An array's `{name}` cannot be used in an element function, which reads arrays element by element.",
        "Compute it outside the function and capture the result, or write a loop.",
    )


def _object_attribute(value: Any, name: str) -> Any:
    captures = current().captures
    example = value.example if isinstance(value, Captured) else value
    kind = type(example)
    member = inspect.getattr_static(kind, name, None)
    try:
        if isinstance(value, np.dtype) or (kind is types.ModuleType and example.__name__ in _UNCHANGING):
            return captures.adopt(getattr(value, name))
        if kind is np.iinfo:  # its properties are Python that cannot be compiled
            return captures.fetch(f"{{}}.{name}", value)
        if isinstance(member, property) and not isinstance(example, type):
            return call(captures.fetch(f"{{}}.{name}.fget", kind), value)
        if is_named_tuple(kind) and name == "_replace":
            return Partial(Builtin(_replace), (value,), {})
        if not isinstance(value, tuple):
            return captures.fetch(f"{{}}.{name}", value)
        if name in getattr(kind, "_fields", ()):
            return getattr(value, name)
        found = captures.fetch(f"{{}}.{name}", kind)
    except (FetchError, AttributeError):
        raise _missing(value, name) from None
    return Partial(found, (value,), {}) if isinstance(member, types.FunctionType) else found
