"""Moves bytes between the host and a device: directly where memory is mapped, else through staging."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from masago.backends.vulkan.connection import Connection
from masago.backends.vulkan.memory import CACHED, Allocation, Allocator, best_first
from masago.backends.vulkan.recordings import Recorder, Recording, write_copy

SMALL_BYTES = 64 << 10  # an upload up to this size has staging of its own, and so need not wait
CHUNK_BYTES = 4 << 20
_DOOR_BYTES = 1 << 20
_CHUNKS = 4  # the host fills or empties one while the device copies the others


class Transfers:
    def __init__(self, connection: Connection, allocator: Allocator, recorder: Recorder) -> None:
        self._connection = connection
        self._recorder = recorder
        adapter = connection.adapter
        # Reading uncached memory is so slow that a copy to cached memory pays, where there is any.
        arrays, staging = (best_first(adapter.memory_types, x)[0] for x in ("unified", "staging"))
        self._reads_directly = adapter.unified and arrays.flags & CACHED >= staging.flags & CACHED
        # These are taken now, so that arrays can still be read when memory has run out.
        count = 0 if self._reads_directly else _CHUNKS
        self._chunks = [allocator.allocate(CHUNK_BYTES, "staging") for _ in range(count)]
        # A frame's worth is written straight into the device's memory, where the host can reach some of that.
        self._doors = (
            [] if adapter.unified else [allocator.allocate(_DOOR_BYTES, "arguments") for _ in range(2)]
        )

    def upload(self, allocation: Allocation, data: NDArray[np.uint8]) -> None:
        connection, nbytes = self._connection, len(data)
        mapped = allocation.mapped is not None
        if nbytes <= SMALL_BYTES and not (mapped and connection.has_finished(allocation.ticket)):
            self._upload_small(allocation, data)
        elif mapped:
            connection.wait(allocation.ticket)
            allocation.mapped[:nbytes] = data
        else:
            for start in range(0, nbytes, CHUNK_BYTES):
                part = data[start : start + CHUNK_BYTES]
                chunk = min(
                    self._doors if nbytes <= _DOOR_BYTES else self._chunks, key=lambda chunk: chunk.ticket
                )
                connection.wait(chunk.ticket)
                chunk.mapped[: len(part)] = part
                self._copy(chunk, 0, allocation, start, len(part), keep=nbytes <= CHUNK_BYTES)

    def download(self, allocation: Allocation, offset: int, out: NDArray[np.uint8]) -> None:
        connection, nbytes = self._connection, len(out)
        if self._reads_directly:
            connection.wait(connection.issued)
            out[:] = allocation.mapped[offset : offset + nbytes]
        elif nbytes <= CHUNK_BYTES:
            # The copy is queued behind the work, so there is one wait for both.
            chunk = self._chunks[0]
            self._copy(allocation, offset, chunk, 0, nbytes, keep=True)
            connection.wait(chunk.ticket)
            out[:] = chunk.mapped[:nbytes]
        else:
            self._download_large(allocation, offset, out)

    def _upload_small(self, allocation: Allocation, data: NDArray[np.uint8]) -> None:
        recorder, key = self._recorder, (allocation, len(data))
        recording = recorder.idle(key)
        if recording is None:
            recording = recorder.start()
            inbox = recorder.inbox(recording, len(data), "staging")
            self._write(recording, inbox, 0, allocation, 0, len(data))
            recorder.keep(key, recording)
        recording.inbox[:] = data
        recorder.submit(recording, recording.submission, (allocation,))

    def _download_large(self, allocation: Allocation, offset: int, out: NDArray[np.uint8]) -> None:
        parts = [out[start : start + CHUNK_BYTES] for start in range(0, len(out), CHUNK_BYTES)]
        for turn in range(len(parts) + _CHUNKS):
            chunk = self._chunks[turn % _CHUNKS]
            if turn >= _CHUNKS:
                part = parts[turn - _CHUNKS]
                self._connection.wait(chunk.ticket)
                part[:] = chunk.mapped[: len(part)]
            if turn < len(parts):
                self._copy(allocation, offset + turn * CHUNK_BYTES, chunk, 0, len(parts[turn]), keep=False)

    def _copy(
        self, source: Allocation, start: int, destination: Allocation, place: int, nbytes: int, keep: bool
    ) -> None:
        """The many copies of a large transfer are not kept, because they would crowd out the programs."""
        recorder, key = self._recorder, (source, start, destination, place, nbytes)
        recording = recorder.idle(key)
        if recording is None:
            recording = recorder.start()
            self._write(recording, *key)
            if keep:
                recorder.keep(key, recording)
            else:
                recorder.retire(recording)
        recorder.submit(recording, recording.submission, (source, destination))

    def _write(
        self,
        recording: Recording,
        source: Allocation,
        start: int,
        destination: Allocation,
        place: int,
        nbytes: int,
    ) -> None:
        commands, recording.submission = self._recorder.command_buffer(recording)
        with self._recorder.writing(commands, for_host=destination.mapped is not None):
            write_copy(commands, source, start, destination, place, nbytes)
