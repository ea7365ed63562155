"""What a contestant is. The defaults are NumPy's."""

from functools import partial

import numpy as np

from benchmarks import formulas, steps
from benchmarks.grids import Grid


class Contestant:
    """Has a method for each workload that it runs: from the uploaded inputs to the function to time.

    For a `Grid`, the number of steps comes before the inputs.
    """

    computes = True  # whether there is a result to check
    contracts = True  # whether it may fuse a multiply and an add, and so round otherwise than NumPy

    def __init__(self, device):
        self.device = device

    def method_for(self, case):
        """None if it does not run the case."""
        method = getattr(self, case.workload.method, None)
        return partial(method, case.size.steps) if method and isinstance(case.workload, Grid) else method

    def upload(self, array):
        return array

    def wait(self, result):
        """Returns when the device has finished."""

    def download(self, result):
        return np.asarray(result)


class ArrayLibrary(Contestant):
    """A library that runs NumPy's formulas as they are."""

    xp = np

    def compile(self, function):
        return function

    @property
    def dialect(self):
        return steps.numpy_dialect(self.xp)

    def chain(self, x, y):
        xp = self.xp
        compiled = self.compile(lambda x, y: formulas.chain(xp, x, y))
        return lambda: compiled(x, y)

    def mapreduce(self, x, y):
        xp = self.xp
        compiled = self.compile(lambda x, y: formulas.chain(xp, x, y).sum())
        return lambda: float(compiled(x, y))

    def matmul(self, a, b):
        compiled = self.compile(lambda a, b: a @ b)
        return lambda: compiled(a, b)

    def heat_step(self, u):
        pad = self.dialect.pad
        compiled = self.compile(lambda u: formulas.heat(u, pad(u, (1, 1))))
        return lambda: compiled(u)


class ArrayCompiler(ArrayLibrary):
    """Also runs every `Grid`, from its step. Without a compiler, a library is far behind there."""

    def method_for(self, case):
        if isinstance(case.workload, Grid) and case.size.steps:
            return partial(self.loop, case.workload, case.size.steps)
        return super().method_for(case)

    def loop(self, grid, count, *arrays):
        raise NotImplementedError
