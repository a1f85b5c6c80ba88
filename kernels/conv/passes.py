"""A convolution or its gradient by data, as the direct kernel and Winograd's both see it."""

import math
from dataclasses import dataclass

from .. import gemm
from ..dtypes import Array
from ..epilogue import Epilogue, Operand
from ..spatial import Spatial


@dataclass(frozen=True)
class Pass:
    """Going backward swaps the roles of the channels."""

    shape: Spatial
    source: Operand
    weights: Operand
    may_prepare: bool  # whether the weights may be laid out ahead of the timed call
    backward: bool = False
    zero_points: Array | None = None

    @property
    def groups(self) -> int:
        return self.shape.g or 1

    @property
    def depth(self) -> int:
        """The channels that a group reads."""
        return (self.shape.oc if self.backward else self.shape.ic) // self.groups

    @property
    def columns(self) -> int:
        """The channels that a group gives."""
        return (self.shape.ic if self.backward else self.shape.oc) // self.groups

    @property
    def taps(self) -> int:
        return math.prod(self.shape.each("kernel"))

    @property
    def arithmetic(self) -> gemm.Arithmetic:
        return gemm.arithmetic(self.source.dtype, self.weights.dtype)


@dataclass(frozen=True)
class Target:
    """Where the sums of a pass go. The epilogue's rows are all pixels, and its columns the channels."""

    output: Operand
    epilogue: Epilogue
    bias: Array  # in f32, for sums to start from; zeros if the epilogue adds it, or there is none
    pitch: int  # elements between pixels, if the output has plain rows; else 0
    only_converts: bool  # so that a tile may store to those rows itself
