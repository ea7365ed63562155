"""NumPy's ufuncs under their own names, as functions of masago arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from masago import frontend
from masago.array import operators


def _function(ufunc: np.ufunc) -> Callable[..., Any]:
    function = operators.unary(ufunc) if ufunc.nin == ufunc.nout == 1 else operators.general(ufunc)
    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = f"`np.{ufunc.__name__}` of each element."
    frontend.register_alias(function, ufunc)
    return function


_BY_UFUNC = {ufunc: _function(ufunc) for ufunc in frontend.ufuncs.SUPPORTED}

UFUNCS = {name: _BY_UFUNC[x] for name, x in vars(np).items() if isinstance(x, np.ufunc) and x in _BY_UFUNC}
