"""Holds each 64-bit integer as a pair of uint32 words, on a target that lacks them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from masago import ir
from masago.device import Target
from masago.ir import Value
from masago.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT32, DType
from masago.lowering.legalise import pairs
from masago.lowering.legalise.pairs import Pair
from masago.lowering.legalise.retyping import Views, constants

_ARITHMETIC: dict[str, Callable[..., Pair]] = {
    "add": pairs.add,
    "sub": pairs.subtract,
    "mul": pairs.multiply,
    "neg": pairs.negate,
    "abs": pairs.absolute,
}


def split_wide_integers(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """The scalars keep their places in `scalar_layout`. A target without int64 has no float64 either."""
    if INT64 in target.dtypes:
        return kernel
    known = {x: _Split(pairs.constant(int(x.value)), x.dtype) for x in constants(kernel) if _is_wide(x)}
    splitter = _Splitter(known.items())
    scalars: list[Value] = []
    for scalar in kernel.scalars:
        if _is_wide(scalar):
            padding = [Value(UINT32)] * (len(scalars) % 2)
            pair = Pair(Value(UINT32), Value(UINT32))
            splitter.values[scalar] = _Split(pair, scalar.dtype)
            scalars += [*padding, *pair.words]
        else:
            scalars.append(scalar)
    return replace(splitter.kernel(kernel), scalars=tuple(scalars))


class _Split(Value):
    """Stands for a 64-bit value while the pass runs. No instruction has it."""

    __slots__ = ("pair",)

    def __init__(self, pair: Pair, dtype: DType) -> None:
        self.pair, self.dtype = pair, dtype


def _is_wide(value: Value) -> bool:
    return value.dtype.itemsize == 8


def _flatten(values: Iterable[Value]) -> list[Value]:
    return [word for x in values for word in (x.pair.words if isinstance(x, _Split) else (x,))]


def _regroup(words: Iterable[Value], like: Iterable[Value]) -> list[Value]:
    rest = iter(words)
    return [_Split(Pair(next(rest), next(rest)), x.dtype) if _is_wide(x) else next(rest) for x in like]


class _Splitter(ir.Rewriter):
    def __init__(self, known: Iterable[tuple[Value, Value]]) -> None:
        super().__init__(known)
        self.views = Views()

    def words_of(self, block: ir.Block) -> list[Value]:
        return _flatten(self.inline(block))

    def rewrite(self, instr: ir.Instr, args: list[Value]) -> Sequence[Value]:
        if not any(map(_is_wide, (*instr.args, *instr.results))):
            return super().rewrite(instr, args)
        if isinstance(instr, ir.Apply):
            dtype = instr.results[0].dtype
            result = _cast(args[0], dtype) if instr.op == "cast" else _apply(instr.op, args)
            return [_Split(result, dtype) if isinstance(result, Pair) else result]
        return _regroup(self.move(instr, args), instr.results)

    def move(self, instr: ir.Instr, args: list[Value]) -> Sequence[Value]:
        """Emits an instruction that only passes 64-bit values on, and gives the words of its results."""
        if isinstance(instr, ir.If):
            return ir.branch(args[0], lambda: self.words_of(instr.then), lambda: self.words_of(instr.orelse))
        if isinstance(instr, ir.Loop):

            def test(*words: Value) -> Value:
                self.values.update(zip(instr.params, _regroup(words, instr.params), strict=True))
                return self.inline(instr.head)[0]

            return ir.loop(_flatten(args), test, lambda *_: self.words_of(instr.body), instr.rolled)
        if isinstance(instr, ir.Shuffle):
            return [ir.add(ir.Shuffle((x,), (Value(UINT32),), instr.distance))[0] for x in _flatten(args)]
        assert isinstance(instr, ir.Load | ir.Store | ir.Atomic)
        index, values = ir.cast(_flatten(args[:1])[0], INT32), _flatten(args[1:])
        if instr.memory.dtype.itemsize < 8:
            return super().rewrite(instr, [index, *values])
        words = self.views.of(instr.memory, UINT32)
        if isinstance(instr, ir.Load):
            return ir.load(words, index * 2, 2 * len(instr.results))
        ir.store(words, index * 2, *values)
        return ()


def _cast(x: Value, dtype: DType) -> Pair | Value:
    if not isinstance(x, _Split):
        return pairs.from_float32(x) if x.dtype is FLOAT32 else pairs.from_integer(x)
    if dtype is BOOL:
        return pairs.to_bool(x.pair)
    if dtype is FLOAT32:
        return pairs.to_float32(x.pair, x.dtype is INT64)
    return x.pair if dtype.itemsize == 8 else ir.cast(x.pair.low, dtype)


def _apply(op: str, args: Sequence[Value]) -> Pair | Value:
    operands = [x.pair for x in args if isinstance(x, _Split)]
    a, b, signed = operands[0], operands[-1], args[-1].dtype is INT64
    if ir.OPS[op].compares:
        return pairs.compare(op, a, b, signed)
    match op:
        case "select":
            return pairs.select(args[0], a, b)
        case "min":
            return pairs.select(pairs.compare("lt", a, b, signed), a, b)
        case "max":
            return pairs.select(pairs.compare("lt", a, b, signed), b, a)
        case "and" | "or" | "xor" | "not":
            return pairs.bitwise(op, *operands)
        case "shl":
            return pairs.shift_left(a, b.low)
        case "shr":
            return pairs.shift_right(a, b.low, signed)
        case "quot" | "rem":
            return pairs.divide(a, b, signed)[op == "rem"]
    return _ARITHMETIC[op](*operands)
