"""Functions on whole vectors, for which LLVM has no instruction or would call the C library once for each lane."""

import math

from llvmlite import ir

from argmax.engine.cpu.codegen import DOUBLE, I32, I64, Emitter, Value
from argmax.engine.random_streams import GOLDEN

LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH
EXP_TERMS = 8  # of Taylor's series: on ±ln(2) / 2, the rest is below float32's rounding
EXP_LIMITS = {"<": -104.0, ">": 89.0}  # beyond them, float32 has only 0 and infinity


def exp(code: Emitter, x: Value) -> Value:
    """e to a float32 vector, as 2**n * exp(r), with n whole and r small."""
    builder, width = code.builder, x.type.count

    def number(value: float) -> Value:
        return code.constant(value, width)

    for beyond, limit in EXP_LIMITS.items():
        x = builder.select(builder.fcmp_ordered(beyond, x, number(limit)), number(limit), x)
    n = code.math("floor", code.math("fmuladd", x, number(1 / math.log(2)), number(0.5)))
    r = code.math("fmuladd", n, number(-LN2_LOW), code.math("fmuladd", n, number(-LN2_HIGH), x))
    result = number(1 / math.factorial(EXP_TERMS - 1))
    for power in reversed(range(EXP_TERMS - 1)):
        result = code.math("fmuladd", result, r, number(1 / math.factorial(power)))

    # 2**n is written straight into a float's exponent bits, in two halves so that neither overflows them.
    n = builder.select(builder.fcmp_unordered("uno", n, n), number(0.0), n)  # a NaN lives on in `result`
    whole = builder.fptosi(n, ir.VectorType(I32, width))
    half = builder.ashr(whole, code.constant(1, width, I32))
    for exponent in (half, builder.sub(whole, half)):
        bits = builder.shl(builder.add(exponent, code.constant(127, width, I32)), code.constant(23, width, I32))
        result = builder.fmul(result, builder.bitcast(bits, x.type))
    return result


def splitmix(code: Emitter, number: Value, seed_high: Value, seed_low: Value) -> Value:
    """Those numbers of a random stream, as `random_streams.py` makes them. All three are whole float64s."""
    builder, width = code.builder, number.type.count

    def integer(value: int) -> Value:
        return code.constant(value, width, I64)

    number, seed_high, seed_low = (builder.fptosi(x, ir.VectorType(I64, width)) for x in (number, seed_high, seed_low))
    seed = builder.add(builder.shl(seed_high, integer(32)), seed_low)
    bits = builder.add(builder.mul(number, integer(GOLDEN)), seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, integer(shift))), integer(factor))
    top = builder.sitofp(builder.lshr(bits, integer(11)), ir.VectorType(DOUBLE, width))
    return builder.fmul(top, code.constant(2.0**-53, width, DOUBLE))
