"""One contestant in a process of its own, so that none can disturb or crash another.

Each line of its input calls a method of `Steps`, and each line of its output answers one.
"""

import json
import operator
import os
import statistics
import sys
import traceback
from functools import partial

import numpy as np

from benchmarks import cases, formulas
from benchmarks.contestants import create
from benchmarks.results import MASAGO
from benchmarks.timing import median_time, time_once
from benchmarks.workloads import Chain, assert_close


class Steps:
    def start(self, name, device):
        self.name, self.contestant = name, create(name, device)
        self.title, self.arrays, self.calls = None, None, {}

    def _call(self, full_title):
        """The function to time."""
        self.load(full_title)
        if full_title not in self.calls:
            self.calls[full_title] = self.contestant.method_for(cases.named(full_title))(*self.arrays)
        return self.calls[full_title]

    def load(self, full_title):
        """Uploads the inputs of a case. False if the contestant does not run it."""
        contestant, case = self.contestant, cases.named(full_title)
        if self.title != case.title:
            self.title, self.arrays, self.calls = case.title, None, {}  # frees the last workload's arrays
        if contestant.method_for(case) is None:
            return False
        if self.arrays is None:
            inputs = case.workload.inputs(case.size)
            self.arrays = [contestant.upload(x) if isinstance(x, np.ndarray) else x for x in inputs]
        return True

    def rehearse(self, full_title):
        """Compiles a case, by running it."""
        if self.load(full_title):
            self.contestant.wait(self._call(full_title)())

    def check(self, full_title):
        contestant, case = self.contestant, cases.named(full_title)
        result = self._call(full_title)()
        contestant.wait(result)
        if contestant.computes:
            workload = case.workload.spelt(case.spelling if self.name == MASAGO else "")
            workload.check(self._on_host(result), case.size, contestant.contracts)

    def _on_host(self, result):
        if isinstance(result, tuple):
            return tuple(map(self._on_host, result))
        return result if isinstance(result, int | float | list) else self.contestant.download(result)

    def time(self, full_title, rounds):
        return median_time(self._call(full_title), self.contestant.wait, rounds)

    def start_back_end(self):
        contestant = self.contestant
        self.inputs = Chain().inputs(1000)
        self.arrays = [contestant.upload(x) for x in self.inputs]
        contestant.wait(contestant.compile(lambda x, y: x * y + 1.0)(*self.arrays))

    def time_first_call(self):
        """The median over five small kernels that are new to this process."""
        contestant = self.contestant

        def variant(xp, last_step, x, y):
            return last_step(formulas.chain(xp, x, y), y + 2.0)

        times = []
        for last_step in (
            operator.add,
            operator.mul,
            operator.truediv,
            lambda a, b: b / a,
            lambda a, b: a * b * b,
        ):
            call = partial(contestant.compile(partial(variant, contestant.xp, last_step)), *self.arrays)
            times.append(time_once(call, contestant.wait))
            expected = variant(np, last_step, *self.inputs)
            assert_close(contestant.download(call()), expected, contestant.contracts)
        return statistics.median(times)


def _serve():
    # Whatever a library prints goes to stderr, and so stays out of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    steps = Steps()
    for step, *arguments in map(json.loads, sys.stdin):
        try:
            outcome = getattr(steps, step)(*arguments)
        except Exception as error:
            traceback.print_exc()
            outcome = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        print(json.dumps(outcome), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
