"""Scalar code on float16, rewritten to work on both halves of a 32-bit word at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from masago import ir
from masago.device import Target
from masago.ir.dtypes import BOOL, FLOAT16, UINT32
from masago.ir.ops import HALF_ARITHMETIC
from masago.lowering.byte_lanes import DoesNotPack
from masago.lowering.legalise.retyping import to_words

_LOW = 0xFFFF


def _mask(low: ir.Value, high: ir.Value) -> ir.Value:
    return ir.cast(low, UINT32) * _LOW | ir.cast(high, UINT32) * (_LOW << 16)


class HalfPacker(ir.Rewriter):
    """Values that differ between the halves are in `words`, where a truth is sixteen ones."""

    def __init__(
        self, words: dict[ir.Value, ir.Value], tests: Mapping[ir.Value, Sequence[ir.Value]], target: Target
    ) -> None:
        super().__init__()
        self.words, self.target = words | {value: _mask(*lanes) for value, lanes in tests.items()}, target

    def spread(self, value: ir.Value) -> ir.Value:
        """A value in both halves."""
        if value in self.words:
            return self.words[value]
        return _mask(value, value) if value.dtype is BOOL else to_words([value, value])[0]

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if not instr.blocks and not any(arg in self.words for arg in args):
            return super().rewrite(instr, args)
        if not isinstance(instr, ir.Apply):
            raise DoesNotPack
        op, result = instr.op, ir.Value(instr.results[0].dtype)
        if op == "select" and result.dtype is FLOAT16:
            mask, a, b = map(self.spread, args)
            self.words[result] = a & mask | b & ~mask if args[0] in self.words else ir.select(args[0], a, b)
        elif op in HALF_ARITHMETIC and (op, result.dtype) in self.target.exact:
            self.words[result] = ir.emit(f"{op}_halves", *map(self.spread, args))
        elif op in ("and", "or", "not") and result.dtype is BOOL:
            self.words[result] = ir.emit(op, *map(self.spread, args))
        else:
            raise DoesNotPack
        return [result]
