"""The contract between the shared compiler and a back end.

A back end is a package with `count() -> int` and `open_device(index, cache) -> Device`. Both raise
`DeviceError`, saying what to install, where the back end cannot run. One for GPUs also has `has_gpu()`:
whether its first device is real hardware. It may have `PROFILES`, the names that its `open_profile` takes.
"""

from masago.device.gemm import Gemm
from masago.device.program import (
    Copy,
    Flag,
    Launch,
    Multiply,
    Program,
    Replay,
    Step,
    Straight,
    When,
    While,
    Work,
    argument_layout,
    picker,
    scalar_layout,
    walk,
)
from masago.device.protocol import ALIGNMENT, PAGE_BYTES, BinaryCache, Compiler, Device
from masago.device.target import Target

__all__ = [
    "ALIGNMENT", "PAGE_BYTES", "BinaryCache", "Compiler", "Copy", "Device", "Flag", "Gemm", "Launch",
    "Multiply", "Program", "Replay", "Step", "Straight", "Target", "When", "While", "Work", "argument_layout",
    "picker", "scalar_layout", "walk",
]  # fmt: skip
