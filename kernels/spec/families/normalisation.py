"""A normalisation's flags, tensors and test data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from opsweep.errors import InputError, quoted

from ...reference.groups import for_each_group
from ...reference.norms import normalisation
from ...spec.expected import Expected
from ..dtypes import FLOAT_DIGITS, Array, is_integer
from ..tensors import Axes, Role, Tensor, deal, draw, group_size
from .directed import Directed, in_place_of, output

DEVIATIONS = (-4, -3, -2, -1, 1, 2, 3, 4)
MEANS = (-3, -2, -1, 1, 2, 3)
VARIANCES = (0.1875, 0.5, 0.9375, 2, 3.9375, 7)
SIZES = (0.125, 0.5, 1, 2)  # of whole groups: in the smallest, eps matters
CONSTANTS = {"scale": (-2, -0.5, 0.25, 0.5, 1.5, 2, 3), "shift": (-3, -1, -0.5, 0.25, 1, 2, 4)}


def flag_letters(text: str, known: str) -> str:
    """Parse the `flags` option into the order of `known`. S is the older letter for C and H."""
    letters = "" if text.lower() == "none" else text.upper().replace("S", "CH")
    if not set(letters) <= set(known):
        raise InputError(f"{quoted(text)} holds a flag other than {', '.join(known)}")
    return "".join(letter for letter in known if letter in letters)


@dataclass(frozen=True, kw_only=True)
class Normalisation(Directed):
    """The driver defines `axes`, `epsilon` and `has`. Scale and shift run along its `channel_dim`."""

    backward_directions: ClassVar[tuple[str, ...]] = ("BWD_D", "BWD_DW")

    @property
    def axes(self) -> Axes:
        """The dims that a mean runs over."""
        raise NotImplementedError

    @property
    def epsilon(self) -> float:
        raise NotImplementedError

    def has(self, flags: str) -> bool:
        """Whether any of these flags is set."""
        raise NotImplementedError

    def layer_tensors(
        self, src: Tensor, dst: Tensor, statistic: Tensor, constant: Tensor, inplace: bool
    ) -> dict[str, Tensor]:
        """This direction's tensors, from a model of each kind."""
        given = self.has("G") or not self.is_forward
        names = ("variance",) if self.has("M") else ("mean", "variance")
        statistics = dict.fromkeys(
            names if given or self.is_training else (), statistic if given else output(statistic)
        )
        used = [name for name, flag in (("scale", "C"), ("shift", "H")) if self.has(flag)]
        constants = dict.fromkeys(used, replace(constant, role=Role.PARAMETER))
        if self.is_forward:
            y = in_place_of("src", src, output(dst)) if inplace else output(dst)
            addend = {"src_1": src} if self.has("A") else {}
            return {"src": src, "dst": y, **addend, **statistics, **constants, **self.attribute_tensors()}
        dy = replace(dst, tag=src.tag, strides=src.strides) if dst.is_open else dst
        dx = in_place_of("diff_dst", dy, output(src)) if inplace else output(src)
        tensors = {"src": src, "diff_dst": dy, "diff_src": dx, **statistics}
        if self.has("C"):
            tensors["scale"] = constants["scale"]
        if self.has("RA"):  # the forward pass has noted where it is positive, so finding that is not timed
            tensors["dst"] = replace(dy, role=Role.PARAMETER)
        if self.has("A"):
            tensors["diff_src_1"] = output(src)
        return tensors | {f"diff_{name}": output(constant) for name in used if self.dir == "BWD_DW"}

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name == "src":
            return self._source(tensor, rng)
        if name in CONSTANTS:
            return deal(rng, tensor, CONSTANTS[name])
        if name in ("mean", "variance"):
            return deal(rng, tensor, MEANS if name == "mean" else VARIANCES)
        if name == "dst":
            return draw(rng, tensor, (0, 0, 0.5, 1, 3))
        if name in ("diff_dst", "src_1"):
            return draw(rng, tensor, DEVIATIONS[1:])
        return super().fill(name, tensor, rng)

    def _source(self, tensor: Tensor, rng: np.random.Generator) -> Array:
        """Groups whose sums are exact in any order, since the second half of each mirrors the first."""
        dims, size = tensor.dims, group_size(tensor.dims, self.axes)
        others = tuple(dim for dim in range(len(dims)) if dim not in self.axes)
        kept = tuple(dims[dim] for dim in others)
        half = draw(rng, Tensor((*kept, size // 2)), DEVIATIONS)
        groups = np.concatenate([half, np.zeros((*kept, size % 2), np.float32), -half], -1)
        x = groups.reshape(*kept, *(dims[dim] for dim in self.axes)).transpose(np.argsort(others + self.axes))
        means = np.array(MEANS) + 8 * (tensor.dtype == "u8")
        if self.is_forward and not self.has("GM"):
            # A large mean with a small variance, which the mean of squares less the squared mean gets wrong.
            digits = min(FLOAT_DIGITS.get(tensor.dtype, 7) - 1, 22 - size.bit_length(), 10)
            means = np.append(means, 2 ** max(digits, 2))
        x += for_each_group(rng, dims, self.axes, means)
        return x if is_integer(tensor.dtype) else x * for_each_group(rng, dims, self.axes, SIZES)

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        return normalisation(self, inputs)
