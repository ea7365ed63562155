"""Arrays and weights in files: what NumPy and other programs write, and what is wrong with a bad file."""

import gzip
import io
import json
import os
import pickle
import struct
import threading
import tracemalloc
import zipfile
from collections import namedtuple

import numpy as np
import pytest
import safetensors.numpy
from compare import DTYPES, same, sample

import masago as mg
from masago import atomic, nn


def written(write, *args, **named):
    stream = io.BytesIO()
    write(stream, *args, **named)
    return stream.getvalue()


def header(shape, descr="<f4"):
    return written(np.lib.format.write_array_header_1_0, dict(descr=descr, fortran_order=False, shape=shape))


def zipped(name, contents):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, contents)
    return stream.getvalue()


X = sample((3, 4))
NPY, NPZ = written(np.save, X), written(np.savez, x=X)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.npy"


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_layout_agrees_with_numpy(path, dtype):
    x = sample((3, 4), dtype)
    for data in (x, x.T, x.astype(dtype.newbyteorder(">")).T, x[0, 0], x[:0]):
        np.save(path, data)
        same(loaded := mg.load(path, device="cpu"), data.astype(dtype))
        mg.save(path, loaded)
        np.testing.assert_array_equal(np.load(path), data.astype(dtype), strict=True)
        loaded.tofile(path)
        assert path.read_bytes() == data.astype(dtype).tobytes()
        path.write_bytes(data.tobytes())
        same(mg.fromfile(path, data.dtype, device="cpu"), data.astype(dtype).ravel())


@pytest.mark.parametrize("save", [mg.savez, mg.savez_compressed])
def test_archives(device, tmp_path, save):
    save(tmp_path / "a", mg.asarray(X).T + 1, step=3, title="words")
    assert np.load(tmp_path / "a.npz")["title"] == "words"
    with mg.load(tmp_path / "a.npz") as archive:
        assert sorted(archive.files) == sorted(archive) == ["arr_0", "step", "title"] and "title" in archive
        same(archive["arr_0"], X.T + 1)
        assert archive["step"].item() == 3 and archive["step"].device == device
        with pytest.raises(ValueError, match=r"'title' in .*a.npz.* no dtype <U5"):
            archive["title"]
        with pytest.raises(KeyError, match="only"):
            archive["x"]


def test_streams_pipes_and_versions(tmp_path):
    stream = io.BytesIO()
    for version in (1, 2, 3):
        np.lib.format.write_array(stream, X * version, (version, 0))
    mg.save(stream, X * 4)
    stream.seek(0)
    for factor in (1, 2, 3, 4):
        same(mg.load(stream), X * factor)
    with pytest.raises(ValueError, match="no more arrays"):
        mg.load(stream)
    same(mg.load(gzip.open(io.BytesIO(gzip.compress(NPY)))), X)
    os.mkfifo(pipe := tmp_path / "pipe.npz")
    threading.Thread(target=mg.savez, args=(pipe, X), daemon=True).start()
    same(mg.load(pipe)["arr_0"], X)
    assert pipe.is_fifo()


BAD = {
    "is empty": b"",
    "truncated: it ends within its header": NPY[:40],
    "truncated: it ends": NPY[:3],
    "truncated: 12 elements of float32 take 48 bytes, but it has 47": NPY[:-1],
    "take 4,000,000,000 bytes, but it has 4": header((10**9,)) + b"1234",
    "'x' in .* take 4,000,000,000 bytes": zipped("x.npy", header((10**9,))),
    "claims a header of": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "version 9.0": b"\x93NUMPY\x09" + NPY[7:],
    "damaged header: .*-1": header((-1,)),
    "damaged header": NPY.replace(b"(3, 4)", b"(3, 4 "),
    "has a damaged header": NPY.replace(b"\n", b"\r\n"),
    "holds pickled": written(np.save, np.array([{}])),
    "looks like a pickle": pickle.dumps(X),
    "no dtype complex64": written(np.save, X.astype("c8")),
    "gzip": gzip.compress(NPY),
    "safetensors": safetensors.numpy.save({"x": X}),
    "not a .npy or .npz file: it starts with b'1,2,3": b"1,2,3\n",
    "truncated or damaged .npz": NPZ[:-30],
    "'x' in .* damaged.*CRC": NPZ.replace(X.tobytes(), bytes(48)),
    "more data than": zipped("x.npy", NPY + b"1"),
    "no .npy file in it": zipped("data.pkl", b"1"),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_with_its_fault_and_takes_no_memory(path, message):
    path.write_bytes(BAD[message])
    load = mg.load
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message) as caught:
            load(path)["x"]
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()
    assert str(path) in str(caught.value)


def test_raw_data(path):
    path.write_bytes(b"abc" + X.tobytes())
    same(mg.fromfile(path, mg.float32, 5, 7), X.ravel()[1:6])
    same(mg.fromfile(path, mg.float32, offset=3), X.ravel())
    for options, message in [
        ({}, "51 bytes are not a multiple of 4"),
        ({"count": 10**15}, "truncated"),
        ({"offset": 52}, "outside"),
    ]:
        with pytest.raises(ValueError, match=message):
            mg.fromfile(path, mg.float32, **options)
    with pytest.raises(TypeError, match="no dtype object"):
        mg.fromfile(path, object)
    path.write_bytes(NPY)
    with pytest.raises(ValueError, match=r"use mg\.load"):
        mg.fromfile(path, mg.float32)


def test_nothing_is_pickled(path):
    for save in (mg.save, mg.savez, nn.save):
        with pytest.raises(TypeError, match=r"cannot be saved|pickled"):
            save(path, {"x": object()})
    assert not os.listdir(path.parent)


def test_a_write_that_fails_leaves_the_old_file(path):
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic.writing(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]
    with pytest.raises(FileNotFoundError, match=r"nowhere/b\.npy"):
        mg.save(path.parent / "nowhere" / "b", X)
    with pytest.raises(IsADirectoryError):
        mg.asarray(X).tofile(path.parent)


@pytest.mark.parametrize("save", [mg.save, nn.save, lambda path, a: a.tofile(path)])
def test_a_write_keeps_links_and_permissions(path, save):
    path.write_bytes(b"old")
    path.chmod(0o640)
    (link := path.with_name("link.npy")).symlink_to(path.name)
    with path.open("rb") as reader:
        save(link, mg.asarray(X))
        assert reader.read() == b"old"
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert path.read_bytes().endswith(X.tobytes())


def test_jit_neither_freezes_nor_drops_a_file(path):
    np.save(path, X)
    name = str(path)
    for function in (
        lambda a: a + np.load(name),
        lambda a: mg.save(name, a),
        lambda a: a.tofile(name),
        lambda a: nn.save(name, a),
        lambda a: nn.load(name),
    ):
        with pytest.raises(mg.CompileError):
            mg.jit(function)(X)
    mg.jit(lambda a: mg.callback(mg.save, name, a + 1))(X)
    same(mg.load(path), X + 1)


def test_weights_keep_their_nesting(device, path):
    a = mg.asarray(X)
    point = namedtuple("Point", "x y")(a[0] > 0, 2)
    tree = {
        "z": [{"w": a.T}, (a[0, 0], None, [])],
        "z.0.w": X[:0],
        3: nn.adam_state([a]),
        "at": point,
        "s": "t",
    }
    nn.save(path, tree)
    found = nn.load(path)
    assert repr(found) == repr(tree | {"z.0.w": a[:0]}) and type(found[3]) is nn.AdamState
    same(found["z"][0]["w"], X.T)
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["z.0.w"], X.T)


def tensor_file(dtype, data, **more):
    text = json.dumps({"x": {"dtype": dtype, "shape": [2], "data_offsets": [0, len(data)]}, **more}).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_weights_from_other_programs(path):
    safetensors.numpy.save_file({"fc.weight": X}, path, {"format": "pt"})
    same(nn.load(path)["fc.weight"], X)
    path.write_bytes(tensor_file("BF16", b"\xc0\x3f\x00\xc0"))
    same(nn.load(path)["x"], np.float32([1.5, -2]))
    for contents, message in [
        (b"", "is empty"),
        (NPZ, "mg.load"),
        (b"<html>not found</html>", "not a safetensors file"),
        (tensor_file("F32", bytes(8))[:-1], "truncated"),
        (tensor_file("F8_E4M3", bytes(2)), "'x' in .* F8_E4M3"),
        (tensor_file("U8", bytes(2), __metadata__={"masago.structure": '{"array": "y"}'}), "nesting"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            nn.load(path)
