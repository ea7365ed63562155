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
_SWEEPS = 12  # each settles at least one more link of a chain of overlaps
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
        own, bit = min(int(rivals[-2, slot]), last), _ONE << np.uint32(slot % 32)
        if not any(slot // 32 == word and kept[word] & bit for word in range(len(kept))):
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
    settled = False
    for _ in range(_SWEEPS if count <= _SLOTS else 0):
        settled = True
        for word in range(len(kept)):
            for place in range(min(int(count) - 32 * word, 32)):
                bit = _ONE << np.uint32(place & 31)
                if (kept[word] | dropped[word]) & bit:
                    continue
                beaten = waiting = _NONE
                for other in range(len(kept)):
                    bits = rivals[other, 32 * word + (place & 31)]
                    beaten |= bits & kept[other]
                    waiting |= bits & ~dropped[other]
                if beaten:
                    dropped[word] |= bit
                elif waiting:
                    settled = False
                else:
                    kept[word] |= bit
        if settled:
            break
    return kept, settled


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
