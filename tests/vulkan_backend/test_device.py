"""Opening and closing a Vulkan device: the probe, the caches, what is missing, fork and exit."""

import os

import numpy as np
import pytest
from compare import run_script
from vulkan_backend.harness import (
    ADAPTER,
    SHARED_CACHE,
    Cache,
    assert_works,
    vk,
)

from masago.backends import vulkan
from masago.backends.vulkan import adapters, api, connection, hard_cases, pipelines, probe
from masago.backends.vulkan.profiles import PI
from masago.errors import DeviceError


def test_the_pi_profile_has_nothing_that_a_pi_lacks():
    gpu = vulkan.open_profile("pi", 0, SHARED_CACHE)
    limit = min(PI.target.max_buffer_bytes, ADAPTER.profile.target.max_buffer_bytes)
    assert gpu.name == "vulkan:pi" and gpu.compiler.target == PI.target._replace(max_buffer_bytes=limit)
    assert_works(gpu)
    gpu.connection.close()


@pytest.mark.parametrize("kind", [*adapters._KINDS.values(), adapters._PI_KIND], ids=lambda kind: kind.name)
def test_a_submission_is_brief_on_every_kind_of_device(kind):
    assert kind.core_budget / kind.core_additions_per_second < 0.15


def test_a_number_that_does_not_exist():
    with pytest.raises(DeviceError, match="no vulkan:99; this machine has vulkan:0"):
        vulkan.open_device(99, SHARED_CACHE)


def test_the_probe_and_pipelines_are_cached(open_with, driver, monkeypatch):
    cache, sizes = Cache(), []
    assert_works(open_with(cache))
    saved = [data for key, data in cache.items() if key.startswith("pipeline")][-1]

    def create(device, info, *rest):
        sizes.append(info.initialDataSize)
        return api.lib.vkCreatePipelineCache(device, info, *rest)

    driver(connection, vkCreatePipelineCache=create)
    monkeypatch.setattr(probe, "run_probe", None)
    assert_works(open_with(cache))
    assert sizes == [len(saved)] and saved
    with pytest.raises(TypeError, match="not callable"):
        open_with(cache, identity="a newer driver")


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:7], lambda data: bytes(len(data))])
def test_a_damaged_pipeline_cache(open_with, damage):
    cache = Cache()
    gpu = open_with(cache)
    assert_works(gpu)
    cache.update({key: damage(data) for key, data in cache.items() if key.startswith("pipeline")})
    assert_works(gpu)


def test_a_pipeline_cache_that_the_driver_rejects(gpu, driver):
    assert_works(gpu)
    statuses = [vk.VK_ERROR_INITIALIZATION_FAILED]
    real = api.lib.vkCreateComputePipelines
    driver(pipelines, vkCreateComputePipelines=lambda *rest: statuses.pop() if statuses else real(*rest))
    assert_works(gpu)
    assert not statuses


def alter_probe(monkeypatch, place, value):
    def altered(device, real=probe.run_probe):
        results = np.frombuffer(real(device), np.float32).copy()
        results[place] = value
        return results.tobytes()

    monkeypatch.setattr(probe, "run_probe", altered)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [(0, 0, r"inf \* 0"), (2, -0.0, "sign of zero"), (4, 2**-24, "fuses"), (5, 65535, "ends long loops")],
)
def test_the_probe_refuses_a_faulty_driver(open_with, monkeypatch, place, value, message):
    alter_probe(monkeypatch, place, value)
    with pytest.raises(DeviceError, match=f"would give wrong results.*{message}.*newer driver"):
        open_with(Cache())


@pytest.mark.parametrize(("value", "fused"), [(0, False), (2**-24, True)])
def test_the_probe_decides_on_fma(open_with, monkeypatch, value, fused):
    alter_probe(monkeypatch, -1, value)
    assert open_with(Cache()).compiler.target.true_fma is fused


@pytest.mark.parametrize(
    ("divide", "exact"),
    [
        pytest.param(np.divide, True, id="exact"),
        pytest.param(lambda a, b: a * (1 / b), False, id="by the reciprocal"),
        pytest.param(lambda a, b: np.divide(a, b, dtype="f8") * (1 + 2**-44), False, id="good to 44 bits"),
        pytest.param(lambda a, b: np.where(b > 2**126, 0 * a, a / b), False, id="of limited range"),
    ],
)
def test_the_probe_decides_on_division(open_with, monkeypatch, divide, exact):
    def run(device, kernel, groups, data, numbers=(), real=probe._run):
        if not any(getattr(x, "op", None) == "div" for x in kernel.body.walk()) or data.dtype != "f4":
            return real(device, kernel, groups, data, numbers)
        with np.errstate(all="ignore"):
            return divide(*data.T).astype("f4")[:, None]

    monkeypatch.setattr(probe, "_run", run)
    assert (("div", np.dtype("f4")) in open_with(Cache()).compiler.target.exact) is exact


def fused_halves(pairs):
    a, b = pairs.T
    return np.stack([a + b, b.astype("f8") * b + a], 1)


def flushed_halves(pairs):
    a, b = pairs.T
    return np.stack([np.where(abs(a * b) < np.finfo("f2").tiny, 0 * (a * b), a * b), b * b + a], 1)


def truncated_half(bits):
    rounded = (bits[:, 0] & 0xFFFFE000).view("f4").astype("f2")
    return np.stack([rounded.view("u2"), rounded.astype("f4").view("u4")], 1)


@pytest.mark.parametrize(
    ("op", "dtype", "loose"),
    [
        ("sqrt", "f4", lambda x: np.sqrt(x, dtype="f8") * (1 + 2**-40)),
        ("sqrt", "f8", lambda x: 1 / (1 / np.sqrt(x))),
        ("pack_half", "u4", truncated_half),
        ("add", "f2", fused_halves),
        ("mul", "f2", flushed_halves),
    ],
)
def test_the_probe_tells_loose_operations_from_exact_ones(monkeypatch, op, dtype, loose):
    dtype = np.dtype(dtype)
    with np.errstate(all="ignore"):
        _, expected = hard_cases.OF[op](dtype)
        monkeypatch.setattr(probe, "_run", lambda *_: expected)
        assert probe.is_exact(None, op, dtype)
        monkeypatch.setattr(probe, "_run", lambda *arguments: loose(arguments[3]).astype(dtype))
        assert not probe.is_exact(None, op, dtype)


def half_ulps_off(count):
    return lambda y: np.where((y > 1) & (y < 9), y + count * np.spacing(y.astype("f2")), y)


@pytest.mark.parametrize(
    ("op", "change", "serves"),
    [
        ("sqrt", half_ulps_off(0), True),
        ("sqrt", half_ulps_off(1), False),
        ("log", half_ulps_off(1), True),
        ("log", half_ulps_off(2), False),
        pytest.param("log2", np.nan_to_num, False, id="no NaN"),
        pytest.param("exp", lambda y: np.minimum(y, 65504), False, id="no overflow"),
        pytest.param("exp", lambda y: np.maximum(y, 2**-24), False, id="no underflow"),
        pytest.param("exp2", lambda y: np.where(y < 2**-14, 0, y), False, id="flushed"),
        pytest.param("tanh", lambda y: y + 0.0, False, id="unsigned zero"),
    ],
)
def test_the_probe_decides_on_float16_maths(monkeypatch, op, change, serves):
    monkeypatch.setattr(probe, "_run", lambda *rest: change(getattr(np, op)(rest[3].astype("f8"))))
    assert probe.is_exact(None, op, np.dtype("f2")) is serves


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda report: setattr(report, "version", (1, 1)), "has Vulkan 1.1"),
        (lambda report: setattr(report, "queue_flags", [vk.VK_QUEUE_TRANSFER_BIT]), "no compute queue"),
        (lambda report: setattr(report.v12, "shaderSignedZeroInfNanPreserveFloat32", 0), "preserve NaN"),
    ],
)
def test_a_device_that_lacks_something_is_refused_with_the_reason(monkeypatch, spoil, message):
    report = adapters._Report(ADAPTER.handle)
    spoil(report)
    monkeypatch.setattr(adapters, "_Report", lambda handle: report)
    monkeypatch.setattr(adapters, "_survey", adapters._survey.__wrapped__)
    with pytest.raises(DeviceError, match=message) as refusal:
        vulkan.count()
    assert report.model in str(refusal.value) and not vulkan.has_gpu()


ASK = """
    try:
        vulkan.count()
    except mg.DeviceError as error:
        print(error)
    print(vulkan.has_gpu(), "vulkan" in sys.modules, float(mg.asarray([1.0, 2.0], device="cpu").sum()))
"""


def test_no_loader(tmp_path):
    printed = run_script(
        tmp_path / "main.py",
        f"""
    import sys, masago as mg
    from masago.backends import vulkan
    vulkan.installation._LOADER = "libvulkan-absent.so.1"
    {ASK}""",
    )
    assert "no Vulkan loader" in printed and "apt install" in printed and "False False 3.0" in printed


def test_no_driver(tmp_path):
    absent = str(tmp_path / "absent.json")
    code = f"""
    import sys, masago as mg
    from masago.backends import vulkan
    {ASK}"""
    printed = run_script(tmp_path / "main.py", code, VK_DRIVER_FILES=absent, VK_ICD_FILENAMES=absent)
    assert "no driver" in printed and "apt install" in printed and "False True 3.0" in printed


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_is_refused_and_leaves_the_parent_alone(tmp_path):
    printed = run_script(
        tmp_path / "main.py",
        """
        import os, sys, masago as mg
        x = mg.asarray([1.0, 2.0], device="vulkan")
        assert float((x + 1).sum()) == 5
        if not os.fork():
            try:
                float((x + 1).sum())
            except mg.DeviceError as error:
                print(error, flush=True)
            del x
            mg.synchronize()
            os._exit(0)
        print(os.wait()[1], float((x + 2).sum()))
    """,
    )
    assert '"spawn"' in printed and printed.endswith("0 7.0")


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_exit_with_work_in_flight(in_a_thread, tmp_path):
    printed = run_script(
        tmp_path / "main.py",
        f"""
        import threading, numpy as np, masago as mg
        x = mg.asarray(np.ones(1 << 20, np.float32), device="vulkan")
        def work(turns):
            for _ in range(turns):
                mg.eval(np.sin(x))
        work(10)
        if {in_a_thread}:
            threading.Thread(target=work, args=(10**9,), daemon=True).start()
        work(10)
        print("queued")
    """,
    )
    assert printed == "queued"
