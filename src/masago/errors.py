"""The exceptions that masago adds to Python's, and the place in a user's file that one points to."""

from __future__ import annotations

import linecache
from typing import NamedTuple


class Position(NamedTuple):
    """A place in a user's source. `column` counts characters from 0."""

    file: str
    line: int
    column: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> str:
        """The place as a traceback would show it, with a caret where the column is known."""
        lines = [f'  File "{self.file}", line {self.line}']
        text = linecache.getline(self.file, self.line).rstrip()
        if text:
            lines.append("    " + text.lstrip())
            if self.column is not None:
                lines.append("    " + " " * (self.column - (len(text) - len(text.lstrip()))) + "^")
        return "\n".join(lines)


class CompileError(Exception):
    """Code that cannot be compiled faithfully: what is wrong, where, and what to write instead."""

    def __init__(self, problem: str, remedy: str, position: Position | None = None) -> None:
        super().__init__(problem, remedy, position)
        self.problem = problem
        self.remedy = remedy
        self.position = position

    def __str__(self) -> str:
        place = [self.position.excerpt()] if self.position else []
        return "\n".join([self.problem, *place, self.remedy])


class DeviceError(RuntimeError):
    """A device is missing, cannot do the work, or has failed. The message says what to do."""


class ModelError(ValueError):
    """A model is damaged, or needs what masago lacks."""
