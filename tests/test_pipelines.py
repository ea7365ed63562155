"""Stencils that feed stencils: what fuses, what ends a fusion, and that the results are the unfused ones."""

import numpy as np
import pytest
from compare import agree, kernel_count, same, sample, target
from stencil_programs import PADS, any_tiling

import masago as mg
from masago.backends.cpu import CpuCompiler
from masago.backends.cuda import CudaCompiler
from masago.graph import entries, flatten, in_order
from masago.schedule import schedule


@pytest.fixture
def eager(device, monkeypatch):
    """Fuses all that can be, also where the device would gain nothing by it."""
    with any_tiling(monkeypatch, seed=0):
        yield


def laplacian(xp, u, mode="constant"):
    p = xp.pad(u, 1, mode)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u


def heat(xp, u, v, mode="constant"):
    return u + 0.2 * laplacian(xp, u, mode), v


def rolled(xp, u, v):
    return (xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 2, 1)) * 0.25, v


def swapping(xp, u, v):
    v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return v, u


def boundary_rows(xp, u, v):
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    u[0], u[-1] = u[-2], 1
    u[:, 0] = u[:, 1]
    return u, v


def wave(xp, u, before):
    return 2 * u - before + 0.1 * laplacian(xp, u), u


def with_velocity(xp, u, v):
    v = v + 0.1 * laplacian(xp, u, "edge")
    return u + v, v


def with_coefficients(xp, u, k):
    return u + k * k[0] * k[:, :1] * 1e-4 * laplacian(xp, u), k


def running_total(xp, u, total):
    u = u + 0.2 * laplacian(xp, u)
    return u, total + u


def staggered(xp, e, h):
    h[:, :-1] -= 0.5 * (e[:, 1:] - e[:, :-1])
    e[:, 1:] -= 0.5 * (h[:, 1:] - h[:, :-1])
    e[20, 30] += 1
    return e, h


def shrinking(xp, u, v):
    return u[:-2, 1:] + u[2:, :-1], v


SCHEMES = [
    heat,
    rolled,
    swapping,
    boundary_rows,
    wave,
    with_velocity,
    with_coefficients,
    running_total,
    staggered,
    shrinking,
]


def steps(xp, scheme, count, *fields, **options):
    for _ in range(count):
        fields = scheme(xp, *fields, **options)
    return fields


def check(scheme, count, shape, **options):
    """Compares with NumPy, and gives the number of kernels."""
    inputs = [sample(shape, seed=k) for k in range(2)]
    results = steps(mg, scheme, count, *map(mg.asarray, inputs), **options)
    kernels = kernel_count(*results)
    for result, expected in zip(mg.eval(*results), steps(np, scheme, count, *inputs, **options)):
        same(result, expected)
    return kernels


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_steps_of_a_scheme_are_one_kernel(eager, scheme):
    assert check(scheme, 3, (45, 70)) == 1


@pytest.mark.parametrize("scheme", SCHEMES[:-1])
def test_steps_that_repeat_are_a_loop_and_keep_their_own_numbers(device, monkeypatch, scheme):
    def program(xp, u, v):
        for step in range(6):
            u, v = scheme(xp, u * (1 + step / 8), v)
        return u, v

    inputs = [sample((45, 70), seed=k) for k in range(2)]
    with any_tiling(monkeypatch, 0, rolled=1 + SCHEMES.index(scheme) % 2, vector=2):
        results = program(mg, *map(mg.asarray, inputs))
        assert scheme is not heat or kernel_count(*results) == 1
        for result, expected in zip(mg.eval(*results), program(np, *inputs)):
            same(result, expected)


def test_bytes_that_are_large_only_on_a_border_do_not_carry_into_their_neighbours(device, monkeypatch):
    def program(xp, u):
        for _ in range(3):
            p = xp.pad(u, 1)
            u = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] + u > 2).astype("u1")
            u[0] = u[:, 0] = 200
        return u

    with any_tiling(monkeypatch, 0, vector=8, rows=2):
        agree(program, sample((20, 64), "u1") & 1)


def test_bytes_that_turn_out_not_to_pack_within_a_loop_of_steps(device, monkeypatch):
    def program(xp, u):
        u = (xp.roll(u, 1, 0) + u) * 3
        for factor in (5, 7):
            u = (xp.roll(u, 1, 1) // 3 + u) * factor
        return u

    with any_tiling(monkeypatch, 0, vector=4, rows=2, rolled=1):
        agree(program, sample((20, 64), "u1"))


def test_a_loop_of_steps_whose_first_takes_its_border_from_another_array(device, monkeypatch):
    def program(xp, u, first, later):
        for border in (first, later, later, later):
            w = border.copy()
            w[1:-1, 1:-1] = u[2:, 1:-1] + u[1:-1, 2:]
            u = w
        return u

    with any_tiling(monkeypatch, 0, rolled=2):
        agree(program, *(sample((150, 200), seed=k) for k in range(3)))


@pytest.mark.parametrize(
    ("dtype", "vector"), [("u1", 16), ("u1", 4), ("i2", 8), ("f2", 2), ("f4", 4), ("i8", 2)]
)
@pytest.mark.parametrize(("mode", "spare"), [("constant", 1), ("wrap", 2), ("edge", 3)])
def test_rows_that_are_not_aligned(device, monkeypatch, dtype, vector, mode, spare):
    def program(xp, u):
        p = xp.pad(u, 1, mode)
        return p[:-2, 2:] - p[2:, :-2] + u

    # There must be tiles of the interior, and so more of them than cores.
    tile = target().subgroup * vector
    u = sample((2 * target().cores + 21, 4 * tile + spare), dtype)
    with any_tiling(monkeypatch, 0, vector=vector, rows=2, height=4):
        same(program(mg, mg.asarray(u)), program(np, u))


@pytest.mark.parametrize("scheme", [heat, rolled, boundary_rows, wave, staggered, with_coefficients])
def test_float16_goes_two_to_a_word(device, monkeypatch, scheme):
    inputs = [sample((45, 300), "f2", seed=k) for k in range(2)]
    with any_tiling(monkeypatch, 0, vector=4, rows=2), np.errstate(all="ignore"):
        results = mg.eval(*steps(mg, scheme, 3, *map(mg.asarray, inputs)))
        for result, expected in zip(results, steps(np, scheme, 3, *inputs)):
            same(result, expected)


@pytest.mark.parametrize("mode", PADS)
@pytest.mark.parametrize("shape", [(2, 3), (33, 130)])
def test_boundary_rules_apply_at_every_step(eager, mode, shape):
    assert check(heat, 3, shape, mode=mode) == 1


@pytest.mark.parametrize("mode", ["keep", "fill", "reflect"])
def test_functions_of_the_index_and_the_step(eager, mode):
    def run():
        u = mg.asarray(sample((21, 37)))
        for step in range(3):
            u = u.stencil(lambda v, at: v[-1, 1] + v[1, 0] * (at[0] - at[1] + step), index=True, mode=mode)
        return u

    assert kernel_count(run()) == 1
    with mg.debug():
        expected = run().numpy()
    same(run(), expected)


def test_a_picture_s_colours_go_along_with_its_rows(eager):
    def filters(xp, image):
        for _ in range(2):
            p = xp.pad(image, [(1, 1), (1, 1), (0, 0)], "edge").astype("i2")
            image = ((p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) >> 2).astype("u1")
            image[..., 0] = image[..., 2]
        return image

    image = sample((30, 50, 3), "u1")
    assert kernel_count(filters(mg, mg.asarray(image))) == 1
    same(filters(mg, mg.asarray(image)), filters(np, image))


def test_a_cpu_fills_many_channels_one_at_a_time():
    def stream(xp, cells):
        for _ in range(2):
            moved = cells.copy()
            for k in range(9):
                moved[..., k] = xp.roll(cells[..., k], (k // 3 - 1, k % 3 - 1), (0, 1))
            cells = moved * 0.9
        return cells

    cells = sample((400, 400, 9))
    result = stream(mg, mg.asarray(cells, device="cpu"))
    assert str(mg.explain(result)).count("written in place") >= 2 * 9
    same(result, stream(np, cells))


def test_a_far_read_ends_a_fusion_and_explain_says_so(eager):
    def mirrored(xp, u, v):
        u, _ = heat(xp, u, v)
        u[0] = u[100]
        return u, v

    assert check(mirrored, 3, (200, 40)) > 1
    plan = mg.explain(steps(mg, mirrored, 3, mg.asarray(sample((200, 40))), None)[0])
    assert "no halo can reach" in str(plan)


def test_a_probe_ends_a_fusion_and_explain_says_so(eager):
    u, probes = mg.asarray(sample((40, 50))), []
    for _ in range(4):
        u, _ = heat(mg, u, None)
        probes.append(u[5, 7])
    assert "between the steps" in str(mg.explain(u, *probes))


def test_a_stored_node_that_every_reader_computes_has_no_kernel(device):
    def program(xp, u):
        def smooth(u):
            p = xp.pad(u, 1)
            return (u * 3 + p[:-2]) * 3 + p[2:]

        u = smooth(u)
        u = u + xp.roll(u, 1)
        for _ in range(12):
            u = xp.pad(u, 1, "reflect")
        return smooth(u)

    agree(program, sample(100, "i4"))


def test_a_halo_never_raises(eager):
    def checked(v):
        assert v[0] > 0
        return v[-1] + v[1]

    u = mg.asarray(np.ones(300, "f4")).stencil(checked).stencil(checked).stencil(checked)
    assert "can raise" in str(mg.explain(u))
    same(u, np.array([3, 6, 7, *[8] * 294, 7, 6, 3], "f4"))


def test_an_intermediate_that_is_held_is_kept(eager):
    start = sample((40, 50))
    first, _ = heat(mg, mg.asarray(start), None)
    last, _ = steps(mg, heat, 2, first, None)
    with mg.profile() as profile:
        same(last, steps(np, heat, 3, start, None)[0])
        same(first, heat(np, start, None)[0])
    assert profile.launches == 1


def stages_for(compiler, *arrays):
    try:
        chosen = compiler().target
    except mg.DeviceError as error:
        pytest.skip(str(error))
    roots = [x._cell[0] for x in arrays if x._cell[0].buffer is None]
    nodes, _ = flatten(roots)
    order = in_order(nodes)
    graph = entries([nodes[place] for place in order])
    return schedule(graph, [order.index(k) for k in range(len(roots))], chosen).stages


@pytest.mark.parametrize(
    ("shape", "radius", "is_tiled"),
    [((3000, 4000), 1, False), ((3000, 4001), 1, True), ((3000, 4000), 2, True), ((300, 401), 2, False)],
)
def test_a_gpu_tiles_a_large_lone_step_that_is_wide_or_unaligned(shape, radius, is_tiled):
    u = mg.asarray(np.zeros(shape, "f4"), device="cpu")
    (stage,) = stages_for(CudaCompiler, u.stencil(lambda v: v[-radius, 0] + v[0, radius]))
    assert bool(stage.body.steps) == is_tiled


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("compiler", [CudaCompiler, lambda: CpuCompiler("x86-64-v3")], ids=["cuda", "cpu"])
def test_the_cost_model_fuses_the_steps_on_a_large_grid(compiler, scheme):
    fields = [mg.asarray(np.zeros((3000, 4000), "f4"), device="cpu") for _ in range(2)]
    assert len(stages_for(compiler, *steps(mg, scheme, 8, *fields))) <= 3


@pytest.mark.parametrize("width", [159, 160, 161, 290])
def test_one_step_and_its_greatest_change_on_long_rows(device, width):
    def step(xp, u):
        new = u + laplacian(xp, u)
        return new, abs(new - u).max()

    u = sample((12, width), "f4")
    for result, expected in zip(mg.eval(*step(mg, mg.asarray(u))), step(np, u)):
        same(result, expected)
