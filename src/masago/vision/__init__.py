"""Cameras, windows, pictures and faces. A picture is a uint8 array of rows, columns and RGB."""

from masago.vision.camera import Camera
from masago.vision.display import Display
from masago.vision.microphone import Microphone
from masago.vision.pairing import pair
from masago.vision.pictures import crop, draw_rectangles, draw_text, split_channels, yuyv_to_rgb
from masago.vision.sources import Live, Sample, SourceError, clock
from masago.vision.window import NoScreenError

__all__ = [
    "Camera",
    "Display",
    "Live",
    "Microphone",
    "NoScreenError",
    "Sample",
    "SourceError",
    "clock",
    "crop",
    "draw_rectangles",
    "draw_text",
    "pair",
    "split_channels",
    "yuyv_to_rgb",
]
