"""The host gives each scalar operation the meaning that it has in a kernel."""

import itertools

import numpy as np
import pytest

import masago as mg
from masago import ir
from masago.array.elementwise import Recipe, apply
from masago.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT32
from masago.runtime.routines.numbers import evaluator

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.3, -1.5, 3.0, -7.0, 200.0, -200.0, np.inf, -np.inf, np.nan]
LEFT_OUT = {"select", "cast", "bitcast", "pack_half", "unpack_half", "muladd", "rsqrt"}
LEFT_OUT |= {"add_halves", "sub_halves", "mul_halves"}
COUNTS = {"quot", "rem", "shl", "shr", "pow"}


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, INT64, UINT32, BOOL], ids=str)
def test_every_operation(dtype):
    for op in (x for x in ir.OPS.values() if dtype.kind in x.kinds and x.name not in LEFT_OUT):
        values = np.array(FLOATS if dtype.kind == "f" else [0, 1, -1, 5, -7, 70, 2**63 - 1]).astype(dtype)
        last = values
        if op.name == "ldexp" or (op.name in COUNTS and dtype.kind != "f"):
            last = np.array([1, 2, 31], dtype)
        cases = list(itertools.product(*[values.tolist()] * (op.arity - 1), last.tolist()))
        recipe = Recipe(op.name, lambda types: types, lambda *x, op=op: [ir.emit(op.name, *x)])
        (expected,) = apply(
            recipe, *(mg.asarray(np.array(x, dtype), device="cpu") for x in zip(*cases, strict=True))
        )
        found = np.array([evaluator(op.name, dtype, expected.dtype)(*x) for x in cases], expected.dtype)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected.numpy(), 5 * np.finfo(dtype).eps, err_msg=op.name)
        else:
            np.testing.assert_array_equal(found, expected.numpy(), op.name)
