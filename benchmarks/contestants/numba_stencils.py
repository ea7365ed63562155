"""The stencil loops in Numba: rows in parallel, inner loops that vectorise, and two buffers that swap.

A grid is kept inside its border of zeros, so no loop tests for an edge. Buffers are allocated once.
"""

import numba
import numpy as np
from numba import prange
from numpy import float32 as f32

from benchmarks import formulas
from benchmarks.contestants.base import Contestant
from benchmarks.steps import EIGHTH_ORDER, FOURTH_ORDER, TOLERANCE

parallel = numba.njit(parallel=True)


def _heat_sweep(real):
    element = numba.njit(formulas.heat_element_in(real))

    @parallel
    def sweep(new, u):
        for i in prange(len(u) - 2):
            out, above, row, below = new[i + 1], u[i], u[i + 1], u[i + 2]
            for j in range(len(row) - 2):
                out[j + 1] = element(row[j + 1], above[j + 1], below[j + 1], row[j], row[j + 2])

    return sweep


heat_sweep, heat_float64_sweep = _heat_sweep(np.float32), _heat_sweep(np.float64)


@numba.njit(inline="always")
def _cross(u, i, j, radius, k):
    """The four cells `k` away from (i, j), which counts from inside the border."""
    y, x = i + radius, j + radius
    return u[i + (radius - k), x] + u[y + k, x] + u[y, j + (radius - k)] + u[y, x + k]


def _star_sweep(weights):
    radius, factors = len(weights) - 1, tuple(map(f32, (2 * weights[0], *weights[1:])))

    @parallel
    def sweep(new, u):
        for i in prange(len(u) - 2 * radius):
            out, row = new[i + radius], u[i + radius]
            for j in range(len(row) - 2 * radius):
                total = factors[0] * row[j + radius]
                for k in range(radius):
                    total += factors[k + 1] * _cross(u, i, j, radius, k + 1)
                out[j + radius] = row[j + radius] + f32(0.1) * total

    return sweep


radius_2_sweep, radius_4_sweep = _star_sweep(FOURTH_ORDER), _star_sweep(EIGHTH_ORDER)


@parallel
def box_5x5_sweep(new, u):
    for i in prange(len(u) - 4):
        out = new[i + 2]
        for j in range(len(out) - 4):
            total = f32(0)
            for y in range(5):
                for x in range(5):
                    total += u[i + y, j + x]
            out[j + 2] = f32(0.04) * total


@parallel
def heat_3d_sweep(new, u):
    for i in prange(u.shape[0] - 2):
        for j in range(u.shape[1] - 2):
            out, row = new[i + 1, j + 1], u[i + 1, j + 1]
            front, back, above, below = u[i, j + 1], u[i + 2, j + 1], u[i + 1, j], u[i + 1, j + 2]
            for k in range(len(row) - 2):
                around = front[k + 1] + back[k + 1] + above[k + 1] + below[k + 1] + row[k] + row[k + 2]
                out[k + 1] = row[k + 1] + f32(0.1) * (around - f32(6) * row[k + 1])


@parallel
def life_sweep(new, u):
    for i in prange(len(u) - 2):
        out, a, b, c = new[i + 1], u[i], u[i + 1], u[i + 2]
        for j in range(len(b) - 2):
            n = np.uint8(a[j] + a[j + 1] + a[j + 2] + b[j] + b[j + 2] + c[j] + c[j + 1] + c[j + 2])
            out[j + 1] = (n == 3) | ((n == 2) & (b[j + 1] == 1))


@parallel
def sixth_order_sweep(whole_new, whole):
    """In pieces, since the loop vectorises only if its index starts from 0."""
    for piece in prange(len(whole) // 4096 + 1):
        new, u = whole_new[piece * 4096 :], whole[piece * 4096 : piece * 4096 + 4096 + 6]
        for i in range(len(u) - 6):
            far, middle, near = u[i] + u[i + 6], u[i + 1] + u[i + 5], u[i + 2] + u[i + 4]
            total = f32(2) * far - f32(27) * middle + f32(270) * near - f32(490) * u[i + 3]
            new[i + 3] = u[i + 3] + f32(0.001) * total


@numba.njit
def repeat(sweep, count, start, a, b):
    sweep(a, start)
    for _ in range(count - 1):
        sweep(b, a)
        a, b = b, a
    return a


heat_element = numba.njit(formulas.heat_element_in(f32))


@parallel
def converge_loop(u, new):
    """Counts the cells that still move, which vectorises where a maximum of floats does not."""
    count, moving = 0, 1
    while moving:
        moving = 0
        for i in prange(len(u) - 2):
            out, above, row, below = new[i + 1], u[i], u[i + 1], u[i + 2]
            moves = np.int32(0)
            for j in range(len(row) - 2):
                out[j + 1] = heat_element(row[j + 1], above[j + 1], below[j + 1], row[j], row[j + 2])
            for j in range(len(row) - 2):
                moves = np.int32(moves + (abs(out[j + 1] - row[j + 1]) > f32(TOLERANCE)))
            moving += moves
        u, new = new, u
        count += 1
    return u[1:-1, 1:-1], count


@numba.njit(parallel=True, fastmath={"reassoc", "contract"})  # or the residual's sum would not vectorise
def himeno_sweep(new, p, a0, a1, a2, a3, b0, b1, b2, c0, c1, c2, source, inside):
    residual = 0.0
    for h in prange(p.shape[0] - 2):
        i = h + 1
        for j in range(1, p.shape[1] - 1):
            squares = f32(0)
            for m in range(p.shape[2] - 2):
                k, n = m + 1, m + 2
                total = (
                    a0[i, j, k] * p[i + 1, j, k]
                    + a1[i, j, k] * p[i, j + 1, k]
                    + a2[i, j, k] * p[i, j, n]
                    + b0[i, j, k]
                    * (p[i + 1, j + 1, k] - p[i + 1, j - 1, k] - p[h, j + 1, k] + p[h, j - 1, k])
                    + b1[i, j, k] * (p[i, j + 1, n] - p[i, j - 1, n] - p[i, j + 1, m] + p[i, j - 1, m])
                    + b2[i, j, k] * (p[i + 1, j, n] - p[h, j, n] - p[i + 1, j, m] + p[h, j, m])
                    + c0[i, j, k] * p[h, j, k]
                    + c1[i, j, k] * p[i, j - 1, k]
                    + c2[i, j, k] * p[i, j, m]
                    + source[i, j, k]
                )
                change = (total * a3[i, j, k] - p[i, j, k]) * inside[i, j, k]
                squares += change * change
                new[i, j, k] = p[i, j, k] + f32(0.8) * change
            residual += squares
    return residual


@parallel
def wave_sweep(before, u, speed):
    """The new field takes the place of the oldest."""
    for i in prange(len(u) - 2):
        out, above, row, below, factor = before[i + 1], u[i], u[i + 1], u[i + 2], speed[i]
        for j in range(len(row) - 2):
            curvature = above[j + 1] + below[j + 1] + row[j] + row[j + 2] - f32(4) * row[j + 1]
            out[j + 1] = f32(2) * row[j + 1] - out[j + 1] + factor[j] * curvature


@parallel
def gray_scott_sweep(new_u, new_v, u, v):
    for i in prange(len(u) - 2):
        for j in range(u.shape[1] - 2):
            a, b = u[i + 1, j + 1], v[i + 1, j + 1]
            spread_a = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2] - f32(4) * a
            spread_b = v[i, j + 1] + v[i + 2, j + 1] + v[i + 1, j] + v[i + 1, j + 2] - f32(4) * b
            new_u[i + 1, j + 1] = a + (f32(0.16) * spread_a - a * b * b + f32(0.035) * (f32(1) - a))
            new_v[i + 1, j + 1] = b + (f32(0.08) * spread_b + a * b * b - f32(0.095) * b)


@parallel
def fdtd_sweep(ez, hx, hy):
    rows, columns = ez.shape
    for i in prange(rows):
        for j in range(columns - 1):
            hx[i, j] -= f32(0.5) * (ez[i, j + 1] - ez[i, j])
        if i < rows - 1:
            for j in range(columns):
                hy[i, j] += f32(0.5) * (ez[i + 1, j] - ez[i, j])
    for i in prange(rows - 2):
        for j in range(columns - 2):
            curl = (hy[i + 1, j + 1] - hy[i, j + 1]) - (hx[i + 1, j + 1] - hx[i + 1, j])
            ez[i + 1, j + 1] += f32(0.5) * curl


@parallel
def retouch_loops(out, blurred, image):
    """Each row holds its pixels' three colours in turn."""
    for i in prange(len(out)):
        row, a, b, c = blurred[i + 1], image[i], image[i + 1], image[i + 2]
        for j in range(out.shape[1]):
            left, right = a[j] + 2 * b[j] + c[j], a[j + 6] + 2 * b[j + 6] + c[j + 6]
            row[j + 3] = np.uint16(left + 2 * (a[j + 3] + 2 * b[j + 3] + c[j + 3]) + right + 8) >> 4
    for i in prange(len(out)):
        row, a, b, c = out[i], blurred[i], blurred[i + 1], blurred[i + 2]
        for j in range(out.shape[1]):
            sharp = np.int16(5 * b[j + 3] - a[j + 3] - c[j + 3] - b[j] - b[j + 6])
            row[j] = min(max(sharp, np.int16(0)), np.int16(255))


def _stepper(sweep, count, u, width=1):
    start = np.pad(u, width)
    a, b, inside = np.zeros_like(start), np.zeros_like(start), (slice(width, -width),) * u.ndim
    return lambda: (repeat(sweep, count, start, a, b)[inside],)


def _restorer(*arrays):
    """A function that gives the same buffers each time, with the arrays' values in them."""
    buffers = [np.empty_like(x) for x in arrays]

    def restore():
        for buffer, x in zip(buffers, arrays, strict=True):
            buffer[...] = x
        return buffers

    return restore


class NumbaStencils(Contestant):
    def heat(self, count, u):
        return _stepper(heat_sweep if u.dtype == np.float32 else heat_float64_sweep, count, u)

    def heat_radius_2(self, count, u):
        return _stepper(radius_2_sweep, count, u, 2)

    def heat_radius_4(self, count, u):
        return _stepper(radius_4_sweep, count, u, 4)

    def box_5x5(self, count, u):
        return _stepper(box_5x5_sweep, count, u, 2)

    def heat_3d(self, count, u):
        return _stepper(heat_3d_sweep, count, u)

    def life(self, count, u):
        return _stepper(life_sweep, count, u)

    def sixth_order(self, count, u):
        return _stepper(sixth_order_sweep, count, u, 3)

    def converge(self, _, u):
        restore = _restorer(np.pad(u, 1), np.pad(u, 1))
        return lambda: converge_loop(*restore())

    def himeno(self, count, start, _, *constants):
        restore = _restorer(start, start)

        def run():
            p, new = restore()
            for _ in range(count):
                residual = himeno_sweep(new, p, *constants)
                p, new = new, p
            return p, residual

        return run

    def wave(self, count, u, before, speed):
        restore = _restorer(np.pad(u, 1), np.pad(before, 1))

        def run():
            u, before = restore()
            for _ in range(count):
                wave_sweep(before, u, speed)
                u, before = before, u
            return u[1:-1, 1:-1], before[1:-1, 1:-1]

        return run

    def gray_scott(self, count, *fields):
        start = [np.pad(x, 1, "wrap") for x in fields]
        buffers = [[np.empty_like(x) for x in start] for _ in range(2)]

        def run():
            fields = start
            for step in range(count):
                gray_scott_sweep(*buffers[step % 2], *fields)
                fields = buffers[step % 2]
                for x in fields:
                    x[0], x[-1], x[:, 0], x[:, -1] = x[-2], x[1], x[:, -2], x[:, 1]
            return tuple(x[1:-1, 1:-1] for x in fields)

        return run

    def fdtd(self, count, *fields):
        restore = _restorer(*fields)

        def run():
            fields = restore()
            for _ in range(count):
                fdtd_sweep(*fields)
            return tuple(fields)

        return run

    def retouch(self, _, image):
        padded = np.pad(image, ((1, 1), (1, 1), (0, 0))).reshape(len(image) + 2, -1)
        out, blurred = np.empty_like(image), np.zeros_like(padded)

        def run():
            retouch_loops(out.reshape(len(out), -1), blurred, padded)
            return (out,)

        return run
