"""A batch of matrix products, in the terms that every BLAS takes."""

from __future__ import annotations

from typing import NamedTuple

from masago.ir.dtypes import DType

MOST = 2**31 - 1  # for an extent or a `leading`, which the libraries take in 32 bits


class Matrix(NamedTuple):
    """Where a batch of matrices lies in an allocation, in elements."""

    offset: int
    leading: int  # from one row to the next, whose elements are neighbours; at least a row's length
    transposed: bool  # then that holds for its columns instead
    spacing: int  # from one matrix to the next

    @property
    def strides(self) -> tuple[int, int]:
        return (1, self.leading) if self.transposed else (self.leading, 1)


class Gemm(NamedTuple):
    """result = left @ right. No extent is 0, and the result is not transposed."""

    dtype: DType
    batch: int
    rows: int
    columns: int
    depth: int
    left: Matrix
    right: Matrix
    result: Matrix

    @property
    def work(self) -> int:
        return self.batch * self.rows * self.columns * self.depth
