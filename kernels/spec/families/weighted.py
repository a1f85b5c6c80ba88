"""What drivers share that sum products of a source and weights: types, tensors and exact test data."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from opsweep.errors import InputError, Invalid, quoted

from ..attributes.attributed import Attributed
from ..dtypes import F32_EPS, Array, dtype, dtype_or_undef, is_integer
from ..options import direction, option
from ..problem import Respelling
from ..spatial import Minibatched
from ..tags import tag
from ..tensors import Role, Tensor, draw

EXACT_IN_F32 = 2**24
BIASES = (*range(-8, 0), *range(1, 9))
SPREAD_OF_BYTES = 64  # of the results that an 8-bit dst holds with little saturation
FEWEST_TERMS = 4  # in a sum, on average; with fewer, whole rows of results are 0


class Types(NamedTuple):
    src: str
    wei: str
    dst: str

    def __str__(self) -> str:
        return ":".join(self)


def types(text: str) -> Types:
    """The `dt` option: one type for all, or `src:wei:dst`."""
    parts = [dtype(part) for part in text.split(":")]
    if len(parts) not in (1, 3):
        raise InputError(f"{quoted(text)} is neither one type nor SRC:WEI:DST")
    return Types(*parts * (3 // len(parts)))


def respell_cfg(text: str) -> dict[str, str]:
    """The older `cfg`: one type, or src, wei and dst run together, perhaps with the accumulator's after."""
    parts = re.findall(r"b?[fsu][0-9]+", name := text.lower().removesuffix("_wino").removesuffix("_full"))
    if "".join(parts) != name or len(parts) not in (0, 1, 3, 4):
        raise InputError(f"{quoted(text)} is not a configuration such as f32 or u8s8u8")
    return {"dt": ":".join(parts[:3])}


def sum_error(terms: int, left: Array, right: Array) -> float:
    """What f32 may lose in a sum of products of whole numbers: nothing, while no order can reach 2**24."""
    bound = terms * math.prod(max(-float(x.min(initial=0)), float(x.max(initial=0))) for x in (left, right))
    return bound * F32_EPS if bound > EXACT_IN_F32 else 0.0


@dataclass(frozen=True, kw_only=True)
class Multiplied(Attributed):
    """Sums of products of a source and weights. The driver defines `argument_dims` and `terms`."""

    older: ClassVar[Mapping[str, Respelling]] = {**Attributed.older, "cfg": respell_cfg}

    dt: Types = option(types, "f32")

    @property
    def terms(self) -> int:
        """The products in one element of this direction's result, at most."""
        raise NotImplementedError

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name in ("src", "wei", "diff_dst"):
            return draw(rng, tensor, self._factors(name == "wei", tensor.dtype))
        if name in ("bia", "dst"):
            return draw(rng, tensor, BIASES)
        return super().fill(name, tensor, rng)

    def _factors(self, weights: bool, element: str) -> Array:
        """Whole numbers, none 0, and so small that their sums are exact in any order."""
        values = np.arange(1, np.clip(math.isqrt(EXACT_IN_F32 // self.terms), 1, 4) + 1)
        if weights and self.dt.src == "s8":  # without VNNI, oneDNN halves these weights
            values = 2 * values[:2]
        values = np.concatenate([values, values + len(values) if element == "u8" else -values])
        roomy = self.dt.dst in ("f32", "s32") and self.terms * 255 * 8 <= EXACT_IN_F32
        if element in ("u8", "s8") and roomy and not weights:  # the ends of the range show a wrong sign
            return np.concatenate([values, values, (128, 255) if element == "u8" else (-128, 127)])
        return values

    def _density(self) -> float:
        """The share of src that leaves an 8-bit dst mostly unsaturated."""
        if self.dt.dst not in ("u8", "s8"):
            return 1.0
        spread = self.terms * math.prod(
            float(np.mean(self._factors(weights, element) ** 2))
            for weights, element in ((False, self.dt.src), (True, self.dt.wei))
        )
        for scale in self.scales:
            if scale.arg in Types._fields and scale.value:
                spread *= scale.value ** (-2 if scale.arg == "dst" else 2)
        if self.output_scale:
            spread *= self.output_scale.value**2
        return min(max(SPREAD_OF_BYTES**2 / max(spread, 1), FEWEST_TERMS / self.terms), 1.0)


@dataclass(frozen=True, kw_only=True)
class _Directed(Minibatched):
    """Apart, so that `dir` is printed before `dt`."""

    dir: str = option(direction, "FWD_B")


@dataclass(frozen=True, kw_only=True)
class Weighted(Multiplied, _Directed):
    """A layer with weights, in any direction."""

    bia_dt: str = option(dtype_or_undef, "undef")
    stag: str = option(tag, "any")
    wtag: str = option(tag, "any")
    dtag: str = option(tag, "any")

    @property
    def is_forward(self) -> bool:
        return self.dir.startswith("FWD")

    @property
    def bias_dtype(self) -> str:
        """The type of the bias or of its gradient, or "" if there is none."""
        if self.dir == "BWD_D":
            return ""
        return self.bia_dt if self.bia_dt != "undef" else "f32" * (self.dir in ("FWD_B", "BWD_WB"))

    def tag_rank(self, field: str, position: int) -> int:
        return len(self.argument_dims({"stag": "src", "wtag": "wei", "dtag": "dst"}[field]))

    def canonical(self) -> Self:
        """An f32 bias is said by the direction where that can, and any other by `bia-dt`."""
        bias, dir = self.bias_dtype, self.dir
        for plain, biased in (("FWD_D", "FWD_B"), ("BWD_W", "BWD_WB")):
            if dir in (plain, biased):
                dir, bias = (biased, "") if bias == "f32" else (plain, bias)
        return replace(super().canonical(), dir=dir, bia_dt=bias or "undef")

    def validate(self) -> None:
        super().validate()
        if self.dir == "BWD_DW":
            raise Invalid(f"{self.driver} takes one gradient at a time: BWD_D, BWD_W or BWD_WB")
        if not self.is_forward and (self.scales or self.zero_points or self.output_scale or self.post_ops):
            raise Invalid("a backward direction takes no scales, zero points or post-ops")
        if not self.is_forward and any(map(is_integer, (*self.dt, self.bias_dtype or "f32"))):
            raise Invalid("integers have no gradients")

    def layer_tensors(self, strides: tuple[tuple[int, ...], ...] = ((), (), ())) -> dict[str, Tensor]:
        """This direction's share of `src`, `wei`, `bia`, `dst` and their `diff_` twins."""
        src, wei, dst = (
            Tensor(self.argument_dims(arg), element, layout, strides=spacing)
            for arg, element, layout, spacing in zip(
                Types._fields, self.dt, (self.stag, self.wtag, self.dtag), strides, strict=True
            )
        )
        biases = [Tensor(dst.dims[1:2], self.bias_dtype)] if self.bias_dtype else []
        if self.is_forward:
            constants = zip(("wei", "bia"), (wei, *biases), strict=False)
            parameters = {name: replace(tensor, role=Role.PARAMETER) for name, tensor in constants}
            return {"src": replace(src, density=self._density()), **parameters, "dst": dst}
        if self.dir == "BWD_D":
            wei, src = replace(wei, role=Role.PARAMETER), replace(src, role=Role.OUTPUT)
            return {"diff_src": src, "wei": wei, "diff_dst": dst}
        gradients = zip(("diff_wei", "diff_bia"), (wei, *biases), strict=False)
        return {"src": src, **{name: replace(t, role=Role.OUTPUT) for name, t in gradients}, "diff_dst": dst}

    def report_fields(self) -> dict[str, str]:
        return super().report_fields() | {"sdt": str(self.dt), "DESC": self.shape.csv()}
