"""JAX, under `jit`."""

import os
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import steps
from benchmarks.contestants.base import ArrayCompiler
from benchmarks.grids import Grid
from benchmarks.training import RATE, MlpEpoch


class Jax(ArrayCompiler):
    xp = jnp
    dialect = steps.without_assignment(steps.numpy_dialect(jnp))
    unroll = 2  # with 1, each step copies its result back
    scan_unroll = 1
    wait = staticmethod(jax.block_until_ready)
    compile = staticmethod(jax.jit)

    def __init__(self, device):
        super().__init__(device)
        # The workers share the GPU. JAX still pools its memory, but does not claim most of it at once.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        # Without this, JAX would take the CPU where it lacks CUDA, and the GPU where it has it.
        jax.config.update("jax_platforms", device)

    def upload(self, array):
        # JAX narrows to 32 bits unless told otherwise. The arrays of one case have the same precision.
        jax.config.update("jax_enable_x64", bool(array.dtype == np.float64))
        return jnp.asarray(array)

    def loop(self, grid, count, *arrays):
        @jax.jit
        def run(fields, constants):
            def body(_, fields):
                return grid.step(self.dialect, *fields, *constants)

            return (
                body(0, fields) if count == 1 else lax.fori_loop(0, count, body, fields, unroll=self.unroll)
            )

        return lambda: run(arrays[: grid.fields], arrays[grid.fields :])

    def converge(self, _, start):
        def body(state):
            u, _, count = state
            (w,) = steps.heat(self.dialect, u)
            return w, jnp.abs(w - u).max(), count + 1

        @jax.jit
        def run(u):
            u, _, count = lax.while_loop(
                lambda state: state[1] > steps.TOLERANCE, body, (u, jnp.float32(1), 0)
            )
            return u, count

        return lambda: run(start)

    def matmul(self, a, b):
        """In true float32. Everywhere else JAX keeps its default, which is TF32 and quicker."""
        return partial(jax.jit(partial(jnp.matmul, precision="highest")), a, b)

    def mlp_epoch(self, images, labels, *start):
        def loss(params, x, y):
            w1, b1, w2, b2 = params
            logits = jax.nn.relu(x @ w1 + b1) @ w2 + b2
            return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, 10)).sum() / len(x)

        def step(params, batch):
            return jax.tree.map(lambda p, g: p - RATE * g, params, jax.grad(loss)(params, *batch)), None

        run = jax.jit(lambda params, *data: lax.scan(step, params, data, unroll=self.scan_unroll)[0])
        return lambda: run(start, images, labels)


class UnrolledJax(Jax):
    """Better where a step is so short that the loop itself counts."""

    unroll = scan_unroll = 10

    def method_for(self, case):
        is_long = isinstance(case.workload, Grid) and (case.size.steps or 0) >= 200
        helps = isinstance(case.workload, MlpEpoch) or (is_long and self.device == "cuda")
        return super().method_for(case) if helps else None
