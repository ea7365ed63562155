"""Writes a file so that its name has either the old contents or all of the new."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def writing(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """A draft that replaces the file if the block ends well. If `durable`, it is on the disk by then.

    As with `open`, a link is followed, permissions are kept, and a read-only file is refused.
    """
    name = os.fspath(path)
    try:
        old = os.stat(name)
    except FileNotFoundError:
        old = None
    if not os.path.basename(name) or (old and not stat.S_ISREG(old.st_mode)):
        with open(name, "wb") as stream:  # a pipe or a device cannot be replaced, and a folder is an error
            yield stream
        return
    if old and not os.access(name, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    target = os.path.realpath(name)
    draft = os.path.join(os.path.dirname(target), f".masago-{os.urandom(8).hex()}.part")
    mode = 0o600 if old else 0o666  # nobody may open the draft of a private file
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
            if old:
                with suppress(PermissionError):  # only root can give a file away
                    os.fchown(stream.fileno(), -1, old.st_gid)
                    os.fchown(stream.fileno(), old.st_uid, -1)
                os.fchmod(stream.fileno(), stat.S_IMODE(old.st_mode))
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (draft, None):
            raise OSError(error.errno, error.strerror, name) from None
        raise
