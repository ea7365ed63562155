"""`mg.random`: its published vectors, its distributions, and the same bits everywhere."""

import math
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from compare import same

import masago as mg
from masago import random
from masago.array.jit import tracing
from masago.random import draws

KEY = 0x0123456789ABCDEF


def joined(low, high):
    return low | high << 32


# Random123's known answers for Threefry-2x32-20: the counter, the key and the result.
@pytest.mark.parametrize(
    "words",
    [
        (0, 0, 0, 0, 0x6B200159, 0x99BA4EFE),
        (0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7),
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xC4923A9C, 0x483DF7A0),
    ],
)
def test_known_answers(device, words):
    counter, key, expected = (joined(*words[k : k + 2]) for k in (0, 2, 4))
    assert random.bits_at(key, counter) == expected
    keys, counters = (mg.asarray(np.array([x], "u8").view("i8")) for x in (key, counter))
    assert mg.map(random.bits_at, keys, counters).item() == expected
    assert random.bits(key, 1).item() == random.bits_at(key, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_every_device_gives_the_bits_of_plain_python(device, name, dtype):
    expected = np.array([getattr(random, name + "_at")(KEY, k, dtype) for k in range(300)])
    same(getattr(random, name)(KEY, (3, 100), dtype=dtype), expected.reshape(3, 100))
    with mg.device("cpu"):
        expected = getattr(random, name)(KEY, 100_000, dtype=dtype).numpy()
    same(getattr(random, name)(KEY, 100_000, dtype=dtype), expected)


def greatest_gap(values, cumulative):
    """Kolmogorov's statistic, scaled so that it passes 1.95 once in a thousand samples."""
    chances = np.array([cumulative(x) for x in np.sort(values).tolist()])
    return abs(chances - (np.arange(len(values)) + 0.5) / len(values)).max() * math.sqrt(len(values))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_distributions(dtype):
    with mg.device("cpu"):
        flat = random.uniform(1, 200_000, -1, 3, dtype=dtype).numpy()
        bell = random.normal(2, 200_000, 5, 2, dtype=dtype).numpy()
    assert greatest_gap(flat, lambda x: (x + 1) / 4) < 1.95
    assert greatest_gap(bell, lambda x: (1 + math.erf((x - 5) / 2 / math.sqrt(2))) / 2) < 1.95
    assert (abs(bell - 5) > 6).sum() == pytest.approx(540, abs=80)
    assert abs(np.corrcoef(bell[1:], bell[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_the_series_are_accurate(real):
    u = np.concatenate([2.0 ** np.linspace(-33, 0, 500), 1 - 2.0 ** -np.arange(1, 24)]).astype(real)
    v = np.linspace(0, 1, len(u), endpoint=False).astype(real)
    exact = np.sqrt(-2 * np.log(u.astype("f8"))) * np.sin((v.astype("f8") - 0.5) * np.pi)
    np.testing.assert_allclose(draws._box_muller(u, v, real), exact, rtol=4 * np.finfo(real).eps)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 7, "i8"), (-128, 128, "i1"), (5, 6, "u4"), (-(2**63), 2**62, "i8"), (-(2**63), 2**63, "i8")],
)
def test_integers_agree_with_plain_python(device, low, high, dtype):
    expected = np.array([random.integers_at(KEY, k, low, high) for k in range(100)], dtype)
    assert low <= expected.min() and expected.max() < high
    same(random.integers(KEY, 100, low, high, dtype=dtype), expected)


def test_integers_are_unbiased(device):
    # A plain remainder would give the lowest third half of the time.
    thirds = random.integers(3, 30_000, 0, 3 << 62, dtype=mg.uint64).numpy() >> 62
    assert np.bincount(thirds.astype(int)) == pytest.approx([10_000] * 3, abs=300)


def test_permutations(device):
    order = random.permutation(KEY, 1000)
    same(order, np.argsort([random.bits_at(KEY, k) for k in range(1000)]))
    rows = np.arange(2000).reshape(1000, 2)
    same(mg.jit(random.permutation)(KEY, rows), rows[order.numpy()])
    counts = Counter(tuple(random.permutation(key, 3).tolist()) for key in range(300))
    assert [counts[x] for x in permutations(range(3))] == pytest.approx([50] * 6, abs=22)


def test_loops_and_element_functions_draw_the_same_and_a_new_seed_compiles_nothing(device):
    def walk(seed, steps):
        x = mg.zeros(5, mg.float32)
        for step in range(steps):
            key = random.derive(seed, step)
            x = x + random.normal(key, 5) * random.uniform_at(seed, step)
            x = x.map(lambda v, i: v + random.integers_at(key, i + 5, -1, 2), index=True)
        return x

    with mg.debug():
        expected = [walk(seed, 10).numpy() for seed in (1, KEY)]
    same(mg.jit(walk)(1, 10), expected[0])
    mg.eval(random.normal(1, 5))
    with mg.profile() as profile:
        mg.eval(random.normal(KEY, 5))
    assert profile.compiles == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(tracing, "compile_variant")
        same(mg.jit(walk)(KEY, 10), expected[1])


def test_derived_keys_differ():
    keys = {random.derive(seed, a, b) for seed in range(4) for a in range(4) for b in range(4)}
    assert len(keys) == 64 and all(type(key) is int and 0 <= key < 2**63 for key in keys)


def test_bad_arguments():
    with pytest.raises(TypeError, match="integer"):
        random.uniform(0.5, 3)
    with pytest.raises(TypeError, match="must be float"):
        random.normal(0, 3, dtype=mg.int32)
    with pytest.raises(ValueError, match="negative"):
        random.uniform(0, (-2, -2))
    with pytest.raises(ValueError, match="broadcast"):
        random.normal(0, (), mean=mg.zeros(3, mg.float32))  # one draw would serve for all three
    with pytest.raises(ValueError, match="no integer"):
        random.integers(0, 3, 4, 4)
    with pytest.raises(ValueError, match="fit in uint8"):
        random.integers(0, 3, 0, 257, dtype=mg.uint8)
    with pytest.raises(AttributeError, match="takes a key"):
        random.rand(3)


def test_numpys_order_of_arguments_is_explained():
    for call in (lambda: mg.random.normal((3, 4)), lambda: mg.random.integers(1, 0, 10, (3,))):
        with pytest.raises(TypeError, match="the key comes first"):
            call()
