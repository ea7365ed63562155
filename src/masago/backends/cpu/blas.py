"""Large products through OpenBLAS, as jobs for the pool. blas.ll has their kernel.

OpenBLAS gets one tile at a time, and uses no threads of its own. So there is one set of threads, and a
product can be interrupted like any launch.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, files
from typing import NamedTuple

from masago.device.gemm import Gemm
from masago.errors import DeviceError
from masago.ir.dtypes import FLOAT32, FLOAT64, Number

MOST_THREADS = 64  # that OpenBLAS was built to have buffers for

_NAMES = {FLOAT32: "scipy_sgemm_", FLOAT64: "scipy_dgemm_"}
_LONGEST_SIDE = 2048  # of a tile. Each call first packs its operands, so larger tiles repeat less.
_UNIT = 16  # a tile's sides are multiples of it, which suits OpenBLAS's blocks and the cache's lines
_MOST_WORK = 1 << 32  # in one call, which nothing can interrupt
_PACKING = 32  # the products that take as long as packing one element


class Sweep(NamedTuple):
    """Adds a part of the depth to every tile. Its arguments are the three addresses, and then `numbers`."""

    groups: tuple[int, int, int]
    letters: str  # of all its arguments, for `struct`
    numbers: tuple[Number, ...]


@cache
def _library() -> ctypes.CDLL:
    # Importing the package would make its symbols global, where they would displace those of SciPy's copy.
    try:
        path = next(x for x in files("scipy-openblas32") or () if x.name.startswith("libscipy_openblas"))
    except (PackageNotFoundError, StopIteration):
        raise DeviceError("large products need OpenBLAS; run `pip install scipy-openblas32`") from None
    library = ctypes.CDLL(str(path.locate()))
    library.scipy_openblas_set_num_threads(1)
    return library


def _tile(gemm: Gemm, threads: int) -> tuple[int, int]:
    """The rows and columns with which the busiest thread ends soonest."""

    def sides(extent: int) -> set[int]:
        least = math.ceil(extent / _LONGEST_SIDE)
        return {math.ceil(extent / (count * _UNIT)) * _UNIT for count in range(least, least + threads)}

    def time(tile: tuple[int, int]) -> int:
        rows, columns = tile
        count = gemm.batch * math.ceil(gemm.rows / rows) * math.ceil(gemm.columns / columns)
        return math.ceil(count / threads) * (rows * columns + _PACKING * (rows + columns))

    return min(
        sorted((rows, columns) for rows in sides(gemm.rows) for columns in sides(gemm.columns)), key=time
    )


def sweeps(gemm: Gemm, threads: int) -> Iterator[Sweep]:
    function = ctypes.cast(_library()[_NAMES[gemm.dtype]], ctypes.c_void_p).value or 0
    rows, columns = _tile(gemm, threads)
    groups = math.ceil(gemm.columns / columns), math.ceil(gemm.rows / rows), gemm.batch
    part = math.ceil(gemm.depth / math.ceil(rows * columns * gemm.depth / _MOST_WORK))
    left, right, result = gemm.left, gemm.right, gemm.result
    for start in range(0, gemm.depth, part):
        places = (
            *(left.offset + start * left.strides[1], 0, rows * left.strides[0], left.spacing),
            *(right.offset + start * right.strides[0], columns * right.strides[1], 0, right.spacing),
            *(result.offset, columns, rows * result.leading, result.spacing),
        )
        integers = (
            *(place * gemm.dtype.itemsize for place in places),
            *(function, gemm.columns, columns, gemm.rows, rows, min(part, gemm.depth - start)),
            *(left.leading, right.leading, result.leading, b"NT"[left.transposed], b"NT"[right.transposed]),
        )
        letters = "Q" * (3 + len(integers)) + f"{gemm.dtype.char}0Q" * 2
        yield Sweep(groups, letters, (*integers, 1.0, float(start > 0)))
