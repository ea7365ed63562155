"""What a Vulkan device offers to a kernel, and the Raspberry Pi's share of that."""

from __future__ import annotations

from typing import NamedTuple

from masago.device import Target
from masago.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, UINT32, DType
from masago.ir.ops import HALF_ARITHMETIC, HALF_MATHS

BASIC_DTYPES = frozenset((BOOL, INT32, UINT32, FLOAT32))
# Vulkan lets a driver round these loosely. Some do not, and to correct them would cost several times as much.
MAYBE_EXACT = (
    *((op, dtype) for op in ("div", "sqrt") for dtype in (FLOAT32, FLOAT64)),
    ("pack_half", UINT32),
    *((op, FLOAT16) for op in HALF_ARITHMETIC + HALF_MATHS),
)


class Profile(NamedTuple):
    """Every float dtype of the target can keep signed zeros, infinities and NaN; the rest is optional."""

    target: Target
    rounds_to_even: frozenset[DType] = frozenset()  # the floats for which a kernel can ask for that
    keeps_denormals: frozenset[DType] = frozenset()


# What the Pi 4 and the Pi 5 both have, under Mesa's V3DV.
PI = Profile(
    Target(
        name="pi",
        lockstep=False,
        cores=2,
        subgroup=16,
        max_workgroup=256,
        max_groups=(65535, 65535, 65535),
        max_buffers=8,
        max_scalars=1024,
        vector_bytes=16,
        true_fma=False,
        dtypes=BASIC_DTYPES,
        shuffles=False,
        strict_floats=False,
        carries_bools=False,
        watchdog=True,
        max_shared_bytes=16 << 10,
        max_buffer_bytes=1 << 30,
        bytes_per_second=4e9,
        additions_per_second=5e9,
        cache_bytes=128 << 10,
        registers=48,
        launch_seconds=2e-5,
    ),
    rounds_to_even=frozenset((FLOAT32,)),
)


def intersection(wanted: Profile, real: Profile) -> Profile:
    """As much of `wanted` as a device with the profile `real` can give."""
    ours, theirs = wanted.target, real.target
    x, y, z = map(min, ours.max_groups, theirs.max_groups)
    target = ours._replace(
        max_workgroup=min(ours.max_workgroup, theirs.max_workgroup),
        max_groups=(x, y, z),
        max_buffers=min(ours.max_buffers, theirs.max_buffers),
        max_scalars=min(ours.max_scalars, theirs.max_scalars),
        true_fma=ours.true_fma and theirs.true_fma,
        exact=ours.exact & theirs.exact,
        dtypes=ours.dtypes & theirs.dtypes,
        narrow_storage=ours.narrow_storage and theirs.narrow_storage,
        shuffles=ours.shuffles and theirs.shuffles and ours.subgroup == theirs.subgroup,
        max_shared_bytes=min(ours.max_shared_bytes, theirs.max_shared_bytes),
        max_buffer_bytes=min(ours.max_buffer_bytes, theirs.max_buffer_bytes),
    )
    return wanted._replace(
        target=target,
        rounds_to_even=wanted.rounds_to_even & real.rounds_to_even,
        keeps_denormals=wanted.keeps_denormals & real.keeps_denormals,
    )
