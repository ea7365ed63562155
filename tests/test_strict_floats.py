"""Division, square roots and the maths library on hardware that is as loose as Vulkan allows.

A software device divides exactly, which would prove nothing. So most of these run on the CPU, with its
operations spoiled on purpose.
"""

import math
from functools import cache, partial

import numpy as np
import pytest
from compare import float64_case, flushes_denormals
from test_maths import (
    DIVISIONS,
    ROUNDED,
    applications,
    both_widths,
    check,
    elementwise_kernel,
    identical,
    is_denormal,
    on_processor,
    processor,
    random_bits,
    special_values,
)

import masago as mg
from masago import ir
from masago.ir.dtypes import FLOAT32, UINT32, canonical, sized
from masago.lowering.legalise import legalise
from masago.lowering.maths.strict import strict_floats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
either_fma = pytest.mark.parametrize("true_fma", [True, False], ids=["fma", "split"])

HARDWARE_ERROR = 2.0**-18
ARITHMETIC = frozenset("add sub mul muladd div rsqrt floor ceil trunc rint".split())
COMPARISONS = frozenset("lt le eq ne".split())
FLUSHING = {
    "none": frozenset(),
    "all": ARITHMETIC | COMPARISONS | {"abs", "neg"},
    "arithmetic": ARITHMETIC,
    "comparisons": COMPARISONS,
    "NVIDIA's": COMPARISONS | {"abs"},
}
any_flushing = pytest.mark.parametrize("flushing", FLUSHING)


def flushed(x):
    if x.dtype.kind != "f":
        return x
    return ir.select(abs(x) < float(np.finfo(x.dtype).tiny), x * 0, x)


def spoiled(exact, operand, ordinary):
    """Off by an error that follows from the operand's bits, and nonsense unless that is ordinary."""
    word = ir.cast(ir.bitcast(operand, sized("u", operand.dtype.itemsize)), UINT32)
    noise = ir.cast((word * 0x9E3779B1) >> 24, operand.dtype) * (2 / 255) - 1
    error = noise * noise * noise * HARDWARE_ERROR  # often none, since a start that is exact is a case too
    return ir.select(ordinary, ir.emit("muladd", exact, error, exact), 12345)


class LooseHardware(ir.Rewriter):
    def __init__(self, true_fma, flushing):
        super().__init__()
        self.true_fma, self.flushing = true_fma, FLUSHING[flushing]

    def rewrite(self, instr, args):
        if isinstance(instr, ir.Apply) and instr.op in FLUSHING["all"] and args[0].dtype.kind == "f":
            return [self.apply(instr.op, *args)]
        return super().rewrite(instr, args)

    def apply(self, op, *args):
        if op in self.flushing:
            return flushed(self.compute(op, *map(flushed, args)))
        return self.compute(op, *args)

    def compute(self, op, *args):
        x, tiny = args[-1], float(np.finfo(args[-1].dtype).tiny)
        if op == "muladd" and not self.true_fma:
            return self.apply("add", self.apply("mul", *args[:2]), x)
        if op == "div":
            return args[0] * spoiled(1 / x, x, (abs(x) >= tiny) & (abs(x) <= 1 / tiny))
        if op == "rsqrt":
            return spoiled(1 / ir.emit("sqrt", x), x, (x >= tiny) & (x < math.inf))
        if op in ("floor", "ceil", "trunc", "rint"):
            return ir.emit(op, x) + 0  # which loses the sign of a zero
        if op in ("eq", "ne") and x is args[0]:
            return ir.const(op == "eq", canonical(bool))
        return ir.emit(op, *args)


def tightened(compute, dtypes, true_fma):
    target = processor().compiler.target._replace(true_fma=true_fma, native=frozenset())
    return strict_floats(legalise(elementwise_kernel(compute, dtypes, target.subgroup), target), target)


def on_loose_hardware(true_fma, flushing, op, *arrays):
    compute = partial(ir.emit, op) if isinstance(op, str) else op
    kernel = tightened(compute, [canonical(x.dtype) for x in arrays], true_fma)
    return on_processor(LooseHardware(true_fma, flushing).kernel(kernel), *arrays)


def assert_bits(got, function, operands, may_flush):
    """NumPy's result; or where denormals may be flushed, its result with any of them as zero."""

    def forms(x):
        flushes = may_flush and x.dtype.kind == "f"
        return [x, np.where(is_denormal(x, x.dtype), x * 0, x)] if flushes else [x]

    choices = [[]]
    for x in operands:
        choices = [[*choice, form] for choice in choices for form in forms(x)]
    good = np.any([identical(got, y) for choice in choices for y in forms(function(*choice))], axis=0)
    wrong = np.flatnonzero(~good)[:5]
    assert not wrong.size, (
        f"{[x[wrong] for x in operands]} gave {got[wrong]}, not {function(*operands)[wrong]}"
    )


def near_midpoints(rng, digits, count):
    """Mantissas a and b with a * 2**k = b * (an odd number of digits + 1 bits) + (a very small number)."""
    top, pairs = 1 << digits, []
    divisors = [*range(top - 1, top - count, -2), *(rng.integers(top // 4, top // 2, count) * 2 + 1).tolist()]
    for b in divisors:
        for modulus in (top, 2 * top):
            inverse = pow(b, -1, modulus)
            for miss in (-3, -1, 1, 3):
                midpoint = (-miss * inverse) % modulus | top
                pairs.append(((b * midpoint + miss) // modulus, b))
    return np.array(pairs).T


def anywhere(rng, x):
    """The same mantissas with either sign: half of them near 1, and the rest at any exponent."""
    info = np.finfo(x.dtype)
    exponents = rng.integers(info.minexp - info.nmant, info.maxexp + 1, len(x))
    exponents = np.where(rng.random(len(x)) < 0.5, exponents // 8, exponents)
    return np.ldexp(np.frexp(x)[0], exponents) * rng.choice([-1, 1], len(x)).astype(x.dtype)


def neighbours(x):
    return np.concatenate([x, np.nextafter(x, x * 0), np.nextafter(x, x * np.inf)])


def range_ends(dtype):
    info = np.finfo(dtype)
    powers = np.ldexp(dtype.type(1), np.arange(info.minexp - info.nmant, info.maxexp))
    return neighbours(powers)


@cache
def divisions(dtype, count=100_000):
    rng, info = np.random.default_rng(11), np.finfo(dtype)
    short = rng.integers(1, 1 << (info.nmant // 2), (2, count))
    mantissas = [near_midpoints(rng, info.nmant + 1, count // 10), (short[0] * short[1], short[1])]
    pairs = [[anywhere(rng, x.astype(dtype)) for x in pair] for pair in mantissas]
    pairs.append([random_bits(rng, dtype, 3 * count)[: 2 * count] for _ in range(2)])
    pairs.append(rng.normal(size=(2, count)))
    pairs.append(rng.choice(range_ends(dtype), (2, count)))
    pairs.append([grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 2)])
    # Quotients at the least normal number, at overflow, and half way between two denormals.
    large = rng.uniform(2, 2**30, count).astype(dtype)
    ties = (np.floor(2 ** rng.uniform(0, info.nmant, count)) - 0.5) * large * info.smallest_subnormal
    for a, b in ((large * info.tiny, large), (info.max / large, 1 / large), (ties.astype(dtype), large)):
        pairs.append([neighbours(a), np.tile(b, 3)])
    return [np.concatenate(column).astype(dtype) for column in zip(*pairs)]


def near_squares_of_midpoints(digits):
    """Numbers whose roots all but tie: (m * m - miss) / 2**k for an odd m of digits + 1 bits."""
    found = []
    for miss in range(-4007, 4008, 8):
        root = 1
        for bit in range(3, digits + 2):  # Hensel's lifting of root * root = miss
            root += ((root * root - miss) >> bit & 1) << (bit - 1)
        for odd in (root, -root):
            found.append(float((odd % (1 << digits) | 1 << digits) ** 2 - miss))
    return np.array(found)


@cache
def radicands(dtype, count=100_000):
    rng, info = np.random.default_rng(12), np.finfo(dtype)
    hard = np.resize(near_squares_of_midpoints(info.nmant + 1), count).astype(dtype)
    squares = rng.integers(1, 1 << (info.nmant // 2), count).astype(dtype) ** 2
    parts = [abs(anywhere(rng, x)) for x in (hard, neighbours(squares))]
    return np.concatenate(
        [*parts, random_bits(rng, dtype, 4 * count), range_ends(dtype), special_values(dtype)]
    )


@both_widths
@either_fma
@any_flushing
def test_division_rounds_correctly(flushing, true_fma, dtype):
    operands = divisions(dtype)
    got = on_loose_hardware(true_fma, flushing, "div", *operands)
    assert_bits(got, np.divide, operands, flushing != "none")


@both_widths
@either_fma
@any_flushing
def test_square_roots_round_correctly(flushing, true_fma, dtype):
    x = radicands(dtype)
    assert_bits(on_loose_hardware(true_fma, flushing, "sqrt", x), np.sqrt, [x], flushing != "none")


@both_widths
@either_fma
def test_division_by_constants(true_fma, dtype):
    x, info = divisions(dtype)[0][::3], np.finfo(dtype)
    extremes = [info.tiny, info.smallest_subnormal, 2 / info.tiny, info.max, 0, -np.inf, np.nan]
    for divisor in np.array([3, -0.1, 255, 1 - info.epsneg, -8, *extremes], dtype):
        got = on_loose_hardware(true_fma, "none", lambda value: value / float(divisor), x)
        assert_bits(got, lambda value: value / divisor, [x], may_flush=False)


@both_widths
def test_whole_numbers_keep_the_sign_of_zero_and_nan_is_seen(dtype):
    x = special_values(dtype)
    for op in ("floor", "ceil", "trunc", "rint"):
        assert_bits(on_loose_hardware(True, "none", op, x), getattr(np, op), [x], may_flush=False)
    for op, expected in (("eq", x == x), ("ne", x != x)):
        got = on_loose_hardware(True, "none", lambda value: ir.cast(ir.emit(op, value, value), dtype), x)
        np.testing.assert_array_equal(got, expected)


@both_widths
@either_fma
@pytest.mark.parametrize("flushing", ["all", "NVIDIA's"])
@pytest.mark.parametrize("op", [*ROUNDED, *DIVISIONS, "remainder"])
def test_the_library_needs_no_denormals(op, flushing, true_fma, dtype):
    check(partial(on_loose_hardware, true_fma, flushing), op, dtype, denormals=False)


@either_fma
@pytest.mark.parametrize("flushing", ["arithmetic", "comparisons"])
@pytest.mark.parametrize("op", ["mod", "remainder", "gamma"])
def test_loops_end_when_only_some_operations_flush(op, flushing, true_fma):
    check(partial(on_loose_hardware, true_fma, flushing), op, FLOAT32, denormals=False)


@either_fma
@pytest.mark.parametrize("op", ["div", "sqrt"])
def test_float32_needs_only_primitives_of_32_bits(op, true_fma):
    for instr in applications(tightened(partial(ir.emit, op), [FLOAT32] * ir.OPS[op].arity, true_fma)):
        assert ir.OPS[instr.op].primitive or instr.op == "rsqrt"
        assert all(value.dtype.itemsize <= 4 for value in (*instr.args, *instr.results))


@both_widths
def test_many_numbers_share_a_divisor(device, dtype):
    a, b = (x[::7] for x in divisions(dtype))
    # Each pair also with moderate exponents, and with a power of two as its divisor.
    (above, _), (below, exponent) = np.frexp(a), np.frexp(b)
    a, b = np.concatenate([a, above, a]), np.concatenate([b, below, np.ldexp(dtype.type(1), exponent // 8)])
    rows = np.stack([a, -a], axis=1)

    def quotients(i):
        found = [rows[i, k % 2] * (1 + k // 2) / b[i] for k in range(16)]
        return found[0], found[1], found[15], sum(found)

    got = [x.numpy() for x in mg.fromfunction(quotients, len(a)).unzip()]
    tiny, may_flush = np.finfo(dtype).tiny, flushes_denormals(dtype)
    for found, dividend in zip(got, (a, -a, a * -8)):
        # A denormal may be flushed before a product, or a rounding, would have made it normal.
        sure = ~(may_flush & (is_denormal(a, dtype) | (abs(dividend / b) == tiny)))
        assert_bits(found[sure], np.divide, [dividend[sure], b[sure]], may_flush)


@both_widths
def test_a_device_divides_as_numpy_does(device, dtype):
    a, b = divisions(dtype)
    may_flush = flushes_denormals(dtype)
    assert_bits((mg.asarray(a) / mg.asarray(b)).numpy(), np.divide, [a, b], may_flush)

    def by_constants(x):
        return x / 3, x / -0.1, x / 8, 1 / x

    if may_flush:  # an eighth of this is a denormal, which rounds to a normal number unless flushed first
        a = a[abs(a) != np.nextafter(8 * np.finfo(dtype).tiny, 0)]
    for place, got in enumerate(mg.asarray(a).map(by_constants).unzip()):
        assert_bits(got.numpy(), lambda x: by_constants(x)[place], [a], may_flush)


@both_widths
@pytest.mark.parametrize("name", ["sqrt", "floor", "ceil", "trunc", "rint", "negative", "abs", "isnan"])
def test_a_device_gives_numpys_bits(device, name, dtype):
    x = np.concatenate([radicands(dtype), np.arange(-9, 9, 0.25, dtype)])
    assert_bits(getattr(mg, name)(mg.asarray(x)).numpy(), getattr(np, name), [x], flushes_denormals(dtype))


@pytest.mark.parametrize("source", ["i4", "u4", "i8", "u8", "f8"])
def test_a_device_converts_to_the_nearest_float32(device, source):
    rng = np.random.default_rng(13)
    ties = (rng.integers(1 << 23, 1 << 24, 5000) * 2 + 1) << rng.integers(0, 8 * int(source[1]) - 25, 5000)
    x = np.concatenate([ties, ties + 1, ties - 1, -ties]).astype(source)
    np.testing.assert_array_equal(mg.asarray(x).astype(np.float32).numpy(), x.astype(np.float32))


@pytest.mark.parametrize("path", [float64_case("f8 f4 f8"), "i4 f4 i4", "i8 f4 i8", "f4 i4 f4", "f4 f2 f4"])
def test_a_conversion_there_and_back_still_rounds(device, path):
    start, middle, end = path.split()
    x = (np.random.default_rng(14).normal(size=1000) * (1e8 if start[0] == "i" else 1)).astype(start)
    got = mg.asarray(x).astype(middle).astype(end).numpy()
    assert identical(got, x.astype(middle).astype(end)).all()
