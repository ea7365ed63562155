import copy
import pickle

import numpy as np
import pytest
from compare import agree, both_widths, float64_case, same, sample

import masago as mg
from masago.runtime import evaluation

CREATIONS = {
    "ones": lambda xp: xp.ones(4, dtype=bool),
    "full": lambda xp: xp.full((2, 2), -0.0, "f2"),
    "full of an int": lambda xp: xp.full(3, 2**40),
    "full of a row": lambda xp: xp.full((2, 3), [1, 2, 3]),
    "like": lambda xp: xp.ones_like(xp.zeros((2, 3), "u1")) + xp.full_like([1, 2, 3], 7.9),
    "arange": lambda xp: xp.arange(70),
    "arange down": lambda xp: xp.arange(50, -7, -3),
    "arange of float32": lambda xp: xp.arange(1, 20, 0.7, dtype="f4"),
    "arange of bytes": lambda xp: xp.arange(200, 0, -9, dtype="u1"),
    "arange, empty": lambda xp: xp.arange(3, 1),
    "linspace, open": lambda xp: xp.linspace(0, 1, 7, endpoint=False, dtype="f4"),
    "linspace of ints": lambda xp: xp.linspace(-5, 9, 6, dtype=int),
    "zeros of float32": lambda xp: xp.zeros((2, 3), "f4"),
    "no axes, float32": lambda xp: xp.zeros((), "f4"),
    "eye of float32": lambda xp: xp.eye(4, 5, 1, dtype="f4"),
    "nested lists of ints": lambda xp: xp.array([[1, 2], [xp.ones((), int), 4]]),
}
FLOAT64_CREATIONS = {
    "zeros": lambda xp: xp.zeros((2, 3)),
    "no axes": lambda xp: xp.zeros(()),
    "arange of floats": lambda xp: xp.arange(0.1, 9, 0.3),
    "linspace": lambda xp: xp.linspace(-2, 1.1, 77),
    "linspace of one": lambda xp: xp.linspace(2, 3, 1),
    "eye": lambda xp: xp.eye(4, 5, 1),
    "nested lists": lambda xp: xp.array([[1, 2.5], [xp.ones(()), 4]]),
}


@pytest.mark.parametrize("name", [*CREATIONS, *map(float64_case, FLOAT64_CREATIONS)])
def test_creation(device, name):
    agree((CREATIONS | FLOAT64_CREATIONS)[name])


VIEWS = {
    "slices": lambda xp, a: a[1:, ::2, -35:-1],
    "reversed": lambda xp, a: a[::-1, 3, ::-3],
    "new axes": lambda xp, a: a[None, ..., None, 2],
    "empty": lambda xp, a: a[2:2],
    "transpose": lambda xp, a: a.T,
    "axes": lambda xp, a: xp.moveaxis(a.transpose(1, 0, 2).swapaxes(0, 2), 0, 1),
    "reshape": lambda xp, a: a.reshape(20, -1)[3:, 1:],
    "reshape of a slice": lambda xp, a: a[:, 1:, :].reshape(4, 2, 80),
    "reshape that copies": lambda xp, a: a.T.reshape(-1)[5::7],
    "ravel": lambda xp, a: a[1].ravel(),
    "ravel that copies": lambda xp, a: a[..., ::2].ravel(),
    "flip": lambda xp, a: xp.flip(a, (0, 2)),
    "squeeze": lambda xp, a: xp.expand_dims(a[:1, :, 2:3].squeeze(), 1),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_read_and_write_through(device, name):
    def write(xp, a):
        view = VIEWS[name](xp, a)
        view += 100
        view[..., :1] = -1
        return a

    x = sample((4, 5, 40))
    agree(VIEWS[name], x)
    agree(lambda xp, a: VIEWS[name](xp, a * 2) + 1, x)
    agree(write, x)
    agree(lambda xp, a: write(xp, a * 2), x)


@pytest.mark.parametrize(
    "statement",
    [
        "a[1:] = a[:-1]",
        "a[:, :-1] = a[:, 1:] * 2",
        "a[::-1] = a",
        "a[...] = a.T",
        "a += a.T",
        "a[0] = a[:, 3]",
        "a[2, 1:] += a[2, :-1]",
        "a[3, ::-1] = a[3]",
        "a[::2, 1::3] = 7",
        "a[5] = a[5] * a[5, 2]",
        "a[:3, :2] = a[None, 5:6, 7:9]",
        "a.reshape(-1)[::61] = 0",
        "a[1:-1, 1:-1] = a[2:, 1:-1] + a[1:-1, :-2]; a[0] = a[-2]; a[:, -1] = 0",
        "b = a + 1; a[0] = b.max(); a[1] = b[0]",
        "b = a.copy(); mg.eval(b); a[0] = 1; mg.eval(a); a[1] = b[0]",
        "b = a * 2; a[0] = b[1]; mg.eval(a); a[1] = b[0]",
        "for i in range(60): a[i, i] = a[i - 1, i - 1] + i",
    ],
)
def test_assignment_that_overlaps(device, statement):
    def program(xp, a):
        exec(statement, {"a": a, "mg": mg})
        return a

    agree(program, sample((60, 60)))
    agree(lambda xp, a: program(xp, a - 1), sample((60, 60)))


def test_a_small_update_costs_the_small_part(device):
    a = mg.asarray(np.zeros(1 << 20, "f4"))
    with mg.profile() as profile:
        for i in range(20):
            a[100 + i : 200] += 1
            mg.eval(a)
    assert profile.peak_bytes < 4096
    assert a[150].item() == 20


def test_bad_indices_and_assignments(device):
    a = mg.zeros((2, 3), "u1")
    for key in (2, (0, 0, 0), 1.0, "x", [2], a > 0, True):
        with pytest.raises(IndexError):
            a[key]
    with pytest.raises(ValueError, match="could not broadcast"):
        a[0] = mg.ones(2, "f4")
    with pytest.raises(OverflowError):
        a[0, 0] = 256
    with pytest.raises(ValueError, match="read-only"):
        mg.broadcast_to(a, (4, 2, 3))[0] = 1
    with pytest.raises(ValueError, match="cannot reshape"):
        a.reshape(4, 2)
    with pytest.raises(ValueError, match="negative"):
        mg.zeros(-1)
    with pytest.raises(TypeError, match="no dtype"):
        mg.asarray(["text"])
    same(a, np.zeros((2, 3), "u1"))


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize(
    ("shape", "widths"), [((70, 130), 2), ((3, 1, 4), ((9, 1), (2, 3), (0, 11))), ((500,), (0, 40))]
)
def test_pad(device, mode, shape, widths):
    agree(lambda xp, a: xp.pad(a[::-1] + 1, widths, mode), sample(shape, "i2"))


def test_pad_values(device):
    agree(lambda xp, a: xp.pad(a, 2, constant_values=np.inf), sample((3, 4)))
    agree(lambda xp, a: xp.pad(a, (1, 2), constant_values=((1, 2), (3, 4))), sample((3, 4)))
    agree(lambda xp, a: xp.pad(a, 1, constant_values=5), sample((0, 4)))
    for widths, mode, error in ((-1, "edge", ValueError), (1.5, "edge", TypeError), (1, "mean", ValueError)):
        with pytest.raises(error):
            mg.pad(mg.ones(3, "f4"), widths, mode)


@pytest.mark.parametrize(
    ("shift", "axis"), [(1, 0), (-3, 1), (777, None), ((2, -70), (0, 1)), (0, 1), (5, (1, 1))]
)
def test_roll(device, shift, axis):
    agree(lambda xp, a: xp.roll(a * 2, shift, axis) - a, sample((30, 140)))


@both_widths
def test_scalars_behave_as_numpys(device, dtype):
    a = mg.asarray([1.5, 2.25], dtype)
    total, first = a.sum(), a[0]
    alias = total
    total += 1
    a[0] = 9
    assert (float(alias), float(total), first.item()) == (3.75, 4.75, 1.5)
    assert (f"{total:.1f}", f"{total}", str(first), round(total), int(total)) == ("4.8", "4.75", "1.5", 5, 4)
    assert ["x", "y"][mg.arange(2).sum()] == "y"
    assert {first: "found"}[1.5] == "found"
    with pytest.raises(TypeError, match="scalar"):
        total[...] = 0
    with pytest.raises(ValueError, match="ambiguous"):
        bool(a)
    with pytest.raises(TypeError):
        float(a)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 4), (2000,), (50, 7, 30), (1001, 8)])
def test_printing(device, shape):
    x = np.asarray(sample(shape))
    assert str(mg.asarray(x) * 1) == str(x * 1)
    assert repr(mg.asarray(x)).split() == repr(x).replace("array", "Array").split()


def test_reading_a_part_transfers_only_that_part(device):
    a = mg.eval(mg.arange(1 << 22).reshape(2048, 2048))
    with mg.profile() as profile:
        assert (a[5, 7].item(), a[3, :2].tolist()) == (10247, [6144, 6145])
        assert profile.launches == 0
        assert a[:2, 1].tolist() == [1, 2049]
        assert "4194303" in str(a)
    assert profile.peak_bytes < 4096


def test_copies_are_independent(device):
    a = mg.arange(4)
    copies = [
        a.copy(),
        mg.array(a),
        copy.copy(a),
        copy.deepcopy(a),
        pickle.loads(pickle.dumps(a)),
        a.astype(int),
    ]
    host = a.numpy()
    a[:] = 0
    assert [x.tolist() for x in (*copies, host)] == [[0, 1, 2, 3]] * 7
    assert mg.asarray(a) is a
    assert [x.item() for x in copies[0]] == [0, 1, 2, 3]


def test_a_loop_over_rows_has_one_plan(device):
    def program(xp, a, rows):
        for i in rows:
            a[i, 1:] = a[i - 1, :-1] * 0.5 + a[i].max()
            float(a[i, 3])
        return a

    x = sample((90, 50))
    agree(lambda xp, a: program(xp, a, range(90)), x)
    a = mg.asarray(x)
    program(mg, a, range(10))
    plans = len(evaluation._structures)
    program(mg, a, range(10, 90))
    assert len(evaluation._structures) == plans


def test_a_write_spares_what_the_results_of_one_call_still_read(device):
    def program(xp, a, b):
        quotient, remainder = divmod(a, 4)
        a[:3] = quotient[5:8]
        before = b.copy()
        b[:3] = sum(divmod(b, 4))[5:8]
        del quotient
        a.tolist(), b.tolist()
        return remainder + 100 * before

    agree(program, np.arange(40), np.arange(40))


@pytest.mark.parametrize(
    "program",
    [
        lambda xp, a: xp.arange(stop=5),
        lambda xp, a: xp.linspace(0, 1, 5, dtype=bool),
        lambda xp, a: xp.array(a, ndmin=4),
        lambda xp, a: xp.asarray([7, 8] * a[0, 2]),
        lambda xp, a: xp.pad(a, {-1: (1, 2)}, "edge"),
        lambda xp, a: xp.clip(a, a_min=1, a_max=3),
        lambda xp, a: [a.clip(1, 3, out=a[::-1]), a][1],
        lambda xp, a: [xp.round(a * 7, out=a), a][1],
        lambda xp, a: [xp.divmod(a, 4, a.copy(), a), a][1],
        lambda xp, a: xp.less(a.astype("u1") + 250, 300, dtype=bool),
        float64_case(lambda xp, a: (a * 2**60).sum(out=xp.zeros(()))),
        float64_case(lambda xp, a: (a * 0.25).sum(0, out=xp.zeros(3, int))),
        lambda xp, a: a[1, 1].sum(axis=0) + a[1, 1].argmax(-1),
    ],
)
def test_less_usual_arguments(device, program):
    agree(program, np.arange(6).reshape(2, 3))


@pytest.mark.parametrize(
    ("error", "program"),
    [
        (OverflowError, lambda xp, a: xp.add(a.astype("u1"), 300, dtype="u1")),
        (ValueError, lambda xp, a: xp.pad(a, 1, constant_values=np.nan)),
        (ValueError, lambda xp, a: a.sum(0, out=xp.zeros((2, 3)))),
        (TypeError, lambda xp, a: xp.add(a, 1, out=[0])),
    ],
)
@pytest.mark.parametrize("xp", [np, mg])
def test_arguments_that_numpy_refuses(xp, error, program):
    with pytest.raises(error):
        program(xp, xp.arange(6).reshape(2, 3))


def test_a_pickled_scalar_is_a_scalar(device):
    assert {3: "found"}[pickle.loads(pickle.dumps(mg.arange(3).sum()))] == "found"


def test_precision_spares_a_linspace_of_integers(device):
    with mg.precision(32):
        agree(lambda xp: xp.linspace(0, 2**25 + 2, 3, dtype=int))


@pytest.mark.float64
def test_precision_spares_integers_and_a_named_float64(device):
    x = np.array([123456789, 2**40 + 1, 2**40 + 5])
    with mg.precision(32):
        agree(lambda xp, a: xp.round(a, -1), x)
        agree(lambda xp, a: a.mean(dtype=int), x)
        agree(lambda xp, a: xp.add(a, 0.1, dtype="f8"), x)
        same(mg.fromfunction(lambda i: i / 3, 5, dtype="f8"), np.arange(5) / 3)


@pytest.mark.parametrize("shape", [(37, 3), (5, 67, 4), (1000, 2)], ids=str)
def test_channels_filled_one_by_one(device, shape):
    def program(xp, a):
        b = a + 1
        b[..., 0] = a[..., -1] * 2
        b[1:, ..., 1:2] -= a[:-1, ..., :1]
        return b

    agree(program, sample(shape, "i4"))
