"""What sources and displays share."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Self


class Closing:
    """Releases once: at `close`, at the end of a `with`, when it is dropped, or as the program ends."""

    def __init__(self, release: Callable[[], None]) -> None:
        self._close = weakref.finalize(self, release)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
