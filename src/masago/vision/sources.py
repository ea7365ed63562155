"""A source that is read by a thread of its own, so that capture overlaps compute."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

import masago as mg
from masago.vision.closing import Closing

_READ_AHEAD = 2  # samples of a recording
_CLOSING_SECONDS = 1.0  # a thread that waits on a silent pipe cannot be woken


class SourceError(OSError):
    """A camera, microphone or recording is missing, busy, unplugged or damaged."""


class Sample(NamedTuple):
    """An array, and its time in seconds."""

    time: float
    data: Any


class Captured(NamedTuple):
    """A sample on the host, and what is left for the device to do to it."""

    time: float
    data: Any
    convert: Callable[[mg.Array], mg.Array] | None = None
    rate: float | None = None  # the samples a second that the source declares


Capture = Generator[Captured, None, None]


@cache
def _origin() -> float:
    return time.monotonic()


def clock() -> float:
    """The time of live sources: seconds since it was first read, so that it starts at 0 as recordings do."""
    origin = _origin()
    return time.monotonic() - origin


class _Mailbox:
    """All that the thread holds, so that a source which is dropped can be collected and closed."""

    def __init__(self, capture: Capture, live: bool, paced: bool) -> None:
        self.changed = threading.Condition()
        self.samples: deque[Captured] = deque()
        self.error: BaseException | None = None
        self.ended = False
        self.dropped = 0
        self._thread = threading.Thread(target=self._fill, args=(capture, live, paced), daemon=True)
        self._thread.start()

    def _fill(self, capture: Capture, live: bool, paced: bool) -> None:
        start = None
        try:
            with closing(capture):
                for sample in capture:
                    with self.changed:
                        if paced:
                            start = time.monotonic() - sample.time if start is None else start
                            self.changed.wait_for(lambda: self.ended, start + sample.time - time.monotonic())
                        if live:
                            self.dropped += len(self.samples)
                            self.samples.clear()
                        self.changed.wait_for(lambda: self.ended or len(self.samples) < _READ_AHEAD)
                        if self.ended:
                            return
                        self.samples.append(sample)
                        self.changed.notify_all()
        except BaseException as error:
            self.error = error
        finally:
            with self.changed:
                self.ended = True
                self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.ended, self.error = True, None
            self.samples.clear()
            self.changed.notify_all()
        if self._thread is not threading.current_thread():
            self._thread.join(_CLOSING_SECONDS)


class Source(Closing):
    """An iterator of `Sample`s. If `live`, each is the newest, and those that came too soon are dropped."""

    def __init__(
        self,
        capture: Capture,
        name: str,
        *,
        live: bool,
        device: str | None,
        paced: bool = False,
        timeout: float | None = None,
    ) -> None:
        self.name, self.live, self.device = name, live, device
        self._timeout = timeout
        self._mailbox = _Mailbox(capture, live, paced)
        super().__init__(self._mailbox.close)
        self._first = self._peek()  # so that a source which cannot be opened fails here

    @property
    def dropped(self) -> int:
        """How many samples were stale before they were asked for."""
        return self._mailbox.dropped

    def ready(self) -> bool:
        """Whether the next sample, or the end, is there without waiting."""
        return bool(self._mailbox.samples) or self._mailbox.ended

    def _peek(self) -> Captured | None:
        box = self._mailbox
        with box.changed:
            if box.changed.wait_for(self.ready, self._timeout):
                if box.samples:
                    return box.samples[0]
                error, box.error = box.error, None
            else:
                error = SourceError(f"{self.name} has sent nothing for {self._timeout:g} s")
        self.close()
        if error:
            raise error
        return None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Sample:
        if self._peek() is None:
            raise StopIteration
        box = self._mailbox
        with box.changed:
            if not box.samples:  # another thread has just closed it
                raise StopIteration
            sample = box.samples.popleft()
            box.changed.notify_all()
        data = mg.asarray(sample.data, device=self.device)
        return Sample(sample.time, sample.convert(data) if sample.convert else data)

    def read(self) -> mg.Array | None:
        """The next array without its time, or None at the end."""
        sample = next(self, None)
        return None if sample is None else sample.data


class Live(Source):
    """Any iterable of (time, array) as a live source: it is read in the background, and never lags."""

    def __init__(self, samples: Iterable[tuple[float, Any]], *, device: str | None = None) -> None:
        # A driver may fill the same buffer again.
        capture = (Captured(when, np.array(data)) for when, data in samples)
        super().__init__(capture, "the source", live=True, device=device)
