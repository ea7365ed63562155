"""One random number from a key and a counter.

Only integer operations are used, and those on floats that every device rounds exactly: `+ - * /` and `sqrt`.
The devices' own logarithms and sines differ in their last bits, so `normal_at` has series of its own.
"""

from __future__ import annotations

import math
import operator
from typing import Any, TypeAlias

import numpy as np

Words: TypeAlias = tuple[Any, Any]  # two uint32, the low one first

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA

# Taylor's coefficients, the highest first, for atanh(s) / s and sin(x) / x in the argument's square.
_ATANH = tuple(1 / (2 * k + 1) for k in reversed(range(11)))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))


def threefry(key: Words, counter: Words) -> Words:
    """Threefry-2x32 with 20 rounds (Salmon and others, 2011). It needs no wide product, as Philox would."""
    keys = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    x, y = np.add(counter[0], keys[0]), np.add(counter[1], keys[1])  # in Python, `+` would warn as it wraps
    for group in (1, 2, 3, 4, 5):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = np.add(x, y)
            y = ((y << distance) | (y >> (32 - distance))) ^ x
        x, y = np.add(x, keys[group % 3]), np.add(y, np.add(keys[(group + 1) % 3], group))
    return x, y


def _words(number: Any) -> Words:
    whole = operator.index(number)
    return np.uint32(whole & 0xFFFFFFFF), np.uint32((whole >> 32) & 0xFFFFFFFF)


def _joined(words: Words) -> Any:
    return np.uint64(words[0]) | (np.uint64(words[1]) << 32)


def derive(key: int, *numbers: int) -> int:
    """A new key for each number or sequence of them, such as a layer's, or an epoch's and a step's."""
    for number in numbers:
        low, high = _words(number)
        # An array's counters lack the top bit, so a key's draws say nothing of those derived from it.
        key = int(_joined(threefry(_words(key), (low, high ^ 0x80000000))) >> 1)
    return key


def bits_at(key: int, counter: int) -> Any:
    """A uint64. With one key, no two counters give the same."""
    return _joined(threefry(_words(key), _words(counter)))


def float_type(dtype: Any) -> Any:
    """The class of a float dtype's scalars."""
    found = np.dtype(dtype)
    if found.kind != "f":
        raise TypeError(f"the dtype must be float16, float32 or float64, not {found}")
    return found.type


def _fraction(words: Words, real: Any) -> Any:
    """From 0 up to 1, in steps that the type holds exactly."""
    digits = np.finfo(real).nmant + 1
    top = words[1] >> (32 - digits) if digits <= 32 else _joined(words) >> (64 - digits)
    return real(top) * real(0.5**digits)


def uniform_at(key: int, counter: int, dtype: Any = np.float32) -> Any:
    """A float that is at least 0 and less than 1."""
    return _fraction(threefry(_words(key), _words(counter)), float_type(dtype))


def _odd_series(x: Any, coefficients: tuple[float, ...]) -> Any:
    square, total = x * x, coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * square + coefficient
    return total * x


def _box_muller(u: Any, v: Any, real: Any) -> Any:
    """A normal number, from `u` in (0, 1] and `v` in [0, 1)."""
    terms = 11 if real is np.float64 else 7
    exponent = np.frexp(u * math.sqrt(0.5))[1]
    mantissa = np.ldexp(u, -exponent)  # exactly u / 2**exponent, from sqrt(0.5) to sqrt(2)
    log = real(exponent) * math.log(2) + 2 * _odd_series((mantissa - 1) / (mantissa + 1), _ATANH[-terms:])
    # Half a turn gives a sine all its values, as often as a whole turn does.
    return np.sqrt(2 * abs(log)) * _odd_series((v - 0.5) * math.pi, _SINE[-terms:])


def normal_at(key: int, counter: int, dtype: Any = np.float32) -> Any:
    """A float from the normal distribution with mean 0 and deviation 1."""
    real = float_type(dtype)
    words = threefry(_words(key), _words(counter))
    if real is np.float64:
        return _box_muller(1 - _fraction(words, real), _fraction(threefry(words, _words(0)), real), real)
    # All 32 bits count in the tails. A device may round a conversion either way, so they go in halves.
    u = (np.float32(words[0] >> 16) * 65536 + (np.float32(words[0] & 0xFFFF) + 0.5)) * 0.5**32
    return real(_box_muller(u, _fraction(words, np.float32), np.float32))


def up_to(key: int, counter: int, most: Any) -> Any:
    """A uint64 from 0 to `most`, inclusive. A draw that would favour some remainders is replaced."""
    words = threefry(_words(key), _words(counter))
    value, count, attempt = _joined(words), np.add(most, 1), 0
    if count == 0:
        return value
    while value - value % count > ~most:  # the last run of `count` values is incomplete
        value = _joined(threefry(words, _words(attempt)))
        attempt += 1
    return value % count


def integers_at(key: int, counter: int, low: int, high: int) -> int:
    """An int that is at least `low` and less than `high`, with each as likely as any other."""
    low, high = operator.index(low), operator.index(high)
    if low >= high:
        raise ValueError(f"there is no integer from {low} up to {high}")
    start = np.uint64(np.int64(low))
    most = np.subtract(np.uint64(np.int64(high - 1)), start)
    return int(np.int64(np.add(start, up_to(key, counter, most))))
