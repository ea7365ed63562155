"""Each example computes what NumPy does, and saves it."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from compare import same
from example_scripts import EXAMPLES, example
from PIL import Image, ImageSequence

import masago as mg


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frames(path, mode="L"):
    with Image.open(path) as picture:
        return [np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(picture)]


def around(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1)


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_a_script_saves_a_picture(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script)])
    with mg.device("cpu"):
        runpy.run_path(str(script), run_name="__main__")
    (saved,) = Path().glob(f"{script.stem}.*")
    assert saved.name in capsys.readouterr().out
    assert frames(saved)[-1].std() > 20


def test_heat(device):
    heat = example("heat")
    plate, steps = heat.main(size=24, tolerance=1e-3)
    sources = heat.heat_sources(24)
    expected, change, count = sources, 1, 0
    while change > 1e-3:
        new = expected.copy()
        new[1:-1, 1:-1] = 0.25 * around(expected)[1:-1, 1:-1]
        new = np.maximum(new, sources)
        expected, change, count = new, abs(new - expected).max(), count + 1
    same(plate, expected)
    assert steps == count
    red = frames("heat.png", "RGB")[0][..., 0]
    np.testing.assert_array_equal(red, (np.clip(3 * expected, 0, 1) * 255).astype("u1"))


def test_fit_heat(device):
    assert example("fit_heat").main(size=16, steps=20) == pytest.approx(0.2, abs=1e-4)


def test_life(device):
    board = example("life").main(size=20, frames=3, steps_a_frame=2)
    boards = [np.random.default_rng(0).random((20, 20)) < 0.3]
    for _ in range(6):
        block = sum(np.roll(boards[-1].astype(int), (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
        boards.append((block == 3) | (boards[-1] & (block == 4)))
    same(board, boards[-1])
    np.testing.assert_array_equal([frame[::2, ::2] > 0 for frame in frames("life.gif")], boards[:-1:2])


def test_reaction_diffusion(device):
    model = example("reaction_diffusion")
    found = model.main(size=48, frames=3, steps_a_frame=5)
    (u, v), pictures = model.seeds(48), []
    assert v.any()
    for _ in range(15):
        reaction = u * v * v
        u, v = (
            u + 0.2 * (around(u) - 4 * u) - reaction + model.FEED * (1 - u),
            v + 0.1 * (around(v) - 4 * v) + reaction - (model.FEED + model.KILL) * v + model.TRACE,
        )
        pictures.append(np.clip(v * 600, 0, 255).astype("u1"))
    same(found[0], u)
    same(found[1], v)
    np.testing.assert_array_equal(frames("reaction_diffusion.gif"), pictures[4::5])


def test_himeno(device):
    p, residual = example("himeno").main(shape=(12, 9, 10), sweeps=7)
    expected = start = np.broadcast_to(np.linspace(0, 1, 12)[:, None, None] ** 2, (12, 9, 10))
    for _ in range(7):
        mean = sum(np.roll(expected, shift, axis) for shift in (-1, 1) for axis in range(3)) / 6
        change = np.pad((mean - expected)[1:-1, 1:-1, 1:-1], 1)
        expected = expected + 0.8 * change
    same(p, expected.astype("f4"), atol=1e-6)
    assert residual == pytest.approx((change**2).sum(), rel=1e-3)
    rise = (expected - start)[:, 4].T
    np.testing.assert_allclose(frames("himeno.png")[0][2::4, 2::4], 255 * rise / rise.max(), atol=1.5)


def test_filters_on_a_picture_of_the_users(device):
    def blur(image):
        p = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
        across = (p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]) * 0.25
        return (across[:-2] + 2 * across[1:-1] + across[2:]) * 0.25

    pixels = np.random.default_rng(0).integers(0, 256, (30, 41, 3), "u1")
    Image.fromarray(pixels).save("mine.png")
    example("filters").main("mine.png")
    image = pixels.astype("f4") / 255
    y, x, _ = np.indices((30, 41, 1))
    soft, sharp = blur(blur(blur(image))), image + 1.5 * (image - blur(image))
    expected = np.where((y - 15) ** 2 + (x - 20) ** 2 < 144, sharp, soft * (1 - 0.3) + (1 - soft) * 0.3)
    np.testing.assert_array_equal(frames("filters.png", "RGB")[0], (expected.clip(0, 1) * 255).round())
