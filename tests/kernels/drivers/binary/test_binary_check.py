"""The check of binary refuses wrong kernels and passes right ones."""

import numpy as np
import pytest
from support.judging import status_of

from opsweep.kernels.spec.dtypes import convert
from opsweep.records import Status

SHAPES = ("1x7:1x7", "8x100:1x100", "3x50000:3x50000")
BF16, BYTES = "--sdt=bf16:bf16 --ddt=bf16", "--sdt=u8:s8 --ddt=s8"


def through(dtype, values):
    return convert(values, dtype).astype(np.float32)


def truncated(values):
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)


# Options, a right kernel and a wrong one. They get f32 operands, and their results are converted properly.
FAULTS = {
    "inputs in bf16": ("--alg=add", np.add, lambda a, b: through("bf16", a) + through("bf16", b)),
    "one input in f16": ("--alg=mul", lambda a, b: a.astype(float) * b, lambda a, b: a * through("f16", b)),
    "a rough reciprocal": ("--alg=div", lambda a, b: a * (1 / b), lambda a, b: a * through("f16", 1 / b)),
    "an epsilon in the divisor": ("--alg=div", np.divide, lambda a, b: a / (b + 1e-30)),
    "max drops a NaN on the left": ("--alg=max", np.maximum, lambda a, b: np.where(a > b, a, b)),
    "min drops any NaN": ("--alg=min", np.minimum, np.fmin),
    "ge as not lt": ("--alg=ge", np.greater_equal, lambda a, b: ~(a < b)),
    "eq by a difference": ("--alg=eq", np.equal, lambda a, b: a - b == 0),
    "a comparison in bf16": ("--alg=gt", np.greater, lambda a, b: through("bf16", a) > through("bf16", b)),
    "a product that loses -0": ("--alg=mul", np.multiply, lambda a, b: a * b + 0.0),
    "bf16 by truncation": (f"{BF16} --alg=mul", np.multiply, lambda a, b: truncated(a * b)),
    "no saturation": (f"{BYTES} --alg=add", np.add, lambda a, b: (a + b + 128) % 256 - 128),
    "u8 read as s8": (f"{BYTES} --alg=sub", np.subtract, lambda a, b: (a + 128) % 256 - 128 - b),
    "a quotient truncated": (f"{BYTES} --alg=div", np.divide, lambda a, b: np.trunc(a / b)),
    "a scale in bf16": (
        "--attr-scales=src:common:0.3",
        lambda a, b: a * np.float32(0.3) + b,
        lambda a, b: a * through("bf16", 0.3) + b,
    ),
}


def kernel(function, dtype):
    def compute(src, src1, **_):
        return {"dst": convert(function(src.astype(np.float32), src1.astype(np.float32)), dtype)}

    return compute


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_kernels_fail_and_right_ones_pass(fault):
    options, *functions = FAULTS[fault]
    dtype = "bf16" if BF16 in options else "s8" if BYTES in options else "f32"
    for shape in SHAPES:
        found = [status_of(f"--binary {options} {shape}", kernel(f, dtype)) for f in functions]
        assert found == [Status.PASSED, Status.FAILED], shape


@pytest.mark.parametrize("shape", SHAPES)
def test_a_select_by_arithmetic_fails(shape):
    def chooses(src, src1, condition, dst):
        return {"dst": np.where(condition, src, src1)}

    def blends(src, src1, condition, dst):
        return {"dst": src * (condition != 0) + src1 * (condition == 0)}

    found = [status_of(f"--binary --alg=select {shape}", compute) for compute in (chooses, blends)]
    assert found == [Status.PASSED, Status.FAILED]


@pytest.mark.parametrize("shape", ["1x7:1x1", "4x999:1x999", "40x999:1x1"])
def test_a_comparison_with_a_broadcast_operand_is_exact(shape):
    functions = np.equal, lambda a, b: np.isclose(a, b, rtol=1e-6, atol=0)
    found = [status_of(f"--binary --alg=eq {shape}", kernel(f, "f32")) for f in functions]
    assert found == [Status.PASSED, Status.FAILED]
