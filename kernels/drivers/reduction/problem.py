"""reduction: its options, tensors and test data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from opsweep.errors import InputError, Invalid, quoted

from ...reference.groups import for_each_group, one_of_each_group
from ...spec import descriptors
from ...spec.attributes.attributed import Attributed
from ...spec.attributes.postops import POINTWISE, Sum
from ...spec.descriptors import DimsList
from ...spec.dtypes import Array, dtype, is_integer
from ...spec.expected import Expected
from ...spec.options import Choice, number, option
from ...spec.problem import driver
from ...spec.tags import tag
from ...spec.tensors import Axes, Tensor, draw, group_size
from .reference import reduction

NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
ALGORITHMS = ("sum", "mul", "max", "min", "mean", *NORMS)
_algorithm = Choice("algorithm", *ALGORITHMS, aliases={f"reduction_{name}": name for name in ALGORITHMS})
TERMS = np.array([1, 2, 3, 4, -1, -2, -3, -4])
SPREAD_OF_BYTES = 64  # of the sums that an 8-bit dst holds with little saturation


@driver("reduction")
class Reduction(Attributed):
    csv_fields = ("sdt", "ddt", "stag", "dtag", "alg")
    takes_post_ops = (Sum, *POINTWISE)

    shape: DimsList
    sdt: str = option(dtype, "f32")
    ddt: str = option(dtype, "f32")
    stag: str = option(tag, "abx")
    dtag: str = option(tag, "any")
    alg: str = option(_algorithm, "sum")
    p: float = option(number, "1")
    eps: float = option(number, "0")

    @classmethod
    def parse_shape(cls, text: str) -> DimsList:
        if len(shapes := descriptors.dims_list(text)) != 2:
            raise InputError(f"{quoted(text)} is not two shapes such as 8x16:8x1")
        return shapes

    @property
    def axes(self) -> Axes:
        """The dims that are reduced."""
        return tuple(dim for dim, (src, dst) in enumerate(zip(*self.shape, strict=True)) if src != dst)

    @property
    def terms(self) -> int:
        return group_size(self.shape[0], self.axes)

    @property
    def is_norm(self) -> bool:
        return self.alg in NORMS

    def tag_rank(self, field: str, position: int) -> int:
        return len(self.shape[0])

    def argument_dims(self, arg: str) -> tuple[int, ...]:
        return self.shape[arg == "dst"]

    def canonical(self) -> Self:
        problem = super().canonical()
        return problem if self.is_norm else replace(problem, p=1.0, eps=0.0)

    def validate(self) -> None:
        super().validate()
        if any(self.shape[1][dim] != 1 for dim in self.axes):
            raise Invalid("each dim of dst is that of src, or 1")
        if not self.terms:
            raise Invalid("a dim of 0 leaves nothing to reduce")
        if self.is_norm and (is_integer(self.sdt) or self.p < 1):
            raise Invalid("a norm needs a float source, and a p of 1 or more")

    def _density(self) -> float:
        """The share of src that leaves a sum in an 8-bit dst mostly unsaturated."""
        if self.ddt not in ("s8", "u8") or not (self.alg == "sum" or self.is_norm):
            return 1.0
        if "u8" in (self.sdt, self.ddt) or self.is_norm:
            return min(1, SPREAD_OF_BYTES / (self.terms * np.abs(TERMS).mean()))
        return min(1, SPREAD_OF_BYTES**2 / (self.terms * np.square(TERMS).mean()))

    def tensors(self) -> dict[str, Tensor]:
        src = Tensor(self.shape[0], self.sdt, self.stag, density=self._density())
        dst = self.destination(Tensor(self.shape[1], self.ddt, self.dtag))
        return {"src": src, "dst": dst, **self.attribute_tensors()}

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name != "src" or not tensor.size:
            return super().fill(name, tensor, rng)
        unsigned = "u8" in (self.sdt, self.ddt)

        def drawn(values: Array) -> Array:
            return draw(rng, Tensor(tensor.dims), np.abs(values) if unsigned else values)

        def each(*values: float) -> Array:
            return for_each_group(rng, tensor.dims, self.axes, values)

        # Other powers are inexact, and if they were few, their roundings would all lean one way.
        terms = np.linspace(-4, 4, 2000) if self.is_norm and self.p not in (1, 2) else TERMS
        x = drawn(np.sign(terms) if self.alg == "mul" else terms)
        if self.alg == "mul":  # a few factors, or the product would overflow
            for factors in ((2, 3, 5), (2, 3), (2, 3) if is_integer(self.sdt) else (0.5, 0.25)):
                x[one_of_each_group(rng, tensor.dims, self.axes)] = each(*factors)
        if self.alg in ("max", "min"):  # one element decides
            sign = -1 if self.alg == "min" else 1
            x[one_of_each_group(rng, tensor.dims, self.axes)] = sign * each(*range(5, 16))
        if self.alg in ("max", "min", "mean"):  # and many groups lie wholly on one side of 0
            x += each(20, 50, 100) if unsigned else each(-100, -20, 2, 20, 100)
        if self.is_norm:  # some are small enough for eps to matter
            x *= each(1, 0.5, 2, 2.0 ** -(self.terms.bit_length() + 3) if self.sdt != "f16" else 2**-12)
        return x

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        return {"dst": reduction(self, inputs)}
