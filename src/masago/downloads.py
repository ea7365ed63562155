"""Other people's files, fetched once and checked against their hashes."""

from __future__ import annotations

from pathlib import Path

from platformdirs import user_cache_path


def fetch(url: str, sha256: str, folder: str, remedy: str) -> Path:
    """The file in the user's cache. `remedy` ends the `ValueError` that says why it cannot be had."""
    import pooch  # slow to import

    name = url.rpartition("/")[2]
    try:
        return Path(pooch.retrieve(url, sha256, name, user_cache_path("masago-data") / folder))
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot download {url}: {' '.join(str(error).split())} {remedy}") from None
