"""`masago faces`, from files to files, and from a paced stream into a real window."""

import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageGrab
from typer.testing import CliRunner

import masago as mg
from masago.cli import app
from masago.vision import Camera, Display

DATA = Path(os.environ.get("MASAGO_DATA", "missing")).absolute()
MODEL, PHOTO = DATA / "models/version-slim-320.onnx", DATA / "photos/astronaut.png"
CORNERS = (179, 62, 270, 174)
STAGES = r"capture [\d.]+ ms, detect [\d.]+ ms, draw [\d.]+ ms, show [\d.]+ ms"
COMMAND = [sys.executable, "-m", "masago.cli", "faces", "--model", str(MODEL), "--device", "cpu"]

shared_detector = cache(mg.vision.FaceDetector)  # tracing the network takes seconds
pytestmark = pytest.mark.skipif(not MODEL.exists(), reason="MASAGO_DATA has no UltraFace model")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mg.vision, "FaceDetector", shared_detector)


@pytest.fixture
def photo():
    with Image.open(PHOTO) as picture:
        return picture.convert("RGB")


def run(*arguments, device="cpu"):
    words = ["faces", "--model", MODEL, "--device", device, "--no-window", *arguments]
    return CliRunner().invoke(app, [str(word) for word in words])


def found(*arguments, **options):
    result = run("--json", *arguments, **options)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def corners(line):
    face = line["faces"][0]
    return face["x"], face["y"], face["x"] + face["w"], face["y"] + face["h"]


def outline(picture):
    """The corners of what is drawn in green."""
    return Image.fromarray((np.asarray(picture)[..., :3] == (0, 255, 0)).all(-1)).getbbox()


def record(name, pictures):
    with Display(name) as display:
        for picture in pictures:
            display.show(picture)


def test_a_photo(device):
    (line,) = found(PHOTO, "--output", "out.png", device=device)
    assert (line["count"], line["device"]) == (1, device) and line["faces"][0]["score"] > 0.99
    assert corners(line) == pytest.approx(CORNERS, abs=2)
    assert outline(Camera("out.png").read()) == corners(line)


def test_untidy_photos_give_the_same_faces(photo):
    exif, grey = Image.Exif(), photo.convert("L")
    exif[0x112] = 6
    photo.rotate(90).save("turned.png", exif=exif)
    photo.convert("RGBA").save("alpha.png")
    assert found("turned.png") == found("alpha.png") == found(PHOTO)
    grey.convert("RGB").save("clean.png")
    grey.convert("P").save("palette.png")
    Image.fromarray(np.asarray(grey).astype("u2") * 257).save("deep.png")
    assert found("palette.png") == found("deep.png") == found("clean.png")


@pytest.mark.parametrize("options", [[], ["--motion"], ["--motion", "--crowd"]], ids=" ".join)
def test_a_video(photo, options):
    record("in.mkv", [np.roll(photo, shift, axis=1) for shift in (0, 0, 40, 40, 0)])
    lines = found("in.mkv", "--output", "out.mp4", "--frames", 4, *options)
    assert [corners(line)[0] for line in lines] == pytest.approx([179, 179, 219, 219], abs=6)
    assert [when for when, _ in Camera("out.mp4")] == pytest.approx([x["time"] for x in lines], abs=1e-3)


def test_a_video_is_not_taken_for_raw_frames(photo):
    record("clip.mp4", [photo])
    result = run("clip.mp4", "--size", "8x8")
    assert result.exit_code == 1 and "clip.mp4 is a video, with its own size" in result.stderr


def test_output_before_the_damage_stays_playable(photo):
    record("in.mkv", [np.rot90(photo, step) for step in range(15)])
    os.truncate("in.mkv", os.path.getsize("in.mkv") // 3)
    result = run("in.mkv", "--output", "out.mp4")
    assert result.exit_code == 1 and re.fullmatch(r"masago: cannot read in.mkv: .*\n", result.stderr)
    assert re.search(f"cpu: {STAGES}", result.stdout)
    assert result.stdout.startswith(f"{len(list(Camera('out.mp4')))} frames")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mp4"], "No such file"),
        (["damaged.onnx"], "damaged"),
        ([PHOTO, "--model", "damaged.onnx"], "damaged.onnx"),
        ([PHOTO, "--model", "missing.onnx"], "missing.onnx"),
        ([PHOTO, "--device", "abacus"], "abacus"),
        ([PHOTO, "--size", "640"], "such as 640x480"),
        ([PHOTO, "--output", "out.txt"], "end its name"),
        (["damaged.onnx", "--output", "damaged.onnx"], "is the source"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    Path("damaged.onnx").write_bytes(MODEL.read_bytes()[:99999])
    result = run(*arguments)
    assert result.exit_code == 1 and re.fullmatch(f"masago: .*{message}.*\n", result.output)


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def yuyv(picture):
    full = np.asarray(picture.convert("YCbCr"), float)
    luma, chroma = 16 + full[..., 0] * 219 / 255, 128 + (full[:, ::2, 1:] - 128) * 224 / 255
    return np.dstack([luma, chroma.reshape(luma.shape)]).round().astype("u1").tobytes()


class LiveRun:
    """The command, fed 30 frames a second as by a camera. `frame` is what the camera sees."""

    def __init__(self, stack, picture, *options, **environment):
        raw = ["-", "--size", "512x512", "--format", "yuyv", "--live", "--json", "--output", "out.mp4"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        screenless = {k: v for k, v in os.environ.items() if not re.search("DISPLAY|^SDL_|^XDG_RUN", k)}
        command = [*COMMAND, *raw, *options]
        self.process = stack.enter_context(started(command, env=screenless | environment, bufsize=0, **pipes))
        self.frame, self._lines = yuyv(picture), queue.Queue()
        threading.Thread(target=self._feed, daemon=True).start()
        threading.Thread(target=self._read, daemon=True).start()

    def _feed(self):
        with suppress(BrokenPipeError, ValueError):
            while True:
                self.process.stdin.write(self.frame)
                time.sleep(1 / 30)

    def _read(self):
        with suppress(ValueError):
            for line in self.process.stdout:
                self._lines.put(json.loads(line))
        self._lines.put(None)

    def until(self, condition):
        deadline = time.monotonic() + 120
        while line := self._lines.get(timeout=max(deadline - time.monotonic(), 0)):
            if condition(line):
                return line
        pytest.fail(self.process.stderr.read().decode())

    def ended(self):
        return self.process.wait(60), self.process.stderr.read().decode()


def test_with_no_screen_until_ctrl_c(photo):
    with ExitStack() as stack:
        live = LiveRun(stack, photo, SDL_VIDEODRIVER="x11")
        live.until(lambda line: line["frame"] == 3)
        live.process.send_signal(signal.SIGINT)
        _, report = live.ended()
    assert "there is no screen" in report and re.search(f"cpu: {STAGES}", report)
    assert "Traceback" not in report and len(list(Camera("out.mp4"))) >= 4


@pytest.fixture
def screen():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("a real window needs Xvfb and xdotool: apt install xvfb xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "800x600x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


def test_a_paced_stream_into_a_real_window(screen, photo):
    def xdotool(*words):
        environment = os.environ | {"DISPLAY": screen}
        return subprocess.check_output(["xdotool", *words], env=environment, text=True, timeout=60)

    def shown():
        place = {
            k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", xdotool("getwindowgeometry", "--shell", window))
        }
        x, y = place["X"], place["Y"]
        return ImageGrab.grab((x, y, x + place["WIDTH"], y + place["HEIGHT"]), xdisplay=screen)

    gpus = [name for name in mg.devices() if name != "cpu"]
    with ExitStack() as stack:
        live = LiveRun(stack, photo, DISPLAY=screen)
        line = live.until(lambda line: line["frame"] == 25)
        window = xdotool("search", "--sync", "--onlyvisible", "--pid", str(live.process.pid)).split()[0]
        assert xdotool("getwindowname", window).startswith("masago faces")
        picture = shown()
        picture.save("screenshot.png")
        assert outline(picture) == corners(line) == pytest.approx(CORNERS, abs=3)
        difference = abs(np.asarray(picture, float) - np.asarray(photo))
        assert difference[180:].mean() < 3 < difference[:16, :100].mean()  # the photo, under a label

        live.frame = yuyv(Image.fromarray(np.roll(photo, 100, axis=1)))
        live.until(lambda line: line["count"] and corners(line)[0] > 250)
        line = live.until(lambda line: True)
        assert outline(shown()) == corners(line)

        xdotool("windowfocus", "--sync", window, "key", "d")
        if gpus:
            assert corners(live.until(lambda x: x["device"] == gpus[0])) == pytest.approx(
                corners(line), abs=1
            )
            xdotool("key", "d")
            live.until(lambda line: line["device"] == "cpu")
        xdotool("key", "q")
        status, report = live.ended()
    assert status == 0 and re.search(f"cpu: {STAGES}", report)
    assert f"{gpus[0]}, while compiling" in report if gpus else "no GPU" in report
    assert report.count(f"{len(list(Camera('out.mp4')))} frames, with up to 1 face") == 1
