"""Checks a gradient against central differences, which are taken in float64 on the CPU."""

import numpy as np

import masago as mg


def random(*shapes, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.uniform(0.3, 1.3, shape) * generator.choice([-1, 1], shape) for shape in shapes]


def weighted(a):
    """A sum in which each place counts differently."""
    return (a * mg.cos(mg.arange(a.size, dtype=a.dtype)).reshape(a.shape)).sum()


def differences(function, args, step=1e-6):
    def at(place, index, change):
        moved = [np.array(x, float) for x in args]
        moved[place][index] += change
        given = [
            float(x) if type(arg) is float else mg.asarray(x) for x, arg in zip(moved, args, strict=True)
        ]
        return float(function(*given))

    with mg.device("cpu"):
        return [
            np.reshape([(at(k, i, step) - at(k, i, -step)) / (2 * step) for i in np.ndindex(shape)], shape)
            for k, shape in enumerate(map(np.shape, args))
        ]


def check(device, function, *args):
    """The CPU differentiates in float64, and the other devices in float32."""
    bits, tolerance = (64, 1e-6) if device == "cpu" else (32, 2e-4)
    with mg.device(device), mg.precision(bits):
        found = mg.grad(function, tuple(range(len(args))))(*args)
    for gradient, expected, arg in zip(found, differences(function, args), args, strict=True):
        assert type(gradient) is float if type(arg) is float else gradient.dtype == f"float{bits}"
        assert np.shape(gradient) == expected.shape
        scale = max(abs(expected).max(), 1)
        np.testing.assert_allclose(np.asarray(gradient), expected, rtol=0, atol=tolerance * scale)
