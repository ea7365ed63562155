"""One step of each stencil program, for all array libraries.

A step takes a `Dialect`, the fields that it advances and then its constant arrays, and gives the new fields.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from benchmarks import formulas

TOLERANCE = 1e-4  # a grid is still when no cell changes by more


class Dialect(NamedTuple):
    """What the libraries spell differently."""

    xp: ModuleType
    pad: Callable  # (array, a width for each axis): the array inside a border of zeros
    add_inside: Callable  # (array, change): adds to all but the outermost cells, perhaps in place
    astype: Callable


def numpy_dialect(xp):
    def pad(u, widths):
        return xp.pad(u, [(width, width) for width in widths])

    def add_inside(u, change):
        u[(slice(1, -1),) * u.ndim] += change
        return u

    return Dialect(xp, pad, add_inside, lambda u, dtype: u.astype(dtype))


def without_assignment(dialect):
    """XLA and Inductor make one kernel of a padded sum, where an assignment may take two."""
    return dialect._replace(add_inside=lambda u, change: u + dialect.pad(change, (1,) * u.ndim))


def heat(lib, u):
    return (formulas.heat(u, lib.pad(u, (1, 1))),)


def heat_by_assignment(lib, u):
    """Here the border is the array's own outermost cells."""
    u[1:-1, 1:-1] = formulas.heat(u[1:-1, 1:-1], u)
    return (u,)


def _shifted(lib, u, radius):
    """Gives the function from offsets to the array as it is seen there."""
    p = lib.pad(u, (radius,) * u.ndim)
    return lambda *offsets: p[tuple(slice(radius + x, x - radius or None) for x in offsets)]


def _star(lib, u, weights):
    """Diffusion with a Laplacian of a higher order. The weights go from the centre outwards."""
    at, total = _shifted(lib, u, len(weights) - 1), 2 * weights[0] * u
    for k in range(1, len(weights)):
        total = total + weights[k] * (at(-k, 0) + at(k, 0) + at(0, -k) + at(0, k))
    return (u + 0.1 * total,)


FOURTH_ORDER = (-5 / 2, 4 / 3, -1 / 12)
EIGHTH_ORDER = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)


def heat_radius_2(lib, u):
    return _star(lib, u, FOURTH_ORDER)


def heat_radius_4(lib, u):
    return _star(lib, u, EIGHTH_ORDER)


def box_5x5(lib, u):
    at = _shifted(lib, u, 2)
    return (0.04 * sum([at(y, x) for y in range(-2, 3) for x in range(-2, 3)]),)


def heat_3d(lib, u):
    p = lib.pad(u, (1, 1, 1))
    around = p[:-2, 1:-1, 1:-1] + p[2:, 1:-1, 1:-1] + p[1:-1, :-2, 1:-1] + p[1:-1, 2:, 1:-1]
    return (u + 0.1 * (around + p[1:-1, 1:-1, :-2] + p[1:-1, 1:-1, 2:] - 6.0 * u),)


def life(lib, u):
    p = lib.pad(u, (1, 1))
    n = p[:-2, :-2] + p[:-2, 1:-1] + p[:-2, 2:] + p[1:-1, :-2]
    n = n + p[1:-1, 2:] + p[2:, :-2] + p[2:, 1:-1] + p[2:, 2:]
    return (lib.astype((n == 3) | ((n == 2) & (u == 1)), lib.xp.uint8),)


def _box(lib, a):
    p = lib.pad(a, (1, 1))
    upper = p[:-2, :-2] + p[:-2, 1:-1] + p[:-2, 2:] + p[1:-1, :-2] + a
    return upper + p[1:-1, 2:] + p[2:, :-2] + p[2:, 1:-1] + p[2:, 2:]


def harris(lib, u):
    p = lib.pad(_box(lib, u) / 9.0, (1, 1))
    gx = p[:-2, 2:] + 2.0 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2.0 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2.0 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2.0 * p[:-2, 1:-1] - p[:-2, 2:]
    a, b, c = _box(lib, gx * gx), _box(lib, gy * gy), _box(lib, gx * gy)
    return (a * b - c * c - 0.04 * (a + b) * (a + b),)


def himeno(lib, p, residual, a0, a1, a2, a3, b0, b1, b2, c0, c1, c2, source, inside):
    """One Jacobi sweep of Himeno's pressure solver."""
    m, o, n = slice(None, -2), slice(1, -1), slice(2, None)
    total = (
        a0[o, o, o] * p[n, o, o]
        + a1[o, o, o] * p[o, n, o]
        + a2[o, o, o] * p[o, o, n]
        + b0[o, o, o] * (p[n, n, o] - p[n, m, o] - p[m, n, o] + p[m, m, o])
        + b1[o, o, o] * (p[o, n, n] - p[o, m, n] - p[o, n, m] + p[o, m, m])
        + b2[o, o, o] * (p[n, o, n] - p[m, o, n] - p[n, o, m] + p[m, o, m])
        + c0[o, o, o] * p[m, o, o]
        + c1[o, o, o] * p[o, m, o]
        + c2[o, o, o] * p[o, o, m]
        + source[o, o, o]
    )
    change = (total * a3[o, o, o] - p[o, o, o]) * inside[o, o, o]
    residual = (change * change).sum()
    return lib.add_inside(p, 0.8 * change), residual


def wave(lib, u, before, speed):
    p = lib.pad(u, (1, 1))
    curvature = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4.0 * u
    return 2.0 * u - before + speed * curvature, u


def _periodic_laplacian(xp, a):
    return xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1) - 4.0 * a


def gray_scott(lib, u, v):
    reaction = u * v * v
    return (
        u + (0.16 * _periodic_laplacian(lib.xp, u) - reaction + 0.035 * (1.0 - u)),
        v + (0.08 * _periodic_laplacian(lib.xp, v) + reaction - 0.095 * v),
    )


def fdtd(lib, ez, hx, hy):
    """Maxwell's equations on Yee's grid: `hx` has a column fewer than `ez`, and `hy` a row fewer."""
    hx = hx - 0.5 * (ez[:, 1:] - ez[:, :-1])
    hy = hy + 0.5 * (ez[1:] - ez[:-1])
    curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
    return lib.add_inside(ez, 0.5 * curl), hx, hy


def sixth_order(lib, u):
    """Diffusion along a line, to sixth order in space."""
    p = lib.pad(u, (3,))
    far, middle, near = p[:-6] + p[6:], p[1:-5] + p[5:-1], p[2:-4] + p[4:-2]
    return (u + 0.001 * (2.0 * far - 27.0 * middle + 270.0 * near - 490.0 * u),)


def retouch(lib, image):
    """Blurs a picture of rows, columns and colours, and then sharpens it."""
    xp = lib.xp
    p = lib.pad(lib.astype(image, xp.int16), (1, 1, 0))
    rows = p[:-2] + 2 * p[1:-1] + p[2:]
    blurred = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:] + 8) >> 4
    p = lib.pad(blurred, (1, 1, 0))
    sharp = 5 * blurred - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]
    return (lib.astype(xp.clip(sharp, 0, 255), xp.uint8),)
