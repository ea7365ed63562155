"""Does `Shuffle` and `All` through shared memory, on a target that lacks them or beyond their reach.

The whole workgroup must arrive at each. In a round, every thread stores a few words, waits at a barrier,
and reads those of other threads. Rounds use the two halves of one array in turn, so the barrier of one
round also shows that the half of the round before is free again.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import reduce

from masago import ir
from masago.device import Target
from masago.ir import Value
from masago.ir.dtypes import INT32, UINT32, UINT64, DType
from masago.lowering.legalise.retyping import WORD_BYTES, from_bits, to_bits

# More words in a round would save few barriers, and leave room for fewer workgroups on a core.
_MOST_WORDS = 3
_MOST_WORDS_ACROSS = 16  # in a tile, which has a core to itself


def shuffle_through_memory(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    blocks = [kernel.body, *(block for instr in kernel.body.walk() for block in instr.blocks)]
    runs = [run for block in blocks for run in _runs(block, target) if _exchanges(run[0], target)]
    if not runs:
        return kernel
    longest = max(sum(-(-x.args[0].dtype.itemsize // WORD_BYTES) for x in run) for run in runs)
    most = _MOST_WORDS_ACROSS if any(_is_far(run[0], target) for run in runs) else _MOST_WORDS
    taken = sum((x.shared_length or 0) * max(x.dtype.itemsize, WORD_BYTES) for x in kernel.shared)
    room = (target.max_shared_bytes - taken) // (2 * kernel.workgroup * WORD_BYTES)
    return _Exchanger(kernel, target, max(min(longest, room, most), 1)).kernel(kernel)


def _is_far(instr: ir.Instr, target: Target) -> bool:
    return isinstance(instr, ir.Shuffle) and abs(instr.distance) >= target.subgroup and not target.lockstep


def _exchanges(instr: ir.Instr, target: Target) -> bool:
    return isinstance(instr, ir.Shuffle | ir.All) and (not target.shuffles or _is_far(instr, target))


def _runs(block: ir.Block, target: Target) -> Iterator[list[ir.Instr]]:
    """The block in pieces: exchanges that do not depend on each other, and the code between them."""
    run: list[ir.Instr] = []
    exchanged: set[Value] = set()
    for instr in block.instrs:
        if run and (
            _exchanges(instr, target) != _exchanges(run[0], target) or not exchanged.isdisjoint(instr.args)
        ):
            yield run
            run, exchanged = [], set()
        run.append(instr)
        if _exchanges(instr, target):
            exchanged.update(instr.results)
    if run:
        yield run


def _to_words(value: Value) -> list[Value]:
    if value.dtype.itemsize <= WORD_BYTES:
        return [to_bits(value, UINT32)]
    bits = to_bits(value, UINT64)
    return [ir.cast(bits, UINT32), ir.cast(bits >> 32, UINT32)]


def _from_words(words: Iterator[Value], dtype: DType) -> Value:
    bits = next(words)
    if dtype.itemsize > WORD_BYTES:
        bits = ir.cast(bits, UINT64) | ir.cast(next(words), UINT64) << 32
    return from_bits(bits, dtype)


class _Exchanger(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, target: Target, words: int) -> None:
        super().__init__()
        self.body, self.workgroup, self.target = kernel.body, kernel.workgroup, target
        self.subgroup = min(target.subgroup, kernel.workgroup)
        self.words = words  # for each thread in a round
        self.memory = ir.Memory(UINT32, 2 * words * kernel.workgroup)
        self.rounds = 0
        self.half_is_free = True  # whether no thread can still be reading the half that the next round takes

    def inline(self, block: ir.Block) -> list[Value]:
        # A nested block runs any number of times, so at either end of it the last round is unknown.
        rounds, was_free = self.rounds, self.half_is_free
        self.half_is_free = block is self.body
        for run in _runs(block, self.target):
            if _exchanges(run[0], self.target):
                self.exchange(run)
            else:
                super().inline(ir.Block(run))
        self.half_is_free = was_free and self.rounds == rounds
        return super().inline(ir.Block([], block.yields))

    def exchange(self, run: Sequence[ir.Instr]) -> None:
        sent = [(x, word) for x in run for word in _to_words(self.values.get(x.args[0], x.args[0]))]
        starts = range(0, len(sent), self.words)
        received = iter([word for start in starts for word in self.round(sent[start : start + self.words])])
        for instr in run:
            self.values[instr.results[0]] = _from_words(received, instr.results[0].dtype)

    def round(self, sent: Sequence[tuple[ir.Instr, Value]]) -> list[Value]:
        thread = ir.current().remember(
            "local", lambda: ir.add(ir.ThreadIndex((), (Value(INT32),), "local"))[0]
        )
        rows = [(self.rounds % 2 * self.words + k) * self.workgroup for k in range(len(sent))]
        if not self.half_is_free:
            ir.add(ir.Barrier((), ()))
        for row, (_, word) in zip(rows, sent, strict=True):
            ir.store(self.memory, thread + row, word)
        ir.add(ir.Barrier((), ()))
        self.rounds += 1
        self.half_is_free = True
        return [self.receive(instr, thread, row) for row, (instr, _) in zip(rows, sent, strict=True)]

    def receive(self, instr: ir.Instr, thread: Value, row: int) -> Value:
        if isinstance(instr, ir.Shuffle):
            return ir.load(self.memory, (thread + instr.distance & self.workgroup - 1) + row)[0]
        first = thread & -self.subgroup
        return reduce(
            operator.and_, (ir.load(self.memory, first + (row + k))[0] for k in range(self.subgroup))
        )
