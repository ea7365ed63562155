"""How every contestant is timed: wall time, from the call until the device has finished."""

import statistics
import time

_SLOW = 0.05  # seconds a call


def time_once(call, wait):
    start = time.perf_counter()
    wait(call())
    return time.perf_counter() - start


def median_time(call, wait, rounds):
    """One round's median, after a warm-up that is long enough for a GPU's clocks to rise."""
    warm_up = _repeat(call, wait, calls=1, seconds=0.1)
    if warm_up[-1] > _SLOW:  # the check has warmed it up already
        times = warm_up[-1:] + _repeat(call, wait, calls=2, seconds=0)
        if min(times) > _SLOW:
            return statistics.median(times)
        _repeat(call, wait, calls=1, seconds=0.1)  # one long pause, such as a garbage collection, took it up
    return statistics.median(_repeat(call, wait, calls=5, seconds=max(0.2 / rounds, 0.1)))


def _repeat(call, wait, calls, seconds):
    """The times of at least so many calls, over at least so many seconds."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < calls or time.perf_counter() < end:
        times.append(time_once(call, wait))
    return times
