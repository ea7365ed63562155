"""Random stencil programs that NumPy and masago can both run, and a way to vary how they are tiled."""

import random
from contextlib import contextmanager

import numpy as np

import masago as mg
from masago.lowering import lower
from masago.runtime import evaluation, tapes
from masago.schedule import merging, register_tiles, scratch_tiles

PADS = ("constant", "edge", "wrap", "reflect", "symmetric")


def forget_plans():
    for cached in (merging.block, lower):
        cached.cache_clear()
    evaluation._structures.clear()
    evaluation._latest.clear()
    for learnt in (tapes._habits, tapes._short_cuts, tapes._verdicts, tapes.tapes):
        learnt.clear()


@contextmanager
def any_tiling(monkeypatch, seed, **fixed):
    """Fuses whatever can be fused, with any blocking that the target has room for and that is as `fixed`."""
    rng = random.Random(seed)

    def shuffled(options):
        def found(pipeline, target):
            for _, blocking in options(pipeline, target):
                if not (blocking.swept or blocking.rolled or target.lockstep):
                    blocking = blocking._replace(rolled=rng.randrange(3))
                if target.lockstep or all(getattr(blocking, name) == x for name, x in fixed.items()):
                    yield 1e-9 * (1 + rng.random() / 100), blocking

        return found

    with monkeypatch.context() as patch:
        for tiles in (register_tiles, scratch_tiles):
            patch.setattr(tiles, "options", shuffled(tiles.options))
        patch.setattr(merging, "_LEAST_SAVING", 0)
        patch.setattr(merging, "_LEAST_ALONE", 0)
        patch.setattr(register_tiles, "_CODE", 8)  # for the compilers' time
        patch.setattr(scratch_tiles, "_MOST_CODE", 1500)
        forget_plans()
        try:
            yield
        finally:
            forget_plans()


def _shifted(padded, radii, offsets, shape):
    return padded[tuple(slice(r + x, r + x + n) for r, x, n in zip(radii, offsets, shape))]


def _mixed(terms, dtype):
    """A blend that depends on each term and on their order, and stays in range."""
    total = terms[0]
    for term in terms[1:]:
        total = total * 0.5 + term * 0.375 if dtype.kind == "f" else total * 3 + term
    return total


class Step:
    """Makes one field from the fields so far. Each kind is another way to write a stencil."""

    def __init__(self, rng, shape, count):
        self.kind = rng.choice([name for name in vars(Step) if name.startswith("by_")])
        self.sources = [count - 1, rng.randrange(count)]
        moving = [axis for axis in range(len(shape)) if rng.random() < 0.8] or [0]
        self.radii = [rng.choice((1, 1, 1, 2, 3)) * (axis in moving) for axis in range(len(shape))]
        self.offsets = [tuple(rng.randint(-r, r) for r in self.radii) for _ in range(rng.randint(2, 4))]
        self.mode, self.fill, self.axis = rng.choice(PADS), rng.randint(0, 5), rng.randrange(len(shape))

    def __call__(self, xp, fields):
        return getattr(self, self.kind)(xp, *(fields[x] for x in self.sources))

    def _pad(self, xp, a):
        fill = {"constant_values": self.fill} if self.mode == "constant" else {}
        return xp.pad(a, [(r, r) for r in self.radii], self.mode, **fill)

    def by_pad(self, xp, a, b):
        padded = self._pad(xp, a)
        return _mixed([b, *(_shifted(padded, self.radii, x, a.shape) for x in self.offsets)], a.dtype)

    def by_window(self, xp, a, b):
        if xp is np or a.dtype.itemsize < 4:  # narrow integers would reach the function as Python's
            return self.by_pad(xp, a, b)
        offsets, dtype = self.offsets, a.dtype

        def blend(v, w):
            total = w[(0,) * len(offsets[0])]
            for x in offsets:
                total = total * 0.5 + v[x] * 0.375 if dtype.kind == "f" else total * 3 + v[x]
            return total

        return mg.stencil(blend, a, b, mode=self.mode, cval=self.fill)

    def by_roll(self, xp, a, b):
        return _mixed([b, *(xp.roll(a, x, tuple(range(a.ndim))) for x in self.offsets)], a.dtype)

    def by_assignment(self, xp, a, b):
        inner = [max(n - 2 * r, 0) for n, r in zip(a.shape, self.radii)]
        result = b.copy()
        terms = [_shifted(a, self.radii, x, inner) for x in self.offsets]
        _shifted(result, self.radii, [0] * a.ndim, inner)[...] = _mixed(terms, a.dtype)
        return result

    def by_boundary_rows(self, xp, a, b):
        result = self.by_pad(xp, a, b)
        rows = xp.moveaxis(result, self.axis, 0)
        rows[0] = rows[min(1, len(rows) - 1)] if self.fill % 2 else rows[-min(2, len(rows))]
        rows[-1] = self.fill
        rows[len(rows) // 2 : len(rows) // 2 + 1] += 1
        return result

    def by_staggering(self, xp, a, b):
        rows, result = xp.moveaxis(a, self.axis, 0), b.copy()
        flux = rows[1:] - rows[:-1]
        xp.moveaxis(result, self.axis, 0)[1:-1] += flux[1:] - flux[:-1]
        return result

    def by_index(self, xp, a, b):
        along = [-1 if axis == self.axis else 1 for axis in range(a.ndim)]
        ramp = (xp.arange(a.shape[self.axis], dtype="i4") % 7).astype(a.dtype).reshape(along)
        return self.by_roll(xp, a + ramp, b)

    def by_pad_of_pad(self, xp, a, b):
        width = 3 * self.fill * (a.ndim < 3)
        widths = [(width * (axis == self.axis), 0) for axis in range(a.ndim)]
        padded = xp.pad(self._pad(xp, a), widths, PADS[self.fill % len(PADS)])
        return _mixed([b, *(_shifted(padded, self.radii, x, a.shape) for x in self.offsets)], a.dtype)

    def by_mask(self, xp, a, b):
        mask = xp.roll(a > b, self.offsets[0], tuple(range(a.ndim)))
        return xp.where(mask ^ xp.roll(mask, 1, self.axis), self.by_pad(xp, a, b), -b)

    def by_far_view(self, xp, a, b):
        before = (slice(None),) * self.axis
        views = [slice(None, None, -1), slice(0, 1), slice(-1, None)]
        result = self.by_pad(xp, a, b) - a[(*before, views[self.fill % 3])]
        result[(*before, slice(1, None, 2))] = b[(*before, slice(0, -1, 2))]
        return result

    def by_probe(self, xp, a, b):
        result = self.by_pad(xp, a, b)
        result[(-1,) * a.ndim] = a[tuple(n // 2 for n in a.shape)]
        return result - b[(0,) * a.ndim]


def random_automaton(rng):
    """A rule on bytes, of every operation that can take four at a time, and some that cannot."""

    def number(depth):
        if depth == 0:
            k = rng.randrange(9)
            return lambda xp, cells: cells[k]
        a, b, test, k = number(depth - 1), number(rng.randrange(depth)), truth(depth - 1), rng.randrange(256)
        return rng.choice(
            [
                lambda *x: a(*x) + b(*x),
                lambda *x: sum(x[1]) - a(*x),
                lambda *x: a(*x) * k + b(*x),
                lambda *x: (a(*x) & k | b(*x)) ^ x[1][4],
                lambda *x: x[0].where(test(*x), a(*x), b(*x) + k),
                lambda *x: x[0].maximum(a(*x), x[0].minimum(b(*x), k)),
                lambda *x: test(*x).astype("u1") + a(*x),
                lambda *x: (a(*x).astype("i4") + b(*x) + x[1][0]).astype("u1"),
            ]
            + [lambda *x: a(*x) // 3] * (rng.random() < 0.2)
        )

    def truth(depth):
        a, b, k = number(depth), number(0), rng.randrange(256)
        return rng.choice(
            [
                lambda *x: (a(*x) < b(*x)) ^ (b(*x) >= k),
                lambda *x: (a(*x) & 3 == 1) | ~(b(*x) <= k),
                lambda *x: (a(*x) & 1).astype(bool) & (b(*x) & 3 != 0),
            ]
        )

    rule, mode, states = number(3), rng.choice(PADS), rng.choice((1, 3, 255))

    def program(xp, u):
        for _ in range(3):
            padded = xp.pad(u, 1, mode)
            u = rule(xp, [_shifted(padded, (1, 1), x, u.shape) for x in mg.neighbourhood(2)])
            u = (u & 1 == 1).astype("u1") if states == 1 else u & states
        return u

    return program


def random_shape(rng):
    """Some are smaller than a halo, and some have many tiles."""
    rank = rng.choice((1, 2, 2, 2, 3, 3, 4))
    most = rng.choice((6, 40, {1: 40_000, 2: 700, 3: 90, 4: 20}[rank]))
    shape = [rng.randint(max(most // 3, 1), most) for _ in range(rank)]
    if rng.random() < 0.5:
        shape[-1] += -shape[-1] % 8
    return (*shape, 3) if rank == 2 and rng.random() < 0.2 else tuple(shape)


def random_program(rng, shape):
    """A function of (namespace, two arrays) to two arrays: a few steps, perhaps repeated."""
    steps = [Step(rng, shape, 2 + count) for count in range(rng.randint(1, 3))]
    repeats = rng.randint(2, 3) if len(steps) < 3 else 1

    crop = rng.choice((0, 0, 1, 2)) * (min(shape) > 4)

    def program(xp, u, v):
        if crop:  # the first steps are then on arrays of another shape
            inner = [n - 2 * crop for n in shape]
            u, v = (
                _shifted(x, [crop] * x.ndim, [0] * x.ndim, inner) + x[(slice(2 * crop, None),) * x.ndim]
                for x in (u, v)
            )
        for _ in range(repeats):
            fields = [u, v]
            for step in steps:
                fields.append(step(xp, fields))
            u, v = fields[-2:]
        return u, v

    return program
