"""ONNX models as ordinary array code.

`reading` checks a file, `folding` does at load what needs no input, `weights` uploads the constants,
and `model` calls the functions in `operators`, which `jit` records.
"""

from masago.errors import ModelError
from masago.onnx import backend
from masago.onnx.model import Model, load
from masago.onnx.reading import Port

__all__ = ["Model", "ModelError", "Port", "backend", "load"]
