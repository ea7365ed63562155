"""Arrays in NumPy's `.npy` and `.npz` files, and as raw bytes. Nothing is ever pickled or unpickled."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import index
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib import format as npy

from masago import atomic
from masago.array import creation
from masago.array.core import Array
from masago.ir.dtypes import canonical

if TYPE_CHECKING:
    from numpy.typing import NDArray

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_ZIP = b"PK"
_CHUNK_BYTES = 1 << 24
_MOST_HEADER_BYTES = 10_000  # NumPy's own limit
_OTHER_KINDS = {
    b"\x80": "it looks like a pickle, and masago never unpickles",
    b"\x1f\x8b": "it is compressed with gzip; unpack it, or pass gzip.open(path)",
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the file with `git lfs pull`",
}


def _is_path(file: Any) -> bool:
    if isinstance(file, io.TextIOBase):
        raise TypeError("the file is open as text; open it in binary mode")
    if isinstance(file, str | os.PathLike):
        return True
    if not (hasattr(file, "read") or hasattr(file, "write")):
        raise TypeError(f"expected a path or an open file, not {type(file).__name__}")
    return False


@contextmanager
def _reading(file: Any) -> Iterator[tuple[IO[bytes], str, int]]:
    """A stream that can seek, its name, and the number of bytes that are left in it."""
    with open(file, "rb") if _is_path(file) else nullcontext(file) as opened:
        stream = opened if opened.seekable() else io.BytesIO(opened.read())
        start = stream.tell()
        left = stream.seek(0, os.SEEK_END) - start
        stream.seek(start)
        yield stream, str(getattr(opened, "name", "") or "the file"), left


def _peek(stream: IO[bytes], count: int) -> bytes:
    start, found = stream.tell(), stream.read(count)
    stream.seek(start)
    return found


def read_elements(
    stream: IO[bytes], name: str, dtype: Any, count: int, left: float = math.inf
) -> NDArray[Any]:
    """Memory grows only as bytes arrive, since the size of what is compressed is a mere claim."""
    wanted, data = count * np.dtype(dtype).itemsize, bytearray()
    while len(data) < wanted <= left:
        chunk = stream.read(min(wanted - len(data), _CHUNK_BYTES))
        data += chunk
        left = left if chunk else len(data)
    if left < wanted:
        raise ValueError(
            f"{name} is truncated: {count:,} elements of {np.dtype(dtype).name} take {wanted:,} bytes, "
            f"but it has {left:,}"
        )
    return np.frombuffer(data, dtype)


def _read_header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """The shape, whether it is in Fortran's order, the dtype, and the header's own size."""

    def read(count: int) -> bytes:
        if len(found := stream.read(count)) < count:
            raise ValueError(f"{name} is truncated: it ends within its header")
        return found

    if not npy.MAGIC_PREFIX.startswith(magic := stream.read(len(npy.MAGIC_PREFIX))):
        raise ValueError(f"{name} is not a .npy file")
    major, minor = read(2)
    if (major, minor) not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"{name} has version {major}.{minor} of the .npy format; masago reads 1.0 to 3.0")
    field = read(2 if major == 1 else 4)
    if (length := int.from_bytes(field, "little")) > _MOST_HEADER_BYTES:
        raise ValueError(f"{name} is damaged: it claims a header of {length:,} bytes")
    text = read(length)
    parse = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    try:
        shape, is_fortran, dtype = parse(io.BytesIO(field + text))
    except Exception as error:  # it lets those of Python's parser through
        raise ValueError(f"{name} has a damaged header: {error}") from None
    if not text.endswith(b"\n") or any(extent < 0 for extent in shape):
        raise ValueError(f"{name} has a damaged header: {text.decode('latin-1').strip()}")
    return shape, is_fortran, dtype, len(magic) + 2 + len(field) + length


def _read_npy(stream: IO[bytes], name: str, size: int) -> NDArray[Any]:
    shape, is_fortran, dtype, header = _read_header(stream, name)
    if dtype.hasobject:
        raise ValueError(f"{name} holds pickled Python objects, and masago never unpickles")
    try:
        canonical(dtype)
    except TypeError as error:
        raise ValueError(f"{name} cannot be loaded: {error}") from None
    elements = read_elements(stream, name, dtype, math.prod(shape), size - header)
    return elements.reshape(shape, order="F" if is_fortran else "C")


class Archive(Mapping[str, Array]):
    """The arrays of a `.npz` file, by name. Each is read when it is asked for."""

    def __init__(self, file: File, name: str, device: str | None) -> None:
        import zipfile  # slow to import, and `jit` imports this module

        try:
            self._zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError) as error:
            raise ValueError(f"{name} is a truncated or damaged .npz file: {error}") from None
        self._name, self._device = name, device
        self._members = {x.filename.removesuffix(".npy"): x for x in self._zip.infolist() if not x.is_dir()}
        if self._members and not any(x.endswith(".npy") for x in self._zip.namelist()):
            self.close()
            raise ValueError(f"{name} is a zip file with no .npy file in it")

    @property
    def files(self) -> list[str]:
        return list(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __getitem__(self, key: str) -> Array:
        if key not in self._members:
            raise KeyError(f"{self._name} has no array {key!r}, only {self.files}")
        member, name = self._members[key], f"{key!r} in {self._name}"
        try:
            with self._zip.open(member) as stream:
                data = _read_npy(stream, name, member.file_size)
                if stream.read(1):  # the checksum is tested only at the end
                    raise ValueError(f"{name} is damaged: it has more data than its header says")
        except (ValueError, MemoryError):
            raise
        except Exception as error:  # each method of compression has its own
            raise ValueError(f"{name} is damaged or encrypted: {error or 'it ends early'}") from None
        return creation.asarray(data, device=self._device)

    def close(self) -> None:
        self._zip.close()

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Archive({self._name!r}, files={self.files})"


def load(file: File, *, device: str | None = None) -> Any:
    """The array in a `.npy` file, or a mapping of those in a `.npz` file."""
    with _reading(file) as (stream, name, size):
        start = _peek(stream, 32)
        if not start:
            raise ValueError(f"{name} is empty" if not stream.tell() else f"{name} has no more arrays")
        if start.startswith(_ZIP):
            return Archive(file if _is_path(file) and os.path.isfile(name) else stream, name, device)
        if npy.MAGIC_PREFIX.startswith(start[: len(npy.MAGIC_PREFIX)]):
            return creation.asarray(_read_npy(stream, name, size), device=device)
    if start[8:9] == b"{":
        cause = "it looks like safetensors, which mg.nn.load reads"
    else:
        otherwise = f"it starts with {start[:8]!r}; mg.fromfile reads raw data"
        cause = next((text for magic, text in _OTHER_KINDS.items() if start.startswith(magic)), otherwise)
    raise ValueError(f"{name} is not a .npy or .npz file: {cause}")


def fromfile(
    file: File, dtype: Any = None, count: int = -1, offset: int = 0, *, device: str | None = None
) -> Array:
    """`count` elements of raw data, by default all, from `offset` bytes on. The dtype may be big-endian."""
    stored, count, offset = np.dtype(dtype), index(count), index(offset)
    canonical(stored)
    with _reading(file) as (stream, name, size):
        if not 0 <= offset <= size:
            raise ValueError(f"the offset {offset:,} is outside {name}, which has {size:,} bytes")
        if not offset and stored.itemsize > 1 and _peek(stream, len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
            raise ValueError(f"{name} is a .npy file, whose header is not data; use mg.load")
        stream.seek(offset, os.SEEK_CUR)
        if count < 0:
            count, spare = divmod(size - offset, stored.itemsize)
            if spare:
                raise ValueError(
                    f"{name} is truncated, or is not {stored.name}: its {size - offset:,} bytes are not a "
                    f"multiple of {stored.itemsize}; pass count={count} to read the whole elements"
                )
        return creation.asarray(
            read_elements(stream, name, stored, count, size - offset), dtype, device=device
        )


def _writing(file: Any, suffix: str = "") -> AbstractContextManager[IO[bytes]]:
    return (
        atomic.writing(os.fspath(file).removesuffix(suffix) + suffix) if _is_path(file) else nullcontext(file)
    )


def _on_host(value: Any) -> NDArray[Any]:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array cannot be saved; save a.filled(value), and its mask")
    data = np.asarray(value)
    if data.dtype.hasobject:
        raise TypeError(f"this {type(value).__name__} would have to be pickled; save arrays of numbers")
    return data


def save(file: File, arr: Any) -> None:
    """Writes a `.npy` file. A path gets that suffix if it lacks it."""
    data = _on_host(arr)
    with _writing(file, ".npy") as stream:
        np.save(stream, data, allow_pickle=False)


def _save_archive(write: Callable[..., None], file: File, args: Any, named: dict[str, Any]) -> None:
    if "allow_pickle" in named:
        raise TypeError("there is no `allow_pickle`, since masago never pickles")
    unnamed, by_name = [_on_host(x) for x in args], {name: _on_host(x) for name, x in named.items()}
    with _writing(file, ".npz") as stream:
        write(stream, *unnamed, **by_name)


def savez(file: File, *args: Any, **named: Any) -> None:
    """Writes a `.npz` file. Arrays without a name become `arr_0`, `arr_1` and so on."""
    _save_archive(np.savez, file, args, named)


def savez_compressed(file: File, *args: Any, **named: Any) -> None:
    """As `savez`, but compressed."""
    _save_archive(np.savez_compressed, file, args, named)


def tofile(a: Array, file: File) -> None:
    data = a.numpy()
    with _writing(file) as stream:
        stream.write(data.reshape(-1).view(np.uint8).data)
