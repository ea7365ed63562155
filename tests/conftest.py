"""Runs each test that takes `device` on every device present, with that device as the default.

Every kernel's IR is verified. `MASAGO_CROSS_COMPILE=sm_90,cortex-a76` also compiles each for those targets.
`MASAGO_TEST_DEVICES=cuda` picks devices. `MASAGO_REQUIRE_VULKAN=1` fails the run unless the Vulkan tests run,
under the validation layer and `spirv-val`, with no complaint from either.
"""

import os
import re
import shutil
import signal
import tempfile
from functools import cache

import numpy as np
import pytest
from compare import COMPLAINT, float64_case
from vulkan_backend import spirv_check

import masago as mg
from masago import ir
from masago.backends.cpu import CpuCompiler
from masago.backends.cuda import CudaCompiler
from masago.backends.vulkan.compiler import VulkanCompiler
from masago.ir.dtypes import FLOAT64
from masago.lowering import lower
from masago.runtime import kernels, stages
from masago.runtime.devices import named

PI = "vulkan:pi"
REQUIRE_VULKAN = os.environ.get("MASAGO_REQUIRE_VULKAN") == "1"
VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
    "VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "true",
    "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn",
    "VK_KHRONOS_VALIDATION_ENABLE_MESSAGE_LIMIT": "false",
}


def _listed(variable):
    return [name for name in os.environ.get(variable, "").split(",") if name]


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, and some tests end their loops with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "float64: needs float64, so a device without it must refuse the test")
    folder = os.environ["MASAGO_CACHE_DIR"] = tempfile.mkdtemp(prefix="masago-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    if REQUIRE_VULKAN:
        os.environ.update(VALIDATION)
        if not shutil.which("spirv-val"):
            raise pytest.UsageError("MASAGO_REQUIRE_VULKAN is set, but spirv-val is not on the PATH")
        if _why_no_vulkan():
            raise pytest.UsageError(f"MASAGO_REQUIRE_VULKAN is set, but {_why_no_vulkan()}")


@cache
def _why_no_vulkan():
    try:
        named("vulkan")
    except mg.DeviceError as error:
        return f"Vulkan is unavailable: {error}"
    return None


@cache
def _devices():
    return _listed("MASAGO_TEST_DEVICES") or mg.devices() + [PI] * (not _why_no_vulkan())


def pytest_report_header():
    return [f"devices: {', '.join(_devices())}", *filter(None, [_why_no_vulkan()])]


@pytest.fixture
def vulkan():
    """For a test that needs Vulkan."""
    if _why_no_vulkan():
        pytest.skip(_why_no_vulkan())


def _is_float64(parameter):
    if isinstance(parameter, str):
        return parameter in ("f8", "float64")
    return parameter is np.float64 or (isinstance(parameter, np.dtype) and parameter == FLOAT64)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """On a device without float64, the right result of a float64 case is the error that says so.

    The error ends the test early, so it is accepted only from one that declares itself such a case.
    """
    name = getattr(item, "funcargs", {}).get("device")
    if name is None or FLOAT64 in named(name).compiler.target.dtypes:
        return (yield)
    marked = item.get_closest_marker("float64")
    try:
        result = yield
    except mg.DeviceError as error:
        if not (marked or any(map(_is_float64, item.callspec.params.values()))):
            raise
        if not re.search(r'(?s)has no float64.*File ".*", line \d+.*mg\.precision\(32\)', str(error)):
            raise
        item.user_properties.append(("refused", "float64"))
        return None
    if marked:
        pytest.fail(f"the test is marked float64, but {name} did not refuse it", pytrace=False)
    return result


def _judged(report, is_vulkan):
    """The report, failed if the layer complained or if a Vulkan test that must run did not."""
    if REQUIRE_VULKAN and report.skipped and is_vulkan:
        report.outcome, report.longrepr = "failed", f"a Vulkan test was skipped: {report.longrepr}"
    if not report.failed and COMPLAINT.search(report.capstdout):
        report.outcome, report.longrepr = "failed", report.capstdout
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _judged((yield), "vulkan" in item.nodeid or "vulkan" in item.fixturenames)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, so that the report has the captured output
def pytest_make_collect_report(collector):
    return _judged((yield), "vulkan" in collector.nodeid)


@pytest.fixture(autouse=True, scope="session")
def _shut_vulkan_down():
    """The layer names leaked objects as a device is destroyed. At exit, no report would have its output."""
    yield
    if REQUIRE_VULKAN:
        from masago.backends.vulkan import api  # needs the Vulkan loader

        api.process.shut_down()


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        needs_blas = "with_blas" in metafunc.fixturenames
        names = [x for x in _devices() if not needs_blas or named(x).compiler.target.blas_dtypes]
        metafunc.parametrize("device", names, indirect=True)


@pytest.fixture
def with_blas(device):
    """For a test that is only for the devices that have a BLAS."""


@pytest.fixture
def device(request):
    with mg.device(request.param):
        yield request.param


@pytest.fixture(params=[32, float64_case(64)])
def both_precisions(request):
    """For a test in which a Python float becomes float64, unless the precision narrows it."""
    with mg.precision(request.param):
        yield


@cache
def _cross_compilers():
    return [
        (CudaCompiler if name.startswith("sm_") else CpuCompiler)(name)
        for name in _listed("MASAGO_CROSS_COMPILE")
    ]


@pytest.fixture(autouse=True, scope="session")
def _check_every_kernel():
    compiled = set()

    def checked_lower(body, target):
        for compiler in _cross_compilers():
            if compiler.target.lockstep and (body.turns or body.beside):
                continue  # only a GPU's schedule has these
            for lowered in lower(body, compiler.target).passes:
                if (compiler, lowered.text) not in compiled:
                    compiled.add((compiler, lowered.text))
                    assert compiler.compile(kernels.source(lowered, compiler))
        return lower(body, target)

    def checked_source(lowered, compiler):
        ir.verify(lowered.kernel)
        return source(lowered, compiler)

    def checked_compile(compiler, source):
        binary = assemble(compiler, source)
        if compiler.target.name == "pi":
            spirv_check.check_fits_pi(binary)
        if REQUIRE_VULKAN:
            spirv_check.validate(binary)
        return binary

    assemble, source = VulkanCompiler.compile, kernels.source
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VulkanCompiler, "compile", checked_compile)
        patch.setattr(stages, "lower", checked_lower)
        patch.setattr(kernels, "source", checked_source)
        yield


@pytest.fixture(autouse=True)
def _forget_failures():
    """A failure that one test left unread must not be raised in the next."""
    yield
    try:
        mg.synchronize()
    except Exception as error:
        if isinstance(error, mg.DeviceError):
            raise
