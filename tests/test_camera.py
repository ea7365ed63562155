"""`Camera` and `Display` on files, pipes and stand-ins for devices."""

import errno
import gc
import io
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from unittest.mock import MagicMock

import av
import numpy as np
import pytest
from compare import same
from PIL import Image

import masago as mg
from masago.vision import Camera, Display, NoScreenError, SourceError, camera, yuyv_to_rgb

Y, X = np.indices((48, 64))
RGB = np.dstack([X * 4, Y * 5, 255 - X * 2 - Y * 2]).astype("u1")
GREY = RGB[..., 2]
CLIP = [np.roll(RGB, 2 * step, axis=1) for step in range(30)]
VIDEOS = ["mp4", "mov", "mkv", "webm", "avi", "gif"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mg.device("cpu"):
        yield


def frames(source, **options):
    return [frame.numpy() for _, frame in Camera(source, **options)]


def alike(found, expected, error=4):
    assert np.shape(found) == np.shape(expected)
    assert abs(np.asarray(found, float) - expected).mean() < error


def record(name, pictures=CLIP):
    with Display(name, fps=25) as display:
        for picture in pictures:
            assert display.show(picture)


def encode(name, codec, layout, pictures, format=None, rotation=0):
    with av.open(name, "w", format=format) as container:
        stream = container.add_stream(codec, 25)
        encoder = stream.codec_context
        (encoder.height, encoder.width), encoder.pix_fmt = pictures[0].shape[:2], layout
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(picture, "rgb24" if picture.ndim == 3 else "gray16le")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK", "L", "LA", "P", "1", "I;16", "I;16B", "I", "F"])
def test_photos_of_each_mode(mode):
    picture = Image.fromarray(RGB[:47, :63])
    if mode[0] in "IF":
        expected = picture.convert("L")
        levels = np.asarray(expected).astype({"I;16": "<u2", "I;16B": ">u2", "I": "i4", "F": "f4"}[mode])
        picture = Image.fromarray(levels / 255 if mode == "F" else (levels * 257).astype(levels.dtype))
    else:
        expected = picture = picture.convert(mode)
    picture.save("photo.tif")
    np.testing.assert_array_equal(frames("photo.tif"), [np.asarray(expected.convert("RGB"))])


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_photo_is_turned_upright_whatever_its_name(orientation, turns):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(np.rot90(RGB, turns)).save("photo", "PNG", exif=exif)
    same(Camera("photo").read(), RGB)


def test_erased_parts_are_white():
    Image.fromarray(np.dstack([RGB, (X > 9).astype("u1") * 200])).save("cut.png")
    same(Camera("cut.png").read(), np.where(X[..., None] > 9, RGB, 255))


def test_a_phones_video_is_turned_upright():
    encode("phone.mp4", "libx264", "yuv420p", [np.rot90(RGB).copy()] * 2, rotation=-90)
    alike(frames("phone.mp4"), [RGB] * 2)


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [("a.mjpeg", "mjpeg", "yuvj422p"), ("a.nut", "rawvideo", "yuyv422"), ("a.mpg", "mpeg2video", "yuv420p")],
)
@pytest.mark.parametrize("width", [64, 63])
def test_videos_of_each_kind(name, codec, layout, width):
    clip = [picture[:47, :width].copy() for picture in CLIP[:3]]
    encode(name, codec, layout, clip)
    alike(frames(name), clip)
    with open(name, "rb") as stream:
        alike(frames(stream), clip)


def test_a_thermal_stream_keeps_its_16_bits():
    heat = (X * 300 + Y + 7000).astype("u2")
    encode("heat.mkv", "ffv1", "gray16le", [heat])
    Image.fromarray(heat).save("heat.png")
    for source in ("heat.mkv", "heat.png", [heat]):
        same(Camera(source, grey=True).read(), heat)
    same(Camera(io.BytesIO(heat.tobytes()), size=(64, 48), format="grey16", grey=True).read(), heat)


def test_yuyv_is_converted_on_the_device(device):
    yuyv = np.random.default_rng(0).integers(0, 256, (2, 5, 8, 2), "u1")
    yuyv.tofile("clip.yuyv")
    (_, first), (later, second) = Camera("clip.yuyv", size=(7, 5), fps=10, device=device)
    assert later == 0.1 and len(mg.explain(first).kernels) == 1
    same(second, yuyv_to_rgb(yuyv[1]).numpy()[:, :7])


def test_raw_frames_and_arrays():
    def refilled():
        buffer = np.empty_like(RGB)
        for buffer[...] in CLIP:
            yield buffer

    np.array(CLIP).tofile("clip.rgb")
    for found in (frames("clip.rgb", size=(64, 48)), frames(np.array(CLIP)), frames(refilled())):
        np.testing.assert_array_equal(found, CLIP)
    np.testing.assert_array_equal(frames(GREY), [np.dstack([GREY] * 3)])
    assert [when for when, _ in Camera([(4.0, RGB), (4.5, RGB)])] == [4, 4.5]


def test_a_live_source_gives_its_newest_frame():
    sent = queue.Queue()
    sent.put((0, CLIP[0]))
    with Camera(iter(sent.get, None), live=True) as source:
        for number in range(1, 6):
            sent.put((number, CLIP[number]))
        until(lambda: source.dropped == 5)
        same(source.read(), CLIP[5])
        sent.put(None)
        assert source.read() is None


def test_a_live_file_plays_at_its_own_pace():
    record("clip.mp4", CLIP[:6])
    start = time.monotonic()
    for when, _ in Camera("clip.mp4", live=True):
        assert time.monotonic() - start >= when
    assert when == pytest.approx(0.2)


def test_capture_runs_ahead_by_a_few_frames_and_ends_with_its_camera():
    taken, threads = [], set(threading.enumerate())
    source = Camera(taken.append(1) or picture for picture in CLIP)
    (thread,) = set(threading.enumerate()) - threads
    until(lambda: len(taken) == 3)
    del source
    gc.collect()
    until(lambda: not thread.is_alive())
    assert len(taken) == 3


@pytest.fixture
def webcam(monkeypatch):
    """Gives FFmpeg a file in place of the device, and lists what was asked of it."""
    real_open, asked = av.open, []

    def opened(name, mode="r", **arguments):
        if mode == "w":
            return real_open(name, mode, **arguments)
        asked.append((name, arguments))
        return real_open("webcam.nut")

    monkeypatch.setattr(av, "open", opened)
    return asked


@pytest.mark.parametrize(
    ("format", "codec", "layout"), [(None, "rawvideo", "yuyv422"), ("mjpeg", "mjpeg", "yuvj422p")]
)
def test_a_webcam_that_is_then_unplugged(webcam, format, codec, layout):
    encode("webcam.nut", codec, layout, [RGB])
    source = Camera(2, format=format, fps=15)
    options = {"input_format": format or "yuyv422", "video_size": "640x480", "framerate": "15"}
    assert source.live and webcam == [("/dev/video2", {"format": "v4l2", "options": options})]
    alike(source.read(), RGB)
    with pytest.raises(SourceError, match=r"/dev/video2: .*unplugged"):
        source.read()


def test_a_garbled_frame_of_a_webcam_is_skipped(webcam):
    encode("webcam.nut", "mjpeg", "yuvj422p", [RGB, CLIP[9], CLIP[20]])
    with open("webcam.nut", "r+b") as file:
        data = file.read()
        start = data.index(b"\xff\xd8\xff", data.index(b"\xff\xd9"))
        file.seek(start)
        file.write(bytes(data.index(b"\xff\xd9", start) - start))
    found = []
    with pytest.raises(SourceError, match="unplugged"):
        for _, frame in Camera(0):
            found.append(frame)
    alike(found[-1], CLIP[20])


@pytest.mark.parametrize(
    ("code", "cause"),
    [(errno.ENOENT, "not plugged in"), (errno.EBUSY, "another program"), (errno.EACCES, "permission")],
)
def test_a_webcam_that_cannot_be_opened(monkeypatch, code, cause):
    monkeypatch.setattr(av, "open", MagicMock(side_effect=av.FFmpegError(code, os.strerror(code))))
    with pytest.raises(SourceError, match=f"^cannot read /dev/video0: .*{cause}"):
        Camera()


def test_a_ribbon_camera(monkeypatch):
    library, release = MagicMock(), threading.Event()
    sensor = library.Picamera2.return_value.__enter__.return_value
    pictures = iter([RGB])
    sensor.capture_array = lambda: next(pictures, None) if pictures.__length_hint__() else release.wait()
    library.Picamera2.global_camera_info.return_value = [{}]
    monkeypatch.setitem(sys.modules, "picamera2", library)
    monkeypatch.setattr(camera, "_SILENT_SECONDS", 60)
    source = Camera("picamera", size=(64, 48))
    same(source.read(), RGB)
    assert sensor.create_video_configuration.call_args.kwargs["main"] == {
        "size": (64, 48),
        "format": "BGR888",
    }
    monkeypatch.setattr(camera, "_SILENT_SECONDS", 0.01)
    with pytest.raises(SourceError, match="picamera has sent nothing"):
        Camera("picamera")
    release.set()
    monkeypatch.setattr(camera, "_SILENT_SECONDS", 60)
    with pytest.raises(SourceError, match="no ribbon camera 1"):
        Camera("picamera:1")
    library.Picamera2.side_effect = RuntimeError("Camera __init__ sequence did not complete.")
    with pytest.raises(SourceError, match="may be in use"):
        Camera("picamera")


@pytest.mark.parametrize(
    ("module", "call", "remedy"),
    [
        ("av", lambda: Display("a.mp4"), r"\.\[vision\]"),
        ("av", Camera, r"\.\[vision\]"),
        ("pygame", Display, r"\.\[vision\]"),
        ("picamera2", lambda: Camera("picamera"), "apt install python3-picamera2"),
    ],
)
def test_a_missing_library_is_named_and_photos_need_none(monkeypatch, module, call, remedy):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=remedy):
        call()
    record("a.png", [RGB])
    same(Camera("a.png").read(), RGB)


@pytest.mark.parametrize("suffix", VIDEOS)
def test_a_video_plays_back(suffix):
    record(f"a:b.{suffix}", [picture[:47, :63] for picture in CLIP])
    times, found = zip(*Camera(f"a:b.{suffix}"))
    alike(
        [frame[:47, :63].numpy() for frame in found],
        np.array(CLIP)[:, :47, :63],
        20 if suffix == "gif" else 4,
    )
    np.testing.assert_allclose(times, np.arange(30) / 25, atol=1e-3)


def test_a_video_keeps_times_and_its_first_size():
    with Display("a.mkv") as display:
        for when, picture in [(7, RGB), (7.5, RGB[::2, ::2]), (7.6, GREY)]:
            display.show(picture, when)
    assert not display and not display.show(RGB) and display.wait() == []
    times, found = zip(*Camera("a.mkv"))
    assert times == pytest.approx([0, 0.5, 0.6])
    alike(found[1], RGB, 6)


def test_videos_play_after_the_program_is_killed():
    script = f"""
import os, numpy as np, masago as mg
displays = [mg.vision.Display("a." + suffix) for suffix in {VIDEOS}]
for level in range(20):
    for display in displays:
        display.show(np.full((48, 64), level * 10, "u1"))
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    for suffix in VIDEOS:
        assert len(frames(f"a.{suffix}")) >= 18, suffix


def test_numbered_pictures():
    record("50%-%03d.png", CLIP[:2])
    record("last.bmp", CLIP[:2])
    assert sorted(os.listdir()) == ["50%-000.png", "50%-001.png", "last.bmp"]
    np.testing.assert_array_equal(frames("50%-001.png") + frames("last.bmp"), [CLIP[1]] * 2)


@pytest.mark.parametrize("suffix", [*VIDEOS, "png", "jpg"])
def test_a_file_that_is_cut_short(suffix):
    record(f"a.{suffix}", np.random.default_rng(0).integers(0, 256, (30, 48, 64, 3), "u1"))
    os.truncate(f"a.{suffix}", os.path.getsize(f"a.{suffix}") * 6 // 11)
    with pytest.raises(SourceError, match=rf"^cannot read a\.{suffix}[^\n]*$"):
        frames(f"a.{suffix}")


def test_frames_before_the_damage_are_given():
    record("a.mp4", np.random.default_rng(0).integers(0, 256, (30, 48, 64, 3), "u1"))
    with open("a.mp4", "r+b") as file:
        file.seek(os.path.getsize("a.mp4") // 2)
        file.write(bytes(6000))
    source = Camera("a.mp4")
    assert all(source.read() is not None for _ in range(10))
    with pytest.raises(SourceError, match="damaged"):
        list(source)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Camera("missing.mp4"), SourceError, "missing.mp4: No such file"),
        (lambda: Camera("."), SourceError, "Is a directory"),
        (lambda: Camera(io.BytesIO(b"words " * 99)), SourceError, "not in a known format"),
        (lambda: Camera([]), SourceError, "no frames"),
        (lambda: frames(io.BytesIO(bytes(13)), size=(2, 2)), SourceError, "within frame 1: .* 2x2 rgb"),
        (lambda: Camera("a.yuyv"), ValueError, "need a size"),
        (lambda: Camera("a.rgb", size=(0, 4)), ValueError, "size is"),
        (lambda: Camera("a.rgb", format="bgr"), ValueError, "the format is"),
        (lambda: Camera([RGB / 255]), ValueError, "not float64"),
        (lambda: Display("a.txt"), ValueError, "end its name in"),
        (lambda: Display("missing/a.mp4"), OSError, "a folder that exists"),
        (lambda: Display("a.png").show(RGB / 255), ValueError, "not float64"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_no_screen(monkeypatch):
    pygame = MagicMock(error=RuntimeError)
    pygame.display.get_driver.return_value = "offscreen"
    monkeypatch.setitem(sys.modules, "pygame", pygame)
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    with pytest.raises(NoScreenError, match="no screen"):
        Display()
