"""The stencil workloads: their inputs, and their check against NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from benchmarks import steps
from benchmarks.workloads import Workload, random, shared

SLICES = "slices"
_NUMPY = steps.numpy_dialect(np)
_PATCH = 24


class Size(NamedTuple):
    shape: tuple[int, ...]
    steps: int | None = 1  # None: until the grid is still


@dataclass(frozen=True)
class Grid(Workload):
    """Applies a step so many times. The result is the tuple of fields."""

    name: str
    step: Callable
    start: Callable  # from a shape to the fields and the constant arrays
    fields: int = 1
    reach: int = 1  # of one step
    wraps: bool = False
    in_place: bool = False  # whether the step may assign to its first field

    @property
    def method(self):
        return self.step.__name__

    def label(self, size):
        shape, count = size
        power = {2: "²", 3: "³"}.get(len(shape)) if len(set(shape)) == 1 else None
        extents = f"{shape[0]}{power}" if power else "x".join(map(str, shape))
        return extents if count in (1, None) else f"{extents}, {count} steps"

    def inputs(self, size):
        return self.start(size.shape)

    def spelt(self, spelling):
        """With slices, heat keeps its outermost cells, and so has another result."""
        return replace(self, step=steps.heat_by_assignment, in_place=True) if spelling == SLICES else self

    def check(self, result, size, contracts):
        for index, expected in self.reference(size):
            for found, wanted in zip(result, expected, strict=True):
                if wanted.ndim:
                    tolerance = 1e-4 * np.abs(wanted).max() if contracts and wanted.dtype.kind == "f" else 0
                    np.testing.assert_allclose(found[index], wanted, rtol=0, atol=tolerance, strict=True)
                elif wanted.dtype.kind == "f":  # a sum, whose order is free
                    np.testing.assert_allclose(found, wanted, rtol=1e-2 if contracts else 1e-5)
                else:
                    np.testing.assert_equal(int(found), int(wanted), "the number of steps")

    def reference(self, size):
        """Some parts of the grid, each with NumPy's fields there."""
        return shared(f"{self.name} {self.method} {self.label(size)}", lambda: self._patches(size))

    def advance(self, arrays, count):
        fields, constants = arrays[: self.fields], arrays[self.fields :]
        for _ in range(count):
            fields = self.step(_NUMPY, *fields, *constants)
        return fields

    def _patches(self, size):
        inputs, margin = self.inputs(size), self.reach * (size.steps or max(size.shape))
        if 2 * margin + _PATCH >= max(size.shape):
            return [(..., self.advance([x.copy() for x in inputs], size.steps))]
        # Two corners, the middles of two edges, and the centre.
        places = [(0, 0, 0), (1, 1, 1), (0, 0.5, 1), (0.5, 1, 0), (0.5, 0.5, 0.5)]
        return [self._patch(inputs, size, place, margin) for place in places]

    def _patch(self, inputs, size, place, margin):
        """No cell beyond the margin can reach the patch, so NumPy runs on that much alone."""
        index, inner, bounds = [], [], []
        for extent, fraction in zip(size.shape, place, strict=False):
            start = int(max(extent - _PATCH, 0) * fraction)
            low, high = start - margin, start + _PATCH + margin
            if not self.wraps:
                low, high = max(low, 0), min(high, extent)
            index.append(slice(start, start + _PATCH))
            inner.append(slice(start - low, start - low + _PATCH))
            bounds.append((low, high - extent))  # from each end, since a staggered field is shorter

        def cut(x):
            ranges = (np.arange(low, n + high) % n for (low, high), n in zip(bounds, x.shape, strict=True))
            return x[np.ix_(*ranges)]

        return tuple(index), [x[tuple(inner)] for x in self.advance(list(map(cut, inputs)), size.steps)]


class Converge(Grid):
    """Steps until the grid is still. The result is the grid and the number of steps."""

    method = "converge"

    def advance(self, arrays, count):
        (u,), change, count = arrays, np.inf, 0
        while change > steps.TOLERANCE:
            (w,) = self.step(_NUMPY, u)
            u, change, count = w, np.abs(w - u).max(), count + 1
        return u, np.int64(count)


def _noise(shape):
    return (random(shape, 0),)


def _himeno_start(shape):
    """Himeno's own start, but with coefficients that vary a little, so that every term counts."""
    a0, a1, a2, c0, c1, c2 = (1 - 0.001 * random(shape, seed) for seed in range(6))
    b0, b1, b2 = (0.01 * (random(shape, seed) - 0.5) for seed in range(6, 9))
    ones = np.ones(shape, np.float32)
    pressure = ones * np.linspace(0, 1, shape[0], dtype=np.float32)[:, None, None] ** 2
    constants = a0, a1, a2, ones / 6, b0, b1, b2, c0, c1, c2, 1e-5 * random(shape, 9), ones
    return pressure, np.zeros((), np.float32), *constants


def _yee_start(shape):
    rows, columns = shape
    return random(shape, 0), random((rows, columns - 1), 1), random((rows - 1, columns), 2)


HARRIS = Grid("harris", steps.harris, _noise, reach=3)
HEAT = Grid("heat", steps.heat, _noise)
HEAT_SMALL = Grid("heat-small", steps.heat, _noise)
HEAT_FLOAT64 = Grid("heat-float64", steps.heat, lambda shape: (random(shape, 0).astype(np.float64),))
HEAT_3D = Grid("heat-3d", steps.heat_3d, _noise)
LIFE = Grid("life", steps.life, lambda shape: ((random(shape, 0) < 0.3).astype(np.uint8),))
CONVERGE = Converge("converge", steps.heat, lambda shape: (np.ones(shape, np.float32),))
HIMENO = Grid("himeno", steps.himeno, _himeno_start, fields=2, in_place=True)

HEAT_RADIUS_2 = Grid("heat-radius-2", steps.heat_radius_2, _noise, reach=2)
HEAT_RADIUS_4 = Grid("heat-radius-4", steps.heat_radius_4, _noise, reach=4)
BOX_5X5 = Grid("box-5x5", steps.box_5x5, _noise, reach=2)

WAVE = Grid("wave", steps.wave, lambda s: (random(s, 0), random(s, 0), 0.1 + 0.3 * random(s, 1)), fields=2)
GRAY_SCOTT = Grid(
    "gray-scott", steps.gray_scott, lambda s: (random(s, 0), 0.4 * random(s, 1)), fields=2, wraps=True
)
FDTD = Grid("fdtd", steps.fdtd, _yee_start, fields=3, reach=2, in_place=True)
SIXTH_ORDER = Grid("sixth-order", steps.sixth_order, _noise, reach=3)
RETOUCH = Grid("retouch", steps.retouch, lambda shape: ((256 * random(shape, 0)).astype(np.uint8),), reach=2)
