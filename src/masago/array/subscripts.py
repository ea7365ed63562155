"""`einsum`: its subscripts become labels, and its operands are contracted two at a time."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations
from string import ascii_letters
from typing import Any, TypeAlias

from masago.array import elementwise, products
from masago.array.core import Array
from masago.array.making import wrap
from masago.array.products import Labels
from masago.ir.dtypes import FLOAT16, FLOAT32

_Term: TypeAlias = tuple[Array, Labels]

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_NUMBERED = sorted(ascii_letters)  # the letters that NumPy's lists of integers stand for


def _as_text(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the arrays, also for the form in which a list of integers follows each array."""
    first = operands[0].decode() if isinstance(operands[0], bytes) else operands[0]
    if isinstance(first, str):
        return first.replace(" ", ""), operands[1:]

    def spelt(numbers: Sequence[Any]) -> str:
        if not all(x is ... or x in range(len(_NUMBERED)) for x in numbers):
            raise ValueError(f"einsum: the subscripts {numbers} are not integers below {len(_NUMBERED)}")
        return "".join("..." if x is ... else _NUMBERED[x] for x in numbers)

    count = len(operands) // 2 * 2
    text = ",".join(map(spelt, operands[1:count:2])) + "".join("->" + spelt(x) for x in operands[count:])
    return text, operands[:count:2]


def _parts(text: str) -> tuple[str, bool, str]:
    """The letters before a `...`, whether there is one, and those after it."""
    if not (match := _SUBSCRIPTS.fullmatch(text)):
        raise ValueError(f"einsum: the subscripts {text!r} may have only letters and one '...'")
    return match[1], bool(match[2]), match[3]


def _labels(text: str, x: Array) -> Labels:
    """The axes of a `...` are numbered from its end, as broadcasting aligns them."""
    before, dots, after = _parts(text)
    spare = x.ndim - len(before + after)
    if spare < 0 or (spare and not dots):
        raise ValueError(f"einsum: the subscripts {text!r} are not for an operand of shape {x.shape}")
    return [*before, *range(-spare, 0), *after]


def _result_labels(text: str | None, terms: Sequence[_Term]) -> Labels:
    counts = Counter(label for _, labels in terms for label in labels)
    spare = sorted(label for label in counts if isinstance(label, int))
    if text is None:
        return [*spare, *sorted(x for x, count in counts.items() if isinstance(x, str) and count == 1)]
    before, dots, after = _parts(text)
    letters = before + after
    if len(set(letters)) < len(letters) or not counts.keys() >= set(letters):
        raise ValueError(f"einsum: the result's subscripts {text!r} must be distinct, and be the operands'")
    if spare and not dots:
        raise ValueError("einsum: the result needs a '...' for the axes that those of the operands stand for")
    return [*before, *spare, *after]


def _checked_extents(terms: Sequence[_Term]) -> dict[Hashable, int]:
    extents = products.extents_of(terms, ())
    for x, labels in terms:
        own = dict(zip(labels, x.shape, strict=True))
        for label, extent in zip(labels, x.shape, strict=True):
            if extent != own[label] or extent not in (1, extents[label]):
                shapes = " ".join(str(x.shape) for x, _ in terms)
                name = label if isinstance(label, str) else "..."
                raise ValueError(f"einsum: the axes for {name!r} have different lengths in shapes {shapes}")
    return extents


def _alone(term: _Term, kept: Labels) -> _Term:
    """One operand's diagonals, summed over the labels that are not kept. Without a sum, it is a view."""
    x, labels = term
    extents = products.extents_of([term], kept)
    found = products.labelled(x._type, labels, extents)
    if len(extents) == len(kept):
        return wrap(x._cell, x._type.viewed(found.view)), kept
    return wrap(x._cell, found).sum(tuple(range(len(kept), len(extents))), x.dtype), kept


def _wanted(chosen: Sequence[int], terms: Sequence[_Term], result: Labels) -> list[Hashable]:
    """The labels of the chosen terms that the others or the result have too."""
    others = {*result, *(x for k, (_, labels) in enumerate(terms) if k not in chosen for x in labels)}
    return [label for label in dict.fromkeys(x for k in chosen for x in terms[k][1]) if label in others]


def _common(values: Sequence[Any], out: Any, dtype: Any) -> Sequence[Array]:
    """The operands in the dtype of the sums. Unlike a ufunc's, this `out` has a part in it."""
    if dtype is None and out is not None:
        values = products.alike(values)
        dtype = elementwise.promoted([values[0].dtype, elementwise.output_dtype("einsum", out)])
    is_view = len(values) == 1 and dtype is None and type(values[0]) is Array
    return values if is_view else products.alike(values, dtype)


def einsum(*operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Any:
    """Einstein's summation, as `np.einsum`. Whatever `optimize` says, the cheapest pairs go first."""
    if len(operands) < 2:
        raise ValueError("einsum takes subscripts, and at least one operand")
    text, values = _as_text(operands)
    inputs, arrow, output = text.partition("->")
    if len(texts := inputs.split(",")) != len(values):
        raise ValueError(f"einsum: {text!r} is for {len(texts)} operands, but {len(values)} were given")
    arrays = _common(values, out, dtype)
    terms = [(x, _labels(own, x)) for x, own in zip(arrays, texts, strict=True)]
    result, extents = _result_labels(output if arrow else None, terms), _checked_extents(terms)
    if len(terms) == 1:
        found = _alone(terms[0], result)[0]
        return products.written("einsum", found if result else elementwise.cast(found, found.dtype), out)

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        """Its multiplications, and then the size of its result."""
        labels = {label for k in pair for label in terms[k][1]}, _wanted(pair, terms, result)
        return math.prod(map(extents.__getitem__, labels[0])), math.prod(map(extents.__getitem__, labels[1]))

    # A partial result may be beyond float16, although the last is not.
    dtype = arrays[0].dtype
    terms = [(x.astype(FLOAT32) if dtype == FLOAT16 else x, labels) for x, labels in terms]
    terms = [_alone(term, _wanted([k], terms, result)) for k, term in enumerate(terms)]
    while len(terms) > 1:
        pair = min(combinations(range(len(terms)), 2), key=cost)
        labels = _wanted(pair, terms, result) if len(terms) > 2 else result
        product = products.contract(*terms[pair[0]], *terms[pair[1]], labels)
        terms = [*(term for k, term in enumerate(terms) if k not in pair), (product, labels)]
    return products.written("einsum", terms[0][0].astype(dtype, copy=False), out)
