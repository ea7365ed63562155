"""A slow, coarse 16-bit thermal stream, aligned with a colour one and blended over it. Saves thermal.gif.

Usage: python thermal.py [COLOUR THERMAL [POINTS]]

Each stream is a camera or a file; an 8-bit infrared one works too. POINTS is a text file with a line of
`x y u v` for each of three or more landmarks: their pixels in the colour frame, then in the thermal one.
Without it, both are taken to see the same field. With no arguments, the scene is simulated.
"""

import sys

import numpy as np

import masago as mg
from masago import vision

LANDMARKS = [(0, 0, -4, -2), (320, 0, 44, -4), (0, 240, -2, 34)]  # of the simulated sensors


def fitted(points):
    """The affine map, of 3 by 2, from a colour pixel's (x, y, 1) to a thermal pixel's (u, v)."""
    points = np.asarray(points, float)
    known = np.column_stack([points[:, :2], np.ones(len(points))])
    matrix, _, rank, _ = np.linalg.lstsq(known, points[:, 2:])
    if rank < 3:
        raise ValueError("three of the landmarks must make a triangle")
    return matrix.astype(np.float32)


def same_field(colour, heat):
    (height, width), (rows, columns) = colour.shape[:2], heat.shape
    corners = np.array([(0, 0, 0, 0), (width, 0, columns, 0), (0, height, 0, rows)])
    return corners - 0.5


def aligned(heat, matrix, shape):
    """What the thermal sensor sees at each colour pixel, from 0 to 1, and 0 outside its field."""
    heat = heat.astype(mg.float32)
    levels = (heat - heat.min()) / mg.maximum(heat.max() - heat.min(), 1)
    rows, columns = levels.shape

    def bilinear(y, x):
        u = np.float32(x) * matrix[0, 0] + np.float32(y) * matrix[1, 0] + matrix[2, 0]
        v = np.float32(x) * matrix[0, 1] + np.float32(y) * matrix[1, 1] + matrix[2, 1]
        if min(u, v) < -0.5 or u + 0.5 > columns or v + 0.5 > rows:
            return np.float32(0)
        u, v = min(max(u, 0), np.float32(columns - 1)), min(max(v, 0), np.float32(rows - 1))
        i, j = min(int(v), rows - 2), min(int(u), columns - 2)
        down, across = v - np.float32(i), u - np.float32(j)
        upper = levels[i, j] * (1 - across) + levels[i, j + 1] * across
        lower = levels[i + 1, j] * (1 - across) + levels[i + 1, j + 1] * across
        return upper * (1 - down) + lower * down

    return mg.fromfunction(bilinear, shape)


def blended(colour, warmth):
    """The warmer a place is, the more it glows: red, then yellow, then white."""
    warmth = warmth[:, :, None]
    glow = (3 * warmth - mg.arange(3, dtype=mg.float32)).clip(0, 1) * 255
    share = 0.8 * warmth
    return (colour * (1 - share) + glow * share).round().astype(mg.uint8)


def mug(time):
    return 70 + 180 * time, 130


def simulated_colour():
    y, x = np.indices((240, 320))
    for time in np.arange(20) / 20:
        frame = np.dstack([x // 3, y // 2, 90 + (x // 40 + y // 40) % 2 * 100]).astype(np.uint8)
        frame[np.hypot(x - mug(time)[0], y - mug(time)[1]) < 30] = 40
        yield time, frame


def simulated_heat():
    v, u = np.indices((30, 40))
    for time in np.arange(9) / 9:
        centre = np.array([*mug(time), 1]) @ fitted(LANDMARKS)
        yield time, (29300 + 4000 * np.exp(-((u - centre[0]) ** 2 + (v - centre[1]) ** 2) / 20)).astype("u2")


def main(colour=None, thermal=None, points=None):
    if colour is None:
        colour, thermal, points = simulated_colour(), simulated_heat(), LANDMARKS
    elif points is not None:
        points = np.loadtxt(points, ndmin=2)
    matrix = None
    with (
        vision.Camera(colour) as camera,
        vision.Camera(thermal, grey=True) as sensor,
        vision.Display("thermal.gif", fps=camera.fps) as display,
    ):
        for time, frame, heat in vision.pair(camera, sensor):
            if heat is not None:
                if matrix is None:
                    matrix = fitted(same_field(frame, heat) if points is None else points)
                frame = blended(frame, aligned(heat, matrix, frame.shape[:2]))
            display.show(frame, time)
    print("Saved thermal.gif.")


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
