"""reduction: its options and tensors."""

from dataclasses import dataclass, replace
from typing import Self

from opsweep.errors import InputError, Invalid, quoted

from ...spec import descriptors
from ...spec.attributes.attributed import Attributed
from ...spec.attributes.postops import POINTWISE, Sum
from ...spec.descriptors import DimsList
from ...spec.dtypes import dtype, is_integer
from ...spec.options import Choice, number, option
from ...spec.tags import tag
from ...spec.tensors import Axes, Tensor, group_size

NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
ALGORITHMS = ("sum", "mul", "max", "min", "mean", *NORMS)
_algorithm = Choice("algorithm", *ALGORITHMS, aliases={f"reduction_{name}": name for name in ALGORITHMS})


@dataclass(frozen=True, kw_only=True)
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

    def tensors(self) -> dict[str, Tensor]:
        src = Tensor(self.shape[0], self.sdt, self.stag)
        dst = self.destination(Tensor(self.shape[1], self.ddt, self.dtag))
        return {"src": src, "dst": dst, **self.attribute_tensors()}
