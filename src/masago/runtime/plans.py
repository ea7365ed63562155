"""A plan: the kernels for one structure of graph, recorded once and run with new buffers and numbers."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Protocol

from masago.device import Copy, Device, Launch, Multiply
from masago.graph import Graph, Node, Origin
from masago.ir.dtypes import Number
from masago.lowering import Lowered, Size, Slot
from masago.lowering.checks import Log
from masago.runtime import kernels, stages
from masago.runtime.faults import Fault, still_possible, watch
from masago.runtime.memory import Buffer, capacity_for, pool_of
from masago.runtime.profiling import describe_lines, profiles, record_timed
from masago.schedule import Lifetimes, Schedule, Stage


class Placed(Protocol):
    @property
    def origin(self) -> Origin: ...


class Plan:
    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        outputs: Sequence[int],
        spendable: Collection[int],
        device: Device,
    ) -> None:
        self.device = device
        self.pool = pool_of(device)
        self.steps: list[Launch | Copy | Multiply] = []
        self.launches: dict[Launch, Lowered] = {}
        self.stages: dict[Launch | Multiply, Stage] = {}
        self.checked: list[Log] = []  # for each kernel that has checks
        # A run's numbers are those of its nodes, in order, and then the plan's sizes.
        self.numbered = [place for place, entry in enumerate(graph) if entry.number_count]
        self._first_number = list(accumulate((entry.number_count for entry in graph), initial=0))
        self.sizes: list[Number] = []

        lifetimes = Lifetimes(graph, schedule.stages, outputs, spendable)
        # What each stored node depends on: inputs by their number, and checked kernels by their complement.
        risks = {place: {number} for number, place in enumerate(lifetimes.inputs)}
        for stage in schedule.stages:
            before = len(self.checked)
            self._add_stage(stage, lifetimes)
            own = {~number for number in range(before, len(self.checked))}
            risks |= dict.fromkeys(stage.outputs, own.union(*(risks[place] for place in stage.inputs)))

        self.inputs = lifetimes.inputs
        self.capacities = [capacity_for(nbytes) for nbytes in lifetimes.sizes]
        self.outputs = [(place, lifetimes.buffer_of[place]) for place in outputs]
        self.risks = [sorted(risks[place], key=lambda risk: (risk < 0, abs(risk))) for place in outputs]
        self.loaded = {launch: kernels.load(lowered, device) for launch, lowered in self.launches.items()}
        self.replay = device.record(self.steps, self.loaded)

    def _add_stage(self, stage: Stage, lifetimes: Lifetimes) -> None:
        target = self.device.compiler.target
        passes, sizes = stages.kernels_of(stage.body, target)
        steps = stages.fitted(passes, sizes, stage.body.in_place, target)
        copied = lifetimes.begin(stage)
        stored = lifetimes.buffer_of
        buffers = {slot: stored[place] for slot, place in stages.places_of(stage).items()}
        if copied is not None:
            nbytes = stage.body.graph[stage.body.outputs[0]].operation.nbytes
            self.steps.append(Copy(stored[copied], stored[stage.outputs[0]], nbytes))
        scratch = {slot: lifetimes.take(nbytes) for slot, nbytes in sizes.items() if slot.role != "entry"}
        buffers |= scratch
        for step in steps:
            if isinstance(step, stages.Transfer):
                self.steps.append(Copy(buffers[step.source], buffers[step.destination], *step[2:]))
            elif isinstance(step, stages.LibraryCall):
                self.steps.append(call := Multiply(step.gemm, tuple(buffers[slot] for slot in step.slots)))
                self.stages[call] = stage
            else:
                self._add_launch(step, stage, buffers)
        for buffer in scratch.values():
            lifetimes.give_back(buffer)
        lifetimes.end(stage)

    def _add_launch(self, lowered: Lowered, stage: Stage, buffers: dict[Slot, int]) -> None:
        if lowered.log:
            # Fault buffers come last among a run's buffers, in reverse.
            buffers[Slot("faults", 0)] = ~len(self.checked)
            self.checked.append(lowered.log)
        scalars = []
        for scalar in lowered.scalars:
            if isinstance(scalar, Size):
                scalars.append(self._first_number[-1] + len(self.sizes))
                self.sizes.append(scalar.value)
            else:
                scalars.append(self._first_number[stage.places[scalar.entry]] + scalar.number)
        used = tuple(buffers[slot] for slot in lowered.slots)
        launch = Launch(lowered.kernel, lowered.groups, used, tuple(scalars), lowered.work)
        self.steps.append(launch)
        self.launches[launch], self.stages[launch] = lowered, stage

    def run(self, nodes: Sequence[Node]) -> None:
        """Gives the outputs their buffers. If memory runs out, it does so before anything has changed."""
        numbers: list[Number] = []
        for place in self.numbered:
            numbers += nodes[place].numbers
        buffers = self.launch(nodes, self.inputs, numbers, nodes)
        for place, number in self.outputs:
            buffer = buffers[number]
            buffer.twin = None  # it may be an input that was overwritten
            nodes[place].store(buffer)

    def launch(
        self, nodes: Sequence[Node], inputs: Sequence[int], numbers: list[Number], origins: Sequence[Placed]
    ) -> list[Buffer]:
        """Starts the kernels on the nodes at the places `inputs`, and gives all buffers by their numbers.

        `origins` has an item for each entry of the graph. `numbers` grows by the plan's own.
        """
        pool = self.pool
        buffers, allocations = [], []
        risky = bool(self.checked)
        for place in inputs:
            buffer = nodes[place].buffer
            if buffer.pool is not pool:
                buffer = buffer.on(pool, nodes[place].operation.nbytes)
            if buffer.faults:
                risky = True
            buffers.append(buffer)
            allocations.append(buffer.allocation)
        for capacity in self.capacities:
            buffer = pool.take(capacity)
            buffers.append(buffer)
            allocations.append(buffer.allocation)
        numbers += self.sizes
        if risky:
            faults = [Fault(pool, log) for log in self.checked]
            allocations += [fault.buffer.allocation for fault in reversed(faults) if fault.buffer]

        if profiles:
            labels = {
                step: describe_lines(origins[place].origin for place in stage.computed)
                for step, stage in self.stages.items()
            }
            record_timed(self.steps, self.loaded, labels, self.device)(allocations, numbers)
        else:
            self.replay(allocations, numbers)

        if risky:
            sources = [buffer.faults for buffer in buffers[: len(inputs)]] + [(x,) for x in reversed(faults)]
            for (_, number), risks in zip(self.outputs, self.risks, strict=True):
                buffers[number].faults = still_possible(fault for risk in risks for fault in sources[risk])
            watch(faults)
        return buffers
