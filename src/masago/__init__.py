"""Plain Python functions and NumPy code as fused kernels, on GPUs and CPU cores."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from masago import lazy

__version__ = "0.1.0"

# Each public name but the ufuncs, under the module that is imported when the name is first used.
_EXPORTS = {
    "masago.array.core": "Array",
    "masago.array.creation": (
        "arange array asarray astype copy empty empty_like eye full full_like linspace ones ones_like "
        "zeros zeros_like"
    ),
    "masago.array.elementwise": "clip round where",
    "masago.array.gathering": "take take_along_axis",
    "masago.array.files": "fromfile load save savez savez_compressed",
    "masago.array.gradients": "grad stop_gradient value_and_grad",
    "masago.array.indexing": (
        "broadcast_arrays broadcast_to expand_dims flip moveaxis ravel reshape squeeze swapaxes transpose "
        "sliding_window_view"
    ),
    "masago.array.jit": "callback jit",
    "masago.array.joining": "concat concatenate stack",
    "masago.array.padding": "pad roll",
    "masago.array.parallel": "fromfunction map neighbourhood reduce stencil",
    "masago.array.products": "dot inner matmul outer tensordot",
    "masago.array.subscripts": "einsum",
    "masago.array.reading": "eval explain",
    "masago.array.reductions": "all any argmax argmin max mean min prod sum",
    "masago.array.scans": "cumprod cumsum filter scan",
    "masago.array.sorting": "argsort sort",
    "masago.array.scattering": "put_along_axis scatter_add",
    "masago.array.zipped": "Zipped zip",
    "masago.errors": "CompileError DeviceError",
    "masago.runtime.devices": "device devices",
    "masago.runtime.evaluation": "synchronize",
    "masago.runtime.profiling": "profile",
    "masago.runtime.settings": "debug precision set_precision",
}
_FROM_NUMPY = (
    "bool bool_ dtype e finfo float16 float32 float64 iinfo inf int8 int16 int32 int64 nan newaxis pi "
    "uint8 uint16 uint32 uint64"
)
_PACKAGES = ("nn", "onnx", "random", "vision")  # not in `__all__`, where `random` would hide Python's own
_RENAMED = {"zip": "zip_arrays"}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
globals().update({name: getattr(np, name) for name in _FROM_NUMPY.split()})

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from numpy import (
        bool as bool,
        bool_ as bool_,
        dtype as dtype,
        e as e,
        finfo as finfo,
        float16 as float16,
        float32 as float32,
        float64 as float64,
        iinfo as iinfo,
        inf as inf,
        int8 as int8,
        int16 as int16,
        int32 as int32,
        int64 as int64,
        nan as nan,
        newaxis as newaxis,
        pi as pi,
        uint8 as uint8,
        uint16 as uint16,
        uint32 as uint32,
        uint64 as uint64,
    )

    from masago import nn as nn, onnx as onnx, random as random, vision as vision
    from masago.array.core import Array as Array
    from masago.array.creation import (
        arange as arange,
        array as array,
        asarray as asarray,
        astype as astype,
        copy as copy,
        empty as empty,
        empty_like as empty_like,
        eye as eye,
        full as full,
        full_like as full_like,
        linspace as linspace,
        ones as ones,
        ones_like as ones_like,
        zeros as zeros,
        zeros_like as zeros_like,
    )
    from masago.array.elementwise import clip as clip, round as round, where as where
    from masago.array.files import (
        fromfile as fromfile,
        load as load,
        save as save,
        savez as savez,
        savez_compressed as savez_compressed,
    )
    from masago.array.gathering import take as take, take_along_axis as take_along_axis
    from masago.array.gradients import (
        grad as grad,
        stop_gradient as stop_gradient,
        value_and_grad as value_and_grad,
    )
    from masago.array.indexing import (
        broadcast_arrays as broadcast_arrays,
        broadcast_to as broadcast_to,
        expand_dims as expand_dims,
        flip as flip,
        moveaxis as moveaxis,
        ravel as ravel,
        reshape as reshape,
        sliding_window_view as sliding_window_view,
        squeeze as squeeze,
        swapaxes as swapaxes,
        transpose as transpose,
    )
    from masago.array.jit import callback as callback, jit as jit
    from masago.array.joining import concat as concat, concatenate as concatenate, stack as stack
    from masago.array.padding import pad as pad, roll as roll
    from masago.array.parallel import (
        fromfunction as fromfunction,
        map as map,
        neighbourhood as neighbourhood,
        reduce as reduce,
        stencil as stencil,
    )
    from masago.array.products import (
        dot as dot,
        inner as inner,
        matmul as matmul,
        outer as outer,
        tensordot as tensordot,
    )
    from masago.array.reading import eval as eval, explain as explain
    from masago.array.reductions import (
        all as all,
        any as any,
        argmax as argmax,
        argmin as argmin,
        max as max,
        mean as mean,
        min as min,
        prod as prod,
        sum as sum,
    )
    from masago.array.scans import cumprod as cumprod, cumsum as cumsum, filter as filter, scan as scan
    from masago.array.scattering import put_along_axis as put_along_axis, scatter_add as scatter_add
    from masago.array.sorting import argsort as argsort, sort as sort
    from masago.array.subscripts import einsum as einsum
    from masago.array.zipped import Zipped as Zipped, zip_arrays
    from masago.errors import CompileError as CompileError, DeviceError as DeviceError
    from masago.runtime.devices import device as device, devices as devices
    from masago.runtime.evaluation import synchronize as synchronize
    from masago.runtime.profiling import profile as profile
    from masago.runtime.settings import debug as debug, precision as precision, set_precision as set_precision

    zip = zip_arrays


def _ufuncs() -> dict[str, Any]:
    found: dict[str, Any] = lazy.load("masago.array.functions").UFUNCS
    return found


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        value = getattr(lazy.load(_HOMES[name]), _RENAMED.get(name, name))
    elif name in _PACKAGES:
        value = lazy.load(f"masago.{name}")
    elif name == "__all__":
        value = sorted([*_HOMES, *_FROM_NUMPY.split(), *_ufuncs()])
    elif isinstance(vars(np).get(name), np.ufunc) and name in _ufuncs():
        value = _ufuncs()[name]
    else:
        raise AttributeError(f"module 'masago' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    # `help` fetches every name, and this one needs an extra.
    return sorted({*globals(), *({*_PACKAGES} - {"onnx"}), *__getattr__("__all__")})


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing a subpackage sets its name here, and `masago.array` must stay the function."""
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
