"""What is timed on each device: the sizes, masago's spellings, and the targets."""

from dataclasses import dataclass, replace

from benchmarks import grids
from benchmarks.faces import Faces
from benchmarks.frames import FrameToBoxes, Gating
from benchmarks.grids import SLICES, Size
from benchmarks.results import COPY, HAND_CUDA, MASAGO_ON_CPU, MASAGO_ON_CUDA, UNGATED, Target
from benchmarks.training import MlpEpoch
from benchmarks.workloads import Chain, HeatStep, Mandelbrot, MapReduce, Matmul, SmallChain, Workload

STENCIL, PAD = "stencil", "pad"


@dataclass(frozen=True)
class Case:
    """Cases with the same `title` differ only for masago, and share the peers' times."""

    workload: Workload
    device: str
    size: int | Size
    targets: tuple[Target, ...] = ()
    spelling: str = ""
    jit: bool = False

    @property
    def title(self):
        return f"{self.workload.name} {self.workload.label(self.size)}"

    @property
    def full_title(self):
        manner = ", ".join(filter(None, (self.spelling, "jit" if self.jit else "")))
        return f"{self.title} ({manner})" if manner else self.title


def _stencil(workload, on_gpu, on_cpu, speedups, spellings=("",), jit=(True, False), vulkan=()):
    """The cases of one workload on all devices. `speedups` are the targets on CUDA and on the CPU."""
    cuda, cpu = ((Target(speedup),) if speedup else () for speedup in speedups)
    return [
        Case(workload, device, size, targets, spelling, jitted)
        for device, size, targets in (
            ("cuda", on_gpu, cuda),
            ("vulkan", on_gpu, vulkan),
            ("cpu", on_cpu, cpu),
        )
        for spelling in spellings
        for jitted in jit
    ]


_NEAR_CUDA = (Target(1 / 1.3, MASAGO_ON_CUDA),)
_LEVEL = (Target(1),)  # with the fastest peer on CUDA
_BOTH = _NEAR_CUDA + _LEVEL
_ALL_SPELLINGS = (STENCIL, PAD, SLICES)

_LARGE = [
    *(Case(Chain(), "cuda", 1 << 27, (Target(0.95, COPY),), jit=jit) for jit in (False, True)),
    Case(MapReduce(), "cuda", 1 << 27, (Target(1.3),)),
    Case(Mandelbrot(), "cuda", 4096, (Target(1 / 1.05, HAND_CUDA),)),
    Case(HeatStep(), "cuda", 8192, (Target(0.9, COPY),)),
]
_HEAT = Size((8192, 8192), 200), Size((4096, 4096), 100)
_SMALL_HEAT = (Size((512, 512), 2000),) * 2
_LIFE = Size((8192, 8192), 100), Size((4096, 4096), 100)

DEFAULT = [
    *_LARGE,
    *(replace(case, device="vulkan", targets=_NEAR_CUDA) for case in _LARGE),
    Case(Chain(), "cpu", 1 << 24, (Target(2),)),
    Case(MapReduce(), "cpu", 1 << 24, (Target(1.3),)),
    Case(Mandelbrot(), "cpu", 1024, (Target(4),)),
    Case(HeatStep(), "cpu", 4096),
    Case(Matmul(), "cuda", 4096, (Target(1 / 1.05),)),
    Case(Matmul(), "vulkan", 4096, (Target(0.5),)),
    Case(Matmul(), "cpu", 4096, (Target(1 / 1.05, "numpy"),)),
    Case(SmallChain(), "cuda", 1 << 20, (Target(1, "torch.compile"),)),
    Case(SmallChain(), "cuda", 1 << 20, (Target(2, "numba-cuda"),), jit=True),
    Case(SmallChain(), "vulkan", 1 << 20, jit=True),
    Case(SmallChain(), "cpu", 1000, (Target(0.5),), jit=True),
    *_stencil(grids.HARRIS, Size((8192, 8192)), Size((4096, 4096)), (4, 4), vulkan=_BOTH),
    *_stencil(grids.HEAT, *_HEAT, (4, 3), _ALL_SPELLINGS, vulkan=_BOTH),
    *_stencil(grids.HEAT_SMALL, *_SMALL_HEAT, (3, 2), _ALL_SPELLINGS, jit=(True,), vulkan=_LEVEL),
    *_stencil(grids.HEAT_FLOAT64, *_HEAT, (3, 2), (STENCIL,), vulkan=_BOTH),
    *_stencil(grids.HEAT_3D, Size((512,) * 3, 50), Size((256,) * 3, 50), (2, 2), (STENCIL,), vulkan=_BOTH),
    *_stencil(grids.LIFE, *_LIFE, (3, 2), (STENCIL, PAD), vulkan=_BOTH),
    *_stencil(grids.CONVERGE, *(Size((256, 256), None),) * 2, (8, 2), (STENCIL,), (True,), _LEVEL),
    *_stencil(grids.HIMENO, *(Size((129, 65, 65), 1000),) * 2, (2, 2), jit=(True,)),
    *(
        Case(MlpEpoch(), device, batch, (Target(2 if batch == 64 and device != "vulkan" else 1),), jit=True)
        for batch in (64, 1, 16, 512)
        for device in ("cuda", "vulkan", "cpu")
    ),
    Case(Faces(), "cuda", 1, (Target(2),)),
    Case(Faces(), "vulkan", 1),
    Case(Faces(), "cpu", 1, (Target(1),)),
    *(Case(FrameToBoxes(), device, 640, (Target(3, MASAGO_ON_CPU),)) for device in ("cuda", "vulkan")),
    Case(FrameToBoxes(), "cpu", 640, (Target(2),)),
    *(Case(Gating(), device, 640, (Target(3, UNGATED),)) for device in ("cuda", "vulkan", "cpu")),
]


def _neighbour(workload, on_gpu, on_cpu, spelling=""):
    """One step, which is held against a copy, and a loop."""
    on_cuda, *others = _stencil(
        workload, Size(on_gpu), Size(on_cpu), (0, 0), (spelling,), (True,), _NEAR_CUDA
    )
    return [
        replace(on_cuda, targets=(Target(0.8, COPY),)),
        *others,
        *_stencil(workload, Size(on_gpu, 48), Size(on_cpu, 48), (2, 2), (spelling,), (True,), _NEAR_CUDA),
    ]


# The same programs with another size, dtype or radius.
_SQUARE, _ODD = ((8192, 8192), (4096, 4096)), ((8191, 8193), (4095, 4097))
NEIGHBOURS = [
    *_neighbour(grids.HEAT, *_ODD, STENCIL),
    *_neighbour(grids.HEAT_3D, (501, 503, 505), (251, 253, 255), STENCIL),
    *_neighbour(grids.LIFE, (16384, 16384), (8192, 8192), STENCIL),
    *_neighbour(grids.LIFE, (16383, 16385), (8191, 8193), STENCIL),
    *_neighbour(grids.HEAT_RADIUS_2, *_SQUARE),
    *_neighbour(grids.HEAT_RADIUS_4, *_SQUARE),
    *_neighbour(grids.BOX_5X5, *_SQUARE),
]

# Nobody tunes on these. They show whether the speed carries over to other programs.
UNTUNED = [
    *_stencil(grids.WAVE, Size((6001, 7003), 100), Size((3001, 3503), 50), (None, None)),
    *_stencil(grids.GRAY_SCOTT, Size((5003, 6007), 100), Size((2503, 3001), 50), (None, None)),
    *_stencil(grids.FDTD, Size((6007, 5001), 100), Size((3001, 2503), 50), (None, None)),
    *_stencil(grids.SIXTH_ORDER, Size((50_000_017,), 100), Size((12_000_017,), 50), (None, None)),
    *_stencil(grids.RETOUCH, Size((6001, 8003, 3)), Size((3001, 4003, 3)), (None, None), jit=(False,)),
]

CASES = DEFAULT + NEIGHBOURS + UNTUNED


def named(full_title):
    """A case with this title. Those of other devices have the same workload, size and spelling."""
    return next(case for case in CASES if case.full_title == full_title)
