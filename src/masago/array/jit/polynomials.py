"""Integers as polynomials, which is how `i * b` and `(i + 1) * b` are seen to be `b` apart."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any, TypeAlias

from masago import ir
from masago.array.jit.inputs import inputs
from masago.frontend.arithmetic import apply, to_index
from masago.frontend.context import current
from masago.frontend.scalars import compute, lower, pin
from masago.frontend.spans import Span, last_of, length
from masago.frontend.values import Scalar
from masago.ir.dtypes import INT32, INT64

Term: TypeAlias = tuple[ir.Value, ...]
Polynomial: TypeAlias = dict[Term, int]

_DEEPEST = 8


def _collected(terms: Iterable[tuple[Term, int]]) -> Polynomial:
    total: Polynomial = defaultdict(int)
    for term, factor in terms:
        total[tuple(sorted(term, key=id))] += factor
    return {term: factor for term, factor in total.items() if factor}


def _difference(a: Polynomial, b: Polynomial) -> Polynomial:
    return _collected([*a.items(), *((term, -factor) for term, factor in b.items())])


def _of(value: ir.Value, depth: int = 0) -> Polynomial:
    """It may be wrong where an integer wraps or is clipped, so what is concluded from it must be checked."""
    if isinstance(value, ir.Const):
        return _collected([((), int(value.value))])
    instr = ir.current().definition(value)
    if instr is None or depth > _DEEPEST or any(arg.dtype.kind not in "iu" for arg in instr.args):
        return {(value,): 1}
    a, b = (_of(arg, depth + 1) for arg in (instr.args[0], instr.args[-1]))
    match instr.op:
        case "cast":
            return a
        case "add":
            return _collected([*a.items(), *b.items()])
        case "sub":
            return _difference(a, b)
        case "neg":
            return _difference({}, a)
        case "mul":
            return _collected((x + y, i * j) for x, i in a.items() for y, j in b.items())
        case "min" if _is_fixed(a) != _is_fixed(b):  # as in `a[i : min(i + b, n)]`
            return b if _is_fixed(a) else a
    return {(value,): 1}


def _is_exact(value: ir.Value, depth: int = 0) -> bool:
    """Whether `_of` is right about it, wherever the polynomial's value fits in 64 bits."""
    instr = None if isinstance(value, ir.Const) else ir.current().definition(value)
    if instr is None:
        return True
    widens = instr.op == "cast" and instr.args[0].dtype is INT32
    is_plain = depth <= _DEEPEST and value.dtype is INT64 and (widens or instr.op in ("add", "sub", "mul"))
    return is_plain and all(_is_exact(arg, depth + 1) for arg in instr.args)


def _is_fixed(polynomial: Polynomial) -> bool:
    return all(value in inputs().numbers for term in polynomial for value in term)


def distance(start: Any, stop: Any) -> int | None:
    """`stop - start`, if it depends only on the host's numbers, which are then guarded."""
    numbers, terms = inputs().numbers, []
    difference = _difference(_of(lower(stop)), _of(lower(start)))
    late = Counter(tuple(value for value in term if value not in numbers) for term in difference)
    if any(term and count == 1 for term, count in late.items()):
        return None  # nothing cancels it, so no number need be guarded
    for term, factor in difference.items():
        for value in term:
            factor *= int(pin(numbers[value], "A length")) if value in numbers else 1
        terms.append((tuple(value for value in term if value not in numbers), factor))
    found = _collected(terms)
    return found.get((), 0) if found.keys() <= {()} else None


def greatest_distance(start: Any, stop: Any) -> int | None:
    """As `distance`, also where the start is held back, as in `a[max(i - 3, 0) : i]`."""
    instr = ir.current().definition(lower(start))
    if instr and instr.op == "max":
        moving = [arg for arg in instr.args if not _is_fixed(_of(arg))]
        start = Scalar(moving[0], True) if len(moving) == 1 else start
    return distance(start, stop)


def at_the_ends(number: Any) -> tuple[Span, Any, Any] | None:
    """If only one loop's counter and the host's numbers are in it: that loop, and its end values."""
    polynomial, numbers = _of(lower(number)), inputs().numbers
    unknown = [*{value for term in polynomial for value in term if value not in numbers}]
    loop = current().counters.get(unknown[0]) if len(unknown) == 1 else None

    def at(counter: Any) -> Any:
        terms = [
            reduce(partial(apply, operator.mul), [to_index(numbers.get(x, counter)) for x in term], factor)
            for term, factor in polynomial.items()
        ]
        return reduce(partial(apply, operator.add), terms)

    return loop and (loop, at(loop.start), at(last_of(loop)))


def stays_within(number: Any, greatest: int) -> bool:
    """Whether the host can tell that it is from 0 to `greatest` in every trip of the loop that moves it."""
    numbers, value = inputs().numbers, lower(number)
    is_linear = all(sum(x not in numbers for x in term) <= 1 for term in _of(value))
    if not (found := is_linear and _is_exact(value) and at_the_ends(number)):
        return False
    loop, first, last = found
    return bool(pin(compute(_are_within, (length(loop), first, last, greatest)), "An index"))


def _are_within(trips: int, first: int, last: int, greatest: int) -> bool:
    return not trips or (0 <= first <= greatest and 0 <= last <= greatest)
