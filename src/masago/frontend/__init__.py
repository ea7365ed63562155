"""Python to IR: a partial evaluator for element functions and `jit`, and NumPy's ufuncs as IR.

Start at `tracing`. `values` says what the evaluator computes with, `flow` how its branches and loops
become the IR's, and `captures` how a trace is kept valid. `cells` has the memory of whole arrays.
"""

from masago.frontend import ufuncs
from masago.frontend.cache import recall, trace
from masago.frontend.registry import register_alias, register_array_type, register_pure
from masago.frontend.signature import (
    Argument,
    Call,
    Element,
    Group,
    Index,
    Signature,
    Trace,
    Window,
    signature_of,
)

__all__ = [
    "Argument", "Call", "Element", "Group", "Index", "Signature", "Trace", "Window", "recall",
    "register_alias", "register_array_type", "register_pure", "signature_of", "trace", "ufuncs",
]  # fmt: skip
