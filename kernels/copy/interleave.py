"""The shuffle that turns the vectors of src into those of dst."""

from collections.abc import Sequence
from dataclasses import dataclass

from .. import simd
from ..simd import LANES, REGISTERS, Vec

ROWS = REGISTERS // 2  # vectors in a tile


@dataclass(frozen=True)
class Shuffle:
    """Weaves each `ways` vectors together, `unit` lanes at a time, or else parts vectors that were woven.

    One way changes nothing, and `lanes` ways transpose.
    """

    lanes: int
    ways: int = 1
    unit: int = 1
    parts: bool = False
    # Of each `ways` vectors, only the first so many may matter, as with three colours in a block of 16.
    loads: int = ROWS
    stores: int = ROWS

    def rows(self, of_each: int = ROWS) -> list[int]:
        return [row for row in range(ROWS - ROWS % self.ways) if row % self.ways < of_each]


def shuffled(rows: Sequence[Vec], shuffle: Shuffle) -> list[Vec]:
    groups = (rows[row : row + shuffle.ways] for row in shuffle.rows(1))
    return [value for group in groups for value in _shuffled_group(group, shuffle)]


def _shuffled_group(rows: Sequence[Vec], shuffle: Shuffle) -> Sequence[Vec]:
    if shuffle.ways == shuffle.lanes == LANES and rows[0].dtype.endswith("32"):
        return simd.transpose(rows)
    if shuffle.ways.bit_count() > 1:
        return _woven(rows, shuffle)
    half = shuffle.ways // 2
    for _ in range(half.bit_length()):  # a power of two goes faster in rounds of two ways
        if shuffle.parts:
            parted = [_woven(rows[2 * i : 2 * i + 2], shuffle) for i in range(half)]
            rows = [pair[odd] for odd in (0, 1) for pair in parted]
        else:
            rows = [row for i in range(half) for row in _woven(rows[i::half], shuffle)]
    return rows


def _woven(rows: Sequence[Vec], shuffle: Shuffle) -> list[Vec]:
    ways, unit, lanes = len(rows), shuffle.unit, shuffle.lanes
    whole = simd.join([*rows, *rows][: 1 << (ways - 1).bit_length()])
    inner, outer = (lanes // unit, ways) if shuffle.parts else (ways, lanes // unit)
    picks = [(i % inner * outer + i // inner) * unit + j for i in range(inner * outer) for j in range(unit)]
    return [simd.shuffle(whole, whole, picks[start : start + lanes]) for start in range(0, len(picks), lanes)]
