"""matmul in NumPy, on BLAS."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...reference.attributes import GENERATED_SCALES
from ...reference.finish import finish_with_dropout
from ...reference.products import ProductData
from ...reference.sums import largest, precision_of, product, with_integer_bias
from ...spec.attributes.attributed import spread
from ...spec.dtypes import Array, convert
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.tensors import Tensor
from .problem import Matmul


@driver("matmul")
class MatmulDriver(Matmul, ProductData):
    weights_channel_dim = -1

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        data = super().fill(name, tensor, rng)
        if name == "wei" and (point := self.zero_points.of(name)) and point.value:
            # Centred on their zero point, or the sums would all have one sign and saturate.
            return convert(data + np.float32(point.value), tensor.dtype)
        return data

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        precision, operands, factors, offsets = precision_of(self, inputs), [], [], []
        for arg in ("src", "wei"):
            values, points, scales = inputs[arg], f"{arg}_zero_points", f"{arg}_scales"
            offset = largest(inputs[points]) if points in inputs else 0.0
            if points in inputs:
                values = np.subtract(values, spread(inputs, points, values.shape, 0), dtype=np.float32)
            if self.varies_in_sum(scales):
                values = values * spread(inputs, scales, values.shape, 1)
                offset *= largest(inputs[scales])
                precision = replace(precision, integer=False)
            elif scales in inputs:
                factors.append(inputs[scales])
            operands.append(values)
            offsets.append(offset)
        unit = min(GENERATED_SCALES) if any(map(self.varies_in_sum, ("src_scales", "wei_scales"))) else 1.0
        sums, error = product(precision, operands[0], operands[1], unit, (offsets[0], offsets[1]))
        sums, bias = with_integer_bias(self, sums, error, inputs.get("bia"))
        zeros = Expected.max_zeros if operands[0].size else 1
        return finish_with_dropout(self, inputs, sums, error, factors, bias, zeros)
