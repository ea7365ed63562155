"""PyTorch, under `torch.compile` for fixed shapes, with its loops in CUDA graphs."""

from functools import partial

import torch
import torch._inductor.config

from benchmarks import faces, steps
from benchmarks.contestants.base import ArrayCompiler
from benchmarks.training import RATE

# A rehearsal shares the GPU, so its choice among kernels must not be kept along with the compiled code.
torch._inductor.config.autotune_local_cache = False


def _pad(u, widths):
    sides = []
    for width in widths:
        sides = [width, width, *sides]  # from the last axis to the first
    return torch.nn.functional.pad(u, sides)


def _convolve(*arrays, strides, pads, dilations, group, **_):
    return torch.nn.functional.conv2d(
        *arrays, stride=strides, padding=pads[:2], dilation=dilations, groups=group
    )


def _slice(x, starts, ends, axes):
    return x[(slice(None),) * axes[0] + (slice(starts[0], ends[0]),)]


_OPERATORS = {
    "Add": torch.add,
    "Concat": lambda *pieces, axis: torch.cat(pieces, axis),
    "Conv": _convolve,
    "Div": torch.div,
    "Exp": torch.exp,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Reshape": torch.reshape,
    "Slice": _slice,
    "Softmax": lambda x, axis: torch.softmax(x, axis),
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
}


class TorchCompile(ArrayCompiler):
    xp = torch
    dialect = steps.without_assignment(steps.Dialect(torch, _pad, None, lambda u, dtype: u.to(dtype)))

    def upload(self, array):
        return torch.from_numpy(array).to(self.device)

    def wait(self, result):
        if self.device == "cuda":
            torch.cuda.synchronize()

    def download(self, result):
        return result.cpu().numpy()

    def compile(self, function):
        # Otherwise a second size is compiled beside the first, and each call tries both sets of guards.
        torch.compiler.reset()
        return torch.compile(function, dynamic=False)

    def loop(self, grid, count, *arrays):
        dialect, formula = self.dialect, grid.step
        step = self.compile(lambda *arrays: formula(dialect, *arrays))
        start, constants = arrays[: grid.fields], arrays[grid.fields :]

        def run():
            fields = start
            for _ in range(count):
                fields = step(*fields, *constants)
            return fields

        return _graphed(run) if self.device == "cuda" else run

    def mlp_epoch(self, images, labels, w1, b1, w2, b2):
        functional = torch.nn.functional
        start = w1.T.contiguous(), b1, w2.T.contiguous(), b2  # as `torch.nn.Linear` lays them out
        params = [x.clone().requires_grad_() for x in start]
        optimiser = torch.optim.SGD(params, RATE, fused=True)

        @self.compile
        def loss(x, y):
            hidden = functional.linear(x, params[0], params[1]).relu()
            return functional.cross_entropy(functional.linear(hidden, params[2], params[3]), y)

        def run():
            for parameter, first in zip(params, start, strict=True):
                parameter.detach().copy_(first)
            for x, y in zip(images, labels, strict=True):
                optimiser.zero_grad()
                loss(x, y).backward()
                optimiser.step()
            return tuple(x.detach().t() for x in params)

        return _graphed(run) if self.device == "cuda" else run

    def faces(self, frames):
        torch.backends.cudnn.benchmark = True
        nodes, arrays = faces.folded()
        constants = {
            k: self.upload(x.copy()) if x.dtype.kind == "f" else x.tolist() for k, x in arrays.items()
        }

        @self.compile
        def network(frames):
            values = {**constants, "input": frames}
            for operator, inputs, output, attributes in nodes:
                values[output] = _OPERATORS[operator](*[values[name] for name in inputs], **attributes)
            return values["scores"], values["boxes"]

        run = partial(network, frames)
        return _graphed(run) if self.device == "cuda" else run


def _graphed(call):
    """The call as a CUDA graph."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()

    def replay(inputs=call):  # the graph has only their addresses
        graph.replay()
        return result

    return replay
