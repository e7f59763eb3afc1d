"""Instructions on pairs of bfloat16, each pair in the bits of one float32. A bfloat16 is a float32's upper half."""

from llvmlite import ir

from argmax.engine.cpu.kernels.codegen import I32, Emitter, IRValue

UPPER_HALF = 0xFFFF0000
QUIET_NAN = 0x7FC00000
NATIVE_LANES = 16  # the pairs in a 512-bit vector, which is what the AVX512-BF16 instruction takes


class _BfloatType(ir.Type):  # type: ignore[misc,unused-ignore]
    """LLVM's `bfloat` type, for which llvmlite has no class."""

    def _to_string(self) -> str:
        return "bfloat"


_NATIVE_PAIRS = ir.VectorType(_BfloatType(), 2 * NATIVE_LANES)


def pair(code: Emitter, first: IRValue, second: IRValue) -> IRValue:
    """Round two float32 vectors to the nearest bfloat16, ties to even, and pack them into one vector of pairs.

    `first` takes the upper half of each lane.
    """
    builder = code.builder
    width = first.type.count

    def number(value: int) -> IRValue:
        return code.constant(value, width, I32)

    def rounded(x: IRValue) -> IRValue:
        bits = builder.bitcast(x, number(0).type)
        is_odd = builder.and_(builder.lshr(bits, number(16)), number(1))
        carried = builder.add(builder.add(bits, number(0x7FFF)), is_odd)
        return builder.select(builder.fcmp_unordered("uno", x, x), number(QUIET_NAN), carried)

    upper = builder.and_(rounded(first), number(UPPER_HALF))
    lower = builder.lshr(rounded(second), number(16))
    return builder.bitcast(builder.or_(upper, lower), first.type)


def add_products(code: Emitter, a: IRValue, b: IRValue, total: IRValue) -> IRValue:
    """`total` plus, in each lane, the dot product of the bfloat16 pairs in that lane of `a` and `b`.

    That is one instruction for a full vector on a CPU with AVX512-BF16. Otherwise the pairs are unpacked, and their two
    products are added one after the other.
    """
    builder = code.builder
    width = total.type.count
    if code.has_bf16 and width == NATIVE_LANES:
        a_pairs = builder.bitcast(a, _NATIVE_PAIRS)
        b_pairs = builder.bitcast(b, _NATIVE_PAIRS)
        return code.call("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, a_pairs, b_pairs)
    words = [builder.bitcast(x, ir.VectorType(I32, width)) for x in (a, b)]
    for unpack, operand in ((builder.and_, UPPER_HALF), (builder.shl, 16)):
        a_half, b_half = (builder.bitcast(unpack(x, code.constant(operand, width, I32)), total.type) for x in words)
        total = code.math("fmuladd", a_half, b_half, total)
    return total
