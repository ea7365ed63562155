"""What can be checked of the CUDA back end without a GPU: its code, and its advice on what to install."""

import ctypes
import math
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from handmade import build, instruction, keep, keep_operation, load, store, thread, unknown

from masago import ir
from masago.backends import cuda
from masago.errors import DeviceError
from masago.ir.dtypes import (
    ALL,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    INT64,
    INTEGERS,
    LIMITS,
    UINT32,
)
from masago.lowering.legalise import legalise

ELF = b"\x7fELF"
every_dtype = pytest.mark.parametrize("dtype", ALL, ids=str)


@pytest.fixture
def nvrtc():
    return pytest.importorskip("cuda.bindings.nvrtc")


@pytest.fixture
def compiler(nvrtc):
    return cuda.CudaCompiler()


@pytest.fixture
def ptx(nvrtc, compiler):
    """Compiles a kernel, and gives the PTX from which that very binary was assembled."""

    def compile_to_ptx(kernel):
        text = bytearray()
        destroy = nvrtc.nvrtcDestroyProgram

        def read_and_destroy(program):
            text.extend(bytes(nvrtc.nvrtcGetPTXSize(program)[1]))
            nvrtc.nvrtcGetPTX(program, text)
            return destroy(program)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(nvrtc, "nvrtcDestroyProgram", read_and_destroy)
            assert compiler.compile(compiler.source(kernel)).startswith(ELF)
        return text.decode()

    return compile_to_ptx


@every_dtype
def test_every_primitive_compiles(ptx, dtype):
    def fill():
        keep(ir.select(unknown(BOOL), unknown(dtype), unknown(dtype)))
        for other in ALL:
            if FLOAT16 not in (dtype, other) or FLOAT32 in (dtype, other):
                keep(ir.cast(unknown(dtype), other))
            if other.itemsize == dtype.itemsize and BOOL not in (dtype, other):
                keep(ir.bitcast(unknown(dtype), other))
        for op in ir.OPS.values():
            is_plain = op.primitive and op.name not in ("select", "cast", "bitcast")
            if is_plain and dtype.kind in op.kinds and dtype is not FLOAT16:
                keep_operation(op.name, dtype)

    kernel = build(fill)
    assert ptx(kernel).count("st.global") == len(kernel.written)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_every_native_operation_compiles(nvrtc, architecture):
    compiler = cuda.CudaCompiler(architecture)
    kernel = build(lambda: [keep_operation(name, dtype) for name, dtype in compiler.target.native])
    assert compiler.compile(compiler.source(kernel)).startswith(ELF)
    assert (("maximum", FLOAT32) in compiler.target.native) == (architecture != "sm_75")


@every_dtype
def test_a_vector_moves_in_one_access(ptx, dtype):
    counts = [count for count in (1, 2, 4, 8, 16) if count * dtype.itemsize <= 16]

    def fill():
        for count in counts:
            tile = ir.Memory(dtype, shared_length=64 * count)
            store(tile, *reversed(load(ir.Memory(dtype), count)))
            ir.add(ir.Barrier((), ()))
            store(ir.Memory(dtype), *reversed(load(tile, count)))

    code = ptx(build(fill))
    for access in ("ld.global.nc", "st.shared", "ld.shared", "st.global"):
        shapes = re.findall(re.escape(access) + r"(?:\.v(\d))?\.[a-z](\d+)", code)
        assert [int(lanes or 1) * int(bits) // 8 for lanes, bits in shapes] == [
            count * dtype.itemsize for count in counts
        ], access


@every_dtype
def test_values_pass_through_shuffles_branches_and_loops(ptx, dtype):
    def fill():
        a = instruction(ir.Shuffle, [unknown(dtype)], dtype, 4)
        (b,) = ir.branch(unknown(BOOL), lambda: [unknown(dtype)], lambda: [ir.const(1, dtype)])
        keep(*ir.loop([unknown(INT32), a, b], lambda n, a, b: n > 0, lambda n, a, b: [n - 1, b, a]))

    assert ptx(build(fill)).count("shfl.sync.down") == (2 if dtype.itemsize == 8 else 1)


def test_votes_atomics_and_grid_indices(ptx):
    offset = ir.Value(INT64)

    def fill():
        keep(instruction(ir.All, [unknown(BOOL)], BOOL), *map(thread, "xyz"))
        for op in ("add", "max"):
            for memory in (ir.Memory(UINT32), ir.Memory(UINT32, shared_length=8)):
                keep(instruction(ir.Atomic, [offset, unknown(UINT32)], UINT32, memory, op))

    code = ptx(build(fill, (offset,)))
    for expected in ("vote.sync.all", "ctaid.x", "ctaid.y", "ctaid.z", ".maxntid 64"):
        assert expected in code
    assert len(set(re.findall(r"atom\.(global|shared)\S*\.(add|max)\.u32", code))) == 4


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_each_float_operation_rounds_on_its_own(ptx, dtype):
    code = ptx(build(lambda: keep(ir.emit("sqrt", unknown(dtype) * unknown(dtype) + 1) / unknown(dtype))))
    for op in ("mul", "add", "sqrt", "div"):
        assert f"{op}.rn.f{dtype.itemsize * 8}" in code
    assert "fma" not in code.split(".entry")[1]


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_overflow_is_not_assumed_away(ptx, dtype):
    def fill():
        x = unknown(dtype)
        keep(x + 1 > x)

    assert "ld.global" in ptx(build(fill))


def test_nothing_is_negated_in_16_bits(ptx):
    """NVRTC 13.0 assembles that wrongly for the least int16."""

    def fill():
        a, b = unknown(INT16), unknown(INT16)
        narrowed = ir.cast(-ir.cast(a, INT64), INT16)
        keep(ir.cast(a + b, BOOL), -a < b, abs(a) < b, a * -1 < b, narrowed < b)

    assert not re.search(r"(neg|abs)\.s16", ptx(legalise(build(fill), cuda.CudaCompiler().target)))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        *((dtype, LIMITS[dtype]) for dtype in (BOOL, *INTEGERS)),
        *(
            (dtype, (0.3, -0.0, math.inf, -math.inf, math.nan, -math.nan))
            for dtype in ALL
            if dtype.kind == "f"
        ),
        (FLOAT32, (1e-45, 3.4028234e38, 7.038531e-26)),
        (FLOAT64, (5e-324, sys.float_info.max, 1e22)),
    ],
    ids=str,
)
def test_literals_keep_their_bits(ptx, dtype, values):
    code = ptx(build(lambda: keep(*(ir.const(value, dtype) for value in values))))
    registers = dict(re.findall(r"mov\.\w+\s+(%\w+), (\S+);", code))
    operands = [registers.get(x, x) for x in re.findall(r"st\.global\S+\s+\[\S+\], (\S+);", code)]
    stored = [int(re.sub("^0[fd]", "0x", x), 0) % 256**dtype.itemsize for x in operands]
    assert stored == [int.from_bytes(dtype.type(value).tobytes(), sys.byteorder) for value in values]


def test_a_failed_compile_gives_the_log(compiler):
    with pytest.raises(DeviceError, match=r"(?s)sm_90.*no_such_name"):
        compiler.compile("__global__ void broken() { no_such_name(); }")


def install_driver(monkeypatch, version, status=0):
    def get_version(out):
        out.contents.value = version
        return status

    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(cuDriverGetVersion=get_version))


def test_a_missing_driver_is_named(monkeypatch):
    def missing(name):
        raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", missing)
    with pytest.raises(DeviceError, match=r"no NVIDIA driver.*580 or later"):
        cuda.count()


@pytest.mark.parametrize(
    ("version", "status", "message"),
    [(12040, 0, r"supports CUDA 12\.4.*580 or later"), (0, 34, "not a working driver")],
)
def test_an_unusable_driver_is_named(monkeypatch, version, status, message):
    install_driver(monkeypatch, version, status)
    with pytest.raises(DeviceError, match=message):
        cuda.count()


@pytest.mark.parametrize("use", [cuda.count, cuda.CudaCompiler])
def test_a_missing_extra_says_how_to_install_it(monkeypatch, use):
    install_driver(monkeypatch, 13000)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(DeviceError, match=re.escape('pip install ".[cuda]"')):
        use()


def test_importing_the_back_end_does_not_load_the_extra():
    script = "import sys, masago.backends.cuda; print('cuda.bindings' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
