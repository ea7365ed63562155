"""The graphs that the CUDA back end builds and keeps, against a stand-in for the driver."""

import gc
from contextlib import ExitStack

import numpy as np
import pytest
from fake_cuda import FakeDriver, cu
from programs import CONSTANTS, Memory, mix, numbers_with, random_program, recorded, repeat

from masago.backends.cuda import CudaCompiler, conditions
from masago.backends.cuda.replay import MOST_GRAPHS
from masago.device import Gemm, Multiply
from masago.device.gemm import Matrix
from masago.ir.dtypes import FLOAT32


@pytest.fixture
def driver(monkeypatch):
    return FakeDriver(monkeypatch)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_kernel_that_tests_flags_compiles(architecture):
    assert b"cudaGraphSetConditional" in CudaCompiler(architecture).compile(conditions.SOURCE)


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(driver, seed):
    program = random_program(np.random.default_rng(seed))
    replay = recorded(driver.device, program)
    with Memory(driver.device, seed) as memory:
        for numbers in [(1, 5), (3, 5), (2, -7)]:
            memory.run(program, replay, *numbers)
        memory.check()


def test_only_changed_arguments_are_set(driver):
    program = repeat(1, CONSTANTS, mix(1, 2), mix(2, 1))
    replay = recorded(driver.device, program)
    with Memory(driver.device) as memory:
        for trips in (2, 2, 3, 3):
            memory.run(program, replay, trips)
        memory.check()
    assert driver.calls["cuGraphInstantiate"] == driver.calls["cuGraphExecKernelNodeSetParams"] == 1


def test_a_straight_program_gets_a_graph_once_it_repeats(driver):
    program = [mix(1, 2), mix(2, 1)] * 3
    replay = recorded(driver.device, program)
    with Memory(driver.device) as memory:
        for _ in range(4):
            memory.run(program, replay)
        memory.check()
    assert (driver.calls["cuLaunchKernelEx"], driver.calls["cuGraphLaunch"]) == (6, 3)


def test_graphs_are_few_and_go_with_their_program(driver):
    program = repeat(1, 2, mix(1, 2))
    replay = recorded(driver.device, program)
    with ExitStack() as stack:
        for memory in [stack.enter_context(Memory(driver.device, k)) for k in range(2 * MOST_GRAPHS)] * 2:
            memory.run(program, replay)
            memory.check()
        assert len(driver.executables) == MOST_GRAPHS
        del replay
        gc.collect()
        memory.run(program, recorded(driver.device, program))
    assert len(driver.executables) == 1


@pytest.mark.parametrize("looped", [False, True])
def test_library_products_follow_their_buffers(driver, looped):
    gemm = Gemm(FLOAT32, 2, 3, 4, 5, Matrix(1, 6, False, 20), Matrix(2, 5, True, 0), Matrix(0, 4, False, 12))
    steps = [Multiply(gemm, (1, 2, 3))]
    device = driver.device
    replay = recorded(device, repeat(1, 2, *steps) if looped else steps)
    with ExitStack() as stack:
        memories = [stack.enter_context(Memory(device)) for _ in range(MOST_GRAPHS + 2)]
        for seed, memory in enumerate(memories + memories[-2:] * 2):
            a, b = np.random.default_rng(seed).integers(-4, 5, (2, 64)).astype("f4")
            device.upload(memory.allocations[1], a)
            device.upload(memory.allocations[2], b)
            replay(memory.allocations, numbers_with())
            left = a[1:41].reshape(2, 20)[:, :18].reshape(2, 3, 6)[..., :5]
            np.testing.assert_array_equal(
                memory.read(3).view("f4")[:24], (left @ b[2:22].reshape(4, 5).T).ravel()
            )
    assert driver.calls["cuGraphInstantiate"] == looped * len(memories)
    assert len(driver.executables) <= MOST_GRAPHS


def test_an_interrupt_ends_a_loop_and_spares_the_next(driver, monkeypatch):
    def interrupt(stream):
        raise KeyboardInterrupt

    program = repeat(1, CONSTANTS, mix(1, 2))
    replay = recorded(driver.device, program)
    with Memory(driver.device) as spoiled, Memory(driver.device) as memory:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(cu, "cuStreamQuery", interrupt)
            replay(spoiled.allocations, numbers_with(2**31 - 1))
        memory.run(program, replay, 5)
        memory.check()
