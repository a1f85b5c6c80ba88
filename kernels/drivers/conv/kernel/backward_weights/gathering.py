"""Gather what a chunk of pixels reads, as words whose steps run along the pixels.

A strip is up to a vector of elements that are adjacent in the tensor: channels, or a line of taps with
their channels. Padding is gathered as zeros. In bf16 a word holds two pixels.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opsweep.kernels.simd import (
    LANES,
    Ptr,
    Routine,
    Vec,
    bitcast,
    buffer,
    call,
    compiled,
    convert,
    inline,
    load,
    load_raw,
    loop,
    mask_of,
    pointer,
    routine,
    select,
    store,
    switch,
    view,
    when,
    zeros,
)
from opsweep.kernels.spec.dtypes import Array

from ..common.images import Images
from ..common.schedule import CHUNK, CLASS, FIRST_ROW, ORIGIN, ROWS, RUN, Schedule


@dataclass(frozen=True)
class Strips:
    edges: Array  # the first element of each, and the end of the last
    offsets: Array  # in the tensor, from a pixel's origin
    masks: Array  # [strip, class of pixel]: a bit for each lane that is not padding


def strips_of(offsets: Array, itemsize: int, present: Array) -> Strips:
    """Of elements at these offsets, of which each class of pixel has those that are `present`."""
    numbers = np.arange(len(offsets))
    follows = np.append(False, np.diff(offsets) == itemsize)
    lanes = (numbers - np.maximum.accumulate(numbers * ~follows)) % LANES
    firsts = np.flatnonzero(lanes == 0)
    masks = np.add.reduceat(present.T.astype(np.uint16) << lanes.astype(np.uint16)[:, None], firsts)
    return Strips(np.append(firsts, len(offsets)), offsets[firsts], np.ascontiguousarray(masks, np.int64))


class Gathering(NamedTuple):
    """For a plan: the strips of one tensor."""

    run: Routine
    tensor: Ptr
    chunks: Ptr
    origins: Ptr
    runs: Ptr
    offsets: Ptr
    masks: Ptr
    classes: int
    in_place: bool  # so that nothing is gathered
    step: int  # bytes, for the tiles
    room: Ptr
    room_size: int  # for each thread


def gathering(
    images: Images, order: Schedule, strips: Strips, group: int, step: int, room: tuple[int, int]
) -> Gathering:
    """`group` pixels make a word; with one, it is an f32. With no room, the tensor stays in place."""
    data, table = pointer(images.array, "u8"), pointer(order.origins)
    return Gathering(
        run=routine(_gather, data, table, table, table, 0, data, 0, dtype=images.dtype, group=group),
        tensor=data,
        chunks=pointer(order.chunks),
        origins=table,
        runs=pointer(order.runs),
        offsets=pointer(strips.offsets),
        masks=pointer(strips.masks),
        classes=strips.masks.shape[1],
        in_place=not room[1],
        step=step,
        room=pointer(buffer(room, "u8")),
        room_size=room[1],
    )


@inline
def first_pixel(plan: Gathering, chunk: int, run: int) -> Ptr:
    offset: int = plan.chunks[CHUNK * chunk + ORIGIN] + plan.origins[plan.runs[RUN * run + FIRST_ROW]]
    return plan.tensor + offset


@inline
def gather(plan: Gathering, chunk: int, offset: int, strip: int, runs: tuple[int, int], out: Ptr) -> None:
    """One strip of the pixels in a range of runs. Each run starts a new word."""
    source = plan.tensor + (plan.chunks[CHUNK * chunk + ORIGIN] + offset + plan.offsets[strip])
    masks, first, count = plan.masks + strip * plan.classes, plan.runs + RUN * runs[0], runs[1] - runs[0]
    call(plan.run, source, masks, plan.origins, first, count, out, plan.step)


@compiled
def _gather(
    source: Ptr,
    masks: Ptr,
    origins: Ptr,
    runs: Ptr,
    count: int,
    out: Ptr,
    out_step: int,
    *,
    dtype: str,
    group: int,
) -> None:
    for number in range(count):
        run = runs + RUN * number
        _gather_run(
            source, masks[run[CLASS]], origins + run[FIRST_ROW], run[ROWS], out, out_step, dtype, group
        )
        out += (run[ROWS] + (group - 1)) // group * out_step


@inline
def _gather_run(
    source: Ptr, mask: int, origins: Ptr, pixels: int, out: Ptr, out_step: int, dtype: str, group: int
) -> None:
    def element(pixel: Any) -> Vec:
        elements = view(source + origins[pixel], dtype)
        if group == 1:
            return bitcast(load(elements), "s32")
        return convert(bitcast(load_raw(elements), "u16"), "s32")

    def put(step: Any, words: Vec) -> None:
        store(view(out + step * out_step, "s32"), words)

    def gather_step(members: int, step: Any) -> None:
        words = element(step * group) | (element(step * group + 1) << 16 if members > 1 else 0)
        put(step, select(live, words, 0))

    def copy() -> None:
        loop(pixels // group, partial(gather_step, group))
        with when(pixels % group):
            gather_step(1, pixels // group)

    def clear() -> None:  # the origins may lie far outside the tensor
        loop((pixels + (group - 1)) // group, lambda step: put(step, zeros("s32")))

    live = mask_of(mask)
    switch(mask != 0, [clear, copy])
