"""Gives each round of a pipeline's loop the numbers of its own steps, from tables in shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from masago import ir
from masago.ir.dtypes import BOOL, INT32, DType
from masago.lowering.draft import Draft, NodeNumber
from masago.schedule.repeats import Repeat


class RoundNumbers:
    """Made just before the loop. A table is added when the loop's code first asks for its number."""

    def __init__(self, draft: Draft, repeat: Repeat) -> None:
        self.draft, self.repeat = draft, repeat
        self._filling = ir.Block()
        self._ahead = ir.current().block
        self._tables: dict[NodeNumber, ir.Memory] = {}

    @contextmanager
    def of_round(self, number: ir.Value) -> Iterator[None]:
        def look_up(source: NodeNumber, dtype: DType) -> ir.Value:
            if self.repeat.successors.get(source.entry, source.entry) == source.entry:
                return self.draft.argument(source, dtype)
            table = self._tables.get(source) or self._add_table(source, dtype)
            return ir.current().remember(table, lambda: ir.load(table, number)[0])

        self.draft.node_number = look_up
        try:
            yield
        finally:  # a block that does not pack is given up here, and another is tried
            self.draft.node_number = self.draft.argument

    def _add_table(self, source: NodeNumber, dtype: DType) -> ir.Memory:
        if not self._tables:
            (thread,) = (index := ir.ThreadIndex((), (ir.Value(INT32),), "local")).results
            is_first = ir.Apply((thread, ir.const(0, INT32)), (ir.Value(BOOL),), "eq")
            filling = ir.If(is_first.results, (), self._filling, ir.Block())
            self._ahead.instrs += [index, is_first, filling, ir.Barrier((), ())]
        table = self._tables[source] = ir.Memory(dtype, self.repeat.rounds)
        for later in range(self.repeat.rounds):
            own = source._replace(entry=self.repeat.place_in(source.entry, later))
            self._filling.instrs.append(
                ir.Store((ir.const(later, INT32), self.draft.argument(own, dtype)), (), table)
            )
        return table
