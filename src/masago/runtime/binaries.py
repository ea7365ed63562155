"""The disk cache of compiled code. It is disposable: whatever goes wrong here costs only a compile."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_dir

from masago import atomic

_CHECKSUM_BYTES = 32


def _digest(data: bytes) -> bytes:
    return sha256(data).digest()


def _folder() -> Path:
    return Path(os.environ.get("MASAGO_CACHE_DIR") or user_cache_dir("masago"))


@cache
def _generator_fingerprint() -> str:
    """Changes whenever the code that turns IR into binaries does, in a checkout as in a release."""
    package = Path(__file__).parent.parent
    files = sorted(file for part in ("ir", "lowering", "backends") for file in (package / part).rglob("*.py"))
    return _digest(b"".join(file.read_bytes() for file in files)).hex()


def cached_binary(key: str, make: Callable[[], bytes]) -> bytes:
    name = _digest((_generator_fingerprint() + key).encode())
    path = _folder() / name.hex()
    with suppress(OSError):
        stored = path.read_bytes()
        binary = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == _digest(name + binary):
            return binary
    binary = make()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic.writing(path, durable=False) as stream:
            stream.write(_digest(name + binary) + binary)
    return binary
