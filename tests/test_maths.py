"""The maths library: its errors in ulp, its special values, and the operations that must be exact.

Each check runs through the public API on every device, and again on the CPU with the code that a target
without a fused multiply-add gets.
"""

import math
from functools import cache

import mpmath
import numpy as np
import pytest
from compare import both_widths, flushes_denormals
from handmade import thread

import masago as mg
from masago import ir
from masago.backends import cpu
from masago.device import ALIGNMENT, Launch
from masago.ir.dtypes import ALL, FLOAT16, FLOAT32, FLOAT64, FLOATS, INTEGERS, canonical
from masago.ir.ops import HALF_MATHS
from masago.lowering.legalise import legalise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, for the special values
every_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)

MAX_ULP = 4
WIDER = {FLOAT16: np.float64, FLOAT32: np.float64, FLOAT64: np.longdouble}
ONLY_IN_MATH = ("erf", "erfc", "gamma", "lgamma", "remainder")
ROUNDED = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh erf erfc gamma lgamma atan2 hypot pow""".split()
DIVISIONS = ("floordiv", "mod", "fmod")


def function_of(op):
    return (
        getattr(math, op) if op in ONLY_IN_MATH else getattr(np, "floor_divide" if op == "floordiv" else op)
    )


def through_api(op, *arrays):
    operands = [mg.asarray(x) for x in arrays]
    if op in ONLY_IN_MATH:
        return mg.map(function_of(op), *operands).numpy()
    return getattr(mg, function_of(op).__name__)(*operands).numpy()


class SplitMuladd(ir.Rewriter):
    def rewrite(self, instr, args):
        if isinstance(instr, ir.Apply) and instr.op == "muladd":
            return [args[0] * args[1] + args[2]]
        return super().rewrite(instr, args)


@cache
def processor():
    return cpu.open_device(0, lambda key, make: make())


def elementwise_kernel(compute, dtypes, workgroup):
    inputs = [ir.Memory(dtype) for dtype in dtypes]
    with ir.Builder() as builder:
        group, lane = thread("x"), thread("local")
        index = group * workgroup + lane
        result = compute(*(ir.add(ir.Load((index,), (ir.Value(x.dtype),), x))[0] for x in inputs))
        output = ir.Memory(result.dtype)
        ir.add(ir.Store((index, result), (), output))
    return ir.Kernel((*inputs, output), (), workgroup, builder.finish())


def legal_without_fma(compute, dtypes):
    target = processor().compiler.target._replace(true_fma=False, native=frozenset())
    return legalise(elementwise_kernel(compute, dtypes, target.subgroup), target)


def without_fma(op, *arrays):
    dtypes = [canonical(x.dtype) for x in arrays]
    kernel = SplitMuladd().kernel(legal_without_fma(lambda *values: ir.emit(op, *values), dtypes))
    return on_processor(kernel, *arrays)


def on_processor(kernel, *arrays):
    """Runs an elementwise kernel whose result has its first operand's dtype."""
    device, length = processor(), len(arrays[0])
    padded = [np.resize(x, length + -length % ALIGNMENT) for x in (*arrays, arrays[0])]
    allocations = [device.allocate(x.nbytes) for x in padded]
    for allocation, x in zip(allocations, padded):
        device.upload(allocation, x)
    groups = len(padded[0]) // kernel.workgroup
    launch = Launch(kernel, (groups, 1, 1), tuple(range(len(padded))), (), length)
    loaded = device.load(device.compiler.compile(device.compiler.source(kernel)))
    device.record([launch], {launch: loaded})(allocations, [])
    device.download(allocations[-1], 0, padded[-1])
    for allocation in allocations:
        device.free(allocation)
    return padded[-1][:length]


def special_values(dtype):
    info = np.finfo(dtype)
    ordinary = [0, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 3, 10, np.inf, np.nan]
    extreme = [info.smallest_subnormal, 7 * info.smallest_subnormal, info.tiny, info.max / 2, info.max]
    thresholds = [log(x) for log in (np.log, np.log2) for x in (info.max, info.smallest_subnormal)]
    values = np.array([*ordinary, *extreme, *thresholds, np.arccosh(info.max)], dtype)
    return np.concatenate([values, -values])


def random_bits(rng, dtype, count):
    values = rng.integers(0, 256, count * dtype.itemsize, dtype=np.uint8).view(dtype)
    return values[values == values]  # no signalling NaN, which C libraries treat apart


def spread(rng, dtype, count):
    """Values of every size, and many of the sizes at which the functions vary."""
    parts = [rng.uniform(-reach, reach, count) for reach in (1, 3, 12, 110, 760)]
    parts.append(rng.choice([-1, 1], count) * 2 ** rng.uniform(-30, 30, count))
    return rng.permutation(np.concatenate([*parts, random_bits(rng, dtype, count)]).astype(dtype))


def hard_cases(op, rng, dtype, count):
    if op in ("sin", "cos", "tan"):
        multiples = np.concatenate([np.arange(1, 5000), rng.integers(1, 2**30, count)])
        closest_of_all = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]  # in float32 and in float64
        return [np.concatenate([multiples * np.arccos(np.longdouble(0)), closest_of_all]).astype(dtype)]
    if op == "pow":  # results of every size, for which the logarithm's error is magnified most
        base = np.concatenate([rng.uniform(0.5, 2, count).astype(dtype), abs(random_bits(rng, dtype, count))])
        exponent = rng.uniform(-1.2, 1.05, len(base)) * np.log(np.finfo(dtype).max) / np.log(base)
        return [np.concatenate([base, -base]), np.concatenate([exponent, np.rint(exponent)]).astype(dtype)]
    near_whole = rng.integers(-4, 5, count) + rng.choice([-1, 1], count) * 2 ** rng.uniform(-50, 0, count)
    return [rng.permutation(near_whole).astype(dtype) for _ in range(ir.OPS[op].arity)]


def near_denormal(op, rng, dtype, count):
    """Operands that are, or whose results are, just above the denormals."""
    tiny = np.finfo(dtype).tiny
    least = (
        rng.choice([-1, 1], (2, count))
        * tiny
        * 2 ** (rng.random((2, count)) ** 3 * np.finfo(dtype).nmant * 1.2)
    )
    if op == "erfc":
        end = float(mpmath.findroot(lambda x: mpmath.log(mpmath.erfc(x) / float(tiny)), 20))
        least[0] = end - rng.uniform(0, 0.2, count)
    if op in ("exp", "exp2"):
        least[0] = (np.log if op == "exp" else np.log2)(abs(least[0]))
    if ir.OPS[op].arity == 2:
        least[0, ::4] = random_bits(rng, dtype, count)[: len(least[0, ::4])]
    return least.astype(dtype)


def operands_for(op, dtype):
    rng, arity = np.random.default_rng(7), ir.OPS[op].arity
    count = 200 if op in ONLY_IN_MATH else 3000
    grids = np.meshgrid(*[special_values(dtype)] * arity)
    return [
        np.concatenate([grid.ravel(), spread(rng, dtype, count)[: 6 * count], hard, low])
        for grid, hard, low in zip(
            grids, hard_cases(op, rng, dtype, count), near_denormal(op, rng, dtype, count)
        )
    ]


def precisely(op, x):
    """One of `math`'s special functions, with C's results where Python raises."""
    try:
        rough = getattr(math, op)(x)
    except (ValueError, OverflowError):
        if op == "lgamma":
            return math.inf
        return math.copysign(math.inf, x) if x > -1 else math.nan
    if rough == 0 or not math.isfinite(rough):
        return rough
    with mpmath.workprec(100):
        value = mpmath.loggamma(x).real if op == "lgamma" else getattr(mpmath, op)(x)
        return np.longdouble(mpmath.nstr(value, 25))


def ieee_remainder(x, y):
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


@cache
def case(op, dtype):
    """Operands, and the true results: in more precision where the operation rounds."""
    operands = operands_for(op, dtype)
    if op == "remainder":
        return operands, np.array(list(map(ieee_remainder, *(x.tolist() for x in operands))), dtype)
    if op not in ROUNDED:
        return operands, function_of(op)(*operands)
    if np.finfo(WIDER[dtype]).nmant <= np.finfo(dtype).nmant:
        pytest.skip("this platform's long double is no wider than float64")
    if op in ONLY_IN_MATH:
        return operands, np.array([precisely(op, x) for x in operands[0].tolist()], WIDER[dtype])
    return operands, function_of(op)(*(x.astype(WIDER[dtype]) for x in operands))


def identical(a, b):
    return (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)


def is_denormal(x, dtype):
    return (x != 0) & (abs(x) < np.finfo(dtype).tiny)


def within_bound(op, got, truth, operands):
    nearest = truth.astype(got.dtype)
    size = np.minimum(abs(nearest), np.finfo(got.dtype).max * 0.75)
    if op == "lgamma":  # around its negative zeros, no routine is accurate relatively
        size = np.where(operands[0] < 0, np.maximum(size, 1), size)
    close = abs(got - truth) <= MAX_ULP * np.spacing(size)
    return np.where(np.isfinite(nearest) & (truth != 0), close, identical(got, nearest))


def check(evaluate, op, dtype, denormals=True):
    operands, truth = case(op, dtype)
    got = evaluate(op, *operands)
    assert got.dtype == dtype
    good = within_bound(op, got, truth, operands) if op in ROUNDED else identical(got, truth)
    if op in ("minimum", "maximum", "fmin", "fmax", "nextafter"):
        good |= (operands[0] == operands[1]) & (got == truth)  # of two zeros, NumPy gives either
    if not denormals:
        good |= np.any([is_denormal(x, dtype) for x in (*operands, truth)], axis=0)
    wrong = np.flatnonzero(~good)[:5]
    assert not wrong.size, f"{op}{[x[wrong] for x in operands]} gave {got[wrong]}, not {truth[wrong]}"


@both_widths
@pytest.mark.parametrize("op", ROUNDED)
def test_functions_are_within_four_ulp(device, op, dtype):
    check(through_api, op, dtype, not flushes_denormals(dtype))


@every_float
@pytest.mark.parametrize("op", [*DIVISIONS, "minimum", "maximum", "fmin", "fmax", "copysign", "nextafter"])
def test_exact_operations_match_numpy(device, op, dtype):
    check(through_api, op, dtype, not flushes_denormals(dtype))


@both_widths
def test_ieee_remainder_is_exact(device, dtype):
    check(through_api, "remainder", dtype, not flushes_denormals(dtype))


@both_widths
@pytest.mark.parametrize("op", [*ROUNDED, *DIVISIONS, "remainder"])
def test_nothing_needs_a_fused_multiply_add(op, dtype):
    check(without_fma, op, dtype)


@pytest.mark.parametrize("op", ["sin", "pow"])
def test_float16_functions(device, op):
    check(through_api, op, FLOAT16)


@pytest.mark.parametrize("op", HALF_MATHS)
def test_every_float16_in_the_functions_that_a_driver_may_supply(device, op):
    x = np.arange(1 << 16, dtype=np.uint16).view(FLOAT16)
    got, expected = through_api(op, x), function_of(op)(x.astype(FLOAT64)).astype(FLOAT16)
    exact = ~np.isfinite(expected) | (expected == 0) | (op == "sqrt")
    assert identical(got[exact], expected[exact]).all()
    np.testing.assert_array_max_ulp(got[~exact], expected[~exact], 1)


WHOLE = np.arange(1.0, 11)
EXACT_VALUES = {
    "exp": ([[0]], [1]),
    "exp2": ([WHOLE - 5], 2 ** (WHOLE - 5)),
    "log": ([[1]], [0]),
    "log2": ([2 ** (WHOLE - 5)], WHOLE - 5),
    "log10": ([10**WHOLE], WHOLE),
    "cbrt": ([np.arange(-200.0, 200) ** 3], np.arange(-200, 200)),
    "hypot": ([3 * WHOLE, 4 * WHOLE], 5 * WHOLE),
    "pow": (np.meshgrid(WHOLE - 4, np.arange(9.0)), np.power(*np.meshgrid(WHOLE - 4, np.arange(9.0)))),
    "sin": ([[math.pi / 2]], [1]),
    "cos": ([[0, math.pi]], [1, -1]),
    "asin": ([[1]], [math.pi / 2]),
    "acos": ([[1, 0, -1]], [0, math.pi / 2, math.pi]),
    "atan": ([[1, math.inf]], [math.pi / 4, math.pi / 2]),
    "atan2": ([[1, 1, 0], [1, -1, -1]], [math.pi / 4, 3 * math.pi / 4, math.pi]),
    "cosh": ([[0]], [1]),
    "tanh": ([[30]], [1]),
    "erf": ([[7]], [1]),
    "erfc": ([[0, -7]], [1, 2]),
    "gamma": ([WHOLE], [math.factorial(n) for n in range(10)]),
    "lgamma": ([[1, 2]], [0, 0]),
}


@both_widths
@pytest.mark.parametrize("op", EXACT_VALUES)
@pytest.mark.parametrize("evaluate", [through_api, without_fma])
def test_the_library_gives_familiar_values_exactly(evaluate, op, dtype):
    operands, expected = EXACT_VALUES[op]
    with mg.device("cpu"):
        got = evaluate(op, *(np.ravel(x).astype(dtype) for x in operands))
    np.testing.assert_array_equal(got, np.ravel(expected).astype(dtype))


@both_widths
def test_a_square_is_the_product(device, dtype):
    x = np.random.default_rng(1).normal(size=1000).astype(dtype)
    np.testing.assert_array_equal((mg.asarray(x) ** 2).numpy(), x * x)
    with mg.device("cpu"):
        np.testing.assert_array_equal(through_api("pow", x, np.full_like(x, 2)), x * x)


@both_widths
def test_constant_exponents(device, dtype):
    x = case("cbrt", dtype)[0][0]
    x = x[~is_denormal(x, dtype)] if flushes_denormals(dtype) else x

    def powers(v):
        return v**-1.5, v**-0.5, v**1.5, v**3, v**4, v**5

    for exponent, got in zip((-1.5, -0.5, 1.5, 3, 4, 5), mg.asarray(x).map(powers).unzip()):
        truth = x.astype(WIDER[dtype]) ** exponent
        excused = is_denormal(truth, dtype) & flushes_denormals(dtype)
        assert (within_bound("pow", got.numpy(), truth, ()) | excused).all(), exponent


@every_float
def test_ldexp_and_frexp(device, dtype):
    x = operands_for("logb", dtype)[0]
    counts = np.random.default_rng(2).integers(-2200, 2200, len(x), dtype=np.int32) >> (np.arange(len(x)) % 8)
    scaled, (mantissa, exponent) = np.ldexp(x, counts), np.frexp(x)
    judged = ~((is_denormal(x, dtype) | is_denormal(scaled, dtype)) & flushes_denormals(dtype))
    got_mantissa, got_exponent = (part.numpy() for part in mg.frexp(mg.asarray(x)))
    assert identical(through_api("ldexp", x, counts), scaled)[judged].all()
    assert (identical(got_mantissa, mantissa) & ((got_exponent == exponent) | ~np.isfinite(x)))[judged].all()


def test_float16_rounds_after_each_operation(device):
    a, b, c = np.random.default_rng(3).normal(size=(3, 5000)).astype(np.float16)
    got = (mg.asarray(a) * mg.asarray(b) + mg.asarray(c)) / mg.asarray(a)
    np.testing.assert_array_equal(got.numpy(), (a * b + c) / a)


@pytest.mark.float64
def test_float64_rounds_to_float16_once(device):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 2.0**16)) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), special_values(FLOAT64)])
    assert identical(mg.asarray(x).astype(np.float16).numpy(), x.astype(np.float16)).all()


def integer_values(dtype):
    small = np.array([0, 1, -1, 2, -2, 3, 7, 8, -8, 15, 16, 31, 32, 63, 64, 100]).astype(dtype)
    limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.concatenate([small, limits, random_bits(np.random.default_rng(4), dtype, 12)])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("op", ["floordiv", "mod", "fmod", "pow", "left_shift", "right_shift"])
def test_integer_operations_match_numpy(device, op, dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(integer_values(dtype), integer_values(dtype)))
    b = np.maximum(b, 0) if op == "pow" else b
    np.testing.assert_array_equal(through_api(op, a, b), function_of(op)(a, b), strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
def test_constant_divisors(device, dtype):
    x = integer_values(np.dtype(dtype))

    def unsigned(v):
        return v // 1, v % 1, v // 8, v % 8, v // 7, v % 7, v // 2147483647, v % 2147483647

    def signed(v):
        return *unsigned(v), v // -1, v % -1, v // -8, v % -8, v // -7, v % -7

    divide = signed if x.dtype.kind == "i" else unsigned
    for got, expected in zip(mg.asarray(x).map(divide).unzip(), divide(x), strict=True):
        np.testing.assert_array_equal(got.numpy(), expected)


def applications(kernel):
    ir.verify(kernel)
    return [instr for instr in kernel.body.walk() if isinstance(instr, ir.Apply)]


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_only_what_a_small_gpu_can_print_remains(dtype):
    for op in ir.OPS.values():
        if dtype.kind not in op.kinds or op.name in ("select", "cast", "bitcast") or "_hal" in op.name:
            continue
        kernel = legal_without_fma(lambda *values: ir.emit(op.name, *values), [dtype] * op.arity)
        for instr in applications(kernel):
            used = {value.dtype for value in (*instr.args, *instr.results)}
            assert ir.OPS[instr.op].primitive, op.name
            assert all(x.itemsize <= max(dtype.itemsize, 4) for x in used), op.name
            if FLOAT16 in used:
                assert instr.op == "bitcast" or (instr.op == "cast" and FLOAT32 in used), op.name


def test_native_operations_stay():
    target = processor().compiler.target._replace(native=frozenset({("exp", FLOAT32)}))
    kernel = elementwise_kernel(lambda x: ir.emit("exp", x), [FLOAT16], target.subgroup)
    on_floats = [x.op for x in applications(legalise(kernel, target)) if x.results[0].dtype.kind == "f"]
    assert on_floats == ["cast", "exp", "cast"]
