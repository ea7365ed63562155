"""Adds nodes to the graph, and wraps them as arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from sys import _getframe
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from masago import ir
from masago.array.core import Array
from masago.array.late import staging
from masago.array.types import ArrayType, new_type
from masago.device import Device
from masago.graph import Call, Node, Operation, Origin, input_of, is_input
from masago.ir.dtypes import DType, Number, canonical
from masago.runtime.backlog import backlog
from masago.runtime.memory import Buffer, pool_of
from masago.runtime.placement import can_compute, can_store, refusal

if TYPE_CHECKING:
    from numpy.typing import NDArray

# NumPy's functions call an array's methods, so the user's line may lie beyond its frames too.
_LIBRARIES = os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep
_SHRINKS = 8  # a result this many times smaller than an operand is a small result

_new = object.__new__
# The code that made the last node, and its file. They are likely to make the next.
last_code: list[object] = [None]
last_file: list[object] = [None]


class Rule:
    """What a kind of call makes of operands of given types. It is worked out once, and then looked up."""

    __slots__ = ("operation", "refused", "source", "source_bytes", "type", "usual")

    def __init__(self, operation: Operation, type: ArrayType, operands: Sequence[ArrayType] = ()) -> None:
        self.operation, self.type = operation, type
        larger = [x for x in operands if x.view.base_size >= _SHRINKS * type.size]
        shrinks = isinstance(operation, Call) and all(x.size == type.size or x in larger for x in operands)
        self.source_bytes = sum(x.view.base_size * x.dtype.itemsize for x in larger) * shrinks
        self.source = max(range(len(operands)), key=lambda k: operands[k].view.base_size, default=0)
        device, stored_bytes = type.device, operation.nbytes * is_input(operation)
        self.refused = device and not (can_compute(device, operation) and can_store(device, stored_bytes))
        self.usual = type.size > 0 and not self.source_bytes and not self.refused


def function_of(name: str, dtypes: Sequence[DType], emit: Callable[..., Sequence[ir.Value]]) -> ir.Function:
    """The function that `emit` makes of parameters of the dtypes."""
    params = tuple(map(ir.Value, dtypes))
    with ir.Builder() as builder:
        results = emit(*params)
    return ir.Function(name, params, builder.finish(results))


def wrap(cell: list[Node], type: ArrayType) -> Array:
    array = _new(Array)
    array._cell, array._type = cell, type
    return array


@lru_cache(maxsize=256)
def _is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def user_frame(frame: FrameType) -> FrameType:
    """The innermost frame, from this one outwards, that is not a library's."""
    while _is_library(frame.f_code.co_filename) and (outer := frame.f_back):
        frame = outer
    last_file[0] = frame.f_code.co_filename
    return frame


def user_origin() -> Origin:
    frame = user_frame(_getframe(1))
    return frame.f_code, frame.f_lasti


def build(
    rule: Rule, operands: tuple[Node, ...], numbers: tuple[Number, ...] = (), callers: int = 1
) -> Array:
    """A pending array. Each statement counts, and `operators` has them too, to save even the call.

    So many of its `callers` are known to be masago's own.
    """
    depth = 0
    for operand in operands:
        if operand.depth > depth:
            depth = operand.depth
    frame = _getframe(callers + 1)
    code = frame.f_code
    if code.co_filename is not last_file[0]:
        frame = user_frame(frame)
        code = frame.f_code
    node = Node()
    node.operation = rule.operation
    node.operands = operands
    node.numbers = numbers
    node.code = code
    node.offset = frame.f_lasti
    node.depth = depth + 1
    node.buffer = None
    node.passed = False
    node.siblings = ()
    array = _new(Array)
    array._cell = [node]
    array._type = rule.type
    if not rule.usual:
        attend_to(node, rule)
    elif depth >= backlog.depth_limit and not staging.get():
        backlog.relieve(node, rule.type.device)
    return array


def attend_to(node: Node, rule: Rule) -> None:
    """An empty array has nothing to compute, and a small result must not keep a large array alive."""
    device = rule.type.device
    if staging.get() and rule.type.size:
        return
    if device and rule.refused:
        raise refusal(device, node)
    if rule.type.size == 0:
        node.store(pool_of(rule.type.placement).filled(np.empty(0)))
        return
    backlog.note_small_result(node, device, rule.source, rule.source_bytes)
    if node.depth > backlog.depth_limit:
        backlog.relieve(node, device)


def build_all(
    rules: Sequence[Rule], operands: tuple[Node, ...], numbers: tuple[Number, ...] = ()
) -> list[Array]:
    """The results of one call."""
    # A tuple each, because whether a node is still needed is told by counting the references to it.
    arrays = [build(rule, (*operands,), numbers) for rule in rules]
    if len(arrays) > 1:
        siblings = [ref(array._cell[0]) for array in arrays]
        for array in arrays:
            array._cell[0].siblings = siblings
    return arrays


def adopt(type: ArrayType, make: Callable[[Device], Buffer]) -> Array:
    """An array of the buffer that `make` puts on its device, unless that refuses the type."""
    array = build(Rule(input_of(type.shape, type.dtype), type), ())
    array._cell[0].store(make(type.placement))
    return array


def upload(data: NDArray[Any], device: Device | None) -> Array:
    """A copy of host data, which may have any strides and byte order."""
    dtype = canonical(data.dtype)
    type = new_type(data.shape, dtype, device)
    if dtype.kind == "b":
        data = data.view(np.uint8) != 0  # a bool made by viewing bytes may hold more than 0 or 1
    backlog.note_new_bytes(data.nbytes)
    return adopt(type, lambda where: pool_of(where).filled(np.asarray(data, dtype, order="C")))
