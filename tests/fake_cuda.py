"""A stand-in for NVIDIA's driver. It runs a stream's kernels and graphs on the CPU, during each wait."""

import ctypes
import struct
from collections import Counter, deque
from itertools import count, islice

import numpy as np
import pytest
from programs import KERNELS, MIXING, recorded

from masago.device import Launch, argument_layout
from masago.runtime.devices import named

cu = pytest.importorskip("cuda.bindings.driver")

from masago.backends.cuda import blas, conditions, device, driver  # noqa: E402

OK = (cu.CUresult.CUDA_SUCCESS,)


class FakeBlas:
    """cuBLAS for float32, with its column-major matrices."""

    def __init__(self, driver):
        self._driver = driver

    def cublasCreate_v2(self, handle):
        return 0

    def cublasSetStream_v2(self, handle, stream):
        self._stream, self._workspace = stream, None

    def cublasSetWorkspace_v2(self, handle, address, nbytes):
        self._workspace = address

    def cublasGemmStridedBatchedEx(self, handle, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, arithmetic, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        assert self._workspace and (alpha._obj.value, beta._obj.value, arithmetic) == (1, 0, 69)

        def matrix(rows, columns, flip, address, _, leading, spacing):
            first = np.ctypeslib.as_array((ctypes.c_float * 1).from_address(address))
            strides = (4 * leading, 4) if flip else (4, 4 * leading)
            return np.lib.stride_tricks.as_strided(first, (batch, rows, columns), (4 * spacing, *strides))

        def run(nodes):
            matrix(m, n, False, *c)[...] = matrix(m, k, flip_a, *a) @ matrix(k, n, flip_b, *b)
            yield

        self._driver.queue(self._stream, run)


class FakeDriver:
    def __init__(self, patch):
        self.calls = Counter()
        self.graphs, self.executables, self._missing_edges = {}, {}, set()
        self._captures, self._captured = {}, set()  # graphs: by their streams, and once they are finished
        self._cpu, self._names, self._stream = named("cpu"), count(1), deque()
        self._functions, self._nodes, self._conditions, self._kernels, self._bodies = {}, {}, {}, {}, []
        for name in dir(self):
            if name.startswith("cu"):
                patch.setattr(cu, name, self._counted(name))
        patch.setattr(blas, "library", lambda: FakeBlas(self))
        patch.setattr(driver.Gpu, "at", lambda index: driver.Gpu(0, "fake", 90, 132, 1 << 30))
        self.device = device.CudaDevice(0, lambda key, make: make())
        compiler = self.device.compiler
        for kernel in (MIXING, *KERNELS.values()):
            self._kernels[compiler.source(kernel).encode()] = kernel
        self._kernels[conditions.SOURCE.encode()] = None
        patch.setattr(compiler, "compile", str.encode)

    def _counted(self, name):
        def call(*arguments):
            self.calls[name] += 1
            return getattr(self, name)(*arguments) or OK

        return call

    def _new(self, kind, table, value):
        name = next(self._names)
        table[name] = value
        return *OK, kind(name)

    def _kernel_run(self, function, description, pointers):
        """Copies the arguments now, as the driver does."""
        kernel = self._functions[int(function)]
        letters = argument_layout(kernel).format[1:] if kernel else "QQQ"
        addresses = (ctypes.c_void_p * len(letters)).from_address(pointers)
        values = [
            struct.unpack_from(x, ctypes.string_at(at, 8))[0]
            for x, at in zip(letters, addresses, strict=True)
        ]
        groups = description.gridDimX, description.gridDimY, description.gridDimZ
        assert description.blockDimX == (kernel.workgroup if kernel else 1)

        def run(nodes):
            if kernel:
                buffers = len(kernel.buffers)
                places = tuple(range(len(values)))
                launch = Launch(kernel, groups, places[:buffers], places[buffers:], 1)
                recorded(self._cpu, [launch])(values, values)
            else:
                handle, flag, stop = values
                word = ctypes.c_uint32.from_address
                self._conditions[handle] = word(flag).value and not (stop and word(stop).value)
            yield

        return run

    def _add_node(self, graph, dependencies, run):
        chain = self.graphs[int(graph)]
        reply = self._new(cu.CUgraphNode, self._nodes, run)
        if chain and not dependencies:
            self._missing_edges.add((chain[-1], int(reply[1])))
        else:
            assert [int(x) for x in dependencies] == chain[-1:]
        chain.append(int(reply[1]))
        return reply

    def _chain_run(self, graph, nodes):
        for node in self.graphs[graph]:
            yield from nodes[node](nodes)

    def _advance(self, steps):
        while self._stream and not list(islice(self._stream[0], steps))[steps - 1 :]:
            self._stream.popleft()

    def queue(self, stream, run):
        if stream in self._captures:
            self._add_node(self._captures[stream], self.graphs[self._captures[stream]][-1:], run)
        else:
            self._stream.append(run(None))

    def cuStreamBeginCapture(self, stream, mode):
        self._captures[int(stream)] = int(self.cuGraphCreate(0)[1])

    def cuStreamEndCapture(self, stream):
        self._captured.add(graph := self._captures.pop(int(stream)))
        return *OK, cu.CUgraph(graph)

    def cuGraphAddChildGraphNode(self, graph, dependencies, length, child):
        (node,) = self.graphs[int(child)]
        return self._add_node(graph, dependencies[:length], self._nodes[node])

    def cuGraphCreate(self, flags):
        return self._new(cu.CUgraph, self.graphs, [])

    def cuGraphConditionalHandleCreate(self, graph, context, default, flags):
        return self._new(cu.CUgraphConditionalHandle, self._conditions, None)

    def cuGraphAddKernelNode(self, graph, dependencies, length, x):
        return self._add_node(graph, dependencies[:length], self._kernel_run(x.func, x, x.kernelParams))

    def cuGraphAddNode(self, graph, dependencies, edges, length, description):
        conditional, body = description.conditional, int(self.cuGraphCreate(0)[1])
        handle, repeats = int(conditional.handle), conditional.type.name.endswith("WHILE")
        self._bodies.append(ctypes.c_void_p(body))
        to_bodies = conditional.getPtr() + 16
        ctypes.c_void_p.from_address(to_bodies).value = ctypes.addressof(self._bodies[-1])

        def run(nodes):
            while self._conditions[handle]:
                yield from self._chain_run(body, nodes)
                if not repeats:
                    break

        return self._add_node(graph, dependencies[:length], run)

    def cuGraphAddDependencies(self, graph, sources, destinations, edges, length):
        self._missing_edges.remove((int(sources[0]), int(destinations[0])))

    def cuGraphInstantiate(self, graph, flags):
        assert not self._missing_edges
        return self._new(cu.CUgraphExec, self.executables, (int(graph), dict(self._nodes)))

    def cuGraphExecKernelNodeSetParams(self, executable, node, x):
        self.executables[int(executable)][1][int(node)] = self._kernel_run(x.func, x, x.kernelParams)

    def cuGraphLaunch(self, executable, stream):
        graph, nodes = self.executables[int(executable)]
        self._stream.append(self._chain_run(graph, dict(nodes)))

    def cuGraphExecDestroy(self, executable):
        del self.executables[int(executable)]

    def cuGraphDestroy(self, graph):
        assert not self._stream or int(graph) in self._captured
        del self.graphs[int(graph)]

    def cuLaunchKernelEx(self, configuration, function, pointers, extra):
        self._stream.append(self._kernel_run(function, configuration, pointers)(None))

    def cuStreamQuery(self, stream):
        self._advance(10)
        return (cu.CUresult.CUDA_ERROR_NOT_READY,) if self._stream else OK

    def cuStreamSynchronize(self, stream):
        self._advance(100_000)
        assert not self._stream, "the wait would never end"

    def cuMemcpyDtoDAsync(self, destination, source, nbytes, stream):
        self._stream.append(map(ctypes.memmove, [destination], [source], [nbytes]))

    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync

    def cuMemAlloc(self, nbytes, flags=0):
        return *OK, self._cpu.allocate(nbytes)

    cuMemHostAlloc = cuMemAlloc

    def cuMemFree(self, address):
        self._cpu.free(address)

    def cuMemHostGetDevicePointer(self, address, flags):
        return *OK, address

    def cuLibraryLoadData(self, binary, *options):
        return self._new(cu.CUlibrary, self._functions, self._kernels[binary])

    def cuLibraryGetKernel(self, library, name):
        return *OK, cu.CUkernel(int(library))

    def cuKernelGetFunction(self, kernel):
        return *OK, cu.CUfunction(int(kernel))

    def cuDevicePrimaryCtxRetain(self, gpu):
        return *OK, cu.CUcontext(1)

    def cuStreamCreate(self, flags):
        return *OK, cu.CUstream(next(self._names))

    def cuCtxPopCurrent(self, *context):
        return OK

    cuCtxPushCurrent = cuCtxPopCurrent
