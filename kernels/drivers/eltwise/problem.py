"""eltwise: its options, tensors and test data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from opsweep.errors import Invalid, Unsupported

from ...reference.bounds import loaded
from ...reference.elementwise import eltwise, eltwise_algorithm, function_of, validate_eltwise
from ...spec.attributes.attributed import Attributed
from ...spec.attributes.postops import POINTWISE, Binarization, Sum
from ...spec.descriptors import Dims
from ...spec.dtypes import Array, dtype, is_integer, limits
from ...spec.expected import Expected
from ...spec.options import boolean, direction, number, option
from ...spec.problem import driver
from ...spec.spatial import Minibatched
from ...spec.tags import OPEN, tag
from ...spec.tensors import Role, Tensor, deal
from .reference import backward, forward

# Activations of the usual size; both tails, short of where exp leaves the normal range; and tiny values.
USUAL = np.arange(1, 129) / 16
MAGNITUDES = (*USUAL, *USUAL[:48] + 0.013, 9.5, 12, 17.25, 24, 40, 0.03, 2**-7, 1e-3, 1e-5, 1e-9)


@driver("eltwise")
class Eltwise(Attributed, Minibatched):
    csv_fields = ("dir", "dt", "tag", "alg")
    takes_post_ops = (Sum, *POINTWISE, Binarization)
    takes_dropout = True

    shape: Dims
    dir: str = option(direction, "FWD_D")
    dt: str = option(dtype, "f32")
    tag: str = option(tag, "abx")
    alg: str = option(eltwise_algorithm, "relu", always=True)
    alpha: float = option(number, "0", always=True)
    beta: float = option(number, "0", always=True)
    inplace: bool = option(boolean, "false")

    @property
    def is_forward(self) -> bool:
        return self.dir.startswith("FWD")

    @property
    def saved(self) -> str:
        """The tensor that the function, or its derivative, is taken at."""
        return "dst" if self.alg.endswith("_dst") and not self.is_forward else "src"

    def canonical(self) -> Self:
        used = function_of(self.alg).parameters
        return replace(
            super().canonical(), alpha=self.alpha if used else 0.0, beta=self.beta if used > 1 else 0.0
        )

    def validate(self) -> None:
        super().validate()
        validate_eltwise(self.alg, self.alpha, self.beta)
        if self.dir not in ("FWD_D", "FWD_I", "BWD_D"):
            raise Invalid(f"eltwise has no weights or bias, so no {self.dir}")
        if self.is_forward:
            return
        if function_of(self.alg).derivative is None:
            raise Invalid(f"{self.alg} has no derivative")
        if self.dropout:
            raise Unsupported("dropout in a backward pass")
        if is_integer(self.dt) or self.post_ops:
            raise Invalid("a backward pass takes neither integers nor post-ops")

    def tensors(self) -> dict[str, Tensor]:
        data = Tensor(self.shape, self.dt, "abx" if self.tag in OPEN else self.tag)
        result = replace(
            data, role=Role.OUTPUT, over=("src" if self.is_forward else "diff_dst") * self.inplace
        )
        if self.is_forward:
            return {"src": data, "dst": self.destination(result), **self.attribute_tensors()}
        return {self.saved: data, "diff_dst": data, "diff_src": result}

    def _arguments(self) -> Array:
        """Values across the function's domain, and more of them where it bends."""
        a, b, magnitudes = self.alpha, self.beta, np.array(MAGNITUDES)
        if is_integer(self.dt):
            low, high = np.clip(limits(self.dt), -(2**20), 2**20)
            magnitudes = np.array([*range(1, 33), 63, 100, 127, 128, 200, high])
        values = np.concatenate([magnitudes, -magnitudes])
        if self.alg.startswith(("log", "sqrt")) and not self.alg.startswith("logistic"):
            return magnitudes
        if self.alg == "pow":
            return magnitudes if b % 1 else values
        start, end = (a, b) if "clip" in self.alg else (-1.0, 1.0)
        if "hard" in self.alg and a:
            start, end = -b / a, (1 - b) / a
        values = np.concatenate([values, [0, 0], np.linspace(start, end, 1 + len(magnitudes) // 3 * 2)])
        return values[values >= low] if is_integer(self.dt) else values

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name == "diff_dst":
            return deal(rng, tensor, [-3, -2, -1.25, -0.5, 0.25, 0.75, 1, 1.5, 2.5])
        if name != self.saved:
            return super().fill(name, tensor, rng)
        values = self._arguments()
        if name == "dst":
            with np.errstate(over="ignore"):
                values = eltwise(self.alg, loaded(values), self.alpha, self.beta).values
        return deal(rng, tensor, values)

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        return forward(self, inputs) if self.is_forward else {"diff_src": backward(self, inputs)}
