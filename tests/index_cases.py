"""Random keys with integer arrays in them."""

import os

import numpy as np

import masago as mg

SEEDS = range(int(os.environ.get("MASAGO_TEST_SEEDS", 6)))


def _index_array(random, extent, shape):
    shape = [n if random.random() < 0.8 else 1 for n in shape[random.integers(len(shape)) :]]
    dtype = np.dtype(random.choice(["i8", "i8", "i4", "i1", "u1", "u4"]))
    return random.integers(-extent * (dtype.kind == "i"), extent, shape).astype(dtype)


def random_key(random, shape):
    common = random.choice([0, 1, 2, 3, 4, 7], random.integers(1, 3), p=[0.05, 0.1, 0.2, 0.25, 0.2, 0.2])
    sure, key = random.integers(len(shape)), []
    for axis, extent in enumerate(shape):
        kind = 0 if axis == sure else random.integers(5)
        if kind == 0:
            key.append(_index_array(random, extent, common))
        elif kind == 1:
            key.append(int(random.integers(-extent, extent)))
        elif kind == 2:
            key.append(slice(int(random.integers(extent)), None, int(random.choice([1, 2, -1]))))
        else:
            key.append(slice(None))
    if random.random() < 0.5:
        start = end = random.integers(len(key) + 1)
        while end < len(key) and isinstance(key[end], slice) and key[end] == slice(None):
            end += 1
        key[start:end] = [...]
    if random.random() < 0.3:
        key.insert(random.integers(len(key) + 1), None)
    return tuple(key)


def on_device(random, key):
    """The key, with most of its arrays as masago's, and some as lists."""
    forms = [mg.asarray, mg.asarray, np.asarray, lambda x: x.tolist() if x.size else x]
    return tuple(forms[random.integers(4)](x) if isinstance(x, np.ndarray) else x for x in key)
