"""eltwise in plain NumPy, with its tolerance."""

from collections.abc import Mapping

import numpy as np

from ...reference.attributes import AttributeData
from ...reference.bounds import Bounded, constant, loaded, rounded, through
from ...reference.elementwise import APPROXIMATION, UNDERFLOW, derivative, eltwise
from ...reference.finish import finish_with_dropout, windows
from ...spec.dtypes import F32_EPS, Array, is_integer, limits
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.tensors import Tensor, deal
from .problem import Eltwise

# Activations of the usual size; both tails, short of where exp leaves the normal range; and tiny values.
USUAL = np.arange(1, 129) / 16
MAGNITUDES = (*USUAL, *USUAL[:48] + 0.013, 9.5, 12, 17.25, 24, 40, 0.03, 2**-7, 1e-3, 1e-5, 1e-9)

# A derivative is 0 wherever its function is flat, and small integers round to 0.
MAX_ZEROS = 0.95
# Derivatives that are a product of approximations, and so are known to a share of themselves.
PRODUCTS = ("elu", "exp", "log", "sqrt", "sqrt_dst", "soft_relu", "pow")
# Those that take 1 - gate, which cancels as the gate opens, and then multiply it by a growing factor. Each
# is given with the |x| by which the gate has settled in f32.
GATED = {"tanh": 0, "logistic": 0, "swish": 18, "mish": 18, "gelu_erf": 8, "gelu_tanh": 8}


@driver("eltwise")
class EltwiseDriver(Eltwise, AttributeData):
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


def forward(problem: Eltwise, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    src = inputs["src"]
    values, errors = np.empty(src.shape), np.zeros(src.shape, np.float32)
    for window in windows(src.shape):
        y = eltwise(problem.alg, loaded(src[window]), problem.alpha, problem.beta)
        values[window], errors[window] = y.values, y.error
    return finish_with_dropout(problem, inputs, values, errors, (), None, MAX_ZEROS)


def backward(problem: Eltwise, inputs: Mapping[str, Array]) -> Expected:
    saved = inputs[problem.saved]
    values, errors = np.empty(saved.shape), np.zeros(saved.shape, np.float32)
    for window in windows(saved.shape):
        gradient = _slope(problem, loaded(saved[window]).values) * loaded(inputs["diff_dst"][window])
        values[window], errors[window] = gradient.values, gradient.error
    return Expected(values, absolute=errors, max_zeros=MAX_ZEROS)


def _slope(problem: Eltwise, x: Array) -> Bounded:
    algorithm, a, b = problem.alg, problem.alpha, problem.beta
    if algorithm in GATED:  # at an infinity the formula meets inf * 0, but its limit is plain
        x = np.clip(x, *limits("f32"))
    if algorithm.startswith("hard") and a:  # rounding a * x + b may move x across a corner
        doubt = (Bounded(x) * constant(a) + constant(b)).error / abs(a)
        exact = through(lambda values: derivative(algorithm, values, a, b), Bounded(x, doubt))
        return rounded(exact.values, exact.error)
    slope = np.asarray(derivative(algorithm, x, a, b), np.float64)
    argument = np.abs(x * a if algorithm in ("swish", "soft_relu") else x)
    if algorithm in GATED:
        return rounded(slope, APPROXIMATION * (1 + np.minimum(argument, GATED[algorithm]) / 2))
    if algorithm in PRODUCTS:
        # exp magnifies the rounding of a * x, and a power that of its exponent, by the logarithm.
        growth = {"soft_relu": argument, "pow": np.abs((b - 1) * np.log(argument))}.get(algorithm, 0)
        error = np.abs(slope) * (APPROXIMATION + F32_EPS * growth) + UNDERFLOW * max(1, abs(a * b), abs(a))
        return rounded(slope, np.nan_to_num(error, posinf=0))
    if algorithm in ("tanh_dst", "logistic_dst"):  # y * y is rounded before it cancels
        return rounded(slope, np.nan_to_num(F32_EPS * x * x, posinf=0))
    return rounded(slope)
