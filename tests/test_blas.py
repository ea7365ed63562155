"""Products that go to a device's BLAS: which ones do, and that they are right wherever they stand."""

import numpy as np
import pytest
from compare import run_script, same

import masago as mg
from masago.backends.cpu import CpuCompiler, blas
from masago.graph import Access, Product, View
from masago.ir.dtypes import FLOAT32
from masago.schedule import library

CPU = CpuCompiler().target._replace(cores=4)
GPU = CPU._replace(lockstep=False, cores=132)


def whole(*shape, dtype="f4"):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def calls(*arrays):
    return sum("a call to the device's BLAS" in x.description for x in mg.explain(*arrays).kernels)


@pytest.fixture
def any_size(with_blas, monkeypatch):
    monkeypatch.setattr(library, "gains", lambda gemm, target: True)
    yield
    library.gemm_for.cache_clear()


def product_of(rows, depth, columns, leading=None):
    shape, leading = (rows, columns, depth), leading or depth
    views = View(shape, (leading, 0, 1), 0, rows * leading), View(shape, (0, 1, columns), 0, depth * columns)
    return Product(shape[:2], FLOAT32, None, tuple(Access("element", x) for x in views), 0, (2,), (0,))


@pytest.mark.parametrize("limits", [CPU, GPU], ids=["cpu", "gpu"])
def test_only_large_products_within_the_limits_go_to_the_library(limits):
    assert library.gemm_for(product_of(4096, 4096, 4096), limits)
    assert not library.gemm_for(product_of(4096, 4096, 4096), limits._replace(blas_dtypes=frozenset()))
    for sizes in [(64, 784, 128), (512, 784, 128), (1, 8192, 8192), (8192, 4, 8192), (1 << 31, 512, 512)]:
        assert not library.gemm_for(product_of(*sizes), limits)
    assert not library.gemm_for(product_of(4096, 4096, 4096, leading=1 << 31), limits)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("program", "shapes", "count"),
    [
        (lambda xp, a, b: a @ b, [(53, 29), (29, 71)], 1),
        (lambda xp, a, b: a.T @ b.T, [(29, 53), (71, 29)], 1),
        (lambda xp, a, b: a[3::2, 1:20] @ b[5:, 2:21].T, [(53, 29), (71, 29)], 1),
        (lambda xp, a, b: a @ b, [(3, 53, 29), (3, 29, 71)], 1),
        (lambda xp, a, b: a @ b, [(3, 53, 29), (29, 71)], 1),
        (lambda xp, a, b: a[:, 1:] @ b, [(3, 53, 29), (29, 71)], 1),
        (lambda xp, a, b: a @ b, [(53, 29), (3, 29, 71)], 1),
        (lambda xp, a, b: xp.einsum("ibk,bjk->jbi", a, b), [(53, 3, 29), (3, 71, 29)], 1),
        (lambda xp, a, b: xp.tensordot(a, b), [(53, 3, 29), (3, 29, 71)], 1),
        (lambda xp, a, b: xp.maximum((a + 1) @ (a + 1).T + b, 0) @ a, [(53, 29), (53,)], 2),
        (lambda xp, a, b: (a @ b).sum(axis=1), [(53, 29), (29, 71)], 1),
        (lambda xp, a, b: a[::-1] @ b, [(53, 29), (29, 71)], 0),
        (lambda xp, a, b: a @ b[:, ::2], [(53, 29), (29, 71)], 0),
        (lambda xp, a, b: xp.broadcast_to(a, (53, 29)) @ b, [(29,), (29, 71)], 0),
        (lambda xp, a, b: xp.einsum("ikb,kjb->ijb", a, b), [(53, 29, 3), (29, 71, 3)], 0),
    ],
)
def test_layouts(any_size, program, shapes, count, dtype):
    inputs = [whole(*shape, dtype=dtype) for shape in shapes]
    for _ in range(3):  # a plan changes its way of running as it repeats
        result = program(mg, *map(mg.asarray, inputs))
        assert calls(result) == count
        same(result, program(np, *inputs))


def test_tiles_and_parts_of_the_depth(any_size, monkeypatch):
    monkeypatch.setattr(blas, "_LONGEST_SIDE", 32)
    monkeypatch.setattr(blas, "_MOST_WORK", 10_000)
    a, b = whole(2, 101, 67), whole(2, 83, 67)
    same(mg.asarray(a) @ mg.asarray(b).mT, a @ b.mT)
    a, b = whole(67, 101), whole(67, 83)
    same(mg.asarray(a).T @ mg.asarray(b), a.T @ b)


def counted(u, w, n):
    for step in range(n):
        u = (u @ w + step) % 5
    return u


def swapped(u, w, n):
    for _ in range(n):
        u = u @ w
    return u


def branched(u, w, n):
    for step in range(n):
        u = (u @ w) % 7 if u[0, 0] + step > 3 else u + 1
    return u


def nested(u, w, n):
    while n > 0 and u.max() < 100:
        for _ in range(n % 3):
            u = (u @ w) % 3
        u, n = u + 1, n - 1
    return u


@pytest.mark.parametrize("function", [counted, swapped, branched, nested])
def test_in_compiled_loops(any_size, function):
    u, w = whole(47, 43), np.eye(43, dtype="f4")[::-1] + np.eye(43, k=2, dtype="f4")
    compiled = mg.jit(function)
    results = {n: compiled(mg.asarray(u), mg.asarray(w), n) for n in (7, 0, 1, 2, 12, 5)}
    with mg.profile() as profile:
        results[8] = compiled(mg.asarray(u), mg.asarray(w), 8)
    assert "(BLAS)" in repr(profile)
    for n, result in results.items():
        same(result, function(u, w, n))


def test_a_failure_passes_through(any_size):
    table, a = mg.ones(3, "f4"), mg.arange(41 * 41).reshape(41, 41)
    with pytest.raises(IndexError):
        (a.map(lambda k: table[k]) @ mg.asarray(whole(41, 41))).numpy()


def test_float32_keeps_its_bits_and_a_long_loop_can_be_interrupted(with_blas, device, tmp_path):
    script = """
        import os, signal, threading
        import numpy as np, masago as mg

        a, one = np.random.default_rng(0).random((1024, 1024), "f4"), mg.asarray(np.eye(1024, dtype="f4"))

        @mg.jit
        def repeat(u, n):
            for _ in range(n):
                u = u @ one
            return u

        assert "BLAS" in repr(mg.explain(one @ a))
        print(np.array_equal(one @ a, a), np.array_equal(repeat(a, 2), a))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            repeat(a, 10**9)
        except KeyboardInterrupt:
            print(np.array_equal(repeat(a, 3), a), flush=True)
        if os.environ["MASAGO_DEVICE"] == "cpu" and os.fork() == 0:
            os._exit(not np.array_equal(one @ a, a))
        assert os.environ["MASAGO_DEVICE"] != "cpu" or os.wait()[1] == 0
    """
    settings = {"MASAGO_THREADS": "2", "NVIDIA_TF32_OVERRIDE": "1", "CUBLAS_EMULATE_SINGLE_PRECISION": "1"}
    assert run_script(tmp_path / "main.py", script, MASAGO_DEVICE=device, **settings) == "True True\nTrue"
