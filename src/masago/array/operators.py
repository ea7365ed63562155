"""Python's operators on arrays. A call like an earlier one finds its rule with one lookup."""

from __future__ import annotations

from collections.abc import Callable
from operator import index
from sys import _getframe
from typing import Any

import numpy as np

from masago.array import elementwise, indexing
from masago.array.core import Array
from masago.array.late import Late, staging
from masago.array.making import attend_to, build, last_code, last_file, user_frame
from masago.graph import Node
from masago.runtime.backlog import backlog
from masago.runtime.settings import in_force

_new = object.__new__

OPERANDS = (Array, np.ndarray, np.generic, int, float, complex, list, tuple, range, Late)

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
    "divmod": np.divmod,
}  # fmt: skip
_COMPARISONS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


def unary(ufunc: np.ufunc) -> Callable[..., Any]:
    """The function or operator for a ufunc of one operand and one result."""
    recipe = elementwise.recipe_of(ufunc)

    def function(x: Any, /, *rest: Any, **options: Any) -> Any:
        if type(x) is Array and not (rest or options):
            rules = in_force()[0].rule_for((recipe, x._type))
            if rules:
                return build(rules.first, (x._cell[0],))
        return elementwise.call_ufunc(ufunc, x, *rest, **options)

    return function


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Array, Any], Any]:
    """The operator for a ufunc of two operands."""
    recipe = elementwise.recipe_of(ufunc)

    def in_full(self: Array, other: Any) -> Any:
        if not isinstance(other, OPERANDS):
            return NotImplemented
        if ufunc is np.multiply and self._type.role == "scalar" and isinstance(other, list | tuple):
            return other * index(self)  # as a NumPy scalar does, it repeats the sequence
        return elementwise.call_ufunc(ufunc, *((other, self) if reflected else (self, other)))

    def power(self: Array, other: Any) -> Any:
        if type(other) is int or type(other) is float:
            rules = in_force()[0].rule_for((elementwise.power_recipe(other), self._type))
            if rules:
                return build(rules.first, (self._cell[0],))
        return in_full(self, other)

    def operator(self: Array, other: Any) -> Any:
        """Most nodes are made here, so it spells out `build`."""
        kind, first = type(other), self._cell[0]
        depth = first.depth
        if kind is Array and not reflected:
            rules = in_force()[0].rule_for((recipe, self._type, other._type))
            if rules is None:
                return in_full(self, other)
            node, second = Node(), other._cell[0]
            node.operands = first, second
            node.numbers = ()
            if second.depth > depth:
                depth = second.depth
        elif kind is float or kind is int:
            key = (recipe, kind, self._type) if reflected else (recipe, self._type, kind)
            rules = in_force()[0].rule_for(key)
            if rules is None or not rules.low <= other <= rules.high:
                return in_full(self, other)
            node = Node()
            node.operands = (first,)
            node.numbers = (other,)
        else:
            return in_full(self, other)
        rule = rules.first
        frame = _getframe(1)
        code = frame.f_code
        if code is not last_code[0]:
            if code.co_filename is not last_file[0]:
                frame = user_frame(frame)
                code = frame.f_code
            last_code[0] = code
        node.operation = rule.operation
        node.code = code
        node.offset = frame.f_lasti
        node.depth = depth + 1
        node.buffer = None
        node.passed = False
        node.siblings = ()
        array = _new(Array)
        array._cell = [node]
        array._type = rule.type
        if not rule.usual:
            attend_to(node, rule)
        elif depth >= backlog.depth_limit and not staging.get():
            backlog.relieve(node, rule.type.device)
        return array

    if ufunc is np.power:
        return in_full if reflected else power
    return operator if ufunc.nout == 1 else in_full


def general(ufunc: np.ufunc) -> Callable[..., Any]:
    """The function for any other ufunc. With an array and a number or an array, it is the operator."""
    operator = _binary(ufunc)

    def function(*operands: Any, out: Any = None, dtype: Any = None) -> Any:
        if out is None and dtype is None and len(operands) == 2 == ufunc.nin:
            first, second = operands
            if type(first) is Array and type(second) in (Array, int, float):
                return operator(first, second)
        return elementwise.call_ufunc(ufunc, *operands, out=out, dtype=dtype)

    return function


def _in_place(ufunc: np.ufunc) -> Callable[[Array, Any], Any]:
    compute = _binary(ufunc)

    def operator(self: Array, other: Any) -> Any:
        result = compute(self, other)
        if result is NotImplemented or self._type.role == "scalar":
            return result
        if result._type is self._type and self._type.is_whole:
            self._cell[0] = result._cell[0]
            return self
        if result._type.shape == self._type.shape and result._type.dtype is self._type.dtype:
            indexing.assign(self, result)
            return self
        return elementwise.write_result(ufunc.__name__, result, self)

    return operator


def methods() -> dict[str, Callable[..., Any]]:
    """The special methods of `Array`, by name."""
    return {
        **{f"__{name}__": _binary(ufunc) for name, ufunc in (_ARITHMETIC | _COMPARISONS).items()},
        **{f"__r{name}__": _binary(ufunc, reflected=True) for name, ufunc in _ARITHMETIC.items()},
        **{f"__i{name}__": _in_place(ufunc) for name, ufunc in _ARITHMETIC.items() if ufunc.nout == 1},
        **{f"__{name}__": unary(ufunc) for name, ufunc in _UNARY.items()},
    }
