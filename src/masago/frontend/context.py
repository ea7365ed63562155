"""The state of one trace, and its limits."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from masago import ir
from masago.errors import CompileError, Position
from masago.frontend.values import Reference, Store
from masago.ir.dtypes import DType

if TYPE_CHECKING:
    from masago.frontend.captures import Captures

MAX_NESTING = 64  # calls, branches and loops inside one another
MAX_UNROLLING = 4096  # iterations of one unrolled loop
MAX_STEPS = 50_000  # calls and loop bodies evaluated in all
MOST_FORKS = 2  # branches of a loop under `jit` that fuse on both sides; each doubles the kernels to compile
MAX_ARRAY_UNROLLING = 64  # iterations of a loop under `jit` that cannot stay a loop


class LimitError(CompileError):
    """The function is beyond one of the limits above."""


class Arrays(Protocol):
    """What the evaluator asks of whole arrays under `jit`."""

    def meaning(self, function: Any, args: Sequence[Any]) -> Callable[..., Any] | None:
        """What a call runs, unless that is the same as in an element function."""

    def operate(self, function: Callable[..., Any], /, *operands: Any) -> Any: ...

    def attribute(self, array: Any, name: str) -> Any: ...

    def subscript(self, array: Any, key: Any) -> Any: ...

    def assign_item(self, array: Any, key: Any, value: Any) -> None: ...

    def has_arrays(self, key: Any) -> bool:
        """Whether a subscript with the key is a copy, and not a view."""

    def at_method(self, function: Any) -> Any:
        """The `at` of a ufunc; None for anything else."""

    def identical(self, a: Any, b: Any) -> Any: ...

    def site_for(self, site: ir.Site) -> ir.Site:
        """The site for a check here, which keeps the writes so far if it fails."""

    def only_element(self, reference: Reference, store: Store) -> Any: ...

    def copy(self, reference: Reference, store: Store) -> ir.Value: ...

    def common_type(self, references: Sequence[Reference]) -> tuple[Any, DType, tuple[int, ...]] | None:
        """The type that holds them all, with the IR's dtype and the shape for its cell."""

    def offset_as(self, reference: Reference, type: Any) -> Any:
        """Where a view of the type must start to be the reference; None if it takes a copy."""

    def placed(self, reference: Reference) -> Reference:
        """The reference, with an offset that is known now in its type."""


@dataclass(eq=False)
class Context:
    captures: Captures
    float_dtype: DType
    radius: tuple[int, ...] | None
    # Whether a branch on captured numbers is decided now, under a guard, instead of in the kernel.
    specialise: bool
    could_specialise: bool = False
    settles: bool = False  # as `specialise`, in the test of a `raise` and in a loop that had to be unrolled
    store: Store = field(default_factory=dict)
    # The user's code that is being evaluated. `file` is None within library code, which has no place.
    file: str | None = None
    place: tuple[str, ast.expr | ast.stmt] | Position | None = None
    copies: int = 1  # how many times unrolling repeats the current code
    unrolling: int = MAX_UNROLLING  # the most iterations that may be unrolled here
    in_short_loop: bool = False
    nesting: int = 0
    steps: int = 0
    loops: int = 0  # of the IR, around the current code
    # The counter of each loop over a range that the host knows, and that range.
    counters: dict[ir.Value, Any] = field(default_factory=dict)
    moduli: dict[Any, int] = field(default_factory=dict)  # the small divisors of open loops' counters
    rounds: dict[ir.Value, tuple[int, int]] = field(default_factory=dict)  # a counter's modulus and remainder
    forks: set[str] = field(default_factory=set)  # tests of the host's numbers that loops keep as branches
    uneven: set[Any] = field(default_factory=set)  # those ranges over which slices change their lengths
    # Under `jit`, one of these is set: the first in the function itself, the second in its element functions.
    arrays: Arrays | None = None
    as_table: Callable[[Any], Any] | None = None

    def position(self) -> Position | None:
        if self.place is None or isinstance(self.place, Position):
            return self.place
        file, node = self.place
        before = linecache.getline(file, node.lineno).encode()[: node.col_offset]
        return Position(file, node.lineno, len(before.decode(errors="ignore")))

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise LimitError(
                f"The function is too large: it expands to more than {MAX_STEPS} calls and loop bodies.",
                "Loop over a range and index arrays, so that less has to be unrolled.",
                self.position(),
            )

    @contextmanager
    def nested(self, loop: bool = False) -> Iterator[None]:
        if self.nesting >= MAX_NESTING:
            raise self.too_deep()
        self.nesting += 1
        self.loops += loop
        try:
            yield
        finally:
            self.nesting -= 1
            self.loops -= loop

    def too_deep(self) -> LimitError:
        return LimitError(
            f"The code nests too deeply: calls, branches and loops may go {MAX_NESTING} levels deep.",
            "Recursion must end at a depth that is known at compile time. Otherwise write it as a loop.",
            self.position(),
        )


active: ContextVar[Context] = ContextVar("trace")
current = active.get


def arrays() -> Arrays:
    found = current().arrays
    if found is None:
        raise refuse(
            "An element function cannot compute on whole arrays.", "Index the array, or do this outside."
        )
    return found


def site_here(error: Callable[[Sequence[Any]], BaseException]) -> ir.Site:
    context = current()
    site = ir.Site(error, context.position())
    return context.arrays.site_for(site) if context.arrays else site


def worded(in_element_function: str, under_jit: str) -> str:
    return under_jit if current().arrays else in_element_function


def refuse(problem: str, remedy: str) -> CompileError:
    """An error at the code that is being evaluated."""
    return CompileError(problem, remedy, current().position())
