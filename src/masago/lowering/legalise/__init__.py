"""Rewrites a kernel so that only what its target prints remains."""

from __future__ import annotations

from dataclasses import replace

from masago import ir
from masago.device import Target
from masago.lowering.legalise.carried_bools import carry_bools_as_words
from masago.lowering.legalise.divisions import share_divisors
from masago.lowering.legalise.float16 import float16_as_bits
from masago.lowering.legalise.narrow_integers import widen_narrow_integers
from masago.lowering.legalise.operations import expand_operations
from masago.lowering.legalise.shuffles import shuffle_through_memory
from masago.lowering.legalise.storage import access_by_words
from masago.lowering.legalise.wide_integers import split_wide_integers
from masago.lowering.maths.strict import strict_floats


def _tighten_floats(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    return kernel if target.strict_floats else strict_floats(kernel, target)


# A pass may emit what a later one removes. One that the target does not need gives back the kernel itself.
_PASSES = (
    share_divisors,
    expand_operations,
    _tighten_floats,
    float16_as_bits,
    split_wide_integers,
    shuffle_through_memory,
    carry_bools_as_words,
    access_by_words,
    widen_narrow_integers,
)


def legalise(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    for rewrite in _PASSES:
        kernel = rewrite(kernel, target)
    return replace(kernel, body=ir.prune(kernel.body))
