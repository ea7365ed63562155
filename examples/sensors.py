"""A video, with the level of its sound and a range scan drawn beside it. Saves sensors.gif.

Usage: python sensors.py [VIDEO SOUND SCANS]

VIDEO is a camera or a file. SOUND is a microphone, such as `default`, or a file. SCANS is a text file with a
line for each turn of a lidar: the time in seconds, then a bearing in degrees and a range in metres for each
echo, however many there are. With no arguments, all three are simulated.
"""

import sys

import numpy as np

import masago as mg
from masago import vision

PANEL = 160  # pixels wide
REACH = 5  # metres, from the panel's middle to its side
QUIET = -60  # decibels


def read_scans(path):
    with open(path, encoding="utf-8-sig") as lines:
        for line in lines:
            if numbers := line.replace(",", " ").split():
                yield float(numbers[0]), np.array(numbers[1:], np.float32).reshape(-1, 2)


def decibels(sound):
    return max(10 * np.log10(float((sound * sound).mean()) + 1e-12), QUIET)


def panel(height, sound, scan):
    picture = mg.full((height, PANEL, 3), 20, mg.uint8)
    if scan is not None:
        bearing, pixels = np.radians(scan[:, 0]), scan[:, 1] * (PANEL / 2 / REACH)
        x, y = PANEL / 2 + pixels * np.sin(bearing), height / 2 - pixels * np.cos(bearing)
        dots = [(left - 1, top - 1, 2, 2) for left, top in zip(x, y, strict=True)]
        picture = vision.draw_rectangles(picture, dots, (0, 255, 255))
    if sound is not None:
        level = decibels(sound)
        bar = (0, height - 12, PANEL * (1 - level / QUIET), 12)
        picture = vision.draw_rectangles(picture, [bar], (255, 180, 0), thickness=None)
        picture = vision.draw_text(picture, f"{level:.0f} dB", 0, height - 34)
    return picture


def simulated():
    """A ball, a hum that swells, and a square room whose walls do not always echo."""
    random, (y, x) = np.random.default_rng(0), np.indices((180, 240))
    video = ((t, (255 - np.hypot(x - 240 * t, y - 90).clip(0, 255)).astype("u1")) for t in np.arange(15) / 15)
    sound = ((t, np.sin(np.arange(400, dtype="f4")) * np.float32(t**2)) for t in np.arange(40) / 40)
    bearings = np.arange(0, 360, 3, dtype="f4")
    room = np.column_stack([bearings, 3 / np.cos(np.radians((bearings + 45) % 90 - 45))])
    scans = ((t, room[random.random(len(room)) < 0.9]) for t in np.arange(6) / 6)
    return vision.Camera(video), sound, scans


def main(video=None, sound=None, scans=None):
    if video is None:
        camera, sound, scans = simulated()
    else:
        camera, sound, scans = vision.Camera(video), vision.Microphone(sound), read_scans(scans)
    with camera, vision.Display("sensors.gif", fps=camera.fps) as display:
        for time, frame, block, scan in vision.pair(camera, sound, scans):
            display.show(mg.concatenate([frame, panel(len(frame), block, scan)], axis=1), time)
    print("Saved sensors.gif.")


if __name__ == "__main__":
    if len(sys.argv) not in (1, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
