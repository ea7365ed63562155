"""Cameras, windows, pictures and faces. A picture is a uint8 array of rows, columns and RGB."""

from masago.vision.camera import Camera
from masago.vision.display import Display
from masago.vision.faces import Face, FaceDetector
from masago.vision.microphone import Microphone
from masago.vision.motion import MotionGate
from masago.vision.pairing import pair
from masago.vision.pictures import crop, draw_rectangles, draw_text, split_channels, yuyv_to_rgb
from masago.vision.resizing import resize
from masago.vision.skin import Region, Skin, SkinDetector
from masago.vision.sources import Live, Sample, SourceError, clock
from masago.vision.window import NoScreenError

__all__ = [
    "Camera",
    "Display",
    "Face",
    "FaceDetector",
    "Live",
    "Microphone",
    "MotionGate",
    "NoScreenError",
    "Region",
    "Sample",
    "Skin",
    "SkinDetector",
    "SourceError",
    "clock",
    "crop",
    "draw_rectangles",
    "draw_text",
    "pair",
    "resize",
    "split_channels",
    "yuyv_to_rgb",
]
