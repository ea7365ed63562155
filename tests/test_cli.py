"""The `masago` command, as a user runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import masago as mg
from masago.cli import app, applications, commands, hardware
from masago.cli.scenes import Scene
from masago.errors import DeviceError
from masago.ir import dtypes
from masago.vision import faces


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture(autouse=True)
def _no_download_and_a_short_epoch(monkeypatch):
    def offline():
        raise ValueError("cannot download the model")

    monkeypatch.setattr(faces, "default_model", offline)
    monkeypatch.setattr(applications, "STEPS", 20)


def test_devices_lists_the_cpu_and_accounts_for_cuda():
    listing = subprocess.check_output([sys.executable, "-m", "masago.cli", "devices"], text=True)
    assert re.search(r"^cpu +(?!unavailable)\w", listing, re.MULTILINE)
    assert re.search(r"^cuda(:0 +\w| +unavailable: \w)", listing, re.MULTILINE)


def test_devices_says_in_full_why_a_back_end_is_unavailable(monkeypatch):
    monkeypatch.setattr(commands, "survey", lambda: {"cuda": DeviceError('run `pip install ".[cuda]"`')})
    assert run("devices").output == 'cuda      unavailable: run `pip install ".[cuda]"`\n'


def test_devices_says_what_a_device_lacks(monkeypatch):
    def found(name, software, types):
        compiler = SimpleNamespace(target=SimpleNamespace(dtypes=types))
        return SimpleNamespace(name=name, description="Name", software=software, compiler=compiler)

    vulkan = [found("vulkan:0", False, {dtypes.FLOAT32}), found("vulkan:1", True, dtypes.ALL)]
    monkeypatch.setattr(commands, "survey", lambda: {device.name: device for device in vulkan})
    first, second, pi = run("devices").output.splitlines()
    assert first == "vulkan:0  Name; no float64"
    assert second == "vulkan:1  Name; software renderer"
    assert pi.startswith("vulkan:pi ")


def test_devices_offers_no_pi_without_vulkan(monkeypatch):
    monkeypatch.setattr(commands, "survey", lambda: {"vulkan": DeviceError("no loader")})
    assert run("devices").output == "vulkan    unavailable: no loader\n"


def test_the_demo_equals_numpy_and_saves_its_pictures(tmp_path, device):
    folder = tmp_path / "new" / "folder"
    result = run("demo", "--device", device, "--output", folder)
    assert result.exit_code == 0, result.output
    assert re.search(r"mandelbrot +1 .*match", result.output)
    assert re.search(r"heat +\d+ .*match", result.output)
    for name, size in (("mandelbrot", (1000, 800)), ("heat", (640, 640))):
        with Image.open(folder / f"{name}.png") as picture:
            assert picture.size == size
            assert len(picture.getcolors(1 << 16)) > 100


def test_the_demo_fails_where_a_result_differs(tmp_path, monkeypatch):
    scene = Scene("ones", "a square", lambda: mg.ones((4, 4)) * 2, lambda: np.ones((4, 4)))
    monkeypatch.setattr(commands, "SCENES", [scene])
    result = run("demo", "--device", "cpu", "--output", tmp_path)
    assert result.exit_code == 1
    assert "Running on cpu" in result.output
    assert "ones differ from NumPy's" in result.output


@pytest.mark.parametrize("name", ["abacus", "cuda:99", "cuda:x"])
def test_a_bad_device_is_one_line(tmp_path, name):
    result = run("demo", "--device", name, "--output", tmp_path / "pictures")
    assert result.exit_code == 1
    assert re.fullmatch(r"masago: .+\n", result.output)
    assert not list(tmp_path.iterdir())


def test_a_bad_folder_is_one_line(tmp_path):
    taken = tmp_path / "file"
    taken.touch()
    result = run("demo", "--output", taken)
    assert result.exit_code == 1
    assert re.fullmatch(r"masago: cannot write pictures to .+file: .+\n", result.output)


def test_bench_measures_a_device_within_80_columns(device):
    result = run("bench", "--device", device)
    assert result.exit_code == 0, result.output
    heading, *lines = result.output.splitlines()
    assert heading.startswith(mg.asarray(0).device)
    assert max(map(len, lines)) <= 80
    assert float(re.search(r"Memory bandwidth +([\d.]+) GB/s", result.output)[1]) > 0
    assert int(re.search(r"Launch latency +(\d+) us", result.output)[1]) > 0
    for name in ("chain", "sum", "mandelbrot", "heat"):
        assert re.search(rf"{name}( +\d+\.\d+){{5}}x +match", result.output)
    assert float(re.search(r"Training epoch +([\d.]+) ms", result.output)[1]) > 0
    assert lines[-1] == "Face detection was not timed: cannot download the model"


def doubling(with_masago, tolerance=0):
    return Scene(
        "double", "a row", with_masago, lambda x: x * 2, lambda: (np.ones(4, np.float32),), tolerance
    )


@pytest.fixture
def short_bench(monkeypatch):
    monkeypatch.setattr(commands, "WORKLOADS", [doubling(lambda x: x + x)])
    monkeypatch.setattr(commands, "bandwidth", lambda limit: hardware.Bandwidth(1 << 20, 1e9))


def test_bench_times_the_detector(short_bench):
    assert "is no file" in run("bench", "--model", "absent.onnx").output
    model = Path(os.environ.get("MASAGO_DATA", ""), "models/version-slim-320.onnx")
    if not model.is_file():
        pytest.skip("MASAGO_DATA has no UltraFace model")
    result = run("bench", "--device", "cpu", "--model", model)
    assert result.exit_code == 0, result.output
    assert float(re.search(r"Face detection +([\d.]+) ms", result.output)[1]) > 0
    assert max(map(len, result.output.splitlines()[1:])) <= 80


def test_bench_takes_every_device_by_default(short_bench):
    result = run("bench")
    assert result.exit_code == 0, result.output
    assert re.findall(r"^(\S+): .*\n +Memory", result.output, re.MULTILINE) == mg.devices()


@pytest.mark.parametrize("name", ["abacus", "vulkan:99"])
def test_bench_goes_on_after_a_device_fails(short_bench, name):
    result = run("bench", "--device", name, "--device", "cpu")
    assert result.exit_code == 1
    assert re.match(rf"masago: {name}: .+\ncpu: ", result.output)
    assert re.search(r"double .*match", result.output)


@pytest.mark.parametrize("wrong", [lambda x: x * 2.001, lambda x: x * np.nan, lambda x: x[:1] * 2])
def test_bench_fails_where_a_result_differs(short_bench, monkeypatch, wrong):
    monkeypatch.setattr(commands, "WORKLOADS", [doubling(wrong, tolerance=1e-5)])
    result = run("bench", "--device", "cpu")
    assert result.exit_code == 1
    assert re.search(r"double .*DIFFER", result.output)
    assert "cpu: the results of double differ from NumPy's" in result.output


@pytest.mark.parametrize(
    ("speed", "limit", "size"),
    [(4e9, 1 << 30, 32 << 20), (4e12, 1 << 40, 512 << 20), (4e12, 1 << 27, 1 << 27), (4e9, 1 << 20, 1 << 20)],
)
def test_the_bandwidth_array_suits_the_device(monkeypatch, speed, limit, size):
    monkeypatch.setattr(hardware, "_increment_seconds", lambda length: 8 * length / speed)
    assert hardware.bandwidth(limit) == (size, pytest.approx(speed))
