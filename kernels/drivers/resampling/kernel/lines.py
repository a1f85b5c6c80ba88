"""The two passes over a line, which is one or more rows of an image with the channels that lie inside them.

`blend` sums the source lines that an output line draws on. Then `by_pixels` or `by_windows` resizes that sum.
Both of these take a batch of lines, and make the outputs from `first` up to `stop` of each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from opsweep.kernels import simd
from opsweep.kernels.epilogue import Chain, Finisher, OpNode
from opsweep.kernels.simd import (
    CACHE_LINE,
    LANES,
    Ptr,
    Vec,
    compiled,
    fma,
    inline,
    load,
    load_raw,
    loop,
    repeat,
    store,
    view,
)

from .taps import Terms

UNROLL = 4  # vectors that share the loading of a term
TOGETHER = 4  # lines that share the loading of a window's tables

# The lines of a batch: an address, the elements from there to each line, and their number. Under `pairs`,
# each has two entries: the elements to its plane, and its place in that.
Sources = tuple[Ptr, Ptr, int]
# Where they go: an address and the elements between lines; or, through a chain, an outer index and a line.
Target = tuple[Ptr, int, int, int]
Tap = tuple[Ptr, Vec | None]  # an input and its weight
Put = Callable[[Sequence[Vec], Any, Any], None]  # takes adjacent vectors, their first column and their lanes
# Gives vectors: from a column, at these offsets, with these lanes.
Sums = Callable[[Any, Sequence[int], Any], Sequence[Vec]]


class Across(NamedTuple):
    terms: Terms
    down: Terms
    width: int  # elements of a pixel; or, for windows, of a line
    outputs: int  # in a line
    head: OpNode  # of the chain, if there is one


@dataclass(frozen=True)
class PixelForm:
    """As much of a pixel as is worth knowing at compile time."""

    dtype: str  # or `bytes`, which are only copied
    taps: int  # 0 if outputs differ in it
    lanes: int = LANES
    chunks: bool = False  # it takes a loop over chunks
    vectors: int = 0  # whole ones, besides those
    # `overlaps` if a last whole vector ends with the pixel, or `masked` if the pixel is narrower than one.
    rest: str = ""
    pairs: bool = False  # it draws on two source lines at once
    ahead: int = 0  # bytes that the inputs are fetched ahead

    @classmethod
    def of(cls, dtype: str, taps: int, width: int, *, pairs: bool) -> Self:
        lanes = min(4 * LANES, 1 << width.bit_length() - 1) if dtype == "bytes" else LANES
        chunks, rest = divmod(width, UNROLL * lanes)
        ending = "masked" if width < lanes else "overlaps" if width % lanes else ""
        return cls(dtype, taps, lanes, chunks > 0, rest // lanes, ending, pairs)


def _taps(terms: Terms, output: Any, count: int, sources: Sequence[Tap]) -> list[Tap]:
    """The `count` taps of an output in each of some lines. A lone tap has no weight: it may be any bits."""
    numbers = [output * count + tap for tap in range(count)]
    own = [(terms.offsets[term], simd.splat(terms.weights[term]) if count > 1 else None) for term in numbers]
    return [
        (source + offset, outer if inner is None else inner if outer is None else outer * inner)
        for source, outer in sources
        for offset, inner in own
    ]


def _summing(terms: Terms, output: Any, sources: Sequence[Tap], form: PixelForm) -> Sums:
    """For one output. If it has a fixed number of taps, these are looked up now."""
    taps = _taps(terms, output, form.taps, sources)

    def sums(start: Any, columns: Sequence[Any], count: Any) -> Sequence[Vec]:
        def add(source: Ptr, weight: Any, totals: Sequence[Vec]) -> Sequence[Vec]:
            values = _read(source + start, columns, count, form)
            if totals:
                return [fma(x, weight, total) for x, total in zip(values, totals, strict=True)]
            return values if weight is None else [x * weight for x in values]

        def add_term(i: Any, totals: Sequence[Vec]) -> Sequence[Vec]:
            return add(sources[0][0] + terms.offsets[first + i], terms.weights[first + i], totals)

        totals: Sequence[Vec] = []
        for tap in taps:
            totals = add(*tap, totals)
        if totals:
            return totals
        first, totals = terms.starts[output], [simd.zeros()] * len(columns)
        return repeat(terms.starts[output + 1] - first, totals, add_term)

    return sums


def _read(source: Ptr, columns: Sequence[Any], count: Any, form: PixelForm) -> list[Vec]:
    if form.ahead:
        for column in columns[:: max(CACHE_LINE // (form.lanes * source.itemsize), 1)]:
            simd.prefetch(source + column + form.ahead // source.itemsize, 2)
    return [
        load(source + column, count, form.lanes, "u8" if form.dtype == "bytes" else "f32")
        for column in columns
    ]


def _in_chunks(length: Any, lanes: int, sums: Sums, put: Put) -> Any:
    """Gives the elements done."""
    chunk = UNROLL * lanes
    loop(length // chunk, lambda i: put(sums(i * chunk, range(0, chunk, lanes), None), i * chunk, None))
    return length // chunk * chunk


def _pixel(width: Any, form: PixelForm, sums: Sums, put: Put) -> None:
    if form.rest == "masked":
        put(sums(0, [0], width), 0, width)
        return
    done = _in_chunks(width, form.lanes, sums, put) if form.chunks else 0
    columns = [done + i * form.lanes for i in range(form.vectors)] + [width - form.lanes] * bool(form.rest)
    values = sums(0, columns, None) if columns else []
    put(values[: form.vectors], done, None)
    put(values[form.vectors :], width - form.lanes, None)


def _storing(out: Ptr, streams: bool = False) -> Put:
    def put(values: Sequence[Vec], column: Any, count: Any) -> None:
        for i, value in enumerate(values):
            if streams and count is None:
                simd.stream(out + column + i * value.lanes, value)
            else:
                store(out + column + i * value.lanes, value, count)

    return put


def _finishing(finish: Finisher) -> Put:
    def put(values: Sequence[Vec], column: Any, count: Any) -> None:
        finish.moved(0, column)(values, [(0, i * LANES) for i in range(len(values))], count)

    return put


@inline
def _blended(terms: Terms, line: int, source: Ptr, length: Any, out: Ptr, form: PixelForm) -> None:
    sums = _summing(terms, line, [(source, None)], form)
    done = _in_chunks(length, LANES, sums, _storing(out))

    def one_vector(i: Any) -> None:
        at = done + i * LANES
        store(out + at, sums(at, [0], length - at)[0])

    loop((length - done + LANES - 1) // LANES, one_vector)


@compiled
def blend(terms: Terms, line: int, plane: Ptr, start: int, length: int, out: Ptr, *, form: PixelForm) -> None:
    """Fills whole vectors of `out`."""
    _blended(terms, line, view(plane, form.dtype) + start, length, out, form)


@inline
def _from_pixels(
    across: Across,
    sources: Sources,
    first: Any,
    stop: Any,
    target: Target,
    form: PixelForm,
    streams: bool,
    chain: Chain | None,
) -> None:
    (base, starts, lines), (out, pitch, outer, first_line) = sources, target
    base, out = (
        (view(base, "u8"), out) if form.dtype == "bytes" else (view(base, form.dtype), view(out, "f32"))
    )
    finish = chain and Finisher(across.head, chain, (outer, first_line * across.outputs, 0))

    def one_line(line: Any) -> None:
        rows: list[Tap] = [(base + starts[line * (1 + form.pairs)], None)]
        if form.pairs:
            rows = _taps(across.down, starts[2 * line + 1], 2, rows)

        def one_pixel(number: Any) -> None:
            pixel = first + number
            if finish:
                put = _finishing(finish.moved(line * across.outputs + pixel, 0, one_row=True))
            else:
                put = _storing(out + line * pitch + pixel * across.width, streams)
            _pixel(across.width, form, _summing(across.terms, pixel, rows, form), put)

        loop(stop - first, one_pixel)

    loop(lines, one_line)


@compiled
def by_pixels(
    across: Across,
    sources: Sources,
    first: int,
    stop: int,
    target: Target,
    *,
    form: PixelForm,
    streams: bool,
    chain: Chain | None,
) -> None:
    """An output is a pixel of adjacent channels."""
    _from_pixels(across, sources, first, stop, target, form, streams, chain)


@inline
def _from_windows(
    across: Across,
    sources: Sources,
    line: Any,
    first: Any,
    stop: Any,
    target: Target,
    copies: bool,
    streams: bool,
) -> None:
    (base, offsets, lines), (out, pitch, _, _), terms = sources, target, across.terms
    # A short batch repeats its last line.
    rows = [simd.minimum(line + row, lines - 1) for row in range(TOGETHER)]
    starts = [view(base, "f32") + offsets[row] for row in rows]
    puts = [_storing(view(out, "f32") + row * pitch, streams) for row in rows]

    def add(term: Any, totals: Sequence[Vec]) -> Sequence[Vec]:
        weights, lanes = load(terms.weights + term * LANES), load_raw(terms.lanes + term * LANES)
        picked = [simd.permute(load(start + terms.offsets[term]), lanes) for start in starts]
        # A lane that the term does not serve may have picked a NaN, so a weight of 0 would not do.
        return [
            simd.select(weights != 0, x if copies else fma(x, weights, total), total)
            for x, total in zip(picked, totals, strict=True)
        ]

    def vector(i: Any) -> None:
        term, at = terms.starts[first + i], (first + i) * LANES
        totals: Sequence[Vec] = [simd.zeros()] * TOGETHER
        totals = repeat(terms.starts[first + i + 1] - term, totals, lambda j, sums: add(term + j, sums))

        def put_all(count: Any) -> None:
            for put, total in zip(puts, totals, strict=True):
                put([total], at, count)

        simd.switch(at + LANES <= across.width, [lambda: put_all(across.width - at), lambda: put_all(None)])

    loop(stop - first, vector)


@compiled
def by_windows(
    across: Across, sources: Sources, first: int, stop: int, target: Target, *, copies: bool, streams: bool
) -> None:
    """An output is a vector of a line whose pixels are too narrow to fill one."""
    for line in range(0, sources[2], TOGETHER):
        _from_windows(across, sources, line, first, stop, target, copies, streams)
