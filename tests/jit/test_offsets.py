"""Loops through a stencil's offsets, or a boundary's layers, fuse as they do without `jit`."""

import numpy as np
import pytest
from jit.faithful import faithful, routines, whole_numbers

import masago as mg
from masago import ir
from masago.graph import Excerpt
from masago.graph.routines import Compute

OFFSETS = np.array([(y, x) for y in (0, 1, 2) for x in (2, 0, 1)])
COLUMNS = OFFSETS[:, 1].tolist()


def shrinking(u, total, radius):
    for k in range(1, radius + 1):
        total[k:] += u[:-k]


def clipped(u, total, radius):
    for k in range(-radius, radius + 1):
        total[max(k, 0) : len(u) + min(k, 0)] += u[max(-k, 0) : len(u) + min(-k, 0)]


def from_tables(u, total, radius):
    for k in range(len(OFFSETS)):
        total[2:, 2:] += u[OFFSETS[k, 0] : OFFSETS[k, 0] + len(u) - 2, COLUMNS[k] :][:, : len(u) - 2]


def by_division(u, total, radius):
    for k in range(9):
        y, x = divmod(k, 3)
        total[2:, 2:] += u[y : y + len(u) - 2, x : x + len(u) - 2]


def strided(u, total, radius):
    for k in range(radius + 1):
        total[: len(u) // 2 - 1] += u[k : k + len(u) - 2 : 2]


def from_arange(u, total, radius):
    for k in np.arange(-2 * radius, 2 * radius + 1):
        total += np.roll(u, k, 0)
        total[4:-4] += u[4 + k : len(u) - 4 + k]


def without_the_centre(u, total, radius):
    for k in range(-radius, radius + 1):
        if k != 0:
            total += np.roll(u, k, 1)


def ghost_rows(u, total, radius):
    for k in range(2 * radius):
        total[k] = total[-1 - k] + u[4 * radius - 1 - k]


def ghost_slices(u, total, radius):
    total[:radius] += u[-2 * radius : -radius]
    total[:, -radius:] += u[:, radius : 2 * radius]


STEPS = [
    shrinking, clipped, from_tables, by_division, strided, from_arange, without_the_centre, ghost_rows,
    ghost_slices,
]  # fmt: skip


@pytest.mark.parametrize("step", STEPS)
def test_a_step_has_only_fixed_reads(device, step):
    def run(u, total, radius, count):
        for _ in range(count):
            step(u, total, radius)

    with routines() as made:
        faithful(run, whole_numbers(64, 64), whole_numbers(64, 64, seed=1), 2, 1)
    (loop,) = (instr for instr in made[-1].body.walk() if instr.blocks)
    assert isinstance(loop, ir.Loop)
    operations = [x for instr in made[-1].body.walk() if isinstance(instr, Compute) for x in instr.operations]
    assert not any(isinstance(x, Excerpt) for x in operations)


def test_offsets_from_the_data_stay_a_loop(device):
    def total(u, offsets):
        found = np.zeros(60, u.dtype)
        for k in range(len(offsets)):
            start = offsets[k]
            found += u[start : start + 60]
        return found

    faithful(total, whole_numbers(64), np.arange(10, dtype="i4") % 5)


def test_a_range_that_is_written_to_has_its_new_elements(device):
    @mg.jit
    def first(u, change):
        places = np.arange(5)
        places[0] += change
        return u[places[0] :][0], u[places[1]]

    assert [x.item() for x in first(mg.arange(9, dtype="i4"), 3)] == [3, 1]


def test_a_branch_that_the_host_must_settle_does_not_unroll_the_time_steps(device):
    @mg.jit
    def run(u, order, count):
        for _ in range(count):
            inner = u[2:] if order == 1 else u[4:]
            u[: len(inner)] += inner
        return u

    with routines() as made:
        results = [run(mg.ones(9, "i4"), 1, count)[0].item() for count in (2, 3)]
    assert (results, len(made)) == ([4, 8], 1)
