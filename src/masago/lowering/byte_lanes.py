"""Scalar code on bytes and bools, rewritten to work on the four bytes of a 32-bit word at once.

A GPU has no narrower arithmetic, and few integer units. Each value has a bound: where that keeps a carry
from leaving its byte, one operation does for all four.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from masago import ir
from masago.ir.dtypes import BOOL, LIMITS, UINT8, UINT32, DType

LANES = 4
BYTE = 0xFF
ONES = 0x01010101
_LOW = 0x7F
_LOWS, _TOPS = _LOW * ONES, 0x80 * ONES


class DoesNotPack(Exception):
    """An operation has no form for a whole word, or a number may not fit its lane."""


class Packed(NamedTuple):
    word: ir.Value
    most: int | None  # that a byte may hold. None for truths, which are the top bits; the rest mean nothing


def numbers(packed: Packed) -> tuple[ir.Value, int]:
    return (packed.word >> 7 & ONES, 1) if packed.most is None else (packed.word, packed.most)


def _truths(packed: Packed) -> ir.Value:
    word, most = packed
    if most is None:
        return word
    return word + _LOWS if most <= _LOW else (word & _LOWS) + _LOWS | word


def all_bits(most: int) -> int:
    return (1 << most.bit_length()) - 1


def _selected(condition: Packed, a: Packed, b: Packed, dtype: DType) -> Packed:
    mask = numbers(condition)[0] * BYTE
    if dtype is BOOL:
        return Packed(_truths(a) & mask | _truths(b) & ~mask, None)
    (first, first_most), (second, second_most) = numbers(a), numbers(b)
    return Packed(first & mask | second & ~mask, max(first_most, second_most))


def _compared(op: str, a: Packed, b: Packed) -> Packed:
    if op == "lt":
        return Packed(~_compared("le", b, a).word, None)
    (left, left_most), (right, right_most) = numbers(a), numbers(b)
    most = max(left_most, right_most)
    if op == "le":
        lower = (right | _TOPS) - (left if most <= _LOW else left & _LOWS)
        return Packed(lower if most <= _LOW else right & ~left | ~(left ^ right) & lower, None)
    differs = _truths(Packed(left ^ right, all_bits(most)))
    return Packed(differs if op == "ne" else ~differs, None)


def _arithmetic(op: str, a: Packed, b: Packed, dtype: DType) -> Packed:
    (left, left_most), (right, right_most) = numbers(a), numbers(b)
    if op in ("and", "or", "xor"):
        most = min(left_most, right_most) if op == "and" else all_bits(max(left_most, right_most))
        return Packed(ir.emit(op, left, right), most)
    if op == "add" and left_most + right_most <= min(BYTE, LIMITS[dtype][1]):
        return Packed(left + right, left_most + right_most)
    # The top bits are worked out apart, so that uint8 wraps within its byte.
    if op == "add" and dtype is UINT8:
        return Packed((left & _LOWS) + (right & _LOWS) ^ (left ^ right) & _TOPS, BYTE)
    if op == "sub" and dtype is UINT8:
        return Packed((left | _TOPS) - (right & _LOWS) ^ (left ^ ~right) & _TOPS, BYTE)
    raise DoesNotPack


class Packer(ir.Rewriter):
    """Values that differ between the four lanes are in `packed`. The others stay as they are."""

    def __init__(self, packed: dict[ir.Value, Packed]) -> None:
        super().__init__()
        self.packed = packed

    def spread(self, value: ir.Value, limit: int = BYTE) -> Packed:
        """A value in all lanes. One that is the same in each is cut down to the limit."""
        if value in self.packed:
            return self.packed[value]
        if value.dtype.kind == "f":
            raise DoesNotPack
        least, most = (int(value.value),) * 2 if isinstance(value, ir.Const) else LIMITS[value.dtype]
        if least < 0 or most > BYTE:
            raise DoesNotPack
        word = ir.cast(value, UINT32)
        return Packed((ir.emit("min", word, limit) if most > limit else word) * ONES, min(most, limit))

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if isinstance(instr, ir.If):  # both sides are harmless, as all of a step is
            sides = zip(self.inline(instr.then), self.inline(instr.orelse), strict=True)
            found = [
                _selected(self.spread(args[0]), self.spread(a), self.spread(b), a.dtype) for a, b in sides
            ]
        elif not any(arg in self.packed for arg in args):
            return super().rewrite(instr, args)
        elif isinstance(instr, ir.Assume):
            return args
        elif isinstance(instr, ir.Apply) and instr.results[0].dtype.kind != "f":
            found = [self._applied(instr.op, args, instr.results[0].dtype)]
        else:
            raise DoesNotPack
        stand_ins = [ir.Value(result.dtype) for result in instr.results]
        self.packed.update(zip(stand_ins, found, strict=True))
        return stand_ins

    def _applied(self, op: str, args: list[ir.Value], dtype: DType) -> Packed:
        if ir.OPS[op].compares:
            # To a small number, all large ones are alike.
            is_small = all((self.packed[x].most or 0) < _LOW for x in args if x in self.packed)
            return _compared(op, *(self.spread(x, _LOW if is_small else BYTE) for x in args))
        operands = [self.spread(arg) for arg in args]
        a, b = operands[0], operands[-1]
        if op == "select" and args[0] not in self.packed and dtype is not BOOL:
            (first, first_most), (second, second_most) = numbers(operands[1]), numbers(b)
            return Packed(ir.select(args[0], first, second), max(first_most, second_most))
        if op == "select":
            return _selected(a, operands[1], b, dtype)
        if dtype is BOOL and op in ("and", "or", "xor", "not", "cast"):
            return Packed(_truths(a) if op == "cast" else ir.emit(op, *map(_truths, operands)), None)
        if op == "cast" and numbers(a)[1] <= LIMITS[dtype][1]:
            return Packed(*numbers(a))
        if op in ("min", "max"):
            return _selected(_compared("le", a, b), *((a, b) if op == "min" else (b, a)), dtype)
        if op == "mul" and not all(x in self.packed for x in args):
            (word, most), (factor, greatest) = map(numbers, (a, b) if args[0] in self.packed else (b, a))
            if most * greatest <= min(BYTE, LIMITS[dtype][1]):
                return Packed(word * (factor & BYTE), most * greatest)
        return _arithmetic(op, a, b, dtype)
