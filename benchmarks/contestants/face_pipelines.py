"""The usual ways from a frame to its faces, and masago's detector without its gate."""

import os

import numpy as np
from PIL import Image

import masago as mg
from benchmarks import faces
from benchmarks.contestants.base import Contestant


def suppressed(scores, boxes, threshold=0.7, overlap=0.3):
    """The indices of the boxes that greedy suppression keeps."""
    left = np.flatnonzero(scores > threshold)
    left, kept = left[np.argsort(-scores[left])], []
    while len(left):
        kept.append(left[0])
        best, rest = boxes[left[0]], boxes[left[1:]]
        shared = (np.minimum(best[2:], rest[:, 2:]) - np.maximum(best[:2], rest[:, :2])).clip(0).prod(1)
        areas = (best[2:] - best[:2]).prod() + (rest[:, 2:] - rest[:, :2]).prod(1)
        left = left[1:][shared <= overlap * (areas - shared)]
    return kept


class WithPillow(Contestant):
    def prepared(self, frame):
        small = np.asarray(Image.fromarray(frame).resize((320, 240), Image.BILINEAR))
        pixels = small.transpose(2, 0, 1)[None].astype(np.float32, order="C")
        pixels -= 127
        pixels *= 1 / 128
        return pixels

    def frame_to_boxes(self, _, frames):
        session = faces.session(len(os.sched_getaffinity(0)))

        def detect(frame):
            scores, boxes = session.run(None, {"input": self.prepared(frame)})
            scores, boxes = scores[0, :, 1], boxes[0]
            kept = suppressed(scores, boxes)
            corners = (boxes[kept] * (frame.shape[1::-1] * 2)).tolist()
            return [(x, y, r - x, b - y, scores[k]) for k, (x, y, r, b) in zip(kept, corners, strict=True)]

        return lambda: [detect(frame) for frame in frames]


class WithOpenCv(WithPillow):
    """Its bilinear resize does not antialias, and so does less work."""

    def prepared(self, frame):
        import cv2

        return cv2.dnn.blobFromImage(frame, 1 / 128, (320, 240), (127, 127, 127))


class Ungated(Contestant):
    def gating(self, model, frames):
        detector = mg.vision.FaceDetector(model, self.device)
        return lambda: [detector.detect(frame) for frame in frames]
