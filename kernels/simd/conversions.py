"""Between the types that tensors have and the two that kernels compute in, f32 and s32."""

from llvmlite import ir

from ...errors import Unsupported
from .arithmetic import bitcast, convert, floor, maximum, minimum, select
from .functions import inline
from .target import AVX2, AVX512, LANES, X86, has
from .values import Vec, VecKind, builder, call_named, is_float, width

NATIVE_BF16 = AVX512 and has("avx512bf16")


class BFloat(ir.Type):  # type: ignore[misc]
    """LLVM has this type, but llvmlite does not."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BFloat)

    def __hash__(self) -> int:
        return hash(BFloat)


def _halves(lanes: int) -> ir.Type:
    if X86 and not (AVX2 or has("f16c")):
        raise Unsupported("f16 on a processor without F16C")
    return ir.VectorType(ir.HalfType(), lanes)


@inline
def widen(value: Vec, dtype: str = "f32") -> Vec:
    """A vector as it lay in memory, bf16 and f16 included, converted to `dtype`."""
    if value.dtype == dtype:
        return value
    if value.dtype == "bf16":
        value = bitcast(convert(bitcast(value, "u16"), "u32") << 16, "f32")
    elif value.dtype == "f16":
        kind = VecKind("f32", value.lanes)
        value = Vec(kind, builder().fpext(builder().bitcast(value.llvm, _halves(value.lanes)), kind.llvm))
    return convert(value, dtype)


@inline
def narrow(value: Vec, dtype: str, down: bool = False) -> Vec:
    """A vector as it will lie in memory.

    Integers saturate, and round to nearest-even or else `down`. Floats round to nearest-even.
    """
    if value.dtype == dtype:
        return value
    if is_float(dtype):
        return _to_16_bits(widen(value), dtype) if width(dtype) == 2 else widen(value, dtype)
    if is_float(value.dtype):
        return convert(_rounded(widen(value), dtype, down), dtype)
    (low, high), (lowest, highest) = _limits(dtype), _limits(value.dtype)
    return convert(minimum(maximum(value, max(low, lowest)), min(high, highest)), dtype)


def _limits(dtype: str) -> tuple[int, int]:
    count = 1 << 8 * width(dtype)
    return (0, count - 1) if dtype[0] == "u" else (-count // 2, count // 2 - 1)


def _rounded(value: Vec, dtype: str, down: bool) -> Vec:
    """To s32, within the limits of `dtype`. NaN becomes the lowest value."""
    if width(dtype) >= 4 and dtype != "s32":
        raise TypeError(f"floats do not narrow to {dtype}")
    (low, high), kind = _limits(dtype), VecKind("s32", value.lanes)
    value = maximum(floor(value) if down else value, low)
    if dtype != "s32":
        value = minimum(value, high)
    whole = Vec(kind, call_named(f"llvm.lrint.{kind.suffix}.{value.of.suffix}", kind.llvm, value.llvm))
    return select(value < high + 1, whole, high) if dtype == "s32" else whole  # f32 cannot hold that limit


def _to_16_bits(value: Vec, dtype: str) -> Vec:
    kind = VecKind(dtype, value.lanes)
    if dtype == "f16":
        short = builder().fptrunc(value.llvm, _halves(value.lanes))
    elif NATIVE_BF16 and value.lanes == LANES:
        short = call_named("llvm.x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(BFloat(), LANES), value.llvm)
    else:
        bits = bitcast(value, "u32")
        quiet_nan, nearest = bits | 0x40_0000, bits + 0x7FFF + (bits >> 16 & 1)
        short = convert(select(value != value, quiet_nan, nearest) >> 16, "u16").llvm
    return Vec(kind, builder().bitcast(short, kind.llvm))
