"""The tiles and the packers against NumPy, and the peaks."""

from typing import NamedTuple

import numpy as np
import pytest

from opsweep.kernels import gemm
from opsweep.kernels.simd import LANES, Ptr, Routine, call, compiled, launch, pointer
from opsweep.kernels.spec.dtypes import NUMPY, limits

UNTOUCHED = -77


class Strip(NamedTuple):
    tiles: gemm.Microkernels
    rows: int
    columns: int
    a: Ptr
    row_offsets: Ptr
    b: Ptr
    taps: Ptr
    tap_count: int
    steps: int
    c: Ptr
    c_rows: Ptr
    pitch: int
    start: Ptr


@compiled
def run_strip(plan, team):
    a, b = (plan.a, plan.row_offsets, 4), (plan.b, 4 * plan.tiles.width, 4096)
    depth, c = (plan.taps, plan.tap_count, plan.steps), (plan.c, plan.c_rows, plan.pitch)
    gemm.multiply(plan.tiles, plan.rows, plan.columns, a, b, depth, c, (plan.start, 0))


class Packing(NamedTuple):
    packer: Routine
    matrix: Ptr
    pitch: int
    depth: int
    columns: int
    out: Ptr
    out_step: int


@compiled
def run_packer(plan, team):
    call(plan.packer, plan.matrix, plan.pitch, plan.depth, plan.columns, plan.out, plan.out_step)


def whole_numbers(rng, shape, dtype):
    low, high = np.clip(limits(dtype), -256, 256)
    return rng.integers(low, high + 1, shape).astype(NUMPY[dtype])


@pytest.mark.parametrize("types", ["f32:f32", "bf16:bf16", "u8:s8", "s8:s8"])
def test_tiles_sum_over_taps_of_scattered_rows(types):
    rng, arithmetic = np.random.default_rng(0), gemm.arithmetic(*types.split(":"))
    for rows in range(1, 21):
        columns = int(rng.integers(1, gemm.MAX_WIDTH + 1))
        tap_count, steps = int(rng.integers(4)), int(rng.integers(1, 9))
        depth, tiles = steps * arithmetic.per_word, gemm.tiles(arithmetic, columns, gemm.MAX_WIDTH)
        a = whole_numbers(rng, (30, 3, depth), arithmetic.a)
        b = whole_numbers(rng, (3, depth, columns), arithmetic.b)
        packed, start = (
            gemm.pack(arithmetic, tiles.width, b),
            whole_numbers(rng, columns, arithmetic.accumulator),
        )
        picked, placed = rng.integers(len(a), size=rows), rng.permutation(rows)
        taps = np.outer(range(3), [a.strides[1], packed.strides[1]])
        c = np.full((rows + 1, columns + 1), UNTOUCHED, start.dtype)
        operands = pointer(a, "u8"), pointer(picked * a.strides[0]), pointer(packed), pointer(taps)
        sums = pointer(c, "u8"), pointer(placed), c.strides[0], pointer(start, "u8")
        launch(run_strip, Strip(tiles, rows, columns, *operands, tap_count, steps, *sums))()

        expected = np.full(c.shape, UNTOUCHED, np.float64)
        shifted = a[picked, :tap_count].astype(np.float64) + arithmetic.shift
        expected[placed, :-1] = start + np.tensordot(shifted, b[:tap_count].astype(np.float64))
        np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("depth_contiguous", [False, True])
@pytest.mark.parametrize("types", ["f32:f32", "f16:f16", "bf16:bf16", "u8:s8"])
def test_packing_in_a_kernel_agrees_with_packing_ahead(types, depth_contiguous):
    rng, (src, wei) = np.random.default_rng(0), types.split(":")
    arithmetic = gemm.arithmetic(src, wei)
    for depth, columns in rng.integers(1, 140, (10, 2)):
        matrix = np.array(whole_numbers(rng, (depth, columns), wei), order="CF"[depth_contiguous])
        expected = gemm.pack(arithmetic, columns, matrix)[0]
        out = np.full((len(expected) + 1, columns + -columns % LANES), UNTOUCHED, np.int32)
        source = pointer(matrix, "u8"), matrix.strides[depth_contiguous], depth, columns
        packer = gemm.packer(arithmetic.b, wei, depth_contiguous)
        launch(run_packer, Packing(packer, *source, pointer(out, "u8"), out.strides[0]))()
        np.testing.assert_array_equal(out[:-1, :columns], expected)
        assert (out[-1] == UNTOUCHED).all()
