"""ONNX Runtime on the CPU, with the number of threads that it is quickest with."""

import os

from benchmarks import faces
from benchmarks.contestants.base import Contestant
from benchmarks.timing import median_time


class OnnxRuntime(Contestant):
    def faces(self, frames):
        def call_with(threads):
            session = faces.session(threads)
            return lambda: tuple(session.run(None, {"input": frames}))

        # Each session is gone before the next is timed, since its idle threads spin.
        counts = [n for n in (1, 2, 4, 8, 16) if n <= os.cpu_count()]
        return call_with(min(counts, key=lambda threads: median_time(call_with(threads), self.wait, 1)))
