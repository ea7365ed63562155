"""A program without copies as a CUDA graph: a chain of kernels, with a conditional node for each flag."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from cuda.bindings import driver as cu

from masago.backends.cuda.blas import Blas
from masago.backends.cuda.conditions import Conditions
from masago.backends.cuda.driver import Context, checked
from masago.backends.cuda.launches import Call, LoadedKernel
from masago.backends.cuda.printer import STARTS_EARLY
from masago.device import (
    Copy,
    Launch,
    Multiply,
    Program,
    When,
    While,
    argument_layout,
    picker,
    scalar_layout,
    walk,
)
from masago.ir.dtypes import Number

Packer: TypeAlias = Callable[[Sequence[int], Sequence[Number]], bytes]

_KINDS = {
    While: cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE,
    When: cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_IF,
}


class _Site(NamedTuple):
    """What a kernel's node is made from, and changed with."""

    call: Call
    description: Any
    pack: Packer


def _site(call: Call, pack: Packer) -> _Site:
    description = call.describe(cu.CUDA_KERNEL_NODE_PARAMS())
    description.func = call.kernel.function
    description.kernelParams = ctypes.addressof(call.pointers)
    return _Site(call, description, pack)


def _early_edge() -> Any:
    """It saves a quarter of a microsecond. To start before the last kernel's end would crowd some cores."""
    edge = cu.CUgraphEdgeData()
    edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    edge.type = cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.value
    return edge


class Blueprint:
    """What the graphs of one program share."""

    def __init__(
        self,
        program: Program,
        loaded: Mapping[Launch, LoadedKernel],
        context: Context,
        conditions: Callable[[], Conditions],
        blas: Callable[[], Blas],
    ) -> None:
        self.program, self.context = program, context
        self._loaded, self.conditions = loaded, conditions
        calls = [step for step in walk(program) if isinstance(step, Multiply)]
        self.blas = blas() if calls else None
        self.multiplied = sorted({place for call in calls for place in call.buffers})
        self._sites: dict[Launch, _Site] = {}
        fields = {
            field: None
            for step in walk(program)
            if isinstance(step, Launch)
            for field in zip(scalar_layout(step.kernel).format[1:], step.scalars, strict=True)
        }
        self._pack = struct.Struct("".join(letter for letter, _ in fields)).pack
        self._scalars = picker([place for _, place in fields])

    def summary(self, allocations: Sequence[int], numbers: Sequence[Number]) -> object:
        """It is equal for two runs only if all their arguments are. As bits, 0.0 and -0.0 differ."""
        return tuple(allocations), self._pack(*self._scalars(numbers))

    def launch_site(self, launch: Launch) -> _Site:
        if launch not in self._sites:
            kernel = launch.kernel
            call = Call(self._loaded[launch], argument_layout(kernel), launch.groups, kernel.workgroup)
            buffers, scalars = picker(launch.buffers), picker(launch.scalars)
            self._sites[launch] = _site(call, lambda x, numbers: call.pack(*buffers(x), *scalars(numbers)))
        return self._sites[launch]

    def test_site(self, step: While | When, handle: int) -> _Site:
        conditions, flag = self.conditions(), step.flag
        call, stop = conditions.call, conditions.stop_address if isinstance(step, While) else 0
        return _site(call, lambda x, _: call.pack(handle, x[flag.place] + flag.offset, stop))


class Graph:
    """It is made, and used, with the context current."""

    def __init__(self, blueprint: Blueprint, allocations: Sequence[int], numbers: Sequence[Number]) -> None:
        self._blueprint = blueprint
        self._nodes: list[tuple[Any, _Site]] = []
        self._arguments: list[bytes | None] = []  # as each node has them
        self._summary = blueprint.summary(allocations, numbers)
        self._captured = {place: allocations[place] for place in blueprint.multiplied}
        # Nodes are changed by their names in the original, so that is kept too.
        original = checked(cu.cuGraphCreate(0))
        blueprint.context.release_after(self, cu.cuGraphDestroy, original)
        self._add_chain(original, blueprint.program, [], (allocations, numbers))
        self.executable = checked(cu.cuGraphInstantiate(original, 0))
        blueprint.context.release_after(self, cu.cuGraphExecDestroy, self.executable)

    def can_take(self, allocations: Sequence[int]) -> bool:
        """What cuBLAS queues may depend on the addresses, so its nodes are never changed."""
        return all(allocations[place] == address for place, address in self._captured.items())

    def update(self, allocations: Sequence[int], numbers: Sequence[Number]) -> None:
        """Changes the nodes whose arguments differ. Runs that are already queued keep the old ones."""
        summary = self._blueprint.summary(allocations, numbers)
        if summary == self._summary:
            return
        self._summary = None
        for place, (node, site) in enumerate(self._nodes):
            arguments = site.pack(allocations, numbers)
            if arguments != self._arguments[place]:
                self._arguments[place] = None  # in case of an interrupt
                site.call.arguments.raw = arguments
                checked(cu.cuGraphExecKernelNodeSetParams(self.executable, node, site.description))
                self._arguments[place] = arguments
        self._summary = summary

    def _add_chain(
        self, graph: Any, program: Program, last: list[Any], run: tuple[Sequence[int], Sequence[Number]]
    ) -> list[Any]:
        """`last`, and the result, hold the node that the next must follow, if there is one."""
        blueprint = self._blueprint
        for earlier, step in zip([None, *program], program, strict=False):
            assert not isinstance(step, Copy)
            if isinstance(step, Launch):
                early = isinstance(earlier, Launch) and blueprint.context.capability >= STARTS_EARLY
                before, last = (
                    last,
                    self._add_kernel(graph, blueprint.launch_site(step), [] if early else last, run),
                )
                if early:
                    checked(cu.cuGraphAddDependencies(graph, before, last, [_early_edge()], 1))
                continue
            if isinstance(step, Multiply):
                assert blueprint.blas
                last = [blueprint.blas.add_node(graph, last, step, run[0])]
                continue
            handle = checked(cu.cuGraphConditionalHandleCreate(graph, blueprint.context.handle, 0, 0))
            test = blueprint.test_site(step, int(handle))
            last = self._add_kernel(graph, test, last, run)
            description = cu.CUgraphNodeParams()
            description.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
            conditional = description.conditional
            conditional.handle, conditional.ctx = handle, blueprint.context.handle
            conditional.type, conditional.size = _KINDS[type(step)], 1
            last = [checked(cu.cuGraphAddNode(graph, last, None, len(last), description))]
            body = conditional.phGraph_out[0]
            end = self._add_chain(body, step.body, [], run)
            if isinstance(step, While):
                self._add_kernel(body, test, end, run)
        return last

    def _add_kernel(
        self, graph: Any, site: _Site, last: list[Any], run: tuple[Sequence[int], Sequence[Number]]
    ) -> list[Any]:
        site.call.arguments.raw = arguments = site.pack(*run)
        node = checked(cu.cuGraphAddKernelNode(graph, last, len(last), site.description))
        self._nodes.append((node, site))
        self._arguments.append(arguments)
        return [node]
