"""Differentiates a call that the evaluator of `jit` comes to.

The call is evaluated as any other, on aliases of the arguments. A copy of its code without the effects
follows, and then the sweep back through the copy. `tidy` later merges or prunes what is there twice.
"""

from __future__ import annotations

from collections.abc import Callable
from inspect import unwrap
from operator import index
from typing import Any

from masago import ir
from masago.array.gradients.routines import RoutineSweep
from masago.array.jit import staging
from masago.array.jit.inputs import Fields, item_of, needs_fixed_shape
from masago.array.jit.ragged import Ragged
from masago.array.types import new_type
from masago.autodiff.sweep import is_real
from masago.frontend import sequences, tracing
from masago.frontend.cache import identity_of
from masago.frontend.calls import call, mapping
from masago.frontend.context import current, refuse
from masago.frontend.scalars import kind_of, lower, present
from masago.frontend.values import (
    Captured,
    Cell,
    Composite,
    LocalDict,
    Reference,
    Scalar,
    describe,
    is_number,
    is_unsized,
    make_tuple,
)
from masago.graph.routines import Alias, is_array
from masago.ir.dtypes import sized


def _mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Nested lists, tuples and dicts with other leaves. None stays."""
    tree = tree if tree is None else present(tree)
    if sequences.is_list(tree):
        return sequences.new_list(tuple(_mapped(item, change) for item in sequences.items(tree)))
    if sequences.is_tuple(tree):
        kind = type(tree.example if isinstance(tree, Captured) else tree)
        return make_tuple(kind, [_mapped(item, change) for item in sequences.items(tree)])
    if isinstance(tree, LocalDict | dict) or sequences.is_captured(tree, dict):
        return sequences.new_dict({key: _mapped(item, change) for key, item in mapping(tree).items()})
    if isinstance(tree, Ragged):
        raise needs_fixed_shape()
    return None if tree is None else change(tree)


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf, Reference):
        return bool(leaf.type.dtype.kind == "f")
    return is_number(leaf) and kind_of(leaf).dtype.kind == "f"


def _described(value: Any) -> str:
    return f"a number of type {kind_of(value).type.__name__}" if is_number(value) else describe(value)


def _contents(leaf: Any) -> ir.Value:
    has_array = isinstance(leaf, Reference) or (isinstance(leaf, Scalar) and leaf.array)
    return staging.contents(leaf, current().store) if has_array else lower(leaf)


def _like(leaf: Any, contents: ir.Value) -> Any:
    """A new array or number of the leaf's type, about whose value the host knows nothing."""
    if not is_array(contents):
        return Scalar(contents, kind_of(leaf).python)
    type = (leaf if isinstance(leaf, Reference) else leaf.array).type
    made = new_type(type.shape, type.dtype, type.device, scalar=is_number(leaf))
    reference = Reference(Cell(contents, type.shape), made)
    return item_of(reference, contents) if is_number(leaf) else reference


def _alias(leaf: Any, stops: bool) -> ir.Value:
    contents = _contents(leaf)
    return ir.add(Alias((contents,), (ir.Value(contents.dtype),), stops))[0]


def stop_gradient(x: Any) -> Any:
    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, Fields):
            return Fields(leaf.kind, tuple(map(stopped, leaf.fields)))
        if current().arrays and not isinstance(leaf, Composite):
            return _like(leaf, _alias(leaf, True)) if _is_float(leaf) or isinstance(leaf, Reference) else leaf
        if not is_number(leaf):
            raise refuse(
                f"`stop_gradient` cannot take {describe(leaf)} here.",
                "Give it numbers, or outside element functions arrays, in lists, tuples and dicts.",
            )
        if not (isinstance(leaf, Scalar) and _is_float(leaf)):
            return leaf
        value = lower(leaf)  # an integer has no cotangent, and this way through one costs nothing
        return _like(leaf, ir.bitcast(ir.bitcast(value, sized("u", value.dtype.itemsize)), value.dtype))

    return _mapped(x, stopped)


def _places(argnums: Any, count: int) -> list[int]:
    given = argnums if isinstance(argnums, tuple | list) else [argnums]
    if not all(hasattr(x, "__index__") and -count <= x < count for x in given):
        raise refuse(
            f"`argnums` is {argnums!r}, but the call has {count} positional arguments.",
            "Give the place of an argument or a tuple of places, and pass those arguments by position.",
        )
    return [index(x) % count for x in given]


def _result_of(returned: Any, has_aux: bool) -> tuple[Any, Any]:
    """The result and the aux."""
    is_sequence = sequences.is_tuple(returned) or sequences.is_list(returned)
    if has_aux and not (is_sequence and len(sequences.items(returned)) == 2):
        raise refuse(
            f"With `has_aux`, the function must return a pair, but it returns {_described(returned)}.",
            "Return `result, aux`.",
        )
    result, aux = sequences.items(returned) if has_aux else (returned, None)
    result = result if result is None else present(result)
    if not (is_unsized(result) and _is_float(result)):
        raise refuse(
            f"A gradient is that of one float, but the function returns {_described(result)}.",
            "Reduce it, for example with `.sum()`. To return more beside it, pass `has_aux=True`.",
        )
    return result, aux


def differentiate(
    function: Any, argnums: Any, has_aux: Any, with_value: bool, /, *args: Any, **keywords: Any
) -> Any:
    context = current()
    if not context.arrays:
        raise refuse("An element function cannot take a gradient.", "Take that of the whole result's sum.")
    if context.file is None and isinstance(function, Captured):
        context.place = tracing.name_and_position(identity_of(unwrap(function.example)))[1] or context.place
    argnums, has_aux = sequences.static(argnums, "`argnums`"), sequences.static(has_aux, "`has_aux`")
    places, inputs = _places(argnums, len(args)), dict[Any, ir.Value]()

    def watched(leaf: Any) -> Any:
        if not _is_float(leaf):
            raise refuse(
                f"A gradient is taken by floats and arrays of them, but the argument has {_described(leaf)}.",
                "Convert it to a float dtype, or pass it in an argument that `argnums` does not name.",
            )
        contents = _alias(leaf, False)
        inputs[made := _like(leaf, contents)] = contents
        return made

    block = ir.current().block
    start = len(block.instrs)
    trees = {place: _mapped(args[place], watched) for place in dict.fromkeys(places)}
    given = [_mapped(trees[k], lambda leaf: leaf) if k in trees else x for k, x in enumerate(args)]
    result, aux = _result_of(call(function, *given, **keywords), has_aux)
    output = _contents(result)
    aliases = set(inputs.values())
    traced = ir.Block([x for x in block.instrs[start:] if aliases.isdisjoint(x.results)], (output,))
    sweep = RoutineSweep(set(filter(is_real, aliases)))
    value = sweep.differentiate(traced)
    # By their order, since a loop in the function gives the leaves of a dict or a list new identities.
    totals = (_like(leaf, sweep.total(contents)) for leaf, contents in inputs.items())
    gradients = {place: _mapped(tree, lambda _: next(totals)) for place, tree in trees.items()}
    found = [_mapped(gradients[k], lambda leaf: _like(leaf, _contents(leaf))) for k in places]
    gradient = tuple(found) if isinstance(argnums, tuple | list) else found[0]
    if with_value:
        return (_like(result, value), aux) if has_aux else _like(result, value), gradient
    return (gradient, aux) if has_aux else gradient
