"""Checks that the driver and the Python packages are there, and says what to install if not."""

from __future__ import annotations

import ctypes
import sys

from masago.errors import DeviceError

_CUDA_MAJOR = 13
_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_INSTALL_DRIVER = "install NVIDIA's driver, release 580 or later"
_INSTALL_EXTRA = 'run `pip install ".[cuda]"` in masago\'s checkout'


def require_driver() -> None:
    try:
        library = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        raise DeviceError(
            f"no NVIDIA driver was found ({_DRIVER_LIBRARY}); if there is an NVIDIA GPU, {_INSTALL_DRIVER}"
        ) from None
    # Asked directly, because the bindings cannot load a driver that is much older than they are.
    version = ctypes.c_int()
    if status := library.cuDriverGetVersion(ctypes.pointer(version)):
        raise DeviceError(f"{_DRIVER_LIBRARY} is not a working driver (error {status}); {_INSTALL_DRIVER}")
    major, minor = divmod(version.value // 10, 100)
    if major < _CUDA_MAJOR:
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {major}.{minor}, and masago needs {_CUDA_MAJOR}; "
            f"{_INSTALL_DRIVER}"
        )


def cublas_path() -> str:
    from cuda import pathfinder

    try:
        return str(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except (RuntimeError, OSError) as error:
        raise DeviceError(
            f"large products need cuBLAS, which could not be loaded; {_INSTALL_EXTRA}"
        ) from error


def require_extra() -> tuple[int, int]:
    """Gives NVRTC's version."""
    try:
        from cuda.bindings import nvrtc
    except ImportError:
        raise DeviceError(f"the cuda extra is not installed; {_INSTALL_EXTRA}") from None
    try:
        status, major, minor = nvrtc.nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"NVRTC, the CUDA compiler, could not be loaded; {_INSTALL_EXTRA}") from error
    if status or major < _CUDA_MAJOR:
        raise DeviceError(f"masago needs NVRTC {_CUDA_MAJOR}, and found {major}.{minor}; {_INSTALL_EXTRA}")
    return major, minor
