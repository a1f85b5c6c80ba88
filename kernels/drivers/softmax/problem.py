"""softmax: its options, tensors and test data."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from opsweep.errors import Invalid

from ...reference.groups import for_each_group, one_of_each_group
from ...spec.attributes.postops import POINTWISE
from ...spec.descriptors import Dims
from ...spec.dtypes import Array, dtype, is_integer
from ...spec.expected import Expected
from ...spec.families.directed import Directed, in_place_of, output
from ...spec.options import Choice, boolean, natural, option
from ...spec.problem import Respelling, driver
from ...spec.spatial import Minibatched
from ...spec.tags import OPEN, tag
from ...spec.tensors import Tensor, draw
from .reference import softmax

_algorithm = Choice(
    "algorithm", "SOFTMAX", "LOGSOFTMAX", aliases={"softmax_accurate": "SOFTMAX", "softmax_log": "LOGSOFTMAX"}
)
SPREAD = 4  # of a row around its level
# Unless the maximum is taken off, exp overflows in the high rows and vanishes in the low ones.
LEVELS = (0, 100, -120, 2, -8)


@driver("softmax")
class Softmax(Minibatched, Directed):
    older: ClassVar[Mapping[str, Respelling]] = {
        **Directed.older,
        "dt": lambda text: {"sdt": text, "ddt": text},
        "tag": lambda text: {"stag": text},
    }
    csv_fields = ("dir", "sdt", "ddt", "stag", "dtag", "alg", "axis")
    takes_scales = ("src", "dst")
    takes_post_ops = POINTWISE
    takes_dropout = True

    shape: Dims
    sdt: str = option(dtype, "f32")
    ddt: str = option(dtype, "f32")
    stag: str = option(tag, "abx")
    dtag: str = option(tag, "any")
    alg: str = option(_algorithm, "SOFTMAX")
    axis: int = option(natural, "1")
    inplace: bool = option(boolean, "false")

    @property
    def is_log(self) -> bool:
        return self.alg == "LOGSOFTMAX"

    def validate(self) -> None:
        super().validate()
        if self.axis >= len(self.shape):
            raise Invalid(f"a tensor of rank {len(self.shape)} has no axis {self.axis}")

    def tensors(self) -> dict[str, Tensor]:
        if self.is_forward:
            src = Tensor(self.shape, self.sdt, self.stag)
            dst = output(Tensor(self.shape, self.ddt, self.dtag))
            dst = in_place_of("src", src, dst) if self.inplace else dst
            return {"src": src, "dst": self.destination(dst), **self.attribute_tensors()}
        layout = self.stag if self.dtag in OPEN else self.dtag
        dst, dx = Tensor(self.shape, self.ddt, layout), output(Tensor(self.shape, self.sdt, layout))
        return {
            "dst": dst,
            "diff_dst": dst,
            "diff_src": in_place_of("diff_dst", dst, dx) if self.inplace else dx,
        }

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        length, axes = max(self.shape[self.axis], 1), (self.axis,)
        if name == "diff_dst":
            return draw(rng, tensor, [*range(-4, 0), *range(1, 9)])
        if name == "dst":  # rows that add up to about 1
            shares = np.arange(1, 32) / 16 / 2 ** (length - 1).bit_length()
            return draw(rng, tensor, np.log(shares) if self.is_log else shares)
        if name != "src" or not tensor.size:
            return super().fill(name, tensor, rng)
        steps = 1 if is_integer(tensor.dtype) else 256
        rows = draw(rng, Tensor(tensor.dims), np.linspace(-SPREAD, SPREAD, 2 * SPREAD * steps + 1))
        # In every other row one element outweighs the rest, so that something is left in an integer dst.
        peaks = for_each_group(rng, tensor.dims, axes, [SPREAD + math.ceil(math.log(length)), 0])
        rows[one_of_each_group(rng, tensor.dims, axes)] = peaks
        return rows + for_each_group(rng, tensor.dims, axes, np.add(LEVELS, 128 * (tensor.dtype == "u8")))

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        return softmax(self, inputs)
