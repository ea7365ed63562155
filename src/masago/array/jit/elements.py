"""Element functions within `jit`. What one uses of the function around it becomes its numbers and tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from masago import ir
from masago.array.core import Array
from masago.array.jit.inputs import Fields, inputs, needs_fixed_shape
from masago.errors import Position
from masago.frontend import Call, Signature, Trace, cells, scopes, tracing
from masago.frontend.cache import identity_of
from masago.frontend.captures import SMALL_INT
from masago.frontend.context import Context, current, refuse
from masago.frontend.signature import Inlined
from masago.frontend.values import Captured, Closure, Reference, Scalar, Source, Table
from masago.ir.dtypes import INT32, INT64, carrier


class ElementFunction(Inlined):
    def __init__(self, function: Any, real: Callable[[Reference], Any]) -> None:
        self._function, self._real = function, real
        self._calls: dict[Signature, Call] = {}

    def trace(self, signature: Signature) -> Call:
        if signature not in self._calls:
            self._calls[signature] = self._trace(signature)
        return self._calls[signature]

    def _name_and_position(self) -> tuple[str, Position | None]:
        function = self._function
        if isinstance(function, Closure) and (file := scopes.user_file(function.scope)):
            return getattr(function.node, "name", "<lambda>"), Position(file, function.node.lineno)
        if isinstance(function, Captured):
            return tracing.name_and_position(identity_of(function.example))
        return "function", current().position()

    def _trace(self, signature: Signature) -> Call:
        outer, captures, windows = current(), inputs(), len(tracing.windows_of(signature))
        sources: dict[Reference, Source] = {}

        def as_table(array: Any) -> Any:
            if isinstance(array, Fields):
                raise refuse("An element function cannot index an array of tuples.", "Unzip it first.")
            if not isinstance(array, Reference):
                raise needs_fixed_shape()
            if array not in sources:
                # The host knows the elements of a NumPy array that is as it came, as it does in plain code.
                known = captures.objects.get((array.cell, array.type, array.offset))
                if known is None or cells.is_written(array.cell, outer.store):
                    known = Captured(object.__new__(Array), "")
                type = array.type
                sources[array] = Source(known, windows + len(sources), type.dtype, array.python, type.shape)
            source = sources[array]
            if array.type.shape:
                return Table(source, (None,) * len(array.type.shape))
            return Scalar(ir.add(ir.Read((), (ir.Value(source.dtype),), source.number))[0], False)

        def new_context(specialise: bool) -> Context:
            return Context(
                captures,
                signature.float_dtype,
                signature.radius,
                specialise,
                store=dict(outer.store),
                file=outer.file,
                place=outer.place,
                as_table=as_table,
            )

        def evaluate(context: Context) -> Any:
            found = tracing.evaluate_element(self._function, signature)
            if any(not _is_same(context.store.get(slot, x), x) for slot, x in outer.store.items()):
                raise refuse(
                    "This element function changes a variable or a list of the function around it.",
                    "Elements run in parallel: return the value, and combine the results with `sum`.",
                )
            return found

        params, body, result, reach = tracing.in_context(new_context, evaluate)
        name, position = self._name_and_position()
        function, scalars = closed(name, params, ir.prune(body))
        arrays = list(sources)
        tables = [self._real(arrays[k - windows]) for k in tracing.renumber_tables(function.body, windows)]
        return Call(Trace(function, result, reach, position), scalars, tuple(tables))


def _is_same(a: Any, b: Any) -> bool:
    """A join within the element function may have rebuilt a value that it did not change."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if isinstance(a, dict):
        return _is_same(tuple(a.items()), tuple(b.items()))
    if isinstance(a, Scalar):
        return a.value is b.value
    return a is b or (hasattr(a, "__dataclass_fields__") and _is_same(vars(a), vars(b)))


def hoist(block: ir.Block, inner: set[ir.Value]) -> None:
    """Moves what is the same for every element to the routine, and notes the values that stay."""
    kept = []
    for instr in block.instrs:
        varying = [x for x in instr.args if not isinstance(x, ir.Const)]
        if (
            isinstance(instr, ir.Apply)
            and instr.op not in ("quot", "rem")
            and varying
            and inner.isdisjoint(varying)
        ):
            ir.add(instr)
            continue
        inner.update(instr.results, instr.params if isinstance(instr, ir.Loop) else ())
        for nested in instr.blocks:
            hoist(nested, inner)
        kept.append(instr)
    block.instrs = kept


def closed(name: str, params: list[ir.Value], body: ir.Block) -> tuple[ir.Function, tuple[Any, ...]]:
    """The function with a parameter for each of the routine's values that it uses, and those values."""
    captures, inner = inputs(), set(params)
    hoist(body, inner)
    used = dict.fromkeys([*(x for instr in body.walk() for x in tracing.uses(instr)), *body.yields])
    free = [x for x in used if x not in inner and not isinstance(x, ir.Const)]
    small = {
        x
        for x in free
        if x.dtype is INT64 and x in captures.numbers and captures.is_small(captures.numbers[x])
    }
    scalars = tuple(ir.cast(x, INT32 if x in small else carrier(x.dtype)) for x in free)
    added = [ir.Value(scalar.dtype) for scalar in scalars]
    with ir.Builder() as builder:
        known = [
            (x, ir.cast(ir.assume(param, -SMALL_INT, SMALL_INT) if x in small else param, x.dtype))
            for x, param in zip(free, added, strict=True)
        ]
        yields = ir.Rewriter(known).inline(body)
    return ir.Function(name, (*params, *added), builder.finish(yields)), scalars
