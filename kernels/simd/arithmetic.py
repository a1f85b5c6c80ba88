"""Making vectors, and computing lane by lane. Most of these take scalars as well."""

from collections.abc import Sequence
from typing import Any

from ..jit.functions import inline
from ..jit.target import AVX512, LANES
from ..jit.values import (
    ELEMENTS,
    I32,
    Number,
    Vec,
    VecKind,
    alike,
    builder,
    coerced,
    constant,
    dtype_of,
    index,
    intrinsic,
    ir,
    is_float,
    lanewise,
    retyped,
    width,
)


@inline
def splat(value: Number, dtype: str = "", lanes: int = LANES) -> Vec:
    """A scalar in every lane: as f32 or s32, unless `dtype` is given."""
    return coerced(value, VecKind(dtype or ("f32" if is_float(dtype_of(value)) else "s32"), lanes))


@inline
def zeros(dtype: str = "f32", lanes: int = LANES) -> Vec:
    return splat(0, dtype, lanes)


@inline
def vector(values: Sequence[float], dtype: str = "f32") -> Vec:
    """A constant with one lane for each value."""
    return constant(values, dtype)


@inline
def iota(lanes: int = LANES) -> Vec:
    """0, 1, 2... as s32."""
    return constant(range(lanes), "s32")


@inline
def first(count: Number, lanes: int = LANES) -> Vec:
    """A mask of the first `count` lanes. The count may be negative, or exceed `lanes`."""
    if isinstance(count, int):
        return constant([lane < count for lane in range(lanes)], "bool")
    return iota(lanes) < minimum(count, lanes)


@inline
def bitcast(value: Vec, dtype: str) -> Vec:
    """The same bits as another type; a vector gets as many lanes as they fill."""
    kind = VecKind(dtype, value.lanes * width(value.dtype) // width(dtype))
    return Vec(kind, builder().bitcast(value.llvm, kind.llvm))


@inline
def convert(value: Number, dtype: str) -> Vec:
    """As C converts: floats are truncated, and integers wrap. `narrow` rounds and saturates."""
    return retyped(alike(value)[0], dtype)


@inline
def select(mask: Number, chosen: Number, other: Number) -> Vec:
    a, b = alike(chosen, other)
    lanes = mask.lanes if isinstance(mask, Vec) else 0
    if lanes and not a.lanes:
        a, b = splat(a, lanes=lanes), splat(b, lanes=lanes)
    return Vec(a.of, builder().select(coerced(mask, VecKind("bool", lanes)).llvm, a.llvm, b.llvm))


@inline
def minimum(a: Number, b: Number) -> Vec:
    """Gives `b` where either is NaN."""
    a, b = alike(a, b)
    return select(a < b, a, b)


@inline
def maximum(a: Number, b: Number) -> Vec:
    """Gives `b` where either is NaN."""
    a, b = alike(a, b)
    return select(a > b, a, b)


@inline
def fma(a: Number, b: Number, c: Number) -> Vec:
    """a * b + c, rounded once on every target that has the instruction."""
    a, b, c = alike(a, b, c)
    return lanewise("fmuladd", a, b, c) if is_float(a.dtype) else a * b + c


@inline
def sqrt(value: Number) -> Vec:
    return lanewise("sqrt", value)


@inline
def floor(value: Number) -> Vec:
    return lanewise("floor", value)


@inline
def rint(value: Number) -> Vec:
    """The nearest whole number, with ties to even."""
    return lanewise("rint", value)


@inline
def copysign(magnitude: Number, sign: Number) -> Vec:
    return lanewise("copysign", magnitude, sign)


@inline
def ldexp(value: Vec, exponent: Vec) -> Vec:
    """value * 2**exponent, for f32 exponents that are whole numbers from -252 to 254."""
    if AVX512 and value.of == VecKind("f32", LANES):
        every_lane, current_rounding = ELEMENTS["s16"](-1), I32(4)
        args = value, exponent, value, every_lane, current_rounding
        return intrinsic("x86.avx512.mask.scalef.ps.512", value.of, *args)
    whole = convert(maximum(exponent, -252.0), "s32")  # converting a NaN would be undefined
    for half in (whole >> 1, whole - (whole >> 1)):
        value = value * bitcast((half + 127) << 23, "f32")
    return value


@inline
def any_lane(mask: Vec) -> Any:
    return intrinsic(f"vector.reduce.or.{mask.of.suffix}", VecKind("bool"), mask)


@inline
def mask_of(bits: Number, lanes: int = LANES) -> Vec:
    """The mask whose lane i is bit i of a scalar."""
    kind = VecKind("bool", lanes)
    return Vec(kind, builder().bitcast(builder().trunc(index(bits), ir.IntType(lanes)), kind.llvm))


@inline
def bits_of(mask: Vec) -> Any:
    """The scalar whose bit i is lane i of a mask."""
    bits = builder().bitcast(mask.llvm, ir.IntType(mask.lanes))
    return Vec(VecKind("s64"), builder().zext(bits, ELEMENTS["s64"]))
