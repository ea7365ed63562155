"""ONNX models as ordinary array code.

`reading` checks a file, `folding` and `siblings` simplify it, and `weights` uploads its constants. For each
set of shapes, `model` calls the functions in `operators`, through `steps` and `joins`, while `jit` records.
"""

# ruff: noqa: E402
from masago.optional import require

require("onnx")

from masago.errors import ModelError
from masago.onnx import backend
from masago.onnx.model import Model, load
from masago.onnx.reading import Port

__all__ = ["Model", "ModelError", "Port", "backend", "load"]
