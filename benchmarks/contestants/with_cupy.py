"""CuPy, and through it the device's own copy, which is the limit for work that is bound by memory."""

import cupy as cp

from benchmarks.contestants.base import ArrayLibrary, Contestant
from benchmarks.grids import Grid


class CuPyMemory(Contestant):
    def __init__(self, device):
        super().__init__(device)
        self.stream = cp.cuda.Stream(non_blocking=True)
        self.stream.use()

    def upload(self, array):
        return cp.asarray(array)

    def wait(self, result):
        self.stream.synchronize()

    def download(self, result):
        return cp.asnumpy(result)


class CuPy(CuPyMemory, ArrayLibrary):
    xp = cp


class DeviceCopy(CuPyMemory):
    computes = False

    def method_for(self, case):
        is_one_step = isinstance(case.workload, Grid) and case.size.steps == 1
        return self._copy if is_one_step else super().method_for(case)

    def chain(self, x, y):
        # The chain reads two arrays and writes one; a copy of one and a half moves as much.
        return self._copy(cp.concatenate([x, y[: y.size // 2]]))

    def heat_step(self, u):
        return self._copy(u)

    def _copy(self, source):
        destination = cp.empty_like(source)
        return lambda: destination.data.copy_from_device_async(source.data, source.nbytes, self.stream)
