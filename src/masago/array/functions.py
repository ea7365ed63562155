"""NumPy's ufuncs under their own names, as functions of masago arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from masago import frontend, lazy
from masago.array import operators

if TYPE_CHECKING:
    from masago.array import scattering
else:
    lazy.defer(globals(), "masago.array.scattering")


def _function(ufunc: np.ufunc) -> Callable[..., Any]:
    function = operators.unary(ufunc) if ufunc.nin == ufunc.nout == 1 else operators.general(ufunc)
    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = f"`np.{ufunc.__name__}` of each element."
    if ufunc.nin == 2:
        function.at = lambda a, key, values, /: scattering.at(ufunc, a, key, values)  # type: ignore[attr-defined]
    frontend.register_alias(function, ufunc)
    return function


_BY_UFUNC = {ufunc: _function(ufunc) for ufunc in frontend.ufuncs.SUPPORTED}

UFUNCS = {name: _BY_UFUNC[x] for name, x in vars(np).items() if isinstance(x, np.ufunc) and x in _BY_UFUNC}
