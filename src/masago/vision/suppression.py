"""Greedy suppression: best first, a box is kept unless one that was kept overlaps it.

Both ways give a row of left, top, right, bottom and score for each box.
`among_few` is three kernels with no loop between them. It says when it was not enough, and `one_by_one` then
takes any number of boxes, at a few kernels for each that it keeps.

Indices are clamped and numbers are uint32, so that the kernels need no checks and no 64-bit arithmetic.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import masago as mg

OVERLAP = np.float32(0.3)  # of the union
_WORDS = 8
_SLOTS = 32 * _WORDS
_DROPPED, _UNSETTLED = np.float32(0), np.float32(np.inf)  # in place of a score
_NONE, _ONE = np.uint32(0), np.uint32(1)


class Found(NamedTuple):
    boxes: Any  # a row of left, top, right and bottom for each
    scores: Any


class _Passed(NamedTuple):
    bits: Any  # for each box, whether it is a candidate; 32 to a word
    counts: Any  # of each word's candidates


def survivors(few: mg.Array, found: Found, threshold: float) -> list[list[float]]:
    """The rows that are kept, best first, from the result of `among_few`."""
    rows = _best_first(few.numpy())
    if rows and rows[0][4] == _UNSETTLED:
        kept, count = one_by_one(found, threshold)
        return _best_first(kept[:count].numpy())
    return rows


def _best_first(rows: NDArray[Any]) -> list[list[float]]:
    return sorted(rows.take(rows[:, 4].nonzero()[0], 0).tolist(), key=lambda row: -row[4])


def among_few(found: Found, threshold: float) -> Any:
    """A row for each of the first candidates, whose score says if it is dropped or unsettled."""
    last = len(found.scores) - 1

    def candidates(word: int) -> tuple[Any, Any]:
        bits = _NONE
        for bit in range(32):
            at = 32 * word + bit
            bits |= np.uint32(found.scores[min(at, last)] > threshold and at <= last) << np.uint32(bit)
        return bits, _count(bits)

    passed = _Passed(*mg.fromfunction(candidates, (last // 32 + 1,)).unzip())
    rivals = mg.fromfunction(lambda word, slot: _rivals(found, passed, word, slot), (_WORDS + 2, _SLOTS))

    def result(slot: int, column: int) -> Any:
        count = rivals[-1, 0]
        if slot >= count:
            return _DROPPED
        kept, settled = _settle(rivals, count)
        if not settled:
            return _UNSETTLED
        own = min(int(rivals[-2, slot]), last)
        if not any(word & bit for word, bit in zip(kept, _bit(np.uint32(slot)), strict=True)):
            return _DROPPED
        return found.boxes[own, min(column, 3)] if column < 4 else found.scores[own]

    return mg.fromfunction(result, (_SLOTS, 5))


def _rivals(found: Found, passed: _Passed, word: int, slot: int) -> Any:
    """A word of bits for the better candidates that overlap this one. Two more hold its row and the count."""
    at, bits, count = _seek(passed, np.uint32(32 * word))
    if word == _WORDS + 1:
        return count
    if np.uint32(slot) >= count or (word < _WORDS and np.uint32(32 * word) >= count):
        return _NONE
    own = _lowest(found, *_seek(passed, np.uint32(slot))[:2])
    if word == _WORDS:
        return np.uint32(own)
    box, score = _box(found, own), found.scores[own]
    rivals, bit, left = _NONE, _ONE, count - np.uint32(32 * word)
    for _ in range(len(passed.bits) + 32):
        if bits:
            other = _lowest(found, at, bits)
            better = found.scores[other] > score or (found.scores[other] == score and other < own)
            if better and _overlap(box, _box(found, other)):
                rivals |= bit
            bits, bit, left = bits & (bits - _ONE), bit << _ONE, left - _ONE
        else:
            at += _ONE
            bits = passed.bits[min(int(at), len(passed.bits) - 1)]
        if not (bit and left):
            break
    return rivals


def _seek(passed: _Passed, rank: Any) -> tuple[Any, Any, Any]:
    """The word that has the set bit of this rank, its bits from that one up, and the count of all."""
    at = before = count = _NONE
    for word in range(len(passed.counts)):
        if count <= rank:
            at, before = np.uint32(word), count
        count += passed.counts[word]
    bits = passed.bits[min(int(at), len(passed.bits) - 1)]
    for _ in range(min(int(rank - before), 32)):
        bits &= bits - _ONE
    return at, bits, count


def _lowest(found: Found, word: Any, bits: Any) -> int:
    """The row of the lowest set bit."""
    return min(int(32 * word + _count(~bits & (bits - _ONE))), len(found.scores) - 1)


def _count(bits: Any) -> Any:
    return np.uint32(np.bitwise_count(bits))


def _settle(rivals: Any, count: Any) -> tuple[list[Any], bool]:
    """The bits of the kept. A candidate is settled once a rival is kept, or all its rivals are dropped."""
    kept, dropped = [_NONE] * _WORDS, [_NONE] * _WORDS
    slot, left = _NONE, count
    # Each sweep settles at least one more link of a chain of overlaps. The literal bound spares a small GPU
    # from running the kernel in slices.
    for _ in range(1024 if count <= _SLOTS else 0):
        own = _bit(slot)
        done = beaten = waiting = _NONE
        for word in range(len(kept)):
            bits = rivals[word, min(int(slot), rivals.shape[1] - 1)]
            done |= own[word] & (kept[word] | dropped[word])
            beaten |= bits & kept[word]
            waiting |= bits & ~dropped[word]
        if not done and (beaten or not waiting):
            for word in range(len(kept)):
                kept[word] |= _NONE if beaten else own[word]
                dropped[word] |= own[word] if beaten else _NONE
            left -= _ONE
        if not left:
            break
        slot = slot + _ONE if slot + _ONE < count else _NONE
    return kept, not left


def _bit(slot: Any) -> list[Any]:
    """Words in which only this slot's bit is set."""
    return [_ONE << (slot & 31) if slot >> 5 == word else _NONE for word in range(_WORDS)]


@mg.jit
def one_by_one(found: Found, threshold: float) -> tuple[Any, int]:
    """The rows that are kept, at the start of an array, and their count."""
    kept, count = mg.zeros_like(found.scores, shape=(len(found.scores), 5)), 0
    scores = mg.where(found.scores > threshold, found.scores, _DROPPED)
    while scores.max() > _DROPPED:
        best = scores.argmax()
        kept[count, :4], kept[count, 4] = found.boxes[best], found.scores[best]
        count += 1
        beaten = _overlap(_box(found, best), _box(found, slice(None)))
        scores = mg.where(beaten | (mg.arange(len(found.scores)) == best), _DROPPED, scores)
    return kept, count


def _box(found: Found, row: Any) -> tuple[Any, ...]:
    return tuple([found.boxes[row, side] for side in range(4)])


def _overlap(a: Any, b: Any) -> Any:
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    shared = width * height
    return shared > OVERLAP * ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
