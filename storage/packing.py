"""The two binary columns."""

import struct
import zlib
from collections.abc import Iterable
from itertools import accumulate, pairwise

from ..records import Round

# `result.rounds`, little-endian. For each round: median, fastest and mean call in ms (f32), and calls (u32).
_ROUND = struct.Struct("<fffI")


def pack_rounds(rounds: Iterable[Round]) -> bytes | None:
    return (
        b"".join(_ROUND.pack(one.median_ms, one.fastest_ms, one.mean_ms, one.calls) for one in rounds) or None
    )


def unpack_rounds(packed: bytes | None) -> tuple[Round, ...]:
    return tuple(Round(*fields) for fields in _ROUND.iter_unpack(packed or b""))


def pack_ids(ids: Iterable[int]) -> bytes:
    """`plan.series`: the gaps between sorted ids as little-endian u32, compressed with zlib."""
    gaps = [second - first for first, second in pairwise([0, *sorted(ids)])]
    return zlib.compress(struct.pack(f"<{len(gaps)}I", *gaps))


def unpack_ids(packed: bytes) -> list[int]:
    return list(accumulate(gap for (gap,) in struct.iter_unpack("<I", zlib.decompress(packed))))
