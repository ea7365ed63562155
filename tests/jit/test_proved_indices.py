"""An index that a loop keeps in range has no check. Any other still raises."""

import numpy as np
import pytest
from compare import same
from jit.faithful import faithful, routines, whole_numbers

import masago as mg
from masago import ir


def rows_and_slices(a, start, stop):
    total = a[0] * 0
    for i in range(start, stop):
        total = total + a[i] + a[len(a) - 1 - i] + a.ravel()[2 * i : 2 * i + 2]
    return total


def test_a_loop_over_rows_and_slices_has_no_checks(device):
    a = whole_numbers(20, 2)
    with routines() as made:
        for start, stop in [(0, 20), (3, 11)]:
            faithful(rows_and_slices, a, start, stop)
    (routine,) = made
    assert not any(isinstance(instr, ir.Check) for instr in routine.body.walk())
    faithful(rows_and_slices, a, 30, 30)
    with pytest.raises(IndexError, match="index 20 is out of bounds"):
        mg.jit(lambda a, n: sum(a[i] for i in range(n)))(a, 21)


@pytest.mark.parametrize(
    "place",
    [lambda i: i * (19 - i), lambda i: min(i, -30), lambda i: 2 * i - 5],
)
def test_an_index_that_leaves_the_range_still_raises(place):
    def total(a):
        found = a[0]
        for i in range(20):
            found = found + a[place(i)]
        return found

    with pytest.raises(IndexError):
        mg.jit(total)(whole_numbers(25, 2))


def test_batches_whose_size_is_an_argument_have_no_checks():
    def batches(a, size, rate):
        total = a[:size] * 0
        for i in range(len(a) // size):
            assert 0 < rate <= 1, f"the rate is {rate}"
            if size < 1 or not (rate > 0 and rate < 2):
                raise ValueError("out of range")
            total = total + rate * a[i * size : (i + 1) * size]
        return total

    a, compiled = whole_numbers(40), mg.jit(batches)
    with routines() as made:
        for rate in (0.5, 0.25):
            same(compiled(a, 4, rate), rate * np.asarray(a).reshape(10, 4).sum(0))
    (routine,) = made
    assert not any(isinstance(instr, ir.Check) for instr in routine.body.walk())
    with pytest.raises(AssertionError, match=r"the rate is 1\.5"):
        compiled(a, 4, 1.5)
