"""What cannot be compiled faithfully is refused, with the line, a caret and a remedy."""

import random
import time

import numpy as np
import pytest

import masago as mg

LOG = []
COUNT = 0


def draws(u, n):
    return u + random.random()  # here


def draws_an_array(u, n):
    return u + np.random.rand(4)  # here


def reads_the_clock(u, n):
    return u * time.time()  # here


def opens(u, n):
    open("result.txt", "w")  # here


def appends_outside(u, n):
    for _ in range(n):
        LOG.append(u.sum())  # here


def appends_inside(u, n):
    means = []
    for _ in range(n):
        means.append(u.mean())  # here
    return means


def counts_outside(u, n):
    global COUNT
    COUNT += 1  # here


def differs_in_shape(u, n):
    v = u
    if u.sum() > 0:
        v = u[1:]
    return v  # here


def differs_in_dtype(u, n):
    return u if u[0] > 0 else u.astype("i4")  # here


def shrinks(u, n):
    while u.sum() > 0:  # here
        u = u[1:]
    return u


def rolls_a_growing_slice(u, n):
    for i in range(n):
        u[:i] = mg.roll(u[:i], 1)  # here


def takes_a_shape_from_the_data(u, n):
    return mg.zeros(int(u.sum()))  # here


def reads_back(u, n):
    return u.numpy()  # here


def calls_what_masago_lacks(u, n):
    return np.unwrap(u)  # here


def changes_a_setting(u, n):
    mg.set_precision(32)  # here


def counts_in_an_element_function(u, n):
    total = 0

    def count(x):
        nonlocal total
        total += x
        return x

    return u.map(count), total  # here


def writes_through_one_of_two_layouts(u, n):
    v = u[::-1] if u[0] > 0 else u * 2
    v[0] = 1
    return u + 1  # here


REFUSALS = {
    draws: "mg.callback",
    draws_an_array: "no random numbers",
    reads_the_clock: "no I/O",
    opens: "no I/O",
    appends_outside: "mg.callback",
    appends_inside: r"out\[i\] = x",
    counts_outside: "lives outside",
    differs_in_shape: r"shape \(3,\).*shape \(4,\)",
    differs_in_dtype: "float32.*int32",
    shrinks: "same on every path",
    rolls_a_growing_slice: "needs a fixed shape",
    takes_a_shape_from_the_data: "`shape` must be known at compile time",
    reads_back: "Return the array",
    calls_what_masago_lacks: "np.unwrap",
    changes_a_setting: "around the call",
    counts_in_an_element_function: "changes a variable",
    writes_through_one_of_two_layouts: r"\.copy\(\)",
}


@pytest.mark.parametrize("function", REFUSALS, ids=lambda function: function.__name__)
def test_refusal(function):
    with pytest.raises(mg.CompileError, match=REFUSALS[function]) as caught:
        mg.jit(function)(mg.ones(4, "f4"), 1000)
    _, place, line, caret, remedy = str(caught.value).splitlines()
    assert __file__ in place and line.endswith("# here") and caret.strip() == "^" and remedy
    assert not LOG and not COUNT


def test_a_slice_that_the_data_clips(device):
    @mg.jit
    def around_the_peak(u):
        peak = u.argmax()
        return u[peak : peak + 2]

    assert around_the_peak(mg.asarray([1, 5, 2])).tolist() == [5, 2]
    with pytest.raises(mg.CompileError, match="compiled for 2 elements, but 2:4 of 3"):
        around_the_peak(mg.asarray([1, 2, 5]))


def test_a_callback_cannot_write_to_its_snapshot(device):
    with pytest.raises(ValueError, match="read-only"):
        mg.jit(lambda u: mg.callback(lambda x: x.fill(0), u))(mg.ones(3, "f4"))
