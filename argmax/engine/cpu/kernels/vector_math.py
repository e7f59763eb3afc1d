"""Functions on whole vectors, for which LLVM has no instruction or would call the C library once for each lane."""

import functools
import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from argmax.engine.cpu.kernels.codegen import DOUBLE, I32, I64, Emitter, IRValue
from argmax.engine.random_streams import GOLDEN

LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH
EXP_TERMS = 8  # of Taylor's series: on ±ln(2) / 2, the rest is below float32's rounding
EXP_LIMITS = {"<": -104.0, ">": 89.0}  # beyond them, float32 has only 0 and infinity
HALF_ROOT_TWO = 0x3F3504F3  # the bits of sqrt(2) / 2
SMALLEST_NORMAL = 2.0**-126  # the kernels take anything smaller for 0
TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075)  # of tanh(x) / x, in x**2
TANH_SERIES_LIMIT = 0.45  # the series serves for magnitudes below this
SIN_TERMS = 7  # of Taylor's series, on ±pi / 2
LARGEST_ANGLE = 1e6  # beyond it, float64's pi has too few digits, and the C library takes over


def exp(code: Emitter, x: IRValue) -> IRValue:
    """Emit the exponential of a float32 vector, as 2**n * exp(r), with n whole and r small."""
    builder = code.builder
    width = x.type.count

    def number(value: float) -> IRValue:
        return code.constant(value, width)

    for beyond, limit in EXP_LIMITS.items():
        x = builder.select(builder.fcmp_ordered(beyond, x, number(limit)), number(limit), x)
    n = code.math("floor", code.math("fmuladd", x, number(1 / math.log(2)), number(0.5)))
    r = code.math("fmuladd", n, number(-LN2_LOW), code.math("fmuladd", n, number(-LN2_HIGH), x))
    result = _polynomial(code, r, [1 / math.factorial(power) for power in range(EXP_TERMS)])

    # 2**n is written straight into a float's exponent bits, in two halves so that neither overflows them.
    n = builder.select(builder.fcmp_unordered("uno", n, n), number(0.0), n)  # a NaN lives on in `result`
    whole = builder.fptosi(n, ir.VectorType(I32, width))
    half = builder.ashr(whole, code.constant(1, width, I32))
    for exponent in (half, builder.sub(whole, half)):
        bits = builder.shl(builder.add(exponent, code.constant(127, width, I32)), code.constant(23, width, I32))
        result = builder.fmul(result, builder.bitcast(bits, x.type))
    return result


def log(code: Emitter, x: IRValue) -> IRValue:
    """Emit the natural logarithm of a float32 vector, as n * log(2) + log(m), with n whole and m near 1.

    log(m) comes from the series of 2 * atanh((m - 1) / (m + 1)).
    """
    builder = code.builder
    width = x.type.count

    def number(value: float) -> IRValue:
        return code.constant(value, width)

    bits = builder.bitcast(x, ir.VectorType(I32, width))
    whole = builder.ashr(builder.sub(bits, code.constant(HALF_ROOT_TWO, width, I32)), code.constant(23, width, I32))
    m = builder.bitcast(builder.sub(bits, builder.shl(whole, code.constant(23, width, I32))), x.type)
    ratio = builder.fdiv(builder.fsub(m, number(1.0)), builder.fadd(m, number(1.0)))
    series = _polynomial(code, builder.fmul(ratio, ratio), [2 / power for power in range(1, 11, 2)])
    result = code.math("fmuladd", builder.sitofp(whole, x.type), number(math.log(2)), builder.fmul(ratio, series))
    result = builder.select(builder.fcmp_ordered("==", x, number(math.inf)), x, result)
    result = builder.select(builder.fcmp_ordered("<", x, number(SMALLEST_NORMAL)), number(-math.inf), result)
    return builder.select(builder.fcmp_unordered("<", x, number(0.0)), number(math.nan), result)


def tanh(code: Emitter, x: IRValue) -> IRValue:
    """Emit the tanh of a float32 vector: from exp, or from Taylor's series near 0, where exp would lose digits."""
    builder = code.builder
    width = x.type.count
    size = code.math("fabs", x)
    one = code.constant(1.0, width)
    two = code.constant(2.0, width)
    far = builder.fsub(one, builder.fdiv(two, builder.fadd(exp(code, builder.fmul(two, size)), one)))
    near = builder.fmul(size, _polynomial(code, builder.fmul(x, x), TANH_SERIES))
    is_near = builder.fcmp_ordered("<", size, code.constant(TANH_SERIES_LIMIT, width))
    return code.math("copysign", builder.select(is_near, near, far), x)


def sin(code: Emitter, x: IRValue, quarter_turns: int = 0) -> IRValue:
    """Emit `sin(x + quarter_turns * pi / 2)` for a float32 vector: the sine for 0, and the cosine for 1.

    Whole multiples of pi are taken off in float64, which keeps the digits.
    """
    builder = code.builder
    width = x.type.count

    def number(value: float) -> IRValue:
        return code.constant(value, width, DOUBLE)

    angle = builder.fpext(x, number(0.0).type)
    halves = code.math("floor", code.math("fmuladd", angle, number(1 / math.pi), number(0.5 + quarter_turns / 2)))
    rest = code.math("fmuladd", builder.fsub(halves, number(quarter_turns / 2)), number(-math.pi), angle)
    is_odd = builder.fsub(halves, builder.fmul(code.math("floor", builder.fmul(halves, number(0.5))), number(2.0)))
    rest = builder.fptrunc(builder.fmul(rest, code.math("fmuladd", is_odd, number(-2.0), number(1.0))), x.type)
    series = [(-1) ** term / math.factorial(2 * term + 1) for term in range(SIN_TERMS)]
    result = code.variable(builder.fmul(rest, _polynomial(code, builder.fmul(rest, rest), series)))
    is_huge = builder.fcmp_ordered(">", code.math("fabs", x), code.constant(LARGEST_ANGLE, width))
    with builder.if_then(
        builder.icmp_unsigned("!=", builder.bitcast(is_huge, ir.IntType(width)), ir.IntType(width)(0))
    ):
        exact = code.math("cos" if quarter_turns else "sin", x)
        builder.store(builder.select(is_huge, exact, builder.load(result)), result)
    return builder.load(result)


def _polynomial(code: Emitter, x: IRValue, coefficients: Sequence[float]) -> IRValue:
    """Emit a polynomial of a float32 vector, by Horner's rule. The coefficients begin with the constant term."""
    result = code.constant(coefficients[-1], x.type.count)
    for coefficient in reversed(coefficients[:-1]):
        result = code.math("fmuladd", result, x, code.constant(coefficient, x.type.count))
    return result


FLOAT32_FUNCTIONS: dict[str, Callable[[Emitter, IRValue], IRValue]] = {
    "exp": exp,
    "log": log,
    "tanh": tanh,
    "sin": sin,
    "cos": functools.partial(sin, quarter_turns=1),
}


def splitmix(code: Emitter, number: IRValue, seed_high: IRValue, seed_low: IRValue) -> IRValue:
    """Emit SplitMix64's random numbers in [0, 1) at the positions `number` of a sequence, as `random_streams.py` does.

    The positions, and the seed's upper and lower 32 bits, are whole numbers in float64 vectors.
    """
    builder = code.builder
    width = number.type.count

    def integer(value: int) -> IRValue:
        return code.constant(value, width, I64)

    number, seed_high, seed_low = (builder.fptosi(x, ir.VectorType(I64, width)) for x in (number, seed_high, seed_low))
    seed = builder.add(builder.shl(seed_high, integer(32)), seed_low)
    bits = builder.add(builder.mul(number, integer(GOLDEN)), seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, integer(shift))), integer(factor))
    top = builder.sitofp(builder.lshr(bits, integer(11)), ir.VectorType(DOUBLE, width))
    return builder.fmul(top, code.constant(2.0**-53, width, DOUBLE))
