"""Plain Python loops: they are computed in whole steps, with few kernels and flat memory."""

import itertools
import signal
import sys
import threading

import numpy as np
import pytest
from compare import same, sample
from stencil_programs import forget_plans

import masago as mg
from masago.runtime import evaluation, tapes
from masago.runtime.backlog import Backlog, backlog
from masago.runtime.memory import Pool, capacity_for
from masago.runtime.plans import Plan
from masago.runtime.tapes import Tape
from masago.schedule import merging


def diffuse(v):
    return v[0, 0] + 0.2 * (v[-1, 0] + v[1, 0] + v[0, -1] + v[0, 1] - 4.0 * v[0, 0])


def around(p):
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]


def with_stencil(xp, count, u):
    for _ in range(count):
        u = u.stencil(diffuse) if xp is mg else u + 0.2 * (around(np.pad(u, 1)) - 4.0 * u)
    return [u]


def with_named_temporaries(xp, count, u):
    for _ in range(count):
        old = u
        p = xp.pad(old, 1)
        curvature = around(p) - 4.0 * old
        u = old + 0.2 * curvature
    return [u]


def with_boundary_rows(xp, count, u):
    u = u.copy()
    for step in range(count):
        u[1:-1, 1:-1] = 0.25 * around(u)
        u[0] = step
        u[-1] = 0
        u[:, 0] = u[:, 1]
    return [u]


def with_a_swap(xp, count, u):
    a, b = u.copy(), u * 2
    for _ in range(count):
        b[1:-1, 1:-1] = 0.25 * around(a)
        a, b = b, a
    return [a, b]


def with_coupled_fields(xp, count, u):
    def advance(a, b):
        return 0.9 * a + 0.05 * (xp.roll(b, 1, 0) + xp.roll(b, -1, 1))

    v = u * 2
    for _ in range(count):
        u, v = advance(u, v), advance(v, u)
    return [u, v]


def with_a_total(xp, count, u):
    total = u * 0
    for _ in range(count):
        u = 0.25 * around(xp.pad(u, 1))
        total = total + u
    return [u, total]


LOOPS = [
    with_stencil,
    with_named_temporaries,
    with_boundary_rows,
    with_a_swap,
    with_coupled_fields,
    with_a_total,
]


def start(shape=(37, 45), dtype="f4"):
    return np.random.default_rng(0).uniform(1, 2, shape).astype(dtype)


@pytest.fixture
def shallow(monkeypatch):
    """Fuses two steps at most. For tests of where loops are cut, which would mostly wait for the compiler."""
    monkeypatch.setattr(merging, "_DEPTHS", (2,))
    forget_plans()
    yield
    forget_plans()


@pytest.fixture
def runs(monkeypatch, shallow):
    """The structure of each graph that is run."""
    found, run = [], evaluation._run

    def spy(nodes, structure, held):
        found.append(structure)
        return run(nodes, structure, held)

    monkeypatch.setattr(evaluation, "_run", spy)
    return found


def check(loop, count, x):
    for found, expected in zip(
        mg.eval(loop(mg, count, mg.asarray(x, device="cpu"))), loop(np, count, x), strict=True
    ):
        same(found, expected)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_is_computed_in_equal_runs_of_whole_steps(runs, loop):
    check(loop, 4 * 24 + 5, start())
    fields = len(loop(np, 0, start()))
    assert [len(structure.outputs) for structure in runs] == [fields] * 5
    assert runs[1] is runs[2] is runs[3]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_is_cut_alike_whatever_ran_before(runs, loop):
    check(loop, 5, start())  # so short that it passes for an expression
    for _ in range(3):
        check(loop, 2 * 24 + 5, start())
    assert runs[1:4] == runs[4:7] == runs[7:]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_steady_loop_is_taped_only_once(monkeypatch, runs, loop):
    check(loop, 3 * 24 + 5, start())
    monkeypatch.setattr(Tape, "start", None)
    check(loop, 3 * 24 + 5, start())
    assert runs[:4] == runs[4:]


def with_a_reaction(xp, count, u):
    def spread(a):
        return xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1) - 4.0 * a

    v = u[::-1]
    for _ in range(count):
        reaction = 0.01 * u * v * v
        u, v = u + (0.16 * spread(u) - reaction), v + (0.08 * spread(v) + reaction)
    return [u, v]


@pytest.mark.parametrize("loop", [with_named_temporaries, with_a_reaction])
def test_a_loop_on_large_arrays_is_handed_over_in_short_cuts(monkeypatch, runs, loop):
    monkeypatch.setattr(tapes, "_LARGE_BYTES", 1 << 20)
    x = start((700, 700))
    check(loop, 52, x)
    check(loop, 52, x)
    runs.clear()
    monkeypatch.setattr(Tape, "start", None)
    with mg.profile() as profile:
        check(loop, 52, x)
    assert profile.compiles == 0
    assert len(runs) > 52 // 12
    assert len(set(runs[1:-1])) == 1
    assert max(len(structure.graph) for structure in runs) < 128


@pytest.mark.parametrize("changes", [(80,), (72,), (73, 74), (80, 170, 260, 350, 440)])
def test_a_loop_that_breaks_its_beat_is_still_cut(runs, changes):
    def loop(xp, count, u):
        for step in range(count):
            u = xp.roll(u, 1) ^ u[::-1]
            if step in changes:
                u = u + 1
        return [u]

    for _ in range(2):
        check(loop, 600, sample(50, "i4"))
    assert max(len(structure.graph) for structure in runs) < 3 * 2 * 24


def arrays_at_the_peak_of_a_total(steps, is_added):
    def loop(xp, u):
        total = u * 0
        for step in steps:
            u = xp.roll(u, 1) ^ u[::-1]
            if is_added(step):
                total = total + u
        return total

    x = sample(20_000, "i4")
    with mg.profile() as profile:
        same(loop(mg, mg.asarray(x, device="cpu")), loop(np, x))
    return profile.peak_bytes / x.nbytes


def test_a_total_of_the_steps_at_which_a_loop_is_cut_does_not_keep_them(shallow):
    assert arrays_at_the_peak_of_a_total(range(1, 24 * 20), lambda step: step > 100 and step % 24 == 0) < 7


def test_a_rare_large_result_does_not_pile_up_old_steps(shallow):
    assert arrays_at_the_peak_of_a_total(range(2000), lambda step: step % 50 == 7) < 10


def test_short_expressions_are_not_watched_after_memory_has_grown(monkeypatch):
    a = mg.asarray(x := start(), device="cpu")
    forget_plans()
    backlog.note_new_bytes(1 << 30)
    monkeypatch.setattr(Backlog, "relieve", None)
    same(a * 2 + a, x * 2 + x)


def test_a_long_expression_is_taped_only_once(monkeypatch):
    check(with_named_temporaries, 6, start((5, 6)))
    monkeypatch.setattr(Tape, "start", None)
    check(with_named_temporaries, 6, start((5, 6)))


@pytest.mark.parametrize("loop", LOOPS)
def test_steps_fuse_in_a_plain_loop(loop):
    with mg.profile() as profile:
        check(loop, 48, start((1500, 1500)))
    assert profile.launches <= 48 // 3


@pytest.mark.parametrize(
    "loop", [with_stencil, with_named_temporaries, with_boundary_rows, with_coupled_fields]
)
def test_a_loop_has_two_buffers_for_each_field_and_allocates_once(monkeypatch, loop):
    x = mg.asarray(start((1500, 1500)), device="cpu")
    with mg.profile() as profile:
        fields = len(mg.eval(loop(mg, 24 * 5 + 1, x)))
    assert profile.peak_bytes <= 2 * fields * capacity_for(x.nbytes)
    monkeypatch.setattr(Pool, "_allocate", None)
    mg.eval(loop(mg, 24 * 9 + 1, x))


def test_any_number_of_steps_compiles_few_kernels():
    x = mg.asarray(start(300), device="cpu")

    def smooth(u, count):
        for _ in range(count):
            u = u.stencil(lambda v: 0.5 * (v[-1] + v[1]))
        mg.eval(u)

    for count in range(48, 72):
        smooth(x, count)
    with mg.profile() as profile:
        for count in (75, 98, 131, 500, 1013):
            smooth(x, count)
    assert profile.compiles == 0


def test_a_mean_of_each_step_is_computed_with_its_step(runs):
    def loop(xp, u):
        means = []
        for _ in range(100):
            u = 0.25 * around(xp.pad(u, 1, mode="wrap"))
            means.append(u[:9].mean())
        return u, means

    x = start((400, 400))
    with mg.profile() as profile:
        u, means = mg.eval(loop(mg, mg.asarray(x, device="cpu")))
    assert len(runs) == 5
    assert profile.peak_bytes < 2.5 * x.nbytes
    same(u, loop(np, x)[0])
    np.testing.assert_allclose([mean.item() for mean in means], loop(np, x)[1], rtol=1e-5)


def into_a_table(out, step, u):
    out[step, 0] = u[5, 7]
    return out


def twice_into_a_table(out, step, u):
    out[step, 0], out[step, 1] = u[5, 7], u[50, 7]
    return out


def a_row_into_a_table(out, step, u):
    out[step] = u[5]
    return out


def arrays_at_the_peak(record):
    def loop(xp, u, out):
        for step in range(56):
            u = 0.25 * around(xp.pad(u, 1))
            out = record(out, step, u)
        return [u, *out] if isinstance(out, list) else [u, out]

    inputs = start((2000, 300)), np.zeros((56, 300), "f4")
    arguments = [mg.asarray(x, device="cpu") for x in inputs]
    with mg.profile() as profile:
        results = mg.eval(loop(mg, *arguments))
    for found, expected in zip(results, loop(np, *inputs), strict=True):
        same(found, expected)
    return profile.peak_bytes // capacity_for(inputs[0].nbytes)


@pytest.mark.parametrize(
    "record",
    [
        into_a_table,
        twice_into_a_table,
        a_row_into_a_table,
        pytest.param(lambda out, step, u: [*(out if step else []), u[5, 7]], id="list"),
        pytest.param(lambda out, step, u: out + u[5] if step % 4 == 0 else out, id="rows"),
        pytest.param(lambda out, step, u: (out if step else 0) + u[5, 7], id="points"),
    ],
)
def test_probes_do_not_keep_the_steps(record):
    assert arrays_at_the_peak(record) == 2


@pytest.mark.parametrize("part", [lambda u: u[::2, ::2], lambda u: abs(u[1:] - u[:-1])])
def test_a_total_of_slices_does_not_keep_the_steps(shallow, part):
    assert arrays_at_the_peak(lambda out, step, u: (out if step else 0) + part(u)) <= 5


@pytest.mark.parametrize("every", [1, 7, 24])
def test_steps_that_the_user_holds_are_never_overwritten(shallow, every):
    def loop(xp, u):
        kept = [u]
        for step in range(1, 80):
            u = xp.roll(u, 1, 0) + xp.roll(u, -1, 1) - u
            if step % every == 0:
                kept.append(u)
        return [*kept, u]

    x = sample((130, 130), "i4")
    for found, expected in reversed(
        list(zip(loop(mg, mg.asarray(x, device="cpu")), loop(np, x), strict=True))
    ):
        same(found, expected)


def test_a_variable_that_names_an_old_step_is_not_stored(device, runs):
    u = mg.asarray(x := start())
    for step in range(1, 60):
        u = u.stencil(diffuse)
        if step % 20 == 10:
            old = u
    assert [len(structure.outputs) for structure in runs] == [1, 1]
    same(old, *with_stencil(np, 50, x))


def test_a_long_delay_is_not_computed_ever_again(runs):
    def loop(xp, u):
        past = [u] * 9
        for _ in range(300):
            past = [*past[1:], xp.roll(past[-1], 1) + past[0]]
        return past[-1]

    x = np.arange(50, dtype="i4")
    same(loop(mg, mg.asarray(x, device="cpu")), loop(np, x))
    assert sum(len(structure.graph) for structure in runs) < 3 * 2 * 300


def test_a_source_and_a_probe_that_move_have_one_plan(runs):
    def loop(u):
        probes = []
        for step in range(200):
            u[1:-1, 1:-1] = 0.25 * around(u)
            u[step % 37, step // 37] = 1
            probes.append(u[step // 30, 10 + step % 30])
        return u, probes

    u, probes = mg.eval(loop(mg.asarray(start(), device="cpu")))
    assert len(runs) > 6
    assert len(set(runs[1:-1])) == 1
    expected = loop(start())
    same(u, expected[0])
    assert [probe.item() for probe in probes] == expected[1]


def test_a_boundary_from_a_table_of_rows_has_one_plan(runs):
    def loop(u, table):
        for row in table:
            u[1:-1, 1:-1] = 0.25 * around(u)
            u[0] = row
        return u

    table = start((100, 45))
    same(loop(*(mg.asarray(x, device="cpu") for x in (start(), table))), loop(start(), table))
    assert len(runs) == 5
    assert len(set(runs[1:-1])) == 1


def test_a_chain_with_no_period_is_bounded(runs):
    def chain(u):
        for choice in np.random.default_rng(0).integers(0, 3, 3000):
            u = u + 1 if choice == 0 else u ^ 5 if choice == 1 else -u
        return u

    x = np.arange(9, dtype="i4")
    same(chain(mg.asarray(x, device="cpu")), chain(x))
    assert max(len(structure.graph) for structure in runs) < 2500


def test_loops_in_two_threads(device, shallow):
    def loop(xp, u, shift):
        for _ in range(100):
            u = xp.roll(u, shift)[::-1] - u.max()
        return u

    def work(shift):
        results[shift] = mg.eval(loop(mg, mg.asarray(x, device=device), shift))

    x, results = sample(20_000, "i4"), {}
    threads = [threading.Thread(target=work, args=(shift,)) for shift in (1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for shift in (1, 2):
        same(results[shift], loop(np, x, shift))


LARGE = (1 << 22) + 3


def test_an_elementwise_step_writes_over_an_input_that_nobody_holds(device):
    u = mg.asarray(x := start(LARGE))
    with mg.profile() as profile:
        for _ in range(3):
            u = u * 0.5 + u
            mg.eval(u)
            x = x * 0.5 + x
    assert profile.peak_bytes < x.nbytes
    same(u, x)


@pytest.mark.parametrize("change", [lambda u: u[::-1] + u, lambda u: u - u[0], lambda u: (u * 2)[::-1] + 1])
def test_an_input_that_is_read_elsewhere_is_not_written_over(device, change):
    x = start(LARGE)
    same(change(mg.asarray(x)), change(x))


def test_an_input_that_a_pending_array_needs_is_not_written_over(device):
    x = start(LARGE)
    half = mg.asarray(x) * 0.5
    same(half + 1, x * 0.5 + 1)
    same(half, x * 0.5)


def interrupt():
    signal.raise_signal(signal.SIGINT)


def terminate():
    signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def exits_on_sigterm():
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    yield
    signal.signal(signal.SIGTERM, before)


def run_out():
    raise MemoryError


@pytest.mark.parametrize(
    ("trouble", "error"), [(interrupt, KeyboardInterrupt), (terminate, SystemExit), (run_out, MemoryError)]
)
def test_trouble_in_a_loop_loses_nothing(monkeypatch, shallow, exits_on_sigterm, trouble, error):
    x, done, run = start((1500, 1500)), 0, Plan.run
    u = mg.asarray(x, device="cpu")

    def troubled(plan, nodes):
        replay = plan.replay
        plan.replay = (lambda *args: (replay(*args), trouble())) if trouble is not run_out else replay
        try:
            return run(plan, nodes) if trouble is not run_out else trouble()
        finally:
            plan.replay = replay

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(Plan, "run", troubled)
        while True:
            u = u.stencil(diffuse)
            done += 1
    same(*with_stencil(mg, 30, u), *with_stencil(np, done + 30, x))


def test_ctrl_c_at_any_call_of_the_bookkeeping_is_raised_and_spoils_nothing(shallow):
    def stop(frame, *_):
        # A tracer also sees generators being closed, where no signal is handled.
        ours = frame.f_code.co_filename.endswith(("backlog.py", "tapes.py", "memory.py"))
        if ours and frame.f_code.co_name != "<genexpr>" and next(calls) == last:
            raise KeyboardInterrupt

    x, tracer = start((8, 8)), sys.gettrace()
    check(with_stencil, 80, x)
    for last in itertools.count():  # noqa: B007 (`stop` reads it)
        u, done, calls = mg.asarray(x, device="cpu"), 0, itertools.count()
        sys.settrace(stop)
        try:
            while done < 55:
                u = u.stencil(diffuse)
                done += 1
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        same(*with_stencil(mg, 80 - done, u), *with_stencil(np, 80, x))
    assert 0 < next(calls) <= last  # the loop ended because no call was left to interrupt
