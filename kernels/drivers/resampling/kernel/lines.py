"""The two passes over a line, which is one or more rows of an image with the channels that lie inside them.

`blend` sums the source lines that an output line draws on. Then `by_pixels` or `by_windows` resizes that sum.
Both of these take a batch of lines, and compute a span of the outputs of each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from opsweep.kernels import simd
from opsweep.kernels.epilogue import Chain, Finisher, OpNode
from opsweep.kernels.simd import CACHE_LINE, LANES, Ptr, Vec, compiled, fma, inline, load, loop, store, view

from .taps import Terms

UNROLL = 4  # vectors that share the loading of a term
WINDOW_LINES = 4  # lines that share the loading of a window's tables

# A batch's lines: a base address, a table of their offsets, and their number. With `PixelVariant.pairs`, the
# table has two entries for each line: the offset of its plane, and its index in that plane.
Sources = tuple[Ptr, Ptr, int]
Span = tuple[int, int]  # the first output, and the one after the last
# The output's address and line stride; then, for fused post-ops, its outer index and line in their grid.
Target = tuple[Ptr, int, int, int]
Tap = tuple[Ptr, Vec | None]  # an input and its weight
Put = Callable[[Sequence[Vec], Any, Any], None]  # takes adjacent vectors, their first column and their lanes
# Computes output vectors, given a start column, each vector's offset from it, and the valid lanes.
Sums = Callable[[Any, Sequence[int], Any], Sequence[Vec]]


class LineTaps(NamedTuple):
    terms: Terms  # along a line
    down: Terms  # between lines
    width: int  # elements of a pixel; or, for windows, of a line
    outputs: int  # in a line
    head: OpNode  # of the chain, if there is one


@dataclass(frozen=True)
class PixelVariant:
    """The compile-time options of the loop over a pixel's channels."""

    dtype: str  # or `bytes`, which are only copied
    taps: int  # for each output, or 0 if that varies
    lanes: int = LANES
    chunks: bool = False  # the pixel is wide enough for a loop over chunks of UNROLL vectors
    vectors: int = 0  # whole vectors after the chunks
    # `overlaps` if a last whole vector ends with the pixel, or `masked` if the pixel is narrower than one.
    rest: str = ""
    pairs: bool = False  # it draws on two source lines at once
    prefetch: int = 0  # in bytes, or 0 for no prefetching
    non_temporal: bool = False

    @classmethod
    def of(cls, dtype: str, taps: int, width: int, **options: Any) -> Self:
        lanes = min(4 * LANES, 1 << width.bit_length() - 1) if dtype == "bytes" else LANES
        chunks, rest = divmod(width, UNROLL * lanes)
        ending = "masked" if width < lanes else "overlaps" if width % lanes else ""
        return cls(dtype, taps, lanes, chunks > 0, rest // lanes, ending, **options)


def _taps(terms: Terms, output: Any, count: int, sources: Sequence[Tap]) -> list[Tap]:
    """An output's `count` taps in each source line. A single tap has no weight, so it copies any bits."""
    numbers = [output * count + tap for tap in range(count)]
    own = [(terms.offsets[term], simd.splat(terms.weights[term]) if count > 1 else None) for term in numbers]
    return [
        (source + offset, outer if inner is None else inner if outer is None else outer * inner)
        for source, outer in sources
        for offset, inner in own
    ]


def _summing(terms: Terms, output: Any, sources: Sequence[Tap], variant: PixelVariant) -> Sums:
    """The weighted sum for one output. If its number of taps is fixed, they are loaded only once."""
    taps = _taps(terms, output, variant.taps, sources)

    def sums(start: Any, columns: Sequence[Any], count: Any) -> Sequence[Vec]:
        def add(source: Ptr, weight: Any, totals: Sequence[Vec]) -> Sequence[Vec]:
            values = _read(source + start, columns, count, variant)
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
        return simd.repeat(terms.starts[output + 1] - first, totals, add_term)

    return sums


def _read(source: Ptr, columns: Sequence[Any], count: Any, variant: PixelVariant) -> list[Vec]:
    if variant.prefetch:
        for column in columns[:: max(CACHE_LINE // (variant.lanes * source.itemsize), 1)]:
            simd.prefetch(source + column + variant.prefetch // source.itemsize, 2)
    return [
        load(source + column, count, variant.lanes, "u8" if variant.dtype == "bytes" else "f32")
        for column in columns
    ]


def _in_chunks(length: Any, lanes: int, sums: Sums, put: Put) -> Any:
    """Process the whole chunks, and return the number of elements that they cover."""
    chunk = UNROLL * lanes
    loop(length // chunk, lambda i: put(sums(i * chunk, range(0, chunk, lanes), None), i * chunk, None))
    return length // chunk * chunk


def _pixel(width: Any, variant: PixelVariant, sums: Sums, put: Put) -> None:
    if variant.rest == "masked":
        put(sums(0, [0], width), 0, width)
        return
    done = _in_chunks(width, variant.lanes, sums, put) if variant.chunks else 0
    tail = [width - variant.lanes] if variant.rest else []
    columns = [done + i * variant.lanes for i in range(variant.vectors)] + tail
    values = sums(0, columns, None) if columns else []
    put(values[: variant.vectors], done, None)
    put(values[variant.vectors :], width - variant.lanes, None)


def _storing(out: Ptr, non_temporal: bool = False) -> Put:
    def put(values: Sequence[Vec], column: Any, count: Any) -> None:
        for i, value in enumerate(values):
            if non_temporal and count is None:
                simd.stream(out + column + i * value.lanes, value)
            else:
                store(out + column + i * value.lanes, value, count)

    return put


def _finishing(finish: Finisher) -> Put:
    def put(values: Sequence[Vec], column: Any, count: Any) -> None:
        finish.moved(0, column)(values, [(0, i * LANES) for i in range(len(values))], count)

    return put


@inline
def _blended(terms: Terms, line: int, source: Ptr, length: Any, out: Ptr, variant: PixelVariant) -> None:
    sums = _summing(terms, line, [(source, None)], variant)
    done = _in_chunks(length, LANES, sums, _storing(out))

    def one_vector(i: Any) -> None:
        at = done + i * LANES
        store(out + at, sums(at, [0], length - at)[0])

    loop((length - done + LANES - 1) // LANES, one_vector)


@compiled
def blend(
    terms: Terms, line: int, plane: Ptr, start: int, length: int, out: Ptr, *, variant: PixelVariant
) -> None:
    """Fills whole vectors of `out`."""
    _blended(terms, line, view(plane, variant.dtype) + start, length, out, variant)


@inline
def _from_pixels(
    tables: LineTaps, sources: Sources, span: Span, target: Target, variant: PixelVariant, chain: Chain | None
) -> None:
    (base, starts, lines), (first, stop), (out, pitch, outer, first_line) = sources, span, target
    read, written = ("u8", "u8") if variant.dtype == "bytes" else (variant.dtype, "f32")
    base, out = view(base, read), view(out, written)
    finish = chain and Finisher(tables.head, chain, (outer, first_line * tables.outputs, 0))

    def one_line(line: Any) -> None:
        rows: list[Tap] = [(base + starts[line * (1 + variant.pairs)], None)]
        if variant.pairs:
            rows = _taps(tables.down, starts[2 * line + 1], 2, rows)

        def one_pixel(number: Any) -> None:
            pixel = first + number
            if finish:
                put = _finishing(finish.moved(line * tables.outputs + pixel, 0, one_row=True))
            else:
                put = _storing(out + line * pitch + pixel * tables.width, variant.non_temporal)
            _pixel(tables.width, variant, _summing(tables.terms, pixel, rows, variant), put)

        loop(stop - first, one_pixel)

    loop(lines, one_line)


@compiled
def by_pixels(
    taps: LineTaps, src: Sources, span: Span, dst: Target, *, variant: PixelVariant, chain: Chain | None
) -> None:
    """An output is a pixel of adjacent channels."""
    _from_pixels(taps, src, span, dst, variant, chain)


@inline
def _from_windows(
    tables: LineTaps, src: Sources, line: Any, span: Span, dst: Target, copies: bool, non_temporal: bool
) -> None:
    (base, offsets, lines), (first, stop), (out, pitch, _, _), terms = src, span, dst, tables.terms
    # A short batch repeats its last line.
    rows = [simd.minimum(line + row, lines - 1) for row in range(WINDOW_LINES)]
    starts = [view(base, "f32") + offsets[row] for row in rows]
    puts = [_storing(view(out, "f32") + row * pitch, non_temporal) for row in rows]

    def add(term: Any, totals: Sequence[Vec]) -> Sequence[Vec]:
        weights, lanes = load(terms.weights + term * LANES), simd.load_raw(terms.lanes + term * LANES)
        picked = [simd.permute(load(start + terms.offsets[term]), lanes) for start in starts]
        # A lane that the term does not serve may have picked a NaN, so a weight of 0 would not do.
        return [
            simd.select(weights != 0, x if copies else fma(x, weights, total), total)
            for x, total in zip(picked, totals, strict=True)
        ]

    def vector(i: Any) -> None:
        term, at = terms.starts[first + i], (first + i) * LANES
        totals: Sequence[Vec] = [simd.zeros()] * WINDOW_LINES
        totals = simd.repeat(terms.starts[first + i + 1] - term, totals, lambda j, sums: add(term + j, sums))

        def put_all(count: Any) -> None:
            for put, total in zip(puts, totals, strict=True):
                put([total], at, count)

        simd.switch(at + LANES <= tables.width, [lambda: put_all(tables.width - at), lambda: put_all(None)])

    loop(stop - first, vector)


@compiled
def by_windows(
    tables: LineTaps, sources: Sources, span: Span, target: Target, *, copies: bool, non_temporal: bool
) -> None:
    """For pixels too narrow to fill a vector. Each term loads a window of adjacent inputs and permutes it."""
    for line in range(0, sources[2], WINDOW_LINES):
        _from_windows(tables, sources, line, span, target, copies, non_temporal)
