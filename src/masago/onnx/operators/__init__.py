"""ONNX's operators, as functions of arrays. Importing a module here adds its own to the table."""

from masago.onnx.operators import arithmetic, normalisation, resizing, shapes, windows
from masago.onnx.operators.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator", "arithmetic", "normalisation", "resizing", "shapes", "windows"]
