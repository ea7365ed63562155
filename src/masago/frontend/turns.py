"""Finds the loops in which arrays take turns, as in `buffers[t % 2]`.

Such a loop takes a whole round of turns in each trip. The remainders are then known, so its steps can fuse.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from masago import ir
from masago.frontend.context import current
from masago.frontend.values import Scalar
from masago.ir.dtypes import INT64

LONGEST_ROUND = 3


class TakesTurns(Exception):
    """The arguments are the loop's span, and how many steps make a round."""


def known_remainder(function: Callable[..., Any], numbers: tuple[Any, ...]) -> int | None:
    """Of a counter whose trips are whole rounds. For any other counter, it notes the modulus."""
    context = current()
    if not (context.arrays and function in (operator.mod, operator.and_)):
        return None
    number, other = numbers
    if not (isinstance(number, Scalar) and number.python and type(other) is int):
        return None
    modulus = other if function is operator.mod else 2 * (other == 1)
    if not 1 < modulus <= LONGEST_ROUND or number.value.dtype is not INT64:
        return None
    value, offset = number.value, 0
    while value not in context.counters:
        instr = ir.current().definition(value)
        if not (instr and instr.op in ("add", "sub") and isinstance(term := instr.args[1], ir.Const)):
            return None
        value, offset = instr.args[0], offset + int(term.value) * (1 if instr.op == "add" else -1)
    if value not in context.rounds:
        context.moduli[context.counters[value]] = modulus
        return None
    length, remainder = context.rounds[value]
    return (remainder + offset) % modulus if length == modulus else None


def ask_for_rounds() -> None:
    """Called where one of a few arrays is chosen at run time."""
    if current().moduli:
        raise TakesTurns(*current().moduli.popitem())
