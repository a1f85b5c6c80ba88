"""binary: its options and tensors."""

from dataclasses import dataclass, replace

from opsweep.errors import InputError, Invalid, quoted

from ...spec import descriptors
from ...spec.attributes.algorithms import binary_algorithm
from ...spec.attributes.attributed import Attributed
from ...spec.attributes.postops import POINTWISE, Binarization, Sum
from ...spec.attributes.quantisation import is_common
from ...spec.descriptors import DimsList
from ...spec.dtypes import dtype
from ...spec.options import boolean, option
from ...spec.tags import tag, tags
from ...spec.tensors import Role, Tensor


def _two_types(text: str) -> str:
    if text.count(":") != 1:
        raise InputError(f"{quoted(text)} is not two types, as in f32:f32")
    return ":".join(map(dtype, text.split(":")))


@dataclass(frozen=True, kw_only=True)
class Binary(Attributed):
    csv_fields = ("sdt", "ddt", "stag", "dtag", "alg")
    takes_scales = ("src", "src1")
    takes_post_ops = (Sum, *POINTWISE, Binarization)

    shape: DimsList
    sdt: str = option(_two_types, "f32:f32")
    ddt: str = option(dtype, "f32")
    stag: str = option(tags, "abx:any")
    dtag: str = option(tag, "any")
    strides: DimsList = option(descriptors.strides, "")
    alg: str = option(binary_algorithm, "add")
    inplace: bool = option(boolean, "false")

    @classmethod
    def parse_shape(cls, text: str) -> DimsList:
        shapes = descriptors.dims_list(text)
        if len(shapes) != 2:
            raise InputError(f"{quoted(text)} is not two shapes, as in 8x16x7x7:1x16x1x1")
        return shapes

    def tag_rank(self, field: str, position: int) -> int:
        return len(self.shape[0])

    def argument_dims(self, arg: str) -> tuple[int, ...]:
        if arg == "dst":
            return tuple(second if first == 1 else first for first, second in zip(*self.shape, strict=True))
        return tuple(self.shape[arg == "src1"])

    def validate(self) -> None:
        super().validate()
        if any(1 not in sizes and sizes[0] != sizes[1] for sizes in zip(*self.shape, strict=True)):
            raise Invalid("where the two shapes differ, one of them must be 1")
        if self.stag.count(":") != 1 or len(self.strides) > 3:
            raise Invalid("stag is for two tensors, and strides are for those and dst")
        if not all(is_common(scale.policy) for scale in self.scales):
            raise Invalid("binary takes one scale for a whole input")

    def tensors(self) -> dict[str, Tensor]:
        dims, strides = self.argument_dims("dst"), (*self.strides, (), (), ())
        src, src1 = (
            Tensor(shape, element, layout, strides=spacing)
            for shape, element, layout, spacing in zip(
                self.shape, self.sdt.split(":"), self.stag.split(":"), strides, strict=False
            )
        )
        src = replace(src, tag="abx") if src.is_open else src
        dst = Tensor(dims, self.ddt, self.dtag, Role.OUTPUT, strides[2])
        if self.inplace:
            if (src.dims, src.dtype) != (dims, dst.dtype) or not (dst.is_open or dst.layout == src.layout):
                raise Invalid("in place, dst must have the dims, the type and the layout of src")
            dst = replace(src, role=Role.OUTPUT, over="src")
        condition = {"condition": Tensor(dims, "s8", "any")} if self.alg == "select" else {}
        return {
            "src": src,
            "src1": src1,
            **condition,
            "dst": self.destination(dst),
            **self.attribute_tensors(),
        }
