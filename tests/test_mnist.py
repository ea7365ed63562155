"""`masago mnist`: on the real digits where `MASAGO_DATA` has them, and otherwise on a few made-up ones."""

import gzip
import hashlib
import os
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from typer.testing import CliRunner

import masago as mg
from masago import downloads, nn
from masago.cli import app, digits, network
from masago.runtime.devices import named


def run(*arguments):
    return CliRunner().invoke(app, ["mnist", *map(str, arguments)])


def accuracy(result):
    assert result.exit_code == 0, result.output
    return float(re.search(r"Test accuracy: ([\d.]+)%", result.output)[1])


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(downloads, "user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture
def real():
    if not (folder := os.environ.get("MASAGO_DATA")) or not Path(folder, "mnist").is_dir():
        pytest.skip("MASAGO_DATA does not name a folder with MNIST's files in mnist/")
    return Path(folder, "mnist")


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


LABELS = np.arange(200) % 10
IMAGES = np.broadcast_to(255 * (np.arange(28)[:, None] // 2 == LABELS[:, None, None]), (200, 28, 28))


@pytest.fixture
def made_up(tmp_path):
    """A bar whose height is the label."""
    (folder := tmp_path / "data").mkdir()
    for name in digits.SHA256:
        (folder / name).write_bytes(gzip.compress(idx(IMAGES if "images" in name else LABELS)))
    return folder


def test_it_reaches_97_percent_and_classifies_with_what_it_saved(device, real):
    # A whole training takes minutes on a software renderer, which therefore only classifies.
    trained = run("--data", real, "--device", "cpu" if named(device).software else device)
    assert accuracy(trained) >= 97
    assert re.search(r"upload [\d.]+ ms, compute [\d.]+ ms, readback [\d.]+ ms", trained.output)
    assert accuracy(run("--data", real, "--device", device, "--weights", "mnist.safetensors")) == accuracy(
        trained
    )

    images, labels = digits.read_digits("t10k", real)
    for k, suffix in enumerate(["png", "jpg", "bmp", "tiff", "png", "png"]):
        light = ImageOps.expand(Image.fromarray(images[k].reshape(28, 28)).resize((200, 200)), (90, 0, 5, 40))
        picture = ImageOps.colorize(light, "beige", "navy") if k else light
        if k == 4:
            picture = Image.merge("LA", (Image.new("L", light.size), light))
        elif k == 5:
            picture = Image.fromarray(np.asarray(light, np.uint16) * 200 + 3000)
        picture.save(f"{k}.{suffix}")
    answers = run("--device", device, "--weights", "mnist.safetensors", *sorted(Path().glob("?.*"))).output
    assert re.findall(r": (\d) \(", answers) == list(map(str, labels[:6]))


def test_losses_on_a_small_gpu_match_the_cpus(vulkan, real):
    some = nn.tree_map(lambda x: x[: 40 * 64], digits.read_digits("train", real))

    def losses(device):
        with mg.device(device):
            params = network.initial(0)
            return network.epoch(params, nn.sgd_state(params), some, 1, 64, 0.05)[2].numpy()

    expected = losses("cpu")
    assert expected[-5:].mean() < expected[0] / 3
    np.testing.assert_allclose(losses("vulkan:pi"), expected, rtol=1e-5)


def test_the_sums_are_those_of_the_real_files(real):
    for name in list(digits.SHA256)[1:]:  # the training images may have been compressed anew
        assert hashlib.sha256((real / name).read_bytes()).hexdigest() == digits.SHA256[name]


def test_files_may_be_unpacked_or_renamed(made_up):
    for path, name in zip(sorted(made_up.iterdir()), ["t10k-images.idx3-ubyte", "t10k-labels-idx1-ubyte.gz"]):
        contents = gzip.decompress(path.read_bytes())
        path.unlink()
        (made_up / name).write_bytes(contents)
    assert accuracy(run("--data", made_up, "--device", "cpu", "--output", "w")) == 100
    assert nn.load("w")["hidden"]["weight"].shape == (784, 128)


@pytest.mark.parametrize(
    ("kind", "contents", "message"),
    [
        ("labels", b"", "it is empty"),
        ("labels", b"<html>", "not an IDX file of labels"),
        ("labels", idx(IMAGES), "not an IDX file of labels"),
        ("labels", idx(LABELS)[:6], "header of .* is truncated"),
        ("labels", idx(LABELS)[:-1], "take 200 bytes, but it has 199"),
        ("labels", idx(LABELS) + b"\n", "more data"),
        ("labels", gzip.compress(idx(LABELS))[:-5], "truncated or damaged gzip"),
        ("labels", idx(LABELS[1:]), "has 199 labels"),
        ("labels", idx(LABELS + 1), "label 10"),
        ("images", idx(IMAGES[:, 1:]), "28 by 28"),
        ("images", gzip.compress(b"\0\0\x08\x03" + b"\xff" * 12), "is truncated"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(made_up, kind, contents, message):
    (path := next(made_up.glob(f"t10k-{kind}*"))).write_bytes(contents)
    result = run("--data", made_up, "--device", "cpu")
    assert result.exit_code == 1 and re.search(message, result.output) and path.name in result.output


def test_bad_arguments_get_a_message(made_up):
    nn.save("other", {"hidden": np.zeros(3, "f4")})
    nn.save("untrained", network.initial(0))
    Image.new("L", (9, 9)).save("blank.png")
    for arguments, message in [
        (["--data", "."], "has neither t10k-images"),
        (["--output", "nowhere/w"], "cannot save"),
        (["--batch", 201], "more than the 200"),
        (["--rate", 1e30], "try a lower --rate"),
        (["--device", "abacus"], "abacus"),
        (["blank.png"], "--weights"),
        (["--weights", "absent"], "No such file"),
        (["--weights", "other"], "does not hold the weights"),
        (["--weights", "untrained", "blank.png"], "is blank"),
        (["--weights", "untrained", "other"], "cannot read other as a picture"),
    ]:
        result = run("--data", made_up, "--device", "cpu", *arguments)
        assert result.exit_code == 1 and message in result.output
    assert not Path("mnist.safetensors").exists()


def test_downloads_are_verified_and_kept(made_up, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=made_up)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = "--device", "cpu", "--mirror", f"http://127.0.0.1:{server.server_port}"
        try:
            forged = run(*options)
            assert forged.exit_code == 1 and "does not match the known hash" in forged.output
            assert not list(Path("cache").rglob("*.gz"))
            assert re.search(r"(?s)404.*--data", run(*options[:-1], options[-1] + "/absent").output)
            for path in made_up.iterdir():
                monkeypatch.setitem(digits.SHA256, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
            assert accuracy(run(*options)) == 100
            for path in made_up.iterdir():
                path.unlink()
            assert accuracy(run(*options)) == 100
        finally:
            server.shutdown()
