"""The passes for what a target lacks: the form of the kernels that they leave, and their values.

Kernels built by hand run on every device, both as legalised for it and as for a target with the least.
"""

import struct
from dataclasses import replace

import numpy as np
import pytest
from compare import sample, target
from cpu_backend.harness import build, every, load, store
from cpu_backend.primitives import assert_same, operation_cases, operations_kernel, samples
from handmade import thread

from masago import ir
from masago.backends.cpu import CpuCompiler
from masago.backends.vulkan.profiles import BASIC_DTYPES, PI
from masago.device import ALIGNMENT, Launch, scalar_layout
from masago.ir import dtypes
from masago.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8, UINT16, UINT32, UINT64
from masago.lowering.legalise import legalise
from masago.lowering.legalise.operations import expand_operations
from masago.runtime.devices import named

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, for wrapping and for NaN

EMULATED = [dtype for dtype in dtypes.ALL if dtype is not FLOAT64]
NARROW = [dtype for dtype in EMULATED if dtype.itemsize < 4]
every_dtype = pytest.mark.parametrize("dtype", EMULATED, ids=str)
both_wide = pytest.mark.parametrize("dtype", [INT64, UINT64], ids=str)
WORKGROUP = 64


def assert_legal(kernel, target):
    ir.verify(kernel)
    instrs = list(kernel.body.walk())
    if not target.shuffles:
        assert not any(isinstance(x, ir.Shuffle | ir.All) for x in instrs)
    if not target.carries_bools:
        assert not any(param.dtype is BOOL for x in instrs if isinstance(x, ir.Loop) for param in x.params)
    if UINT8 in target.dtypes:
        return
    narrow = {UINT8, UINT16} if target.narrow_storage else set()
    loaded = {value for x in instrs if isinstance(x, ir.Load) for value in x.results}
    stored = {value for x in instrs if isinstance(x, ir.Store) for value in x.args}
    assert {x.dtype for x in kernel.scalars} <= target.dtypes
    for instr in instrs:
        values = [*instr.args, *instr.results, *(x for block in instr.blocks for x in block.yields)]
        lacking = [x for x in values if x.dtype not in target.dtypes]
        assert {x.dtype for x in lacking} <= narrow
        if isinstance(instr, ir.Load | ir.Store | ir.Atomic):
            assert instr.memory.dtype is not BOOL and len(values) <= (2 if lacking else 5)
            assert not lacking or instr.memory.shared_length is None
        elif lacking:
            assert instr.op == "cast" and UINT32 in (x.dtype for x in values)
            assert instr.args[0] in loaded if lacking[0] is instr.args[0] else instr.results[0] in stored


class Runner:
    def __init__(self, device, target):
        self.device, self.target = device, target

    def __call__(self, body, threads, arrays, numbers=()):
        """Runs `body` as `build` takes it, and leaves in the arrays what it stored."""
        device, compiler = self.device, self.device.compiler
        kernel = build(body, arrays, numbers, self.workgroup)
        legal = legalise(kernel, self.target)
        assert_legal(legal, self.target)
        allocations = [device.allocate(x.nbytes + -x.nbytes % ALIGNMENT) for x in arrays]
        for allocation, x in zip(allocations, arrays):
            device.upload(allocation, x)
        places = tuple(range(len(arrays))), tuple(range(len(numbers)))
        # Scalars are packed as the original has them. The CPU sizes shared memory by the launch's kernel.
        packed = replace(legal, scalars=kernel.scalars)
        launch = Launch(packed, (threads // kernel.workgroup, 1, 1), *places, threads)
        loaded = device.load(compiler.compile(compiler.source(legal)))
        device.record([launch], {launch: loaded})(allocations, [x.item() for x in numbers])
        for allocation, x in zip(allocations, arrays):
            device.download(allocation, 0, x)
            device.free(allocation)

    @property
    def workgroup(self):
        return self.target.subgroup if self.target.lockstep else max(WORKGROUP, self.target.subgroup)

    def check(self, cases):
        """Each case is (name, IR function, operands, NumPy's result). Outputs of one dtype share a buffer."""
        length = len(cases[0][3])
        inputs, outputs, rows = {}, {}, {}
        for name, _, operands, expected in cases:
            for group, key, x in [*((inputs, id(x), x) for x in operands), (outputs, name, expected)]:
                if key not in rows:
                    rows[key] = len(group.setdefault(x.dtype, []))
                    group[x.dtype].append(x)
        results = {dtype: np.zeros_like(np.stack(group)) for dtype, group in outputs.items()}

        def body(i, *buffers):
            sources, sinks = dict(zip(inputs, buffers)), dict(zip(outputs, buffers[len(inputs) :]))
            for name, function, operands, expected in cases:
                values = [load(sources[x.dtype], i + rows[id(x)] * length) for x in operands]
                store(sinks[expected.dtype], i + rows[name] * length, function(*values))

        self(body, length, [*map(np.stack, inputs.values()), *results.values()])
        for name, *_, expected in cases:
            assert_same(results[expected.dtype][rows[name]], expected, name)


@pytest.fixture(params=["own", "least"])
def run(device, request):
    if request.param == "own":
        return Runner(named(device), target())
    if device.startswith("cuda"):
        pytest.skip("the CUDA printer has no views of a buffer")
    return Runner(named(device), target()._replace(dtypes=BASIC_DTYPES, narrow_storage=False, shuffles=False))


def cases_without_float64(dtype):
    return [case for case in operation_cases(dtype) if case[3].dtype != FLOAT64]


def wide_operands(dtype):
    """Every pair of values near a power of two, then random ones of every length."""
    near = [
        sign * (1 << k) + step for k in (0, 16, 31, 32, 48, 63) for step in (-1, 0, 1) for sign in (1, -1)
    ]
    edges = np.array([n % 2**64 for n in near], UINT64).view(dtype)
    grids = np.meshgrid(edges, edges)
    return [np.append(x, samples(dtype, seed, 8192)[x.size - 4096 :]) for seed, x in enumerate(grids)]


def applications(kernel):
    return [x.op for x in kernel.body.walk() if isinstance(x, ir.Apply)]


def legal_for_pi(body, *arrays):
    return legalise(build(body, [np.zeros(1, dtype) for dtype in arrays], lanes=WORKGROUP), PI.target)


@every_dtype
def test_primitives(run, dtype):
    cases = cases_without_float64(dtype)
    for size in (1, 2, 4, 8):  # so that no kernel has more buffers than a small GPU binds
        if some := [case for case in cases if case[3].itemsize == size]:
            run.check(some)


@pytest.mark.parametrize("dtype", [x for x in NARROW if x.kind in "iu"], ids=str)
def test_narrow_integers_wrap_before_an_operation_sees_their_high_bits(run, dtype):
    x, y = samples(dtype, 0, 1024), samples(dtype, 1, 1024)
    other = dtypes.sized("i" if dtype.kind == "u" else "u", dtype.itemsize)
    wrapped = {
        "sum": (lambda a, b: a + b, x + y),
        "product": (lambda a, b: a * b, x * y),
        "complement": (lambda a, b: ~a, ~x),
        "negative": (lambda a, b: -a, -x),
        "shifted": (lambda a, b: a << 3, x << 3),
        "masked": (lambda a, b: a * b & b, x * y & y),
        "merged": (lambda a, b: a * b | b, x * y | y),
        "chosen": (lambda a, b: ir.select(a < b, a - b, b), np.where(x < y, x - y, y)),
        "recast": (lambda a, b: ir.cast(ir.cast(a, other) >> 1, dtype), (x.astype(other) >> 1).astype(dtype)),
    }
    if dtype.kind == "i":
        wrapped["size"] = (lambda a, b: abs(a), abs(x))
    cases = []
    for name, (f, z) in wrapped.items():
        cases += [
            (f"{name} < y", lambda a, b, f=f: f(a, b) < b, [x, y], z < y),
            (f"{name} is not 0", lambda a, b, f=f: ir.cast(f(a, b), BOOL), [x, y], z != 0),
            (f"{name} >> 2", lambda a, b, f=f: f(a, b) >> 2, [x, y], z >> 2),
            (f"{name} // 3", lambda a, b, f=f: f(a, b) // 3, [x, y], z // 3),
            *(
                (f"{name} as {to}", lambda a, b, f=f, to=to: ir.cast(f(a, b), to), [x, y], z.astype(to))
                for to in (UINT16, INT64, FLOAT32)
            ),
        ]
    run.check(cases)


@both_wide
def test_wide_arithmetic_carries_between_words(run, dtype):
    x, y = wide_operands(dtype)
    counts = y & dtype.type(63)
    oracles = {
        "add": np.add, "sub": np.subtract, "mul": np.multiply, "floordiv": np.floor_divide, "mod": np.mod,
        "min": np.minimum, "max": np.maximum, "lt": np.less, "le": np.less_equal, "eq": np.equal,
    }  # fmt: skip
    cases = [(op, lambda a, b, op=op: ir.emit(op, a, b), [x, y], f(x, y)) for op, f in oracles.items()]
    cases += [("<<", lambda a, n: a << n, [x, counts], x << counts)]
    cases += [(">>", lambda a, n: a >> n, [x, counts], x >> counts)]
    for n in (1, 31, 32, 33, 63):
        cases += [
            (f"<< {n}", lambda a, n=n: a << n, [x], x << n),
            (f">> {n}", lambda a, n=n: a >> n, [x], x >> n),
        ]
    for n in (10, 65535, 65537, 2**32 - 1, 2**32 + 1):
        cases += [(f"// {n}", lambda a, n=n: a // n, [x], x // n)]
    run.check(cases)


@both_wide
@pytest.mark.parametrize("source", [INT32, UINT32, dtypes.INT8], ids=str)
def test_widened_operands(run, dtype, source):
    x, y = samples(source, 0), samples(INT32, 1)
    a, b = x.astype(dtype), y.astype(dtype)
    expressions = {
        "less": (lambda p, q: p < q, a < b),
        "equal": (lambda p, q: ir.emit("eq", p, q), a == b),
        "above a constant": (lambda p, q: p > 2**31, a > 2**31),
        "product": (lambda p, q: p * q, a * b),
        "quotient": (lambda p, q: p // q, a // b),
        "greater": (lambda p, q: ir.cast(ir.emit("max", p, q), FLOAT32), np.maximum(a, b).astype(FLOAT32)),
        "complement": (lambda p, q: ~p < (p ^ q), ~a < (a ^ b)),
        "high word": (lambda p, q: p * q >> 32 < q, a * b >> 32 < b),
    }
    run.check(
        [
            (name, lambda p, q, f=f: f(ir.cast(p, dtype), ir.cast(q, dtype)), [x, y], expected)
            for name, (f, expected) in expressions.items()
        ]
    )


@both_wide
def test_wide_integers_round_once_to_float32(run, dtype):
    rng = np.random.default_rng(0)
    halfway = rng.integers(1 << 23, 1 << 24, 4096, UINT64) * 2 + 1 << rng.integers(0, 40, 4096, UINT64)
    x = np.concatenate([halfway - 1, halfway, halfway + 1, -halfway]).view(dtype)
    x = np.append(x, wide_operands(dtype)[0])
    floats = x.astype(FLOAT32) * rng.choice(np.float32([0.99, 0.5, 1e-3]), len(x))
    run.check(
        [
            ("to float32", lambda a: ir.cast(a, FLOAT32), [x], x.astype(FLOAT32)),
            ("from float32", lambda a: ir.cast(a, dtype), [floats], floats.astype(dtype)),
        ]
    )


def test_every_float16_converts_and_rounds_to_even(run):
    halves = np.arange(1 << 16, dtype=UINT16).view(FLOAT16)
    exact = halves.astype(FLOAT32)
    ties = (exact + np.roll(exact, 1)) / 2
    ties[0x7C00] = 65520
    floats = {
        "exact": exact,
        "ties": ties,
        "below ties": np.nextafter(ties, -np.inf),
        "above ties": np.nextafter(ties, np.inf),
        "any bits": sample(1 << 16, UINT32).view(FLOAT32),
    }
    cases = [(name, lambda a: ir.cast(a, FLOAT16), [x], x.astype(FLOAT16)) for name, x in floats.items()]
    run.check([*cases, ("widened", lambda a: ir.cast(a, FLOAT32), [halves], exact)])


def test_float16_rounds_after_each_operation(run):
    a = np.arange(1 << 16, dtype=UINT16).view(FLOAT16)
    b, c = sample(a.size, FLOAT16), np.roll(a, 3)
    formulas = {"product": lambda a, b, c: a * b + c, "signs": lambda a, b, c: abs(a - c) * -b - a}
    run.check([(name, formula, [a, b, c], formula(a, b, c)) for name, formula in formulas.items()])


@every_dtype
def test_branches_and_loops_carry_values(run, dtype):
    x, y, trips = samples(dtype, 0), samples(dtype, 1), np.arange(256, dtype=INT32) % 5
    one = ir.const(1, dtype)

    def swapped(a, b, count):
        def looped():
            return ir.loop([count, a, b, one], lambda n, *_: n > 1, lambda n, p, q, r: [n - 1, q, r, p])[1:2]

        return ir.branch(count > 0, looped, lambda: [one])[0]

    ones = np.ones_like(x)
    run.check([("swapped", swapped, [x, y, trips], np.choose(trips, [ones, x, y, ones, x]))])


@every_dtype
def test_vectors_and_their_neighbours(run, dtype):
    """Each buffer is reversed within runs of one length, in place. The last run of each thread's stays."""
    lengths = [n for n in (1, 2, 4, 8, 16) if n == 1 or n * dtype.itemsize <= run.target.vector_bytes]
    arrays = [sample((256, 3, n), dtype, n) for n in lengths]
    expected = [np.concatenate([x[:, 1::-1, ::-1], x[:, 2:]], axis=1) for x in arrays]

    def body(i, *buffers):
        for n, memory in zip(lengths, buffers):
            places = [(ir.cast(i, INT64) * 3 + k) * n for k in range(2)]
            runs = [ir.add(ir.Load((x,), tuple(ir.Value(dtype) for _ in range(n)), memory)) for x in places]
            for place, values in zip(places, runs[::-1]):
                ir.add(ir.Store((place, *values[::-1]), (), memory))

    run(body, 256, arrays)
    for pair in zip(arrays, expected):
        assert_same(*pair)


@every_dtype
def test_shuffles_and_shared_memory(run, dtype):
    width, subgroup = run.workgroup, run.target.subgroup
    x = samples(dtype, 0, 4 * width)
    distances = [1, -1, 2, subgroup - 1, -3]
    moved, looped, mirrored = np.zeros((len(distances), len(x)), dtype), np.zeros_like(x), np.zeros_like(x)

    def shuffle(value, distance):
        return ir.add(ir.Shuffle((value,), (ir.Value(dtype),), distance))[0]

    def body(i, x, moved, looped, mirrored):
        value, shared, local = load(x, i), ir.Memory(dtype, width), thread("local")
        for row, other in enumerate([shuffle(value, distance) for distance in distances]):
            store(moved, i + row * 4 * width, other)
        start = [ir.const(0, INT32), shuffle(shuffle(value, -1), 1)]
        store(looped, i, ir.loop(start, lambda n, _: n < 2, lambda n, v: [n + 1, shuffle(v, 1)])[1])
        store(shared, local, value)
        ir.add(ir.Barrier((), ()))
        store(mirrored, i, load(shared, width - 1 - local))

    run(body, len(x), [x, moved, looped, mirrored])
    lanes = np.arange(len(x)) % subgroup
    for row, distance in zip(moved, distances):
        inside = (lanes + distance >= 0) & (lanes + distance < subgroup)
        assert_same(row[inside], np.roll(x, -distance)[inside], str(distance))
    assert_same(looped[lanes < subgroup - 3], np.roll(x, -2)[lanes < subgroup - 3])
    assert_same(mirrored, x.reshape(-1, width)[:, ::-1].ravel())


@pytest.mark.parametrize("dtype", [INT64, FLOAT64], ids=str)
def test_native_wide_values_shuffle_through_memory(device, dtype):
    if dtype not in target().dtypes:
        dtype = INT32  # the widest that it has
    test_shuffles_and_shared_memory(Runner(named(device), target()._replace(shuffles=False)), dtype)


def test_all_looks_at_one_subgroup(run):
    subgroup = run.target.subgroup
    x = np.ones((4 * run.workgroup, subgroup), BOOL)
    x[np.arange(subgroup) * 3, np.arange(subgroup)] = False
    run.check([("all", every, [x.ravel()], x.all(axis=1).repeat(subgroup))])


NUMBERS = [
    np.int32(-7),
    np.int64(-(2**40) - 3),
    np.uint64(2**63 + 5),
    np.float32(2),
    np.int64(9),
    np.uint32(4),
]


def store_numbers(i, out, *numbers):
    for place, number in enumerate(numbers):
        store(out, i * len(numbers) + place, ir.cast(number, INT64))


def test_wide_scalars_arrive(run):
    out = np.zeros((run.workgroup, len(NUMBERS)), INT64)
    run(store_numbers, run.workgroup, [out], NUMBERS)
    assert (out == [x.astype(INT64) for x in NUMBERS]).all()


def test_scalars_keep_their_offsets():
    kernel = build(store_numbers, [np.zeros(1, INT64)], NUMBERS)
    packed = scalar_layout(kernel).pack(*(x.item() for x in NUMBERS))
    words = struct.unpack(scalar_layout(legalise(kernel, PI.target)).format, packed)
    assert words == (-7, 0, 2**32 - 3, 2**32 - 257, 5, 2**31, 2.0, 0, 9, 0, 4)


@every_dtype
@pytest.mark.parametrize("narrow_storage", [True, False])
@pytest.mark.parametrize("wide", [(), (INT64, UINT64)], ids=["32 bits", "int64"])
def test_only_the_targets_dtypes_remain(dtype, narrow_storage, wide):
    limited = PI.target._replace(dtypes=BASIC_DTYPES.union(wide), narrow_storage=narrow_storage)
    for _, function, operands, expected in cases_without_float64(dtype):

        def body(i, out, *inputs, function=function):
            store(out, i, function(*(load(x, i) for x in inputs)))

        kernel = build(body, [expected, *operands])
        legal = legalise(kernel, limited)
        assert_legal(legal, limited)
        assert legal.buffers == kernel.buffers and legal.written == kernel.written


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_target_with_everything_only_has_operations_expanded(dtype):
    kernel, full = build(*operations_kernel(dtype)[:2]), CpuCompiler("cortex-a76").target
    assert ir.show(legalise(kernel, full)) == ir.show(expand_operations(kernel, full))


def test_a_chain_of_narrow_sums_is_masked_once():
    def body(i, x, out):
        a, b, c = (load(x, i + k) for k in range(3))
        store(out, i, (a + b) * c - a >> 1)

    assert applications(legal_for_pi(body, UINT8, UINT8)).count("and") == 1


def test_widening_only_to_compare_or_add_needs_no_high_word():
    def body(i, x, out):
        a, b = (ir.cast(load(memory, i), INT64) for memory in (x, out))
        store(out, i, ir.cast(ir.select(a < b, a + b, a * 3), INT32))

    ops = [op for op in applications(legal_for_pi(body, INT32, INT32)) if op != "cast"]
    assert sorted(ops) == ["add", "add", "lt", "mul", "mul", "select"]  # with two for the index


def test_independent_shuffles_share_a_barrier():
    def body(i, x, y):
        state = [load(x, i), load(y, i)]
        for distance in (8, 4, 2, 1):
            others = [ir.add(ir.Shuffle((v,), (ir.Value(v.dtype),), distance))[0] for v in state]
            state = [a + b for a, b in zip(state, others)]
        store(x, i, state[0])
        store(y, i, state[1])

    kernel = legal_for_pi(body, FLOAT32, INT64)
    assert sum(isinstance(x, ir.Barrier) for x in kernel.body.walk()) == 4
    assert [x.shared_length for x in kernel.shared] == [2 * 3 * WORKGROUP]
