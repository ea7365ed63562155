"""Random numbers without a state: each is a function of a key and a counter, the same on every device.

A key is any integer of 64 bits. A function that ends in `_at` gives one number, in an element function,
under `jit` or in plain Python. The others give an array of those numbers, for the counters 0, 1, 2 and so on.
"""

from masago.random.arrays import bits, integers, normal, permutation, uniform
from masago.random.draws import bits_at, derive, integers_at, normal_at, uniform_at

__all__ = [
    "bits", "bits_at", "derive", "integers", "integers_at", "normal", "normal_at", "permutation", "uniform",
    "uniform_at",
]  # fmt: skip


def __getattr__(name: str) -> object:
    raise AttributeError(
        f"masago.random has no {name!r}. It keeps no state: each function takes a key, as in "
        "mg.random.normal(key, shape). For NumPy's own numbers, pass them to mg.asarray."
    )
