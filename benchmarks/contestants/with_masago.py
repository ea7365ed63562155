"""masago, as a user would write it, at its default settings."""

from functools import partial

import masago as mg
from benchmarks import faces, formulas, steps
from benchmarks.cases import STENCIL
from benchmarks.contestants.base import ArrayCompiler
from benchmarks.training import RATE
from masago import nn


def diffuse(v):
    return v[0, 0] + 0.2 * (v[-1, 0] + v[1, 0] + v[0, -1] + v[0, 1] - 4.0 * v[0, 0])


def diffuse_3d(v):
    around = v[-1, 0, 0] + v[1, 0, 0] + v[0, -1, 0] + v[0, 1, 0] + v[0, 0, -1] + v[0, 0, 1]
    return v[0, 0, 0] + 0.1 * (around - 6.0 * v[0, 0, 0])


def live(v):
    n = v[-1, -1] + v[-1, 0] + v[-1, 1] + v[0, -1] + v[0, 1] + v[1, -1] + v[1, 0] + v[1, 1]
    return n == 3 or (n == 2 and v[0, 0] == 1)


def settle(u):
    count = 0
    while True:
        w = u.stencil(diffuse)
        count += 1
        if abs(w - u).max() <= steps.TOLERANCE:
            return w, count
        u = w


def loss(params, x, y):
    w1, b1, w2, b2 = params
    return nn.cross_entropy(nn.linear(nn.relu(nn.linear(x, w1, b1)), w2, b2), y)


def epoch(params, images, labels):
    for x, y in zip(images, labels, strict=True):
        params, _ = nn.sgd(params, mg.grad(loss)(params, x, y), rate=RATE)
    return params


_AS_STENCILS = {
    steps.heat: lambda _, u: (u.stencil(diffuse),),
    steps.heat_3d: lambda _, u: (u.stencil(diffuse_3d),),
    steps.life: lambda _, u: (u.stencil(live, dtype=mg.uint8),),
}


class Masago(ArrayCompiler):
    xp = mg
    contracts = False
    spelling, jit = "", False  # of the case in hand

    def method_for(self, case):
        self.spelling, self.jit = case.spelling, case.jit
        return super().method_for(case)

    def upload(self, array):
        return mg.eval(mg.asarray(array, device=self.device))

    def wait(self, result):
        mg.synchronize()

    def compile(self, function):
        return mg.jit(function) if self.jit else lambda *arrays: mg.eval(function(*arrays))

    def mapreduce(self, x, y):
        return lambda: float(formulas.chain(mg, x, y).sum())

    def heat_step(self, u):
        return lambda: mg.eval(u.stencil(diffuse))

    def mandelbrot(self, n):
        def pixel(i, j):
            return formulas.escape_time(i, j, n)

        return lambda: mg.eval(mg.fromfunction(pixel, (n, n), dtype=mg.int32, device=self.device))

    def loop(self, grid, count, *arrays):
        grid, dialect = grid.spelt(self.spelling), self.dialect
        step, in_place = _AS_STENCILS[grid.step] if self.spelling == STENCIL else grid.step, grid.in_place
        is_one_step = count == 1

        def advance(fields, constants, count):
            if in_place:
                fields = (fields[0].copy(), *fields[1:])
            if is_one_step:  # a pipeline, which nobody would write as a loop
                return step(dialect, *fields, *constants)
            for _ in range(count):
                fields = step(dialect, *fields, *constants)
            return fields

        run = partial(mg.jit(advance) if self.jit else advance, arrays[: grid.fields], arrays[grid.fields :])

        def call():
            fields = run(count)
            mg.eval(*fields)
            return fields

        return call

    def frame_to_boxes(self, model, frames):
        detector = mg.vision.FaceDetector(model, self.device)
        return lambda: [detector.detect(frame) for frame in frames]

    def gating(self, model, frames):
        detector = mg.vision.FaceDetector(model, self.device)
        return lambda: list(map(mg.vision.MotionGate(detector).detect, frames))

    def converge(self, _, u):
        return partial(mg.jit(settle), u)

    def mlp_epoch(self, images, labels, *params):
        return partial(mg.jit(epoch), params, images, labels)

    def faces(self, frames):
        return partial(mg.onnx.load(faces.data(faces.MODEL), device=self.device), frames)
