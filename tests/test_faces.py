"""The face detector, its resizing and suppression, motion gating, and skin."""

import hashlib
import os
import threading
from functools import cache, partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from PIL import Image

import masago as mg
from masago import downloads
from masago.vision import FaceDetector, MotionGate, SkinDetector, faces, resize, suppression

LISTED = {"astronaut": (0.99999, 179, 62, 270, 174), "camera": (0.9993, 200, 108, 262, 194)}


def data(name):
    path = Path(os.environ.get("MASAGO_DATA", ""), name)
    if not path.is_file():
        pytest.skip(f"MASAGO_DATA has no {name}")
    return path


def photo(name, size=(512, 512)):
    return np.array(Image.open(data(f"photos/{name}.png")).convert("RGB").resize(size, Image.BILINEAR))


@cache
def detector(device, model="slim"):
    return FaceDetector(data(f"models/version-{model}-320.onnx"), device=device)


def corners(face):
    return np.array([face.x, face.y, face.x + face.w, face.y + face.h])


def greedy(rows, threshold):
    kept = []
    for row in sorted(rows[rows[:, 4] > threshold], key=lambda row: -row[4]):
        others = np.reshape(kept, (-1, 5))
        shared = (np.minimum(row[2:4], others[:, 2:4]) - np.maximum(row[:2], others[:, :2])).clip(0).prod(1)
        areas = (row[2:4] - row[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1)
        if not (shared > 0.3 * (areas - shared)).any():
            kept.append(row)
    return [row.tolist() for row in kept]


@pytest.mark.parametrize(
    ("shape", "height", "width"),
    [
        ((48, 64, 3), 24, 32),
        ((37, 53, 3), 24, 32),
        ((20, 45), 47, 15),
        ((130, 9, 3), 7, 30),
        ((1, 1), 3, 1),
        ((33, 20, 3), 3, 4),
        ((6, 3), 6, 1),
        ((24, 26, 3), 2, 2),
    ],
)
def test_resize_is_pillows(device, shape, height, width):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = np.asarray(Image.fromarray(image).resize((width, height), Image.BILINEAR))
    resized = resize(image, height, width).numpy()
    assert (resized.shape, resized.dtype) == (expected.shape, np.uint8)
    assert abs(resized - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("shape", [(4, 4), (10, 2), (4, 6), (22, 22), (24, 24)])
def test_white_stays_white_at_whole_ratios(shape):
    with mg.device("cpu"):
        assert resize(np.full((*shape, 3), 255, np.uint8), 2, 2).tolist() == [[[255] * 3] * 2] * 2


def test_resize_keeps_floats_under_jit_and_debug(device):
    image = np.random.default_rng(0).random((9, 14), np.float32)
    expected = np.asarray(Image.fromarray(image).resize((5, 12), Image.BILINEAR))
    np.testing.assert_allclose(mg.jit(lambda x: resize(x, 12, 5) * 2)(image), expected * 2, atol=1e-5)
    with mg.debug():
        np.testing.assert_allclose(resize(image, 12, 5), expected, atol=1e-5)


def test_resize_refuses():
    with pytest.raises(ValueError, match="rows, columns"):
        resize(np.zeros(4, np.uint8), 2, 2)
    with pytest.raises(ValueError, match="0 rows"):
        resize(np.zeros((4, 4), np.uint8), 0, 2)
    with pytest.raises(TypeError, match="astype"):
        resize(np.zeros((4, 4), np.int64), 2, 2)


def test_suppression_is_greedy_for_any_number(device):
    rng, among_few = np.random.default_rng(0), mg.jit(suppression.among_few)
    origins = rng.integers(0, 200, (700, 2))
    scores = rng.integers(1, 101, (700, 1)) / 100  # with ties
    scattered = np.hstack([origins, origins + rng.integers(30, 70, (700, 2)), scores]).astype(np.float32)
    # Each overlaps only its neighbours, and the best is last, so every sweep settles one.
    chain = np.array([(k, 0, k + 3, 1, k / 700) for k in range(700)], np.float32)
    for rows, thresholds in ((scattered, (1, 0.985, 0.705, 0.505)), (chain, (0.99, 0.9, 0.7))):
        found = suppression.Found(mg.asarray(rows[:, :4]), mg.asarray(rows[:, 4]))
        for threshold in thresholds:
            assert suppression.survivors(among_few(found, threshold), found, threshold) == greedy(
                rows, threshold
            )


def test_photos_give_the_listed_boxes(device):
    for name, (score, *box) in LISTED.items():
        best = detector(device).detect(photo(name))[0]
        assert abs(corners(best) - box).max() <= 1 and best.score == pytest.approx(score, abs=2e-4)
    assert detector(device).detect(photo("coffee")) == []


def test_the_other_model_agrees_with_onnx_runtime():
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(data("models/version-RFB-320.onnx"))
    for name in ("astronaut", "camera", "coffee"):
        small = np.asarray(Image.fromarray(photo(name)).resize((320, 240), Image.BILINEAR), np.float32)
        scores, boxes = session.run(None, {"input": (small.transpose(2, 0, 1)[None] - 127) / 128})
        expected = greedy(np.hstack([boxes[0] * 512, scores[0, :, 1:]]), 0.7)
        found = detector("cpu", "RFB").detect(photo(name))
        assert len(found) == len(expected) and (found or name == "coffee")
        for face, row in zip(found, expected):
            assert abs(corners(face) - row[:4]).max() <= 1 and face.score == pytest.approx(row[4], abs=0.01)


def test_few_dispatches_at_any_threshold(device):
    frame = photo("astronaut")
    expected = detector(device).detect(frame)
    with mg.profile() as profile:
        assert detector(device).detect(frame, threshold=0.65)[0] == expected[0]
    pixels = mg.eval(mg.zeros((1, 3, 240, 320), mg.float32))
    with mg.profile() as alone:
        detector(device).network(pixels)
    assert profile.compiles == 0 and profile.launches <= alone.launches + 5
    assert device == "cpu" or profile.launches <= 25


def saved(folder, nodes, ports, **constants):
    """A model whose first port is its input."""
    first, *rest = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ports[name]) for name in ports)
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", [first], rest, weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def toy(tmp_path):
    """Compiles quickly. It sees 16 by 16 pixels, and takes each bright square of 4 by 4 for a face."""
    nodes = [
        helper.make_node("Conv", ["x", "mean"], ["squares"], strides=[4, 4]),
        helper.make_node("Reshape", ["squares", "column"], ["light"]),
        helper.make_node("Mul", ["light", "both"], ["scores"]),
        helper.make_node("Mul", ["light", "zero"], ["none"]),
        helper.make_node("Add", ["none", "anchors"], ["boxes"]),
    ]
    anchors = [(x + 0.125, y + 0.125, x + 0.875, y + 0.875) for y in range(4) for x in range(4)]
    return saved(
        tmp_path,
        nodes,
        {"x": [1, 3, 16, 16], "scores": [1, 16, 2], "boxes": [1, 16, 4]},
        mean=np.full((1, 3, 4, 4), 1 / 48, np.float32),
        column=np.array([-1, 16, 1]),
        both=np.float32([-1, 1]),
        zero=np.float32([0]),
        anchors=np.float32(anchors) / 4,
    )


def bright(*squares):
    frame = np.full((32, 32, 3), 100, np.uint8)
    for x, y, side in squares:
        frame[y : y + side, x : x + side] = 255
    return frame


def test_other_forms_of_a_frame(device, toy):
    detect, grey = FaceDetector(toy, device).detect, bright((8, 16, 8))
    expected = detect(grey)
    assert [face[:4] for face in expected] == [(9, 17, 6, 6)]
    for frame in (
        grey[..., 0],
        np.dstack([grey, grey[..., 0]]),
        grey * np.uint16(257),
        mg.asarray(grey, device="cpu"),
    ):
        assert detect(frame) == expected
    with mg.debug():
        assert [face[:4] for face in detect(grey)] == [(9, 17, 6, 6)]


def test_a_gated_crowd_is_the_ungated_one(device, toy):
    gate = MotionGate(FaceDetector(toy, device))
    first, last = (0, 0, 5), (27, 27, 5)
    for squares, windows in (([first], 5), ([first], 0), ([first, last], 2), ([last], 2), ([first], 5)):
        frame = bright(*squares)
        found = gate.detect(frame, crowd=True)
        assert found == gate.detector.detect(frame, crowd=True) and len(found) == len(squares)
        assert len(gate.searched) == windows and not gate.detector.detect(frame)


def test_a_crowd_in_a_wide_frame_fits_a_small_gpu(device, toy):
    frame = np.full((64, 64), 100, np.uint8)
    frame[:6, :6] = 255
    (face,) = FaceDetector(toy, device).detect(frame.repeat(750, 1), crowd=True)
    assert face[:4] == (462, 1, 2769, 3)


def test_bad_arguments(tmp_path, toy):
    detect = FaceDetector(toy).detect
    for shape in ((5,), (0, 4, 3), (3, 8, 8)):
        with pytest.raises(ValueError, match="shape"):
            detect(np.zeros(shape, np.uint8))
    with pytest.raises(TypeError, match="float32"):
        detect(np.zeros((8, 8, 3), np.float32))
    with pytest.raises(ValueError, match="from 0 to 1"):
        detect(np.zeros((8, 8, 3), np.uint8), threshold=70)
    with pytest.raises(mg.onnx.ModelError, match="UltraFace"):
        FaceDetector(saved(tmp_path, [helper.make_node("Relu", ["x"], ["y"])], {"x": [1, 4], "y": [1, 4]}))


def test_the_download_is_verified_and_kept(tmp_path, monkeypatch):
    served = tmp_path / "model.onnx"
    served.write_bytes(b"weights")
    monkeypatch.setattr(downloads, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(faces, "MODEL_URL", f"http://127.0.0.1:{server.server_port}/model.onnx")
        try:
            with pytest.raises(ValueError, match="does not match the known hash"):
                FaceDetector()
            monkeypatch.setattr(faces, "MODEL_SHA256", hashlib.sha256(b"weights").hexdigest())
            assert faces.default_model().read_bytes() == b"weights"
            served.unlink()
            assert faces.default_model().read_bytes() == b"weights"
        finally:
            server.shutdown()


def test_the_default_models_hash():
    assert hashlib.sha256(data("models/version-slim-320.onnx").read_bytes()).hexdigest() == faces.MODEL_SHA256


def scene(places, side, size=(512, 512)):
    """Heads of `side` pixels on a plain ground."""
    frame, head = np.full((*size, 3), 120, np.uint8), Image.fromarray(photo("astronaut")[20:220, 125:325])
    for x, y in places:
        frame[y : y + side, x : x + side] = head.resize((side, side), Image.BILINEAR)
    return frame


def heads_found(found, places, side):
    """How many faces each head has."""
    return [
        sum(x < f.x + f.w / 2 < x + side and y < f.y + f.h / 2 < y + side for f in found) for x, y in places
    ]


CROWD = [(x, y) for x in range(30, 1200, 190) for y in range(40, 660, 170)]


def test_a_crowd_finds_small_faces_once_each():
    frame = scene(CROWD, 56, (720, 1280))
    found = detector("cpu").detect(frame, crowd=True)
    assert heads_found(found, CROWD, 56) == [1] * len(CROWD) and len(found) == len(CROWD)
    assert [face.score for face in found] == sorted((face.score for face in found), reverse=True)
    assert len(detector("cpu").detect(frame)) < len(CROWD) / 2


def test_a_face_across_tiles_counts_once():
    for place in ((190, 100), (500, 290), (800, 60)):
        found = detector("cpu").detect(scene([place], 300, (720, 1280)), crowd=True)
        assert heads_found(found, [np.add(place, (80, 60))], 170) == [1] and found[0].w > 120


def test_gating_loses_no_face_of_a_mostly_still_video(device):
    gate, rng, runs = MotionGate(detector(device)), np.random.default_rng(0), 0
    video = (
        [[(20, 30)]] * 6 + [[(20, 30), (300, 200)]] * 6 + [[(20, 30), (310, 240)]] * 6 + [[(310, 240)]] * 6
    )
    for places in video:
        frame = (scene(places, 160) + rng.normal(0, 3, (512, 512, 3))).clip(0, 255).astype(np.uint8)
        found = gate.detect(frame)
        assert heads_found(found, places, 160) == [1] * len(places) and len(found) == len(places)
        runs += len(gate.searched)
    assert runs == 4
    assert gate.detect(frame, threshold=1) == []


def test_gating_sees_a_slow_drift():
    gate, empty, final = MotionGate(detector("cpu")), scene([], 160), scene([(100, 100)], 160)
    for share in np.linspace(0, 1, 60):  # no pixel changes by more than 3 in a step
        found = gate.detect((empty * (1 - share) + final * share).astype(np.uint8))
    assert heads_found(found, [(100, 100)], 160) == [1]


def test_skin_regions_are_connected_cells(device):
    frame = np.full((61, 83, 3), (40, 90, 200), np.uint8)
    tone = 220, 170, 140
    frame[4:40, 4:8] = frame[36:40, 4:32] = frame[4:40, 28:32] = tone  # a U
    frame[8:20, 12:24] = tone  # within it, but apart
    frame[40:, 32:] = tone  # touches it only at a corner, and ends within a cell
    frame[4:8, 60:64] = frame[12, 60:70] = tone  # too small, and too thin
    skin = SkinDetector(cell=4).detect(frame)
    assert skin.regions == [(32, 40, 51, 21, 78), (4, 4, 28, 36, 23), (12, 8, 12, 12, 9)]
    np.testing.assert_array_equal(skin.mask, (frame == tone).all(2))
    assert skin.cells.shape == (16, 21) and skin.cells.sum() == 111
    assert SkinDetector(cb=(0, 60), cell=4).detect(frame).regions == []


def test_skin_colours_are_jpegs(device):
    frame = np.random.default_rng(0).integers(0, 256, (61, 83, 3), np.uint8)
    cb, cr = np.moveaxis(
        frame @ np.array([[-0.168736, 0.5], [-0.331264, -0.418688], [0.5, -0.081312]]) + 128, 2, 0
    )
    margin = np.minimum.reduce([cb - 89.5, 120.5 - cb, cr - 139.5, 170.5 - cr])
    mask = SkinDetector(cb=(90, 120), cr=(140, 170), cell=4).detect(frame).mask.numpy()
    assert mask[margin > 0.01].all() and not mask[margin < -0.01].any() and mask.any()


@pytest.mark.parametrize("options", [{"cb": (130, 70)}, {"cr": (0, 300)}, {"cell": 0}, {"fill": 0}])
def test_skin_refuses(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SkinDetector(**options)
