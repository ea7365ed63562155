import itertools

import numpy as np
import pytest
from compare import run_script, same, sample

import masago as mg
from masago.runtime.devices import named

COUNT_COMPILES = """
    import masago as mg
    with mg.profile() as profile:
        total = mg.sqrt(mg.arange(4, dtype="f4") ** 2).sum().item()
    print(total, profile.compiles)
"""


def test_the_disk_cache_and_damage_to_it(device, tmp_path):
    cache = tmp_path / "cache"

    def run(folder=cache):
        return run_script(
            tmp_path / "main.py", COUNT_COMPILES, MASAGO_DEVICE=device, MASAGO_CACHE_DIR=str(folder)
        )

    assert [run(), run()] == ["6.0 1", "6.0 0"]
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    assert [run(), run()] == ["6.0 1", "6.0 0"]
    assert run(tmp_path / "main.py" / "cannot be a folder") == "6.0 1"


def test_out_of_memory_leaves_all_working(device):
    a = mg.asarray([1, 2])
    wanted = a + 1
    with pytest.raises(MemoryError):
        mg.eval(wanted, mg.zeros(1 << 46, "u1"))
    same(wanted * a, np.array([2, 6]))


def test_small_results_do_not_keep_their_sources_alive(device):
    u, means, corners = mg.asarray(sample((200, 200))), [], []
    with mg.profile() as profile:
        for _ in range(500):
            u = mg.eval(u + 1)
            means.append(u.mean())
            corners.append(u[0, 0])
    assert profile.peak_bytes < 100 * u.nbytes
    assert (means[-1] - means[0]).item() == pytest.approx(499, rel=1e-4)
    assert (corners[-1] - corners[0]).item() == pytest.approx(499, rel=1e-4)


def test_a_running_total_does_not_keep_its_terms_alive(device):
    term = np.ones(1 << 23, "f4")
    total = mg.zeros_like(term)
    with mg.profile() as profile:
        for _ in range(40):
            total = total + mg.asarray(term)
        assert total.min().item() == 40
    assert profile.peak_bytes < 16 * term.nbytes


def test_a_running_total_does_not_keep_computed_terms_alive(device):
    term = mg.ones(1 << 24, "f4")
    total = mg.zeros_like(term)
    with mg.profile() as profile:
        for _ in range(40):
            term = mg.eval(term + 1)
            total += term
        assert total.min().item() == sum(range(2, 42))
    assert profile.peak_bytes < 16 * term.nbytes


def test_device_names():
    assert "cpu" in mg.devices()
    hardware = [name for name in mg.devices() if not named(name).software]
    assert mg.ones(1, "f4", device="auto").device == hardware[0]
    with pytest.raises(ValueError, match="unknown device 'gpu'"):
        mg.ones(1, device="gpu")
    for name in ("cpu:pi", "vulkan:pie"):
        with pytest.raises(ValueError, match="unknown device"):
            mg.ones(1, device=name)
    for name in ("cuda:99", "vulkan:99"):
        with pytest.raises(mg.DeviceError):
            mg.ones(1, device=name)


def test_moving_between_devices(device):
    on_cpu = mg.arange(5, device="cpu")[::-1] * 2
    moved = on_cpu.to_device(device)
    assert (moved + np.ones(5, int)).device == (moved + mg.ones(5, int, device="auto")).device == device
    same(moved + mg.ones(5, int, device="auto"), np.array([9, 7, 5, 3, 1]))
    moved[:2] = on_cpu[3:]
    same(moved, np.array([2, 0, 4, 2, 0]))
    if device != "cpu":
        with pytest.raises(ValueError, match="different devices"):
            moved + on_cpu


def test_settings_from_the_environment(tmp_path):
    script = "import masago as mg; a = mg.ones(1); print(a.device, a.dtype)"
    assert (
        run_script(tmp_path / "main.py", script, MASAGO_DEVICE="cpu", MASAGO_PRECISION="32") == "cpu float32"
    )


def test_what_is_only_worth_keeping_may_be_too_large_to_keep(device):
    counts = mg.arange(1 << 46)
    assert [counts[k].item() for k in (3, 4, 5)] == [3, 4, 5]


def test_a_block_for_no_device_changes_nothing(device):
    with mg.device(None):
        assert mg.ones(1, int).device == device


def test_kernels_load_into_a_fragmented_address_space(tmp_path):
    """A kernel reaches its constants by 32-bit offsets, so they must not land in a distant gap."""
    script = """
        import mmap, numpy as np, masago as mg
        x = mg.asarray(np.zeros(100, "f4"), device="cpu")
        (x + 1).numpy()
        pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(8000)]
        gulf = mmap.mmap(-1, 8 << 30, flags=mmap.MAP_PRIVATE, prot=0)
        pages += [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(2000)]
        for function in (mg.exp, mg.cos, mg.cosh, mg.exp2):
            pages.pop(100).close()
            print(function(x).numpy()[7])
    """
    assert run_script(tmp_path / "main.py", script).split() == ["1.0"] * 4


def test_graphs_that_end_alike_are_told_apart(device):
    x, y = sample(50), sample(50, seed=1)
    programs = [
        lambda a, b, settle: a * b + a,
        lambda a, b, settle: a * b + b,
        lambda a, b, settle: a * a + a,
        lambda a, b, settle: (a - b) + a,
        lambda a, b, settle: settle(a * b) + a,
        lambda a, b, settle: a * b + a * b,
        lambda a, b, settle: (c := a * b) + c,
        lambda a, b, settle: divmod(a, b)[0] + divmod(b, a)[1],
    ]
    a, b = mg.asarray(x), mg.asarray(y)
    for usual, other in itertools.permutations(programs, 2):
        for program in (usual, usual, usual, other):
            same(program(a, b, mg.eval), program(x, y, np.asarray))
