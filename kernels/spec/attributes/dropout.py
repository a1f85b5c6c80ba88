"""`attr-dropout`: its value, and the reference for which elements it keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsweep.errors import InputError, quoted

from ..dtypes import Array
from ..options import boolean, natural, number, show
from ..tags import tag

# Philox 4x32-10, of Salmon, Moraes, Dror and Shaw (2011).
MULTIPLIERS, KEY_INCREMENTS, ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
LOW_HALF = 2**32 - 1
# Without an offset, oneDNN 3.13 adds these to the index of the first of four elements to make the counter,
# and gives all four the same word of the output.
OLDER_COUNTER, OLDER_WORD = (0, 1, 0, 3), 2


@dataclass(frozen=True)
class Dropout:
    probability: float
    seed: int = 0
    tag: str = "any"  # of the mask that is stored; `undef` for none
    offset: int = 0
    host_scalars: bool = False  # steers oneDNN only

    def __str__(self) -> str:
        fields = list(map(show, (self.probability, self.seed, self.tag, self.offset, int(self.host_scalars))))
        while fields[-1] == ("", "0", "any", "0", "0")[len(fields) - 1]:
            fields.pop()
        return ":".join(fields)

    @property
    def threshold(self) -> int:
        """An element is kept if its random number is above this."""
        return int(LOW_HALF * float(np.float32(self.probability)))

    @property
    def gain(self) -> np.float32:
        """What the kept elements are multiplied by."""
        share = 1 - np.float32(self.probability)
        return 1 / share if share else share

    @property
    def key(self) -> tuple[int, int]:
        """Without an offset, oneDNN keeps to its older scheme of a 32-bit seed."""
        return self.seed & LOW_HALF, self.seed >> 32 if self.offset else self.seed & LOW_HALF


def dropout(text: str) -> Dropout | None:
    """PROBABILITY[:SEED[:TAG[:OFFSET[:HOST_SCALARS]]]]"""
    parsers: list[Callable[[str], Any]] = [number, natural, tag, natural, boolean]
    fields = text.split(":")
    if text.lower() in ("", "none"):
        return None
    if len(fields) > len(parsers):
        raise InputError(f"{quoted(text)} has more fields than PROBABILITY:SEED:TAG:OFFSET:HOST_SCALARS")
    parsed = Dropout(*(parse(field) for parse, field in zip(parsers, fields, strict=False)))
    if not 0 <= parsed.probability <= 1:
        raise InputError(f"the probability in {quoted(text)} is not between 0 and 1")
    return parsed if parsed.probability else None


def kept(dropout: Dropout, size: int) -> Array:
    """Whether each of the first `size` elements is kept. Four in a row share a counter."""
    first = np.arange(0, size, 4, dtype=np.uint64)
    words: list[Array] = [first + np.uint64(member) & LOW_HALF for member in OLDER_COUNTER]
    if dropout.offset:
        halves = (np.full_like(first, half) for half in (dropout.offset & LOW_HALF, dropout.offset >> 32))
        words = [*halves, first & LOW_HALF, first >> 32]
    for turn in range(ROUNDS):
        keys = [key + turn * bump & LOW_HALF for key, bump in zip(dropout.key, KEY_INCREMENTS, strict=True)]
        left, right = words[0] * MULTIPLIERS[0], words[2] * MULTIPLIERS[1]
        words = [
            right >> 32 ^ words[1] ^ keys[0],
            right & LOW_HALF,
            left >> 32 ^ words[3] ^ keys[1],
            left & LOW_HALF,
        ]
    words = words if dropout.offset else [words[OLDER_WORD]] * 4
    return np.asarray(np.stack(words, axis=1).ravel()[:size] > dropout.threshold)
