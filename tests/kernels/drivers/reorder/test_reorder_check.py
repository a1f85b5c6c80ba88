"""The check of reorder refuses wrong conversions and passes right ones."""

import numpy as np
import pytest
from support.judging import parse, status_of

from opsweep.kernels.spec.dtypes import NUMPY, convert
from opsweep.records import Status

SHAPES = ("2x7", "8x1000", "3x50000")


def bf16(upper_half):
    """A conversion by integer arithmetic on the bits of an f32."""
    return lambda src, **_: upper_half(src.view(np.uint32)).astype(np.uint16).view(NUMPY["bf16"])


def nearest(bits):
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def with_nan(rounding, quiet=0x40):
    return bf16(lambda bits: np.where(bits & 0x7FFFFFFF > 0x7F800000, bits >> 16 | quiet, rounding(bits)))


def unchanged(src, **_):
    return src


def quantised(src, dst_scales, **_):
    return src * (1 / dst_scales)


def dequantised(src, src_zero_points, **_):
    return src.astype(np.float32) - src_zero_points


SCALED = "--attr-scales=dst:per_dim_1"
# Options, a right kernel and a wrong one. What they leave unconverted is converted properly.
FAULTS = {
    "rounding carries out of a NaN": ("--ddt=bf16", with_nan(nearest), bf16(nearest)),
    "a signalling NaN becomes infinite": ("--ddt=bf16", unchanged, with_nan(nearest, quiet=0)),
    "bf16 by truncation": ("--ddt=bf16", unchanged, with_nan(lambda bits: bits >> 16)),
    "bf16 ties away": ("--ddt=bf16", unchanged, with_nan(lambda bits: (bits + 0x8000) >> 16)),
    "f16 saturates": ("--ddt=f16", unchanged, lambda src, **_: src.clip(-65504, 65504)),
    "f16 without subnormals": ("--ddt=f16", unchanged, lambda src, **_: src * (np.abs(src) >= 2**-14)),
    "a copy loses -0": ("--dtag=ba", unchanged, lambda src, **_: src + 0.0),
    "s32 through f32": ("--sdt=s32 --ddt=s32", unchanged, lambda src, **_: src.astype(np.float32)),
    "ties upward": ("--ddt=s8", unchanged, lambda src, **_: np.floor(src + 0.5)),
    "saturation after s32 overflows": (
        "--ddt=s8",
        unchanged,
        lambda src, **_: np.where(src < 2**31, src, -(2**31)),
    ),
    "saturation after s16 wraps": ("--sdt=s32 --ddt=s8", unchanged, lambda src, **_: src.astype(np.int16)),
    "a scale in f16": (
        SCALED,
        quantised,
        lambda src, dst_scales, **_: src / dst_scales.astype(np.float16),
    ),
    "a zero point taken off in s8": (
        "--sdt=s8 --attr-zero-points=src:per_dim_1",
        dequantised,
        lambda src, src_zero_points, **_: src - src_zero_points.astype(np.int8),
    ),
    "a zero point held in s8": (
        "--sdt=u8 --attr-zero-points=src:per_dim_1",
        dequantised,
        lambda src, src_zero_points, **_: dequantised(src, src_zero_points.astype(np.int8)),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_kernels_fail_and_right_ones_pass(fault):
    options, *kernels = FAULTS[fault]
    for shape in SHAPES:
        line = f"--reorder {options} {shape}"
        dtype = parse(line).ddt
        found = [
            status_of(line, lambda f=f, to=dtype, **given: {"dst": convert(f(**given), to)}) for f in kernels
        ]
        assert found == [Status.PASSED, Status.FAILED], line
