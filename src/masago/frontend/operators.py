"""Truth, operators and subscripts, on values of any type."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from types import UnionType
from typing import Any

import numpy as np

from masago.frontend import arithmetic, flow, prelude, sequences, tables
from masago.frontend.arithmetic import Operator
from masago.frontend.calls import call, mapping, special_method
from masago.frontend.context import arrays, current, refuse, worded
from masago.frontend.failures import check, fail
from masago.frontend.scalars import is_knowable, kind_of, present
from masago.frontend.sequences import is_captured, is_list, is_tuple, items, static
from masago.frontend.spans import Span
from masago.frontend.values import (
    Captured,
    Composite,
    Deferred,
    LocalDict,
    OrNone,
    Owner,
    Scalar,
    Table,
    Whole,
    describe,
    is_number,
)
from masago.ir.dtypes import BOOL

_EQUALITIES = (operator.eq, operator.ne)
_COMPARISONS = (*_EQUALITIES, operator.lt, operator.le, operator.gt, operator.ge)


def by_cases(function: Callable[..., Any], *operands: Any) -> Any:
    """The function of operands that may be None, evaluated for None and for the other case."""
    for place, operand in enumerate(operands):
        if isinstance(operand, OrNone):
            before, after = operands[:place], operands[place + 1 :]
            cases = [partial(by_cases, function, *before, x, *after) for x in (operand.value, None)]
            return flow.choose(operand.present, *cases)
    return function(*operands)


def truth(value: Any) -> Any:
    if isinstance(value, Whole):
        return call(bool, value)
    if isinstance(value, OrNone):
        return by_cases(truth, value)
    if is_number(value):
        return arithmetic.truth(value)
    if is_list(value) or isinstance(value, Span):
        return arithmetic.truth(sequences.length(value))
    if isinstance(value, Captured):
        return current().captures.pin("bool({})", value)
    if isinstance(value, Table | tables.Window):
        raise refuse(f"The truth of {describe(value)} is ambiguous.", "Test one of its elements.")
    return bool(sequences.entries(value))


def negate(value: Any) -> Any:
    return arithmetic.negate(truth(value))


def apply(function: Operator, *operands: Any) -> Any:
    """An arithmetic operator or a comparison."""
    if any(isinstance(operand, OrNone) for operand in operands):
        if function in _EQUALITIES:
            return by_cases(partial(apply, function), *operands)
        operands = tuple(map(present, operands))
    a, b = operands[0], operands[-1]
    if any(isinstance(x, Whole) for x in operands) and not _overrides(function, a, b):
        return arrays().operate(function, *operands)
    if is_number(a) and is_number(b) and function is not operator.matmul:
        return arithmetic.apply(function, *operands)
    if function is operator.or_ and any(isinstance(x, type | UnionType) for x in operands):
        return function(*static(operands, "A class"))  # for `isinstance`
    name = function.__name__.rstrip("_")
    if method := special_method(a, f"__{name}__"):
        return call(method, *operands[1:])
    if len(operands) == 2 and (method := special_method(b, f"__r{name}__")):
        return call(method, a)
    if function is operator.matmul:
        if not any(isinstance(x, Table) for x in operands):
            raise refuse("`@` needs a row of a captured array.", "Use `np.dot` for tuples and lists.")
        return call(np.matmul, a, b)
    if function in (operator.add, operator.mod) and isinstance(a, str | Deferred):
        return text(function, a, b)
    if (is_tuple(a) and is_tuple(b)) or (is_list(a) and is_list(b)):
        if function is operator.add:
            return _like(a, items(a) + items(b))
        if function is operator.ne:
            return negate(apply(operator.eq, a, b))
        if function in _COMPARISONS:
            return call(prelude.compare_sequences, function, a, b)
    if function is operator.mul and (is_number(a) or is_number(b)):
        sequence, count = (b, a) if is_number(a) else (a, b)
        if is_tuple(sequence) or is_list(sequence):
            return _like(sequence, items(sequence) * static(arithmetic.to_index(count), "A repeat count"))
    if any(isinstance(x, dict | LocalDict) for x in operands) and a is not None and b is not None:
        if function is operator.or_:
            return sequences.new_dict(mapping(a) | mapping(b))
        raise refuse("Dicts cannot be compared or computed on here.", "Work on their values.")
    if function in _EQUALITIES and not any(isinstance(x, Table | tables.Window) for x in operands):
        if any(is_number(x) or isinstance(x, tuple | Composite | Owner | None) for x in operands):
            return identical(a, b) == (function is operator.eq)
        return current().captures.pin("{}({}, {})", function, a, b)
    if function in _COMPARISONS and isinstance(a, str) and isinstance(b, str):
        return function(a, b)
    return arithmetic.apply(function, *operands)


def apply_in_place(function: Operator, a: Any, b: Any) -> Any:
    """`a += b` and its like, on anything but a list."""
    if isinstance(a, OrNone):
        a = present(a)
    if isinstance(a, Whole):
        return arrays().operate(getattr(operator, "i" + function.__name__.rstrip("_")), a, b)
    if function is operator.or_ and (isinstance(a, dict | LocalDict) or is_captured(a, dict)):
        for key, value in mapping(b).items():
            assign_item(a, key, value)
        return a
    if isinstance(a, Scalar) and a.mutable:
        raise refuse(
            "Depending on the data, this is a number, or an array without axes that changes in place.",
            "Write it as `x = x + y`.",
        )
    return apply(function, a, b)


def _overrides(function: Operator, a: Any, b: Any) -> bool:
    """Whether what meets an array has the operator: a format string, or a class of the user's."""
    name = function.__name__.rstrip("_")
    return bool(isinstance(a, str) or special_method(a, f"__{name}__") or special_method(b, f"__r{name}__"))


def _like(sequence: Any, contents: tuple[Any, ...]) -> Any:
    return sequences.new_list(contents) if is_list(sequence) else contents


def text(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A string: made now if its parts are strings, and otherwise only if an element fails with it."""
    if all(isinstance(part, str | int | float | None) for part in (*args, *keywords.values())):
        return function(*args, **keywords)
    return Deferred(function, _as_they_are(args), {name: _as_they_are(x) for name, x in keywords.items()})


def _as_they_are(value: Any) -> Any:
    """The value, out of reach of later writes to arrays."""
    if type(value) is tuple:
        return tuple(map(_as_they_are, value))
    return call(arrays().attribute(value, "copy")) if isinstance(value, Whole) else value


def identical(a: Any, b: Any) -> Any:
    if isinstance(a, Whole) and isinstance(b, Whole):
        return arrays().identical(a, b)
    if is_number(a) and is_number(b) and any(isinstance(x, Scalar | Captured) for x in (a, b)):
        if not any(isinstance(x, bool) for x in (a, b)):
            raise refuse("Numbers have no identity in a kernel.", "Compare them with `==`.")
        return all(kind_of(x) == (BOOL, True) for x in (a, b)) and arithmetic.apply(operator.eq, a, b)
    if isinstance(a, Captured) and isinstance(b, Captured):
        return current().captures.pin("{} is {}", a, b)
    return a is b


def contains(container: Any, value: Any) -> Any:
    if isinstance(container, Whole):
        return truth(call(np.any, apply(operator.eq, container, value)))
    if isinstance(container, str):
        return static(value, "A substring") in container
    if isinstance(container, Span) and is_number(value) and kind_of(value).dtype.kind != "f":
        return call(prelude.in_range, value, container.start, container.step, sequences.length(container))
    return call(prelude.contains, container, value)


def subscript(value: Any, key: Any) -> Any:
    value = present(value)
    if isinstance(value, Whole) or (current().arrays and is_number(value) and not kind_of(value).python):
        return arrays().subscript(value, key)
    if isinstance(value, Table | tables.Window):
        indices = items(key) if is_tuple(key) else (key,)
        if isinstance(value, Table):
            return tables.index_table(value, indices)
        return tables.index_window(value, items(key) if isinstance(key, Table) or is_list(key) else indices)
    if is_number(value) and key == ():
        return value
    if isinstance(value, dict | LocalDict) or is_captured(value, dict):
        found = lookup(value, key, _value_if_missing(value))
        return fail(Deferred(KeyError, (key,), {})) if found is prelude.NOTHING else found
    if method := special_method(value, "__getitem__"):
        return call(method, key)
    if is_tuple(value) or is_list(value) or isinstance(value, Span | range | str):
        return sequences.subscript(sequences.as_sequence(value), key)
    raise refuse(f"{describe(value).capitalize()} cannot be indexed.", "Index a tuple, a list or an array.")


def _value_if_missing(dictionary: Any) -> Any:
    if is_captured(dictionary, defaultdict):
        factory = current().captures.fetch("{}.default_factory", dictionary)
        return call(factory) if factory in (int, float, bool) else prelude.NOTHING
    return 0 if is_captured(dictionary, Counter) else prelude.NOTHING


def lookup(dictionary: Any, key: Any, default: Any = None) -> Any:
    """`dictionary.get(key, default)`."""
    if isinstance(key, OrNone) or not is_knowable(key):
        return _search(mapping(dictionary), key, default)
    known = static(key, "A key")
    if isinstance(dictionary, dict | LocalDict):
        return mapping(dictionary).get(known, default)
    captures = current().captures
    return (
        captures.fetch("{}[{}]", dictionary, known)
        if captures.pin("{} in {}", known, dictionary)
        else default
    )


def _search(entries: dict[Any, Any], key: Any, default: Any) -> Any:
    if default is prelude.NOTHING:
        if not entries:
            return default
        check(call(prelude.contains, tuple(entries), key), Deferred(KeyError, (key,), {}))
        default = next(iter(entries.values()))
    for candidate, value in entries.items():
        default = sequences.select(truth(apply(operator.eq, key, candidate)), value, default)
    return default


def assign_item(target: Any, key: Any, value: Any) -> None:
    if isinstance(target := present(target), Whole):
        return arrays().assign_item(target, key, value)
    if isinstance(target, dict | LocalDict):
        return sequences.rewrite(target, mapping(target) | {static(key, "A key"): value})
    if isinstance(target, Captured) or not is_list(target):
        raise refuse(
            worded(
                "An element function can assign only to the items of a list or dict that it made itself.",
                "A compiled function can assign only to arrays, and to the items of its own lists and dicts.",
            ),
            worded(
                "Elements run in parallel: return the new value, and assign the resulting array.",
                "Return a new list or dict, or write into the array that is there with `[...] =`.",
            ),
        )
    sequences.assign_item(target, key, value)
