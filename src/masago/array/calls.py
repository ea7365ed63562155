"""From a traced element function to nodes, and the short way there for a call like an earlier one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from masago import frontend
from masago.array import parts
from masago.array.core import Array
from masago.array.making import Rule, build, build_all, upload
from masago.array.types import ArrayType, common_device, float_dtype, new_type
from masago.array.zipped import assemble
from masago.device import Device
from masago.frontend import Argument, Element, Signature, Trace
from masago.graph import Access, Boundary, Map, Node, Shape, Update
from masago.ir.dtypes import FLOAT64, Number, canonical
from masago.runtime import settings
from masago.runtime.bounded import Bounded
from masago.runtime.settings import in_force


def signature_for(arguments: Sequence[Argument], dtype: Any = None, radius: Shape | None = None) -> Signature:
    dtype = None if dtype is None else canonical(dtype)
    return frontend.signature_of(
        tuple(arguments), dtype, dtype if dtype is FLOAT64 else float_dtype(), radius
    )


class Frame(NamedTuple):
    """How a stencil's interior is put within its border, which is an operand or else made by a rule."""

    update: Rule
    border: int | Rule
    numbers: tuple[Number, ...]


class Precedent:
    """How a call on arrays of given types, with given options, turned out. The next one skips to the end."""

    __slots__ = ("fills", "frames", "rules", "signature")

    def __init__(self, signature: Signature, fills: tuple[Number, ...], framed: bool) -> None:
        self.signature, self.fills = signature, fills
        self.rules: Bounded[Any, list[Rule]] = Bounded(256)  # by the trace, with the types of any tables
        # For a stencil that keeps or fills its border.
        self.frames: Bounded[Trace, list[Frame]] | None = Bounded(256) if framed else None


def as_before(function: Any, arrays: tuple[Any, ...], key: list[Any]) -> Any:
    """The result, if there is a precedent. Completes the key, or empties it if the call can have none."""
    operands = []
    for array in arrays:
        if type(array) is not Array:
            key.clear()
            return None
        key.append(array._type)
        operands.append(array._cell[0])
    return repeated(function, tuple(operands), tuple(key), 3)


def repeated(function: Any, operands: tuple[Node, ...], key: tuple[Any, ...], callers: int) -> Any:
    """The result, if a complete key has a precedent. `callers` is as for `build`."""
    precedent: Precedent | None = in_force()[0].rule_for(key)
    if precedent is None or not (known := frontend.recall(function, precedent.signature)):
        return None
    trace, (scalars, tables) = known
    rules = precedent.rules.get(_with_types(trace, tables) if tables else trace)
    frames = None if precedent.frames is None else precedent.frames.get(trace, ())
    if not rules or frames == ():
        return None
    if tables:
        operands += tuple([table._cell[0] for table in tables])
    if type(trace.result) is Element:
        result = build(rules[0], operands, scalars + precedent.fills, callers)
        return _framed(frames[0], result, operands) if frames else result
    results = build_all(rules, operands, scalars + precedent.fills)
    if frames:
        results = [_framed(frame, x, operands) for frame, x in zip(frames, results, strict=True)]
    return assemble(trace.result, iter(results))


def _with_types(trace: Trace, tables: Sequence[Any]) -> tuple[Any, ...]:
    return trace, *[x._type if type(x) is Array else None for x in tables]


def _framed(frame: Frame, interior: Array, operands: Sequence[Node]) -> Array:
    update, border, numbers = frame
    around = operands[border] if isinstance(border, int) else build(border, (), numbers)._cell[0]
    return build(update, (around, interior._cell[0]))


def keep_frames(
    precedent: Precedent, trace: Trace, results: Sequence[Array], inputs: Sequence[Array], filled: bool
) -> None:
    """Notes how the results were framed, if each is one update of its input, or of a constant."""
    assert precedent.frames is not None
    frames = []
    for place, result in enumerate(results):
        node = result._cell[0]
        if not (
            isinstance(node.operation, Update) and not node.operation.moving and (operands := node.operands)
        ):
            return
        (around, interior), update = operands, Rule(node.operation, result._type)
        if getattr(interior.operation, "function", None) is not trace.function:
            return
        if filled and isinstance(around.operation, Map) and not around.operation.accesses:
            frames.append(Frame(update, Rule(around.operation, result._type), around.numbers))
        elif not filled and place < len(inputs) and around is inputs[place]._cell[0]:
            frames.append(Frame(update, place, ()))
        else:
            return
    precedent.frames.keep(trace, frames)


def captured(
    call: frontend.Call, inputs: Sequence[Array], device: Device | None
) -> tuple[list[Array], Device | None]:
    """The arrays that the function has captured, as they are now, and the device for the work."""
    if device is None:
        device = common_device([x._type for x in (*inputs, *call.tables) if isinstance(x, Array)])
    return [x if isinstance(x, Array) else upload(x, device) for x in call.tables], device


@lru_cache(maxsize=1 << 12)
def _map_rules(
    trace: Trace,
    inputs: tuple[ArrayType, ...],
    tables: tuple[ArrayType, ...],
    shape: Shape,
    indexed: bool,
    boundary: Boundary | None,
    origin: Shape | None,
    device: Device | None,
) -> list[Rule]:
    function = trace.function
    accesses = tuple(Access("window" if boundary else "element", x.view, boundary) for x in inputs)
    accesses += tuple(Access("table", x.view) for x in tables)
    return [
        Rule(
            Map(shape, dtype, function, accesses, output, indexed, origin, trace.reach),
            new_type(shape, dtype, device, scalar=bool(inputs)),
            inputs + tables,
        )
        for output, dtype in enumerate(function.result_dtypes)
    ]


def mapped(
    call: frontend.Call,
    inputs: Sequence[Array],
    shape: Shape,
    indexed: bool,
    boundary: Boundary | None = None,
    origin: Shape | None = None,
    fills: tuple[Number, ...] = (),
    device: Device | None = None,
    precedent: Precedent | None = None,
) -> Any:
    """The results of a traced function at every index of a shape, in the structure that it returns."""
    readable = [parts.readable(x) for x in inputs]
    tables, device = captured(call, readable, device)
    types = tuple([x._type for x in readable]), tuple([x._type for x in tables])
    rules = _map_rules(call.trace, *types, shape, indexed, boundary, origin, device)
    if precedent and all(x is y for x, y in zip((*readable, *tables), (*inputs, *call.tables), strict=True)):
        precedent.rules.keep(_with_types(call.trace, tables) if tables else call.trace, rules)
    operands = tuple([x._cell[0] for x in (*readable, *tables)])
    return assemble(call.trace.result, iter(build_all(rules, operands, call.scalars + fills)))


def precedent_for(
    key: list[Any], signature: Signature, fills: tuple[Number, ...] = (), framed: bool = False
) -> Precedent | None:
    make = partial(Precedent, signature, fills, framed)
    return settings.current().rules.find(tuple(key), make) if key else None
