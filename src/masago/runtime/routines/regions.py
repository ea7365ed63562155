"""An outermost loop, as the host sees it: one program, run with arrays and numbers, and waited for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from masago import ir
from masago.device import Device, Launch, Multiply, walk
from masago.device.stepping import stepwise
from masago.graph import Node, Operation, Origin, input_of
from masago.graph.routines import Compute, is_array, kind_of
from masago.ir.dtypes import carrier
from masago.lowering.control import words_of
from masago.lowering.looped import FAILED, SEALED
from masago.runtime import kernels
from masago.runtime.faults import raise_first, still_possible
from masago.runtime.memory import Buffer, capacity_for, pool_of
from masago.runtime.profiling import describe_lines, profiles, record_timed
from masago.runtime.routines.parts import Repeat
from masago.runtime.routines.programs import LoopProgram
from masago.runtime.routines.tasks import Tasks


def stored(operation: Operation, origin: Origin, buffer: Buffer | None) -> Node:
    node = Node()
    node.operation, (node.code, node.offset), node.buffer = operation, origin, buffer
    node.operands = node.numbers = node.siblings = ()
    node.depth, node.passed = 0, False
    if buffer:
        buffer.twin = None  # it may be an input that was overwritten
    return node


def _result_like(array: ir.Value, computes: Sequence[Compute]) -> Operation:
    kind = kind_of(array)
    made = (zip(instr.results, instr.operations, strict=True) for instr in computes)
    shapes = {operation.shape for pairs in made for result, operation in pairs if result.dtype is array.dtype}
    return input_of(shapes.pop() if len(shapes) == 1 else (kind.size,), kind.element)


class _Recorded:
    """The loop's program for one set of inputs that it may overwrite."""

    def __init__(self, program: LoopProgram, device: Device) -> None:
        self.program, self.device = program, device
        self.loaded = {
            x: kernels.load(program.launches[x][0], device)
            for x in walk(program.steps)
            if isinstance(x, Launch)
        }
        self.replay = device.record(program.steps, self.loaded)
        words = program.tasks.size + max((log.words for log in program.logs), default=0)
        self.alike: dict[int, list[int]] = {}  # the buffers of each capacity
        for number, nbytes in enumerate((4 * words, *program.buffers.sizes[1:])):
            self.alike.setdefault(capacity_for(nbytes), []).append(number)

    def timed(self, allocations: Sequence[Any], numbers: Sequence[Any]) -> None:
        labels: dict[Launch | Multiply, str] = {x: describe_lines(y) for x, y in self.program.calls.items()}
        for launch in self.loaded:
            labels[launch] = describe_lines(self.program.launches[launch][1]) or "a loop's control"
        record = partial(record_timed, loaded=self.loaded, labels=labels, device=self.device)
        stepwise(self.program.steps, self.device, record)(allocations, numbers)


class Region:
    def __init__(self, part: Repeat, inputs: Sequence[ir.Value], device: Device, origin: Origin) -> None:
        """`inputs` are the loop's params, and then the other values that it reads."""
        params = part.loop.params
        # The first numbers are arguments, whereas the params themselves stand for registers.
        starts = [param if is_array(param) else ir.Value(param.dtype) for param in params]
        self.tasks = Tasks(part, starts, device.compiler.target)
        self.inputs, self.device, self.pool = [*starts, *inputs[len(params) :]], device, pool_of(device)
        self.arrays = [k for k, value in enumerate(inputs) if is_array(value)]
        self.scalars = [k for k, value in enumerate(inputs) if not is_array(value)]
        computes = [instr for instr in part.loop.body.walk() if isinstance(instr, Compute)]
        self.origin = computes[-1].origin if computes else origin
        self.array_results = [(k, _result_like(x, computes)) for k, x in enumerate(params) if is_array(x)]
        self.scalar_results = [
            (k, x.dtype, self.tasks.words[x]) for k, x in enumerate(params) if not is_array(x)
        ]
        self.read_words = max(word + words_of(dtype) for _, dtype, word in self.scalar_results)
        self.result_count = len(params)
        self.recorded: dict[tuple[int, ...], _Recorded] = {}
        self._recorded(())

    def _recorded(self, spendable: tuple[int, ...]) -> _Recorded:
        if spendable not in self.recorded:
            self.recorded[spendable] = _Recorded(LoopProgram(self.tasks, self.inputs, spendable), self.device)
        return self.recorded[spendable]

    def run(self, values: Sequence[Any], spendable: tuple[int, ...]) -> list[Any]:
        """The loop's results. `spendable` are the places of the arrays that nobody else has."""
        pool, nodes = self.pool, [values[k] for k in self.arrays]
        absent = [k for k, node in zip(self.arrays, nodes, strict=True) if node is None]
        recorded = self._recorded(tuple(sorted({*spendable, *absent})) if absent else spendable)
        program = recorded.program
        raise_first(still_possible(fault for node in nodes if node for fault in node.buffer.faults))
        given = {number: node for number, node in enumerate(nodes, start=1) if node is not None}
        buffers = {
            number: node.buffer if node.buffer.pool is pool else node.buffer.on(pool, node.operation.nbytes)
            for number, node in given.items()
        }
        for capacity, alike in recorded.alike.items():
            # In a fixed order: a device has to record or patch the program for each new choice of buffers.
            wanted = [number for number in alike if number not in given]
            taken = sorted([pool.take(capacity) for _ in wanted], key=lambda buffer: id(buffer.allocation))
            buffers.update(zip(wanted, taken, strict=True))
        allocations = [buffers[number].allocation for number in range(len(buffers))]
        numbers = [values[k] for k in self.scalars] + program.numbers
        (recorded.timed if profiles else recorded.replay)(allocations, numbers)

        words = buffers[0].read(0, np.empty(self.read_words, np.uint32))
        if self.tasks.may_fail and words[FAILED]:
            log = program.logs[int(words[FAILED]) % SEALED - 1]
            raise log.first_exception(buffers[0].read(4 * self.tasks.size, np.empty(log.words, np.uint32)))
        results: list[Any] = [None] * self.result_count
        for place, dtype, word in self.scalar_results:
            results[place] = words[word : word + words_of(dtype)].view(carrier(dtype)).astype(dtype).item()
        row = program.exits[words[program.trips] if self.array_results else 0]
        # A buffer must belong to one node only, or that node's owner could overwrite it.
        owners = {k: node for k, node in given.items() if k in program.buffers.read_only}
        for (place, operation), number in zip(self.array_results, row, strict=True):
            if number is not None:
                if number not in owners:
                    owners[number] = stored(operation, self.origin, buffers[number])
                results[place] = owners[number]
        return results
