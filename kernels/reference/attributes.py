"""Test data for the tensors of attributes: scales, zero points and the operands of post-ops."""

import re
from collections.abc import Sequence

import numpy as np

from ..spec import dtypes
from ..spec.attributes.algorithms import COMPARISONS
from ..spec.attributes.attributed import Attributed
from ..spec.attributes.postops import Binary, Depthwise, PostOp, Prelu
from ..spec.attributes.quantisation import is_common
from ..spec.data_sets import DataKind, DataSet
from ..spec.dtypes import Array
from ..spec.tensors import PERIOD, Tensor, deal, repeat

# Powers of two, so that scaling is exact. They differ, so that a scale on the wrong dim shows.
GENERATED_SCALES = (0.25, 0.5, 2.0)
GENERATED_ZERO_POINTS = (-2, -1, 1, 2, 3)
# Few mantissa bits, so that most results are exact. No factor or term is neutral, so none can be skipped.
FACTORS = (0.25, 0.5, 2, 3, -0.5, -2, 4, -3)
TERMS = (*range(-16, 0), *range(1, 17))
THRESHOLDS = (-2, -1, 0, 0.5, 1, 2, 3, 4)  # near to common results, so that some are equal to them
SLOPES = (-2, -0.5, 0.25, 0.5, 2)
CONDITIONS = (0, 0, 0, 1, 1, 2)  # not negative: oneDNN's vector kernels take that as false
MASKS = (-1, -1, 0)


class AttributeData(Attributed):
    """A driver gives its own tensors in `fill` (exact data), `edge_data` and `real_data`.

    It leaves those of the attributes to the methods here.
    """

    def input_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        if data.kind is not DataKind.EXACT:
            return (self.edge_data if data.kind is DataKind.EDGE else self.real_data)(name, tensor, data)
        rng = data.rng(name)
        values, share = self.fill(name, tensor, rng), self.nonzero_share(name)
        if share == 1:
            return values
        return np.where(repeat(rng.random(PERIOD) < share, tensor.dims), values, values.dtype.type(0))

    def nonzero_share(self, name: str) -> float:
        """The share of an input's exact data that is left nonzero."""
        return 1.0

    def edge_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        return self.fill(name, tensor, data.rng(name))

    def real_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        return self.fill(name, tensor, data.rng(name))

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name == "output_scales" and self.output_scale:
            factors = [1.0] if is_common(self.output_scale.policy) else [0.5, 1.0, 2.0]
            return deal(rng, tensor, self.output_scale.value * np.array(factors))
        if named := re.fullmatch(r"post_op_([0-9]+)_?(.*)", name):
            return deal(rng, tensor, operand_values(self.post_ops[int(named[1])], named[2], tensor))
        for suffix, quantities, generated in (
            ("_scales", self.scales, GENERATED_SCALES),
            ("_zero_points", self.zero_points, GENERATED_ZERO_POINTS),
        ):
            if name.endswith(suffix) and (quantity := quantities.of(name.removesuffix(suffix))):
                return deal(rng, tensor, generated if quantity.value is None else [quantity.value])
        return super().fill(name, tensor, rng)


def operand_values(op: PostOp, part: str, tensor: Tensor) -> Array:
    """The values that test data for an operand is dealt from."""
    choices: Sequence[float]
    match op:
        case _ if part:
            return np.array({"condition": CONDITIONS, "mask": MASKS, "shift": TERMS}[part])
        case Prelu() | Depthwise("prelu"):
            return np.array(SLOPES)
        case Binary(algorithm="add" | "sub" | "max" | "min" | "select"):
            choices = TERMS
        case Binary() if op.algorithm not in COMPARISONS:
            choices = FACTORS
        case Depthwise():
            choices = FACTORS
        case _:
            choices = THRESHOLDS
    values = np.array(choices, np.float64)
    usable = dtypes.convert(values, tensor.dtype) == values
    # One negative value for the whole tensor could leave a relu nothing but zeros.
    return np.asarray(values[usable & (values > 0) if tensor.size == 1 else usable])
