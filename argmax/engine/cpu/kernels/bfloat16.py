"""Instructions on pairs of bfloat16, each pair in the bits of one float32. A bfloat16 is a float32's upper half."""

from llvmlite import ir

from argmax.engine.cpu.kernels.codegen import I32, Emitter, Value

UPPER_HALF, QUIET_NAN = 0xFFFF0000, 0x7FC00000
NATIVE_LANES = 16


class _BfloatType(ir.Type):  # type: ignore[misc,unused-ignore]
    """LLVM has it, and llvmlite does not."""

    def _to_string(self) -> str:
        return "bfloat"


_NATIVE_PAIRS = ir.VectorType(_BfloatType(), 2 * NATIVE_LANES)


def pair(code: Emitter, first: Value, second: Value) -> Value:
    """Round both to the nearest bfloat16, with ties to even, and join them."""
    builder, width = code.builder, first.type.count

    def number(value: int) -> Value:
        return code.constant(value, width, I32)

    def rounded(x: Value) -> Value:
        bits = builder.bitcast(x, number(0).type)
        is_odd = builder.and_(builder.lshr(bits, number(16)), number(1))
        carried = builder.add(builder.add(bits, number(0x7FFF)), is_odd)
        return builder.select(builder.fcmp_unordered("uno", x, x), number(QUIET_NAN), carried)

    upper, lower = builder.and_(rounded(first), number(UPPER_HALF)), builder.lshr(rounded(second), number(16))
    return builder.bitcast(builder.or_(upper, lower), first.type)


def add_products(code: Emitter, a: Value, b: Value, total: Value) -> Value:
    """Add to each lane of `total` the two products of its pairs. A shorter vector takes them one after the other."""
    builder, width = code.builder, total.type.count
    if code.has_bf16 and width == NATIVE_LANES:
        factors = (builder.bitcast(x, _NATIVE_PAIRS) for x in (a, b))
        return code.call("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *factors)
    words = [builder.bitcast(x, ir.VectorType(I32, width)) for x in (a, b)]
    for unpack, operand in ((builder.and_, UPPER_HALF), (builder.shl, 16)):
        halves = (builder.bitcast(unpack(word, code.constant(operand, width, I32)), total.type) for word in words)
        total = code.math("fmuladd", *halves, total)
    return total
