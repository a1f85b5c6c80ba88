"""The two passes over a line, which is one row of an image with all the channels that lie inside it.

`blend` sums the source lines that an output line draws on. Then `by_pixels` or `by_windows` resizes that sum.
Both of these take `lines` lines, whose starts are at `sources` from `base`, and make the outputs from
`first` up to `stop` of each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from .. import simd
from ..simd import LANES, Ptr, Vec, compiled, fma, inline, load, load_raw, repeat, store, view
from .taps import Terms

UNROLL = 4  # vectors that share the loading of a term
CHUNK = UNROLL * LANES
TOGETHER = 4  # lines that share the loading of a window's tables


@dataclass(frozen=True)
class PixelForm:
    """As much of a pixel's width as is worth knowing at compile time."""

    chunks: bool  # it takes a loop over chunks
    vectors: int  # besides those
    masked: bool

    @classmethod
    def of(cls, width: int) -> Self:
        if width > CHUNK:
            return cls(True, -(-(width % CHUNK) // LANES), True)
        return cls(False, -(-width // LANES), width % LANES > 0)


@inline
def _weighted_sum(
    terms: Terms, output: Any, source: Ptr, out: Ptr, count: Any, vectors: int, taps: int, streams: bool
) -> None:
    """Some vectors of one output, or their first `count` elements. `taps` is 0 if outputs differ in it."""
    counts = [None if count is None else count - i * LANES for i in range(vectors)]

    def read(term: Any) -> list[Vec]:
        return [load(source + (terms.offsets[term] + i * LANES), counts[i]) for i in range(vectors)]

    def add(term: Any, totals: Sequence[Vec]) -> Sequence[Vec]:
        return [fma(x, terms.weights[term], total) for x, total in zip(read(term), totals, strict=True)]

    totals: Sequence[Vec] = [simd.zeros()] * vectors
    if taps == 1:  # no arithmetic, since these may be the bits of another type
        totals = read(output)
    elif taps == 2:
        totals = add(2 * output + 1, [x * terms.weights[2 * output] for x in read(2 * output)])
    else:
        first = terms.starts[output]
        totals = repeat(terms.starts[output + 1] - first, totals, lambda i, sums: add(first + i, sums))
    for i, total in enumerate(totals):
        _put(out + i * LANES, total, counts[i], streams)


def _put(out: Ptr, value: Vec, count: Any, streams: bool) -> None:
    if streams and count is None:
        simd.stream(out, value)
    else:
        store(out, value, count)


@inline
def _weighted_run(
    terms: Terms, output: Any, source: Ptr, out: Ptr, length: Any, taps: int, streams: bool, tail: int
) -> None:
    """As `_weighted_sum`, for any length. `tail` is the most vectors that may follow the whole chunks."""

    def chunk(i: Any, _: None) -> None:
        _weighted_sum(terms, output, source + i * CHUNK, out + i * CHUNK, None, UNROLL, taps, streams)

    repeat(length // CHUNK, None, chunk)
    done = length // CHUNK * CHUNK
    with simd.when(done < length if tail else False):
        _weighted_sum(terms, output, source + done, out + done, length - done, tail, taps, streams)


@inline
def _pixel(
    terms: Terms, pixel: Any, source: Ptr, out: Ptr, width: Any, taps: int, streams: bool, form: PixelForm
) -> None:
    out += pixel * width
    if form.chunks:
        _weighted_run(terms, pixel, source, out, width, taps, streams, form.vectors)
    else:
        _weighted_sum(terms, pixel, source, out, width if form.masked else None, form.vectors, taps, streams)


@compiled
def blend(
    terms: Terms, line: int, plane: Ptr, start: int, length: int, out: Ptr, *, dtype: str, taps: int
) -> None:
    _weighted_run(terms, line, view(plane, dtype) + start, out, length, taps, False, UNROLL)


@compiled
def by_pixels(
    terms: Terms,
    base: Ptr,
    sources: Ptr,
    lines: int,
    first: int,
    stop: int,
    out: Ptr,
    pitch: int,
    width: int,
    *,
    taps: int,
    streams: bool,
    form: PixelForm,
) -> None:
    """An output is a pixel of `width` adjacent channels."""
    for line in range(lines):
        source, target = base + sources[line], out + line * pitch
        for pixel in range(first, stop):
            _pixel(terms, pixel, source, target, width, taps, streams, form)


@inline
def _from_windows(
    terms: Terms,
    base: Ptr,
    sources: Ptr,
    lines: Any,
    span: Any,
    out: Ptr,
    pitch: Any,
    width: Any,
    copies: bool,
    streams: bool,
) -> None:
    first, stop = span
    rows = [simd.minimum(row, lines - 1) for row in range(TOGETHER)]  # a short batch repeats its last line
    starts, targets = [base + sources[row] for row in rows], [out + row * pitch for row in rows]

    def add(term: Any, totals: Sequence[Vec]) -> Sequence[Vec]:
        weights, lanes = load(terms.weights + term * LANES), load_raw(terms.lanes + term * LANES)
        picked = [simd.permute(load(start + terms.offsets[term]), lanes) for start in starts]
        # A lane that the term does not serve may have picked a NaN, so a weight of 0 would not do.
        return [
            simd.select(weights != 0, x if copies else fma(x, weights, total), total)
            for x, total in zip(picked, totals, strict=True)
        ]

    def vector(i: Any, _: None) -> None:
        term, at = terms.starts[first + i], (first + i) * LANES
        totals: Sequence[Vec] = [simd.zeros()] * TOGETHER
        totals = repeat(terms.starts[first + i + 1] - term, totals, lambda j, sums: add(term + j, sums))

        def put(count: Any) -> None:
            for target, total in zip(targets, totals, strict=True):
                _put(target + at, total, count, streams)

        simd.switch(at + LANES <= width, [lambda: put(width - at), lambda: put(None)])

    repeat(stop - first, None, vector)


@compiled
def by_windows(
    terms: Terms,
    base: Ptr,
    sources: Ptr,
    lines: int,
    first: int,
    stop: int,
    out: Ptr,
    pitch: int,
    width: int,
    *,
    copies: bool,
    streams: bool,
) -> None:
    """An output is a vector of a line of `width` elements, whose pixels are too narrow to fill one."""
    for line in range(0, lines, TOGETHER):
        target = out + line * pitch
        _from_windows(
            terms, base, sources + line, lines - line, (first, stop), target, pitch, width, copies, streams
        )
