"""Tables of which inputs each output is a weighted sum of. A backward pass only has other tables."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from opsweep.kernels.simd import LANES, Ptr, buffer, pointer
from opsweep.kernels.spec.dtypes import Array
from opsweep.kernels.spec.spatial import Axis


class Terms(NamedTuple):
    """Taps in compressed sparse rows: output i is the sum of terms `starts[i]` up to `starts[i + 1]`."""

    starts: Ptr
    offsets: Ptr  # of a term's input
    weights: Ptr  # one for a term; or, in a table of windows, a vector
    lanes: Ptr  # in a table of windows: for each term, the element of its window that each lane takes
    size: int


@dataclass(frozen=True)
class Taps:
    """A row for each output, in the order of the inputs. Weights of 0 fill up the rows, and are not taps."""

    inputs: Array
    weights: Array

    @classmethod
    def of(cls, axis: Axis, algorithm: str, *, forward: bool) -> Self:
        centres = np.arange(axis.output, dtype=np.float32) + np.float32(0.5)
        x = centres * np.float32(axis.input) / np.float32(axis.output) - np.float32(0.5)
        below = np.floor(x)
        share = np.where(below < 0, 1, np.where(below >= axis.input - 1, 0, x - below))  # the upper input's
        share = share >= 0.5 if algorithm == "nearest" else share
        weights = np.stack([1 - share, share], axis=1).astype(np.float32)
        outputs, sides = np.nonzero(weights)
        inputs = np.minimum(below.astype(np.int64)[outputs] + sides, axis.input - 1)
        rows, columns, count = (outputs, inputs, axis.output) if forward else (inputs, outputs, axis.input)

        order = np.argsort(rows, kind="stable")
        places = rows[order], np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        shape = count, places[1].max() + 1
        taps = cls(np.zeros(shape, np.int64), np.zeros(shape, np.float32))
        taps.inputs[places], taps.weights[places] = columns[order], weights[outputs, sides][order]
        return taps

    def times(self, inner: "Taps", inner_inputs: int) -> "Taps":
        """The taps of two axes that are flattened into one."""
        inputs = self.inputs[:, None, :, None] * inner_inputs + inner.inputs[:, None, :]
        weights = self.weights[:, None, :, None] * inner.weights[:, None, :]
        rows = len(self.inputs) * len(inner.inputs)
        inputs, weights = inputs.reshape(rows, -1), weights.reshape(rows, -1)
        taps_first = np.argsort(weights == 0, axis=1, kind="stable")
        return Taps(np.take_along_axis(inputs, taps_first, 1), np.take_along_axis(weights, taps_first, 1))

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(np.arange(size)[:, None], np.ones((size, 1), np.float32))

    @property
    def copies(self) -> bool:
        """Whether each output is just one of the inputs."""
        return self.weights.shape[1] == 1 and bool(np.all(self.weights == 1))

    @property
    def fixed(self) -> int:
        """The number of taps in every row, if that is 1 (a plain copy), 2 or 4; otherwise 0."""
        count = self.weights.shape[1]
        return 1 if self.copies else count * (count in (2, 4) and bool(self.weights.all()))

    def paired(self) -> "Taps":
        """With two taps in every row, where rows have one or two: a lone tap becomes two halves."""
        if self.weights.shape[1] != 2 or not self.weights[:, 0].all():
            return self
        lone = self.weights[:, 1:] == 0
        return Taps(
            np.where(lone, self.inputs[:, :1], self.inputs),
            np.where(lone, self.weights[:, :1] / 2, self.weights),
        )

    def terms(self, stride: int) -> Terms:
        """For inputs that lie `stride` elements apart."""
        live = self.weights != 0
        return _terms(live, self.inputs[live] * stride, self.weights[live], np.zeros(0))

    def windows(self, inputs: int) -> Terms:
        """For vectors of outputs. A term loads adjacent inputs, and each lane picks one of them."""
        padding = (0, -len(self.inputs) % LANES), (0, 1)  # whole vectors, and an end to every row
        weights = np.pad(self.weights, padding).reshape(-1, LANES, self.weights.shape[1] + 1)
        places = np.where(
            weights != 0, np.pad(self.inputs, padding).reshape(weights.shape), 2 * inputs + LANES
        )
        taken, rounds = np.zeros((*places.shape[:2], 1), np.int64), []
        # Each round starts a window at the lowest input still wanted, and serves every lane that it can.
        while (wanted := np.take_along_axis(places, taken, 2)).min() < inputs:
            start = np.minimum(wanted.min(axis=1, keepdims=True), max(inputs - LANES, 0))
            served = wanted < start + LANES
            rounds.append((start, (wanted - start) * served, np.take_along_axis(weights, taken, 2) * served))
            taken = taken + served
        starts, lanes, shares = (np.stack(part, axis=1)[..., 0] for part in zip(*rounds, strict=True))
        live = np.count_nonzero(shares, axis=2) > 0
        return _terms(live, starts[live], shares[live], lanes[live])

    def reach(self, outputs: int) -> Array:
        """For each run of so many outputs, the first input that it reads, and the one after the last."""
        live, runs = self.weights != 0, np.arange(0, len(self.inputs), outputs)
        stops = np.maximum.reduceat(np.where(live, self.inputs + 1, 0).max(axis=1), runs)
        starts = np.minimum.reduceat(np.where(live, self.inputs, stops.max()).min(axis=1), runs)
        return np.stack([np.minimum(starts, stops), stops], axis=1)


def _terms(live: Array, offsets: Array, weights: Array, lanes: Array) -> Terms:
    def aligned(values: Array, dtype: str) -> Ptr:
        table = buffer(values.shape, dtype)
        table[...] = values
        return pointer(table)

    starts = np.cumsum([0, *live.sum(axis=1)])
    return Terms(
        aligned(starts, "s64"),
        aligned(offsets, "s64"),
        aligned(weights, "f32"),
        aligned(lanes, "s32"),
        len(offsets),
    )
