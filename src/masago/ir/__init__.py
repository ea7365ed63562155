"""The intermediate representation: what the front end makes, the lowering arranges and a back end prints."""

from masago.ir.builder import (
    Builder,
    add,
    assume,
    bitcast,
    branch,
    cast,
    const,
    current,
    emit,
    load,
    loop,
    nested,
    select,
    store,
)
from masago.ir.nodes import (
    All,
    Apply,
    Assume,
    Atomic,
    Barrier,
    Block,
    Check,
    Effect,
    Extent,
    Function,
    If,
    Instr,
    Kernel,
    Load,
    Loop,
    Memory,
    Prefetch,
    Read,
    SafeLoad,
    Shuffle,
    Site,
    Store,
    ThreadIndex,
)
from masago.ir.ops import OPS
from masago.ir.printer import show
from masago.ir.prune import prune
from masago.ir.rewrite import Rewriter
from masago.ir.values import Const, Operand, Value
from masago.ir.verify import verify

__all__ = [
    "OPS", "All", "Apply", "Assume", "Atomic", "Barrier", "Block", "Builder", "Check", "Const", "Effect",
    "Extent", "Function", "If", "Instr", "Kernel", "Load", "Loop", "Memory", "Operand", "Prefetch", "Read",
    "Rewriter", "SafeLoad", "Shuffle", "Site", "Store", "ThreadIndex", "Value", "add", "assume",
    "bitcast", "branch", "cast", "const", "current", "emit", "load", "loop", "nested", "prune", "select",
    "show", "store", "verify",
]  # fmt: skip
