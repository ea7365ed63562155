"""masago and its peers. Each is imported only in the process that times it."""

from importlib.util import find_spec
from pkgutil import resolve_name
from typing import NamedTuple

from benchmarks.results import COPY, HAND_CUDA, MASAGO, UNGATED


class Entry(NamedTuple):
    location: str
    requires: str
    devices: tuple[str, ...]
    tunes_on: tuple[str, ...] = ()  # where its first call may time several kernels and keep the fastest
    caches_on_disk: bool = False  # whether one process can compile for another


ENTRIES = {
    MASAGO: Entry("with_masago:Masago", "masago", ("cuda", "vulkan", "cpu"), caches_on_disk=True),
    UNGATED: Entry("face_pipelines:Ungated", "masago", ("cuda", "vulkan", "cpu"), caches_on_disk=True),
    "pillow+onnxruntime": Entry("face_pipelines:WithPillow", "onnxruntime", ("cpu",)),
    "opencv+onnxruntime": Entry("face_pipelines:WithOpenCv", "cv2", ("cpu",)),
    COPY: Entry("with_cupy:DeviceCopy", "cupy", ("cuda",)),
    HAND_CUDA: Entry("hand_cuda:HandCuda", "cupy", ("cuda",)),
    "cupy": Entry("with_cupy:CuPy", "cupy", ("cuda",)),
    "numba-cuda": Entry("with_numba_cuda:NumbaCuda", "numba_cuda", ("cuda",)),
    "numpy": Entry("base:ArrayLibrary", "numpy", ("cpu",)),
    "numba": Entry("with_numba:Numba", "numba", ("cpu",)),
    "jax": Entry("with_jax:Jax", "jax", ("cuda", "cpu"), tunes_on=("cuda",)),
    "jax-unrolled": Entry("with_jax:UnrolledJax", "jax", ("cuda", "cpu"), tunes_on=("cuda",)),
    "onnxruntime": Entry("with_onnxruntime:OnnxRuntime", "onnxruntime", ("cpu",), tunes_on=("cpu",)),
    "torch.compile": Entry(
        "with_torch:TorchCompile", "torch", ("cuda", "cpu"), ("cuda",), caches_on_disk=True
    ),
}


def can_run(name, device):
    return device in ENTRIES[name].devices and find_spec(ENTRIES[name].requires) is not None


def tunes(name, device):
    return device in ENTRIES[name].tunes_on


def create(name, device):
    return resolve_name(f"{__name__}.{ENTRIES[name].location}")(device)
