"""Imports on first use, so that a program loads only the parts of masago that it needs."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any


def load(name: str) -> ModuleType:
    # Python would not wait for another thread that is half way through the package's own imports.
    import_module(name.rpartition(".")[0])
    return import_module(name)


class Deferred:
    """Stands for a module among another's globals, and puts it there when it is first used."""

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        self._namespace, self._name = namespace, name

    def __getattr__(self, attribute: str) -> Any:
        module = self._namespace[self._name.rpartition(".")[2]] = load(self._name)
        return getattr(module, attribute)


def defer(namespace: dict[str, Any], *modules: str) -> None:
    """As `from package import module` for each "package.module". Later uses cost nothing extra."""
    namespace.update({name.rpartition(".")[2]: Deferred(namespace, name) for name in modules})
