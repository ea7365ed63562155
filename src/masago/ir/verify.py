"""Checks that IR is well formed. A failure is masago's fault, never a user's."""

from __future__ import annotations

from collections.abc import Iterable

from masago.ir.dtypes import BOOL, INT32, INT64, UINT32, DType
from masago.ir.nodes import Apply, Atomic, Block, Check, Function, If, Instr, Kernel, Load, Loop, Store
from masago.ir.ops import OPS
from masago.ir.values import Const, Value


def verify(code: Function | Kernel) -> None:
    _verify_block(code.body, set(code.scalars if isinstance(code, Kernel) else code.params))
    if isinstance(code, Kernel):
        assert all(scalar.dtype.itemsize >= 4 for scalar in code.scalars)
        for instr in code.body.walk():
            if isinstance(instr, Load | Store | Atomic):
                assert instr.memory.argument in code.buffers or instr.memory.shared_length is not None


def _dtypes(values: Iterable[Value]) -> list[DType]:
    return [value.dtype for value in values]


def _verify_block(block: Block, outer: set[Value]) -> set[Value]:
    """Gives the values that are visible at the block's end."""
    visible = set(outer)
    for instr in block.instrs:
        assert all(isinstance(x, Const) or x in visible for x in instr.args), (
            "an instruction uses an undefined value"
        )
        _verify_types(instr)
        if isinstance(instr, Loop):
            _verify_block(instr.body, _verify_block(instr.head, visible | set(instr.params)))
        else:
            for inner in instr.blocks:
                _verify_block(inner, visible)
        assert visible.isdisjoint(instr.results), "a value is defined twice"
        visible.update(instr.results)
    assert all(isinstance(x, Const) or x in visible for x in block.yields), (
        "a block yields an undefined value"
    )
    return visible


def _verify_types(instr: Instr) -> None:
    args, results = _dtypes(instr.args), _dtypes(instr.results)
    if isinstance(instr, If | Check):
        assert args[0] is BOOL
    if isinstance(instr, Apply):
        op = OPS[instr.op]
        operands = args[1:] if op.name == "select" else args
        assert len(args) == op.arity and len(set(operands)) == 1 and operands[0].kind in op.kinds
        assert op.name in ("cast", "bitcast") or results == [BOOL if op.compares else operands[0]]
    elif isinstance(instr, If):
        assert _dtypes(instr.then.yields) == _dtypes(instr.orelse.yields) == results
    elif isinstance(instr, Loop):
        assert _dtypes(instr.head.yields) == [BOOL]
        assert args == _dtypes(instr.params) == _dtypes(instr.body.yields) == results
    elif isinstance(instr, Load | Store | Atomic):
        (moved,), dtype = set(args[1:] + results), instr.memory.dtype
        assert args[0] in (INT32, INT64) and (moved is dtype or (moved is UINT32 and dtype.itemsize < 4))
