"""Keeps the pending graph bounded, in nodes and in the memory that it holds on to.

Three things could grow without end in a plain Python loop: a chain of operations, which is cut between
steps; small results, such as each step's mean, that each keep a large array alive; and stored arrays that
only a pending chain needs, such as the terms of a running total.
"""

from __future__ import annotations

from _thread import get_ident
from collections import Counter
from collections.abc import Callable, Hashable
from operator import attrgetter
from weakref import ReferenceType, ref

from masago.device import Device
from masago.graph import Node, Operation, flatten, outside_references
from masago.runtime.evaluation import Keeping, Outcome, evaluate
from masago.runtime.lock import lock
from masago.runtime.memory import growth_listeners
from masago.runtime.periods import MOST_NODES
from masago.runtime.tapes import DEEP, Tape, ending_listeners, tapes

_DEEPEST = MOST_NODES + 512  # for a chain that every cut has missed
_SMALL_RESULTS = 64
_PINNED_BYTES = 256 << 20
_PINNED_ARRAYS = 4
_PINNED_SOURCES = 8
_WATCHED_NODES = 64  # how many new nodes are looked at after memory has grown

_UNTAPED = (DEEP - 1,)
_pause = attrgetter("pause")


class Backlog:
    def __init__(self) -> None:
        self.depth_limit = DEEP - 1  # a new node deeper than this goes to `relieve`
        # Each small result, its device, and the id and the bytes of its largest operand.
        self._small: list[tuple[ReferenceType[Node], Device | None, int, int]] = []
        self._small_limit = _PINNED_SOURCES
        self._new_bytes = 0
        self._state_bytes = 0  # that the last flush stored: a loop's fields, which do not pile up
        self._watching = 0
        self._harmless: set[tuple[Operation, int]] = set()  # seen at that depth since memory last grew

    def note_new_bytes(self, nbytes: int) -> None:
        self._new_bytes += nbytes
        if self._new_bytes > _PINNED_BYTES // 2:
            self._new_bytes = 0
            self._watch(_WATCHED_NODES)

    def _watch(self, count: int) -> None:
        self._harmless.clear()
        self._watching = max(self._watching, count)
        self.set_depth_limit()

    def note_small_result(self, node: Node, device: Device | None, source: int, source_bytes: int) -> None:
        self._small.append((ref(node), device, id(node.operands[source]), source_bytes))
        if len(self._small) > self._small_limit:
            with lock:
                self._keep_small(lambda node, _: node.buffer is None)
                is_taped = (get_ident(), device) in tapes  # then they are computed with their steps
                if self._small_results_pin_much() or (len(self._small) >= _SMALL_RESULTS and not is_taped):
                    self._flush([], device)
                count = len(self._small)
                self._small_limit = max(count + count // 2 * (count > _PINNED_SOURCES), _PINNED_SOURCES)

    def _small_results_pin_much(self) -> bool:
        sources = {source: nbytes for *_, source, nbytes in self._small}
        if len(sources) <= _PINNED_SOURCES or sum(sources.values()) <= _PINNED_BYTES:
            return False
        # Sources that are steps of one pending chain take no memory.
        nodes, _ = flatten([node for reference, *_ in self._small if (node := reference())])
        pinned = [node.operation.nbytes for node in nodes if node.buffer is not None]
        return len(pinned) > _PINNED_SOURCES // 2 and sum(pinned) - self._state_bytes > _PINNED_BYTES // 2

    def _keep_small(self, wanted: Callable[[Node, Device | None], bool]) -> None:
        count = len(self._small)  # other threads append without the lock
        self._small[:count] = [x for x in self._small[:count] if (node := x[0]()) and wanted(node, x[1])]

    def relieve(self, node: Node, device: Device | None) -> None:
        """May see every node of a loop, so its usual way through is short."""
        tape = tapes.get((get_ident(), device))
        if tape and not tape.pause:
            made = tape.made
            made.append(ref(node))
            if len(made) >= tape.due:
                self._cut(tape, device)
        elif node.depth > (tape.pause if tape else DEEP - 1):
            if tape is None:
                tape = tapes[get_ident(), device] = Tape(node)
            if node.depth > tape.pause:
                self._wake(tape, node, device)
            self.set_depth_limit()
        if self._watching or node.depth >= _DEEPEST:
            self._inspect(node, device)

    def _wake(self, tape: Tape, node: Node, device: Device | None) -> None:
        def results() -> list[ReferenceType[Node]]:
            return [small[0] for small in self._small if small[1] is device]

        if not (beat := tape.beat):
            tape.start(node, results())
        elif len(tape.found) < len(beat.marks):
            tape.follow(node, results)
        else:
            roots = tape.take_marked(node)
            _, held = self._store(roots, device, "none", beat)
            if not tape.keeps_time(roots, is_held=bool(held)):
                tape.start(node, results())

    def set_depth_limit(self) -> None:
        limit = min([*map(_pause, tapes.values())] or _UNTAPED)
        self.depth_limit = min(limit, _PINNED_ARRAYS - 1) if self._watching else limit

    def _cut(self, tape: Tape, device: Device | None) -> None:
        with lock:
            if cut := tape.cut():
                structure, held = self._store(cut.roots, device, "none", id(cut.verdict))
                if structure:
                    tape.go_on(cut, structure, is_held=bool(held))
            elif not tape.made:
                tapes.pop((get_ident(), device), None)
            self.set_depth_limit()

    def _inspect(self, node: Node, device: Device | None) -> None:
        with lock:
            if node.depth >= _DEEPEST:
                return self._flush([node], device)
            if node.depth < _PINNED_ARRAYS:
                return
            self._watching = max(self._watching - 1, 0)
            if not self._watching:
                self.set_depth_limit()
            if (node.operation, node.depth) in self._harmless:
                return
            self._harmless.add((node.operation, node.depth))
            pinned = _inputs_kept_only_for(node)
            if len(pinned) >= _PINNED_ARRAYS and sum(pinned) - self._state_bytes > _PINNED_BYTES:
                self._flush([node], device)
                # The loop is likely to go on, in the memory that it has just given back to the pool.
                self._watch(2 * _WATCHED_NODES)

    def _flush(self, roots: list[Node], device: Device | None) -> None:
        small = [node for reference, where, *_ in self._small if where is device and (node := reference())]
        self._keep_small(lambda _, where: where is not device)
        self._store(list(dict.fromkeys(roots + small)), device, "all")

    def _store(
        self, roots: list[Node], device: Device | None, keeping: Keeping, cut: Hashable = None
    ) -> Outcome:
        structure, held = evaluate(roots, device, keeping, cut)
        self._state_bytes = structure.stored_bytes if structure else 0
        return structure, held


def _inputs_kept_only_for(root: Node) -> list[int]:
    """The bytes of each input that nothing but this graph refers to."""
    nodes, _ = flatten([root])
    uses = Counter(id(operand) for node in nodes for operand in node.operands)
    return [
        nodes[place].operation.nbytes
        for place in range(len(nodes))
        if nodes[place].buffer is not None and outside_references(nodes, place) <= uses[id(nodes[place])]
    ]


backlog = Backlog()
growth_listeners.append(backlog.note_new_bytes)
ending_listeners.append(backlog.set_depth_limit)
