"""Short kernels that learn whether a driver's arithmetic can be trusted, and how exact it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masago import ir
from masago.backends.vulkan import hard_cases
from masago.device import ALIGNMENT, Device, Launch
from masago.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT16, UINT32, DType, sized
from masago.ir.ops import HALF_MATHS

_TRIPS = 70_000  # some drivers end every loop after 65,535
_NEAR_ONE = 1 + 2.0**-12  # its square needs 25 bits
_NUMBERS = (np.inf, np.nan, -0.0, _NEAR_ONE, _NEAR_ONE, -(1 + 2.0**-11), _NEAR_ONE, float(_TRIPS))
_LOST_BIT = 2.0**-24
_WORKGROUP = 64

# For each result but the last: what it should be, and what is wrong with a driver that gives another.
_EXPECTED = (
    (np.nan, "takes inf * 0 to be a number"),
    (np.nan, "takes NaN - NaN to be a number"),
    (0.0, "loses the sign of zero in a sum"),
    (-0.0, "loses the sign of zero in a product"),
    (0.0, "fuses a multiplication and an addition that must be rounded separately"),
    (float(_TRIPS), "ends long loops early"),
)


def _kernel() -> ir.Kernel:
    results = ir.Memory(FLOAT32)
    scalars = tuple(ir.Value(FLOAT32) for _ in _NUMBERS)
    # The fma has a factor of its own, so that no compiler can share its product with the separate one.
    infinity, nan, minus_zero, a, b, c, other_a, trips = scalars
    with ir.Builder() as builder:
        (counted,) = ir.loop([ir.const(0, FLOAT32)], lambda n: n < trips, lambda n: [n + 1.0], rolled=True)
        fused = ir.emit("muladd", other_a, b, c)
        values = (infinity * 0.0, nan - nan, minus_zero + 0.0, c * 0.0, a * b + c, counted, fused)
        for place, value in enumerate(values):
            ir.add(ir.Store((ir.const(place, INT32), value), (), results))
    return ir.Kernel((results,), scalars, 1, builder.finish())


def _run(
    device: Device, kernel: ir.Kernel, groups: int, data: NDArray[Any], numbers: Sequence[float] = ()
) -> NDArray[Any]:
    """What the kernel leaves in its one buffer."""
    compiler = device.compiler
    launch = Launch(kernel, (groups, 1, 1), (0,), tuple(range(len(numbers))), _TRIPS)
    replay = device.record([launch], {launch: device.load(compiler.compile(compiler.source(kernel)))})
    allocation, results = device.allocate(data.nbytes + -data.nbytes % ALIGNMENT), np.empty_like(data)
    device.upload(allocation, data)
    replay([allocation], numbers)
    device.download(allocation, 0, results)
    device.free(allocation)
    return results


def run_probe(device: Device) -> bytes:
    return _run(device, _kernel(), 1, np.zeros(len(_EXPECTED) + 1, np.float32), _NUMBERS).tobytes()


def _results(outcome: bytes) -> NDArray[np.float32]:
    return np.frombuffer(outcome, np.float32)


def defects(outcome: bytes) -> list[str]:
    # As text, every NaN is the same and the two zeros differ.
    pairs = zip(_results(outcome)[:-1].tolist(), _EXPECTED, strict=True)
    return [defect for got, (expected, defect) in pairs if repr(got) != repr(expected)]


def has_true_fma(outcome: bytes) -> bool:
    return bool(_results(outcome)[-1] == _LOST_BIT)


def _attempt(op: str, a: ir.Value, b: ir.Value) -> list[ir.Value]:
    if op == "pack_half":  # there and back as well, which a driver may take for no change
        return [packed := ir.emit(op, a), ir.emit("unpack_half", packed)]
    return [ir.emit(op, *(a, b)[: ir.OPS[op].arity])]


def _attempt_on_halves(op: str, both: ir.Value) -> ir.Value:
    """The second result is a sum of a product, which a driver must not fuse."""
    a, b = both, both >> 16
    unfused = ir.emit("add_halves", ir.emit("mul_halves", b, b), a)
    return ir.emit(f"{op}_halves", a, b) & 0xFFFF | unfused << 16


def _case_kernel(op: str, dtype: DType) -> ir.Kernel:
    """Each thread replaces a pair of operands with their results."""
    memory = ir.Memory(UINT32 if dtype is FLOAT16 else dtype)
    with ir.Builder() as builder:
        group, thread = (ir.add(ir.ThreadIndex((), (ir.Value(INT32),), k))[0] for k in ("x", "local"))
        pair = group * _WORKGROUP + thread
        places = [pair] if dtype is FLOAT16 else [pair * 2, pair * 2 + 1]
        a, *others = (ir.add(ir.Load((at,), (ir.Value(memory.dtype),), memory))[0] for at in places)
        results = _attempt(op, a, *others) if others else [_attempt_on_halves(op, a)]
        for at, result in zip(places, results, strict=False):
            ir.add(ir.Store((at, result), (), memory))
    return ir.Kernel((memory,), (), _WORKGROUP, builder.finish())


def _run_cases(device: Device, op: str, dtype: DType, pairs: NDArray[Any]) -> NDArray[Any]:
    groups = -(-len(pairs) // _WORKGROUP)
    padded = np.resize(pairs, (groups * _WORKGROUP, 2))
    return _run(device, _case_kernel(op, dtype), groups, padded)[: len(pairs)]


def _serves_for_halves(device: Device, op: str) -> bool:
    """For every float16. A root must be exact, and so must each result that is not finite, or is zero."""
    numbers = np.arange(1 << 16, dtype=UINT16).view(FLOAT16).astype(FLOAT32)
    got = _run_cases(device, op, FLOAT32, numbers.repeat(2).reshape(-1, 2))[:, 0].astype(FLOAT16)
    expected = getattr(np, op)(numbers.astype(np.float64)).astype(FLOAT16)
    allowed = np.isfinite(got) & np.isfinite(expected) & (expected != 0) & (op != "sqrt")
    error = abs(got.view(UINT16).astype(INT32) - expected.view(UINT16))
    return bool(((error <= allowed) | (np.isnan(got) & np.isnan(expected))).all())


@np.errstate(all="ignore")
def is_exact(device: Device, op: str, dtype: DType) -> bool:
    """Whether the driver's own operation gives NumPy's bits in the hardest cases."""
    if dtype is FLOAT16 and op in HALF_MATHS:
        return _serves_for_halves(device, op)
    pairs, expected = hard_cases.OF[op](dtype)
    got, bits = _run_cases(device, op, dtype, pairs)[:, : expected.shape[1]], sized("u", dtype.itemsize)
    right = got.view(bits) == expected.view(bits)
    if dtype.kind == "f":
        # float16's denormals are everyday numbers, so they must be kept.
        may_flush = (expected != 0) & (abs(expected) < np.finfo(dtype).tiny) & (dtype is not FLOAT16)
        right |= may_flush | (np.isnan(got) & np.isnan(expected))
    elif len(nans := np.flatnonzero(np.isnan(pairs[:, 0].view(FLOAT32)))):
        right[nans] = np.isnan(got[nans, 1:].view(FLOAT32))
    return bool(right.all())
