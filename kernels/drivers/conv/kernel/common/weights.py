"""Weights as tiles read them, and what their sums take off for a zero point."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.gemm import WORD
from opsweep.kernels.simd import (
    LANES,
    Ptr,
    Team,
    buffer,
    compiled,
    launch,
    load_raw,
    pointer,
    share,
    store,
    view,
    zeros,
)
from opsweep.kernels.spec.dtypes import NUMPY, Array

from .images import Steps, scratch
from .passes import Pass, weights_letters


@dataclass(frozen=True)
class Packed:
    array: Array
    arithmetic: gemm.Arithmetic
    panels: Array  # for each: its offset, its first column of the result, and its columns
    step_bytes: int
    tap_bytes: int


def pack(steps: Steps, work: Pass, arithmetic: gemm.Arithmetic, width: int, block: int) -> Packed:
    """[group, panel, tap, step, column]. The depth is padded to whole blocks, which hold whole words."""
    group, column, depth, taps = packing_letters(work)
    words, word = block // arithmetic.per_word, f"{arithmetic.per_word}{depth}" * (arithmetic.per_word > 1)
    tag = f"{group}{column.upper()}{taps}{depth.upper()}{words}{depth}{width}{column}{word}"
    firsts = np.add.outer(np.arange(work.groups) * work.columns, np.arange(0, work.columns, width)).ravel()
    return pack_as(steps, work, arithmetic, tag, firsts, width, -(-work.depth // block) * words)


def packing_letters(work: Pass) -> tuple[str, str, str, str]:
    """Of the weights' groups, columns, depth and taps."""
    group, outputs, inputs, taps = weights_letters(work.shape)
    return (group, inputs, outputs, taps) if work.backward else (group, outputs, inputs, taps)


def pack_as(
    steps: Steps, work: Pass, arithmetic: gemm.Arithmetic, tag: str, firsts: Array, width: int, words: int
) -> Packed:
    packed, tap_bytes = scratch(work.weights.layout.dims, arithmetic.b, tag), words * width * WORD
    if work.may_prepare:
        logical = work.weights.layout.read(work.weights.array)
        packed.layout.write(packed.array, logical.astype(NUMPY[arithmetic.b], copy=False))
    else:
        steps.copy(work.weights, packed)
    offsets = np.arange(len(firsts)) * work.taps * tap_bytes
    widths = np.diff(firsts, append=work.groups * work.columns)
    return Packed(
        packed.array, arithmetic, np.column_stack([offsets, firsts, widths]), width * WORD, tap_bytes
    )


class Compensation(NamedTuple):
    weights: Ptr
    panels: Ptr
    panel_count: int
    step_bytes: int
    tap_bytes: int
    taps: int
    depth: int
    bits: int  # of a weight
    zero_points: Ptr  # [channel of a group, column]
    columns: int
    tap_sums: Ptr  # a vector for each thread and tap
    has_tap: Ptr
    classes: int
    table: Ptr


def compensation(steps: Steps, work: Pass, packed: Packed, has_tap: Array) -> Array:
    """For each class of pixels and each column: minus the zero point times the weights of the class's taps.

    Padding holds the zero point, so its taps add nothing, and they are left out of both sums.
    """
    columns, points = work.groups * work.columns, 0 if work.zero_points is None else work.zero_points.ravel()
    by_group = np.broadcast_to(points, work.groups * work.depth).reshape(work.groups, work.depth)
    by_column = np.repeat(by_group.T.astype(np.int32) + packed.arithmetic.shift, work.columns, 1)
    table = scratch((len(has_tap), columns), "s32", "ab").array
    threads = steps.team(by_column.size * work.taps / LANES)
    plan = Compensation(
        weights=pointer(packed.array, "u8"),
        panels=pointer(packed.panels),
        panel_count=len(packed.panels),
        step_bytes=packed.step_bytes,
        tap_bytes=packed.tap_bytes,
        taps=work.taps,
        depth=work.depth,
        bits=8 * packed.array.itemsize,
        zero_points=pointer(np.ascontiguousarray(by_column)),
        columns=columns,
        tap_sums=pointer(buffer((threads, work.taps, LANES), "s32")),
        has_tap=pointer(has_tap.astype(np.uint8, order="C")),
        classes=len(has_tap),
        table=pointer(table),
    )
    run = launch(_compensate, plan, threads)
    if work.may_prepare:
        run()
    else:
        steps.calls.append(run)
    return table


@compiled
def _compensate(plan: Compensation, team: Team) -> None:
    sums = plan.tap_sums + team.thread * plan.taps * LANES
    start, stop = share(team, plan.panel_count)
    for number in range(start, stop):
        panel = plan.panels + 3 * number
        for place in range(0, panel[2], LANES):
            column, count = panel[1] + place, min(panel[2] - place, LANES)
            for tap in range(plan.taps):
                words, total = plan.weights + (panel[0] + tap * plan.tap_bytes + place * WORD), zeros("s32")
                for channel in range(plan.depth):
                    bit = channel * plan.bits
                    word = load_raw(view(words + (bit >> 5) * plan.step_bytes, "s32"))
                    weight = word << (32 - plan.bits - (bit & 31)) >> (32 - plan.bits)
                    total += weight * load_raw(plan.zero_points + (channel * plan.columns + column), count)
                store(sums + tap * LANES, total)
            for kind in range(plan.classes):
                total = zeros("s32")
                for tap in range(plan.taps):
                    if plan.has_tap[kind * plan.taps + tap]:
                        total -= load_raw(sums + tap * LANES)
                store(plan.table + (kind * plan.columns + column), total, count)
