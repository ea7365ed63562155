"""Makes IR. It folds constants, shares equal expressions and flattens small branches as it goes.

with ir.Builder() as builder:
    y = ir.select(x < 0, -x, x * 2)
body = builder.finish([y])
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Self, TypeVar, cast as known_as

from masago.ir.dtypes import BOOL, FLOAT16, DType, Number, holds, is_array_kind
from masago.ir.nodes import Apply, Assume, Block, If, Instr, Load, Loop, Memory, Store
from masago.ir.ops import OPS
from masago.ir.values import Const, Operand, Value, active

T = TypeVar("T")

# Below this cost, computing both sides of a branch is cheaper than diverging.
_FLATTEN_COST = 12


@lru_cache(maxsize=1 << 14)
def _shared_const(key: int | bytes, dtype: DType) -> Const:
    return Const(struct.unpack("d", key)[0] if isinstance(key, bytes) else key, dtype)


def const(value: Number, dtype: DType) -> Const:
    """A literal, rounded or wrapped to `dtype`."""
    # Floats go by their bits: 0.0 equals -0.0, and NaN does not equal itself.
    return _shared_const(int(value) if hasattr(value, "__index__") else struct.pack("d", value), dtype)


class Builder:
    def __init__(self) -> None:
        self.block = Block()
        self._around: list[Block] = []
        self._scopes: list[dict[Hashable, Any]] = [{}]
        self._definitions: dict[Value, Apply] = {}

    def __enter__(self) -> Self:
        self._token = active.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        active.reset(self._token)

    def finish(self, yields: Sequence[Value] = ()) -> Block:
        self.block.yields = tuple(yields)
        return self.block

    def add(self, instr: Instr) -> tuple[Value, ...]:
        """Appends an instruction as it is."""
        self.block.instrs.append(instr)
        return instr.results

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for `key` before, if that is visible from this block; else what it gives now."""
        for scope in reversed(self._scopes):
            if key in scope:
                return known_as(T, scope[key])
        made = self._scopes[-1][key] = make()
        return made

    def definition(self, value: Value) -> Apply | None:
        return self._definitions.get(value)

    def remembers(self, key: Hashable) -> bool:
        return any(key in scope for scope in self._scopes)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Emits into `block`, which the caller then gives to an `If` or a `Loop`. It may be entered again."""
        self._around.append(self.block)
        self.block = block
        self._scopes.append({})
        try:
            yield block
        finally:
            self._scopes.pop()
            self.block = self._around.pop()

    @contextmanager
    def ahead(self) -> Iterator[None]:
        """Emits before the `If` or `Loop` whose block is being made."""
        block, scope = self.block, self._scopes.pop()
        self.block = self._around.pop()
        try:
            yield
        finally:
            self._around.append(self.block)
            self.block = block
            self._scopes.append(scope)

    def emit(self, op: str, *operands: Operand) -> Value:
        """Applies an operation of the table. Python numbers take the dtype of the other operands."""
        if op == "select":
            return self._select(*operands)
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
        args = tuple([x if isinstance(x, Value) else const(x, dtype) for x in operands])
        entry = OPS[op]
        assert dtype.kind in entry.kinds and all(x.dtype is dtype for x in args), (
            op,
            [x.dtype for x in args],
        )
        result = BOOL if entry.compares else dtype
        if entry.fold and all(isinstance(x, Const) for x in args):
            try:
                return const(entry.fold(*(known_as(Const, x).value for x in args)), result)
            except ZeroDivisionError:
                pass
        simpler = self._identity(op, args)
        return self._apply(op, args, result) if simpler is None else simpler

    def cast(self, value: Value, dtype: DType) -> Value:
        inner = self._definitions.get(value)
        if inner and inner.op == "cast" and holds(value.dtype, inner.args[0].dtype):
            # Back ends convert float16 only to and from float32, so that step stays.
            ends = (inner.args[0].dtype, dtype)
            if FLOAT16 not in ends or ends[0] is ends[1]:
                return self.cast(inner.args[0], dtype)
        if value.dtype is dtype:
            return value
        if isinstance(value, Const) and (dtype.kind in "bf" or math.isfinite(value.value)):
            return const(value.value, dtype)
        return self._apply("cast", (value,), dtype)

    def bitcast(self, value: Value, dtype: DType) -> Value:
        assert value.dtype.itemsize == dtype.itemsize
        if "f" not in (value.dtype.kind, dtype.kind) or value.dtype is dtype:
            return self.cast(value, dtype)
        return self._apply("bitcast", (value,), dtype)

    def join(self, condition: Value, then: Block, orelse: Block) -> tuple[Value, ...]:
        """Adds a branch between two finished blocks, and gives what the chosen one yields."""
        if isinstance(condition, Const):
            chosen = then if condition.value else orelse
            self.block.instrs += chosen.instrs
            return chosen.yields
        both = then.instrs + orelse.instrs
        if all(map(_is_harmless, both)) and then.cost() + orelse.cost() <= _FLATTEN_COST:
            self.block.instrs += both
            return tuple(
                self._select(condition, a, b) for a, b in zip(then.yields, orelse.yields, strict=True)
            )
        # What both sides yield alike comes from outside, and need not pass through.
        pairs = list(zip(then.yields, orelse.yields, strict=True))
        results = [a if a is b else Value(a.dtype) for a, b in pairs]
        then.yields = tuple(a for a, b in pairs if a is not b)
        orelse.yields = tuple(b for a, b in pairs if a is not b)
        fresh = tuple(result for result, (a, b) in zip(results, pairs, strict=True) if a is not b)
        self.add(If((condition,), fresh, then, orelse))
        return tuple(results)

    def _apply(self, op: str, args: tuple[Value, ...], dtype: DType) -> Value:
        def make() -> Value:
            instr = Apply(args, (Value(dtype),), op)
            self._definitions[instr.results[0]] = instr
            return self.add(instr)[0]

        return self.remember((op, dtype.num, *args), make)

    def _select(self, condition: Operand, a: Operand, b: Operand) -> Value:
        dtype = a.dtype if isinstance(a, Value) else known_as(Value, b).dtype
        a, b = (x if isinstance(x, Value) else const(x, dtype) for x in (a, b))
        assert isinstance(condition, Value) and condition.dtype is BOOL and a.dtype is b.dtype
        if isinstance(condition, Const):
            return a if condition.value else b
        if a is b:
            return a
        if is_array_kind(dtype) and (isinstance(a, Const) or isinstance(b, Const)):
            return b if isinstance(a, Const) else a  # the other is never read
        # As logic, a condition stays readable to the range analysis.
        if dtype is BOOL and isinstance(a, Const):
            return condition | b if a.value else ~condition & b
        if dtype is BOOL and isinstance(b, Const):
            return ~condition | a if b.value else condition & a
        return self._apply("select", (condition, a, b), dtype)

    def _identity(self, op: str, args: tuple[Value, ...]) -> Value | None:
        """A value that already equals the operation, for all operands."""
        first, last = args[0], args[-1]
        if first.dtype.kind == "f":
            return None
        if op == "not":
            inner = self._definitions.get(first)
            return inner.args[0] if inner and inner.op == "not" else None
        if op in ("add", "mul", "and", "or", "xor") and isinstance(first, Const):
            first, last = last, first
        if not isinstance(last, Const):
            return first if first is last and op in ("and", "or", "min", "max") else None
        if last.value == 0 and op in ("add", "sub", "or", "xor", "shl", "shr"):
            return first
        if last.value == 0 and op in ("mul", "and"):
            return last
        if last.value == 1 and op in ("mul", "quot", "floordiv"):
            return first
        if last.value is True and op in ("and", "or"):
            return first if op == "and" else last
        return None


def _is_harmless(instr: Instr) -> bool:
    """Whether it may run although its branch is not taken."""
    return isinstance(instr, Apply) and instr.op not in ("quot", "rem")


def current() -> Builder:
    return known_as(Builder, active.get())


def emit(op: str, *operands: Operand) -> Value:
    return current().emit(op, *operands)


def select(condition: Value, a: Operand, b: Operand) -> Value:
    return current().emit("select", condition, a, b)


def cast(value: Value, dtype: DType) -> Value:
    return current().cast(value, dtype)


def bitcast(value: Value, dtype: DType) -> Value:
    return current().bitcast(value, dtype)


def add(instr: Instr) -> tuple[Value, ...]:
    return current().add(instr)


def assume(value: Value, low: int, high: int) -> Value:
    if isinstance(value, Const):
        return value
    key = ("assume", value, low, high)
    return current().remember(key, lambda: add(Assume((value,), (Value(value.dtype),), low, high))[0])


def load(memory: Memory, index: Value, count: int = 1) -> tuple[Value, ...]:
    return add(Load((index,), tuple(Value(memory.dtype) for _ in range(count)), memory))


def store(memory: Memory, index: Value, *values: Value) -> None:
    add(Store((index, *values), (), memory))


def nested(fill: Callable[[], Sequence[Value] | None]) -> Block:
    """A new block, of what `fill` emits and returns."""
    with current().inside(Block()) as block:
        block.yields = tuple(fill() or ())
    return block


def branch(
    condition: Value,
    then: Callable[[], Sequence[Value] | None],
    orelse: Callable[[], Sequence[Value] | None] = tuple,
) -> tuple[Value, ...]:
    if isinstance(condition, Const):
        return tuple((then if condition.value else orelse)() or ())
    return current().join(condition, nested(then), nested(orelse))


def loop(
    initial: Sequence[Value],
    test: Callable[..., Value],
    step: Callable[..., Sequence[Value]],
    rolled: bool = False,
) -> tuple[Value, ...]:
    """`while test(*state): state = step(*state)`; gives the final state."""
    params, results = (tuple(Value(value.dtype) for value in initial) for _ in range(2))
    with current().inside(Block()) as head:
        head.yields = (test(*params),)
        body = nested(lambda: step(*params))
    return add(Loop(tuple(initial), results, params, head, body, rolled))
