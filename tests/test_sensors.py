"""Sources at different rates, and the examples that use them."""

import queue
import time
import wave
from pathlib import Path

import numpy as np
import pytest
from compare import same
from example_scripts import example
from PIL import Image

from masago.vision import Camera, Display, Live, Microphone, SourceError, pair


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_sound(name, samples, rate=8000):
    with wave.open(name, "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


def test_each_sample_gets_the_nearest_of_the_others():
    random = np.random.default_rng(0)
    lead, fast, slow = (np.sort(random.random(count)) * 10 for count in (50, 400, 7))
    paired = list(pair(*(zip(times, range(len(times))) for times in (lead, fast, slow)), [], tolerance=0.4))
    for number, (when, row) in enumerate(zip(lead, paired, strict=True)):
        near = [abs(x - when).argmin() if abs(x - when).min() <= 0.4 else None for x in (fast, slow)]
        assert row == (when, number, *near, None)
    assert {row[3] is None for row in paired} == {True, False}


def test_a_buffer_that_is_filled_again_is_paired_as_it_was():
    def sensor():
        buffer = np.zeros(2)
        for buffer[:] in range(3):
            yield buffer[0], buffer

    assert [x[0] for _, _, x in pair([(0.1, 0), (0.9, 0), (1.2, 0)], sensor())] == [0, 1, 1]


def test_a_live_source_is_never_waited_for():
    sent = queue.Queue()
    sent.put((0, [1, 2]))
    with Live(iter(sent.get, None), device="cpu") as slow:
        paired = pair([(0.1, "a"), (0.2, "b"), (0.3, "c")], slow)
        assert next(paired)[2].tolist() == next(paired)[2].tolist() == [1, 2]
        sent.put((0.25, [3]))
        while not slow.ready():
            time.sleep(0.001)
        assert next(paired)[2].tolist() == [3]
        sent.put(None)


def test_bad_sources():
    with pytest.raises(ValueError, match="times of source 2 must not go back"):
        list(pair([(5, 0)], [(1, 0), (0, 0)]))
    with pytest.raises(TypeError, match=r"source 1 must give \(time, array\)"):
        list(pair([np.zeros(2)]))
    with pytest.raises(ValueError, match="tolerance"):
        pair([], tolerance=-1)
    with Display("silent.mp4") as display:
        display.show(np.zeros((16, 16), "u1"))
    with pytest.raises(SourceError, match="has no audio"):
        Microphone("silent.mp4")
    with pytest.raises(SourceError, match="No such file"):
        Microphone("missing.wav")


def test_sound_comes_in_mono_blocks():
    stereo = np.random.default_rng(0).integers(-32768, 32768, (2000, 2))
    save_sound("noise.wav", stereo)
    microphone = Microphone("noise.wav", seconds=0.1, device="cpu")
    times, blocks = zip(*microphone)
    assert microphone.sample_rate == 8000 and times == pytest.approx([0.05, 0.15, 0.225])
    np.testing.assert_array_equal(np.concatenate([x.numpy() for x in blocks]), stereo.mean(1) / 32768)


def test_heat_is_aligned_by_its_landmarks(device):
    thermal = example("thermal")
    v, u = np.indices((6, 8))
    matrix = thermal.fitted([(2, 1, 0, 0), (16, 1, 7, 0), (2, 11, 0, 5)])
    warmth = thermal.aligned(Camera([(30000 + 100 * u + v).astype("u2")], grey=True).read(), matrix, (14, 20))
    y, x = np.indices((11, 15)) / 2
    same(warmth[1:12, 2:17], ((100 * x + y) / 705).astype("f4"), atol=1e-5)
    assert not warmth[13].any() and not warmth[:, 18:].any()


def test_a_hot_spot_glows_at_its_place(device):
    Image.new("RGB", (40, 30), (0, 0, 170)).save("colour.png")
    heat = np.full((6, 8), 29000, "u2")
    heat[1, 5] += 50
    Image.fromarray(heat).save("heat.png")
    example("thermal").main("colour.png", "heat.png")
    picture = Camera("thermal.gif").read().numpy()
    assert picture[7, 27].min() > 180 and picture[15:, :, :2].max() < 40


def test_sound_and_scans_are_drawn_beside_the_video(device):
    with Display("video.mkv", fps=2) as display:
        for _ in range(2):
            display.show(np.full((120, 32), 255, "u1"))
    save_sound("sound.wav", np.repeat([32767, 1036], 3000)[:, None])  # 0 dB, then -30
    Path("scans.txt").write_text("0.0 90 2.5\n\n0.45 0 2.5 270 1.25 10 inf\n")
    example("sensors").main("video.mkv", "sound.wav", "scans.txt")
    first, second = (frame.numpy()[:, 32:] for _, frame in Camera("sensors.gif"))
    assert [(x[-1, :, 0] > 200).sum() for x in (first, second)] == [160, 80]
    dots = [np.argwhere(x[:80, :, 2] > 200)[3::4].tolist() for x in (first, second)]
    assert dots == [[[60, 120]], [[20, 80], [60, 60]]]
