"""Which products go to the device's BLAS. Nothing fuses with those, so they must be large enough to gain."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import pairwise, product as combinations

from masago.device import Target
from masago.device.gemm import MOST, Gemm, Matrix
from masago.graph import Operation, Product, Shape, View, c_strides
from masago.ir.dtypes import FLOAT32, FLOAT64
from masago.schedule.matrices import LEFT, RIGHT, Matrices

REASON = "the device's BLAS multiplies it"

_LEAST_SIDE = 64
_LEAST_DEPTH = 256  # below it, a kernel for the epilogue costs more than the library saves
# A call to cuBLAS keeps the host for as long as several launches do. Generated float64 is far behind it.
_GPU_WORK = {FLOAT32: 1 << 30, FLOAT64: 1 << 28}
_CORE_WORK = 1 << 27
_CORE_RESULTS = 1 << 16  # each of a CPU's cores packs its own operands, which a small tile does not repay


@lru_cache(maxsize=1024)
def gemm_for(operation: Operation, target: Target) -> Gemm | None:
    """The library's call that computes the operation, if it should."""
    if not isinstance(operation, Product) or operation.dtype not in target.blas_dtypes:
        return None
    matrices = Matrices.of(operation)
    rows, columns = matrices.outer
    # Axes that do not merge with the rows or the columns may still do as a batch.
    for tall, wide in combinations(range(len(rows)), range(len(columns))):
        batch = tuple(sorted(matrices.batch + rows[:tall] + columns[:wide]))
        if gemm := _as_gemm(matrices._replace(batch=batch, outer=(rows[tall:], columns[wide:]))):
            return gemm if gains(gemm, target) else None
    return None


def operand_order(product: Product) -> tuple[int, int]:
    """Which of the product's operands are the call's left and right."""
    return Matrices.of(product).operands


def gains(gemm: Gemm, target: Target) -> bool:
    if min(gemm.rows, gemm.columns) < _LEAST_SIDE or gemm.depth < _LEAST_DEPTH:
        return False
    if not target.lockstep:
        return gemm.work >= _GPU_WORK[gemm.dtype]
    share = gemm.work // target.cores
    return share >= _CORE_WORK and share // gemm.depth >= _CORE_RESULTS


def seconds(gemm: Gemm, target: Target) -> float:
    return 2 * target.launch_seconds + gemm.work * (gemm.dtype.itemsize // 4) / target.additions_per_second


def _as_gemm(matrices: Matrices) -> Gemm | None:
    product, (rows, columns) = matrices.product, matrices.outer
    left, right = (product.accesses[matrices.operands[side]].view for side in (LEFT, RIGHT))
    result = View(product.shape, c_strides(product.shape), 0, product.size)
    a = _as_matrix(left, matrices.batch, rows, matrices.depth)
    b = _as_matrix(right, matrices.batch, matrices.depth, columns)
    c = _as_matrix(result, matrices.batch, rows, columns)
    if a is None or b is None or c is None or c.transposed:
        return None
    fits = max(*matrices.extents, a.leading, b.leading, c.leading) <= MOST
    return Gemm(product.dtype, *matrices.extents, a, b, c) if fits else None


def _as_matrix(view: View, batch: Shape, rows: Shape, columns: Shape) -> Matrix | None:
    spacing, down, across = (_stride(view, axes) for axes in (batch, rows, columns))
    if spacing is None or down is None or across is None:
        return None
    height, width = (math.prod(view.shape[axis] for axis in axes) for axes in (rows, columns))
    if across == 1 and down >= width:
        return Matrix(view.offset, down, False, spacing)
    return Matrix(view.offset, across, True, spacing) if down == 1 and across >= height else None


def _stride(view: View, axes: Shape) -> int | None:
    """Of the axes as one, if they are one and it runs forwards."""
    if any(view.strides[outer] != view.strides[inner] * view.shape[inner] for outer, inner in pairwise(axes)):
        return None
    stride = view.strides[axes[-1]] if axes else 0
    return stride if stride >= 0 else None
