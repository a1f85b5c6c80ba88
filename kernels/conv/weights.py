"""Weights as tiles read them, and what their sums take off for a zero point."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import gemm
from ..dtypes import NUMPY, Array
from ..gemm import WORD
from ..simd import (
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
from ..tags import LETTERS
from .passes import Pass
from .staging import Steps, scratch


@dataclass(frozen=True)
class Packed:
    array: Array
    panels: Array  # for each: its offset, its first column of the result, and its columns
    step_bytes: int
    tap_bytes: int


def pack(steps: Steps, work: Pass, arithmetic: gemm.Arithmetic, width: int, side_by_side: bool) -> Packed:
    """[group, panel, tap, step, column], or for groups that lie side by side, [tap, step, column]."""
    dims, words = work.weights.layout.dims, arithmetic.steps(work.depth)
    group, letters = "a" * bool(work.shape.g), LETTERS[bool(work.shape.g) : len(dims)]
    (column, depth), taps = (letters[work.backward], letters[not work.backward]), letters[2:]
    outer, word = (depth.upper(), f"{arithmetic.group}{depth}") if arithmetic.group > 1 else (depth, "")
    if side_by_side:
        tag, pitch = f"{taps}{outer}{group}{column}{word}", work.groups * work.columns
        firsts = np.arange(0, pitch, width)
        panels = firsts * WORD, firsts, np.minimum(pitch - firsts, width)
    else:
        tag, pitch = f"{group}{column.upper()}{taps}{outer}{width}{column}{word}", width
        owners, places = np.divmod(np.arange(work.groups * (across := -(-work.columns // width))), across)
        offsets = np.arange(len(owners)) * (work.taps * words * width * WORD)
        panels = (
            offsets,
            owners * work.columns + places * width,
            np.minimum(work.columns - places * width, width),
        )
    packed = scratch(dims, arithmetic.b, tag)
    if work.may_prepare:
        logical = work.weights.layout.read(work.weights.array)
        packed.layout.write(packed.array, logical.astype(NUMPY[arithmetic.b], copy=False))
    else:
        steps.copy(work.weights, packed)
    return Packed(packed.array, np.stack(panels, 1), pitch * WORD, words * pitch * WORD)


class Compensation(NamedTuple):
    weights: Ptr
    panels: Ptr
    panel_count: int
    step_bytes: int
    tap_bytes: int
    taps: int
    depth: int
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
    by_column = np.repeat(by_group.T.astype(np.int32) + work.arithmetic.shift, work.columns, 1)
    table, threads = buffer((len(has_tap), columns), "s32"), steps.team(by_column.size * work.taps / LANES)
    plan = Compensation(
        weights=pointer(packed.array, "u8"),
        panels=pointer(packed.panels),
        panel_count=len(packed.panels),
        step_bytes=packed.step_bytes,
        tap_bytes=packed.tap_bytes,
        taps=work.taps,
        depth=work.depth,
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
                    word = load_raw(view(words + (channel >> 2) * plan.step_bytes, "s32"))
                    weight = word << (24 - 8 * (channel & 3)) >> 24
                    total += weight * load_raw(plan.zero_points + (channel * plan.columns + column), count)
                store(sums + tap * LANES, total)
            for kind in range(plan.classes):
                total = zeros("s32")
                for tap in range(plan.taps):
                    if plan.has_tap[kind * plan.taps + tap]:
                        total -= load_raw(sums + tap * LANES)
                store(plan.table + (kind * plan.columns + column), total, count)
