"""Python ints that outgrow 64 bits give Python's value or an error."""

import numpy as np
import pytest
from compare import float64_case
from language.oracle import agree

import masago as mg

SEEDS = np.array([0, 3, 100, 255], np.uint8)
MASK, MODULUS = 2**64 - 1, 2**64


def mix(x):
    z = (x + 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    return z ^ (z >> 31)


def splitmix(x):
    z = mix(x)
    return z >> 1, z % 1000, z < 2**63, z > -1, min(z, x) >> 1


def fraction(x):
    return mix(x) / 2**64


def fnv(x):
    h = 0xCBF29CE484222325
    for k in range(x):
        h = (h ^ k) * 0x100000001B3 % MODULUS
    return h >> 32, h & 0xFFFFFFFF


def masked_after_the_loop(x):
    h = -x
    for k in range(40):
        h = h * 31 + k if k % 3 else ~h << 5
    return h % 2**32, x**30 & 255, (1 << x) & 0xFFFF


def fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


@pytest.mark.parametrize("function", [splitmix, fnv, masked_after_the_loop, float64_case(fraction)])
def test_a_mask_gives_pythons_value(function, device):
    agree(function, SEEDS)


@pytest.mark.parametrize(
    ("function", "last"),
    [
        (fibonacci, 92),
        (lambda n: 1 << n, 62),
        (lambda n: (-2) ** n, 63),
        (lambda n: n**10, 78),
        (lambda n: n * 2**57 % 1000, 63),
        (lambda n: (n << 25) * (-n << 26), 64),
        (lambda n: n + (2**63 - 10), 9),
        (lambda n: abs(-n * 2**60), 7),
        (lambda n: -n * 2**60 // -1, 7),
        (lambda n: -n * 2**60 // (1 if n < 8 else -1), 7),
    ],
)
def test_the_first_int_that_does_not_fit_is_an_error(function, last, device):
    assert mg.fromfunction(function, (last + 1,)).tolist() == [function(n) for n in range(last + 1)]
    with pytest.raises(OverflowError, match="64 bits"):
        mg.fromfunction(function, (last + 2,)).numpy()


def test_the_least_int_divides(device):
    agree(lambda x: (-(2**63) // x, abs(-x * 2**62) & 255), np.array([1, 2], np.uint8))
