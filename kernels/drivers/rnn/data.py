"""Test data under which a deep network neither blows an error up nor hides it.

Weights are dense and random. A layer's are as large as keeps the signal at its strength from layer to layer,
and the recurrent ones are so small that an error fades by about half with each timestep.
"""

import math

import numpy as np

from ...spec.dtypes import Array, convert, is_integer
from ...spec.tensors import Tensor, draw
from .problem import Rnn

WEIGHT_SCALE = 64  # of int8 weights, and the largest of them: pairs of products then fit 16 bits
# From -1 to 1, without 0, and with all the digits of an f32, so that a kernel that drops some shows.
SPREAD = np.linspace(-1, 1, 256)
# How much a layer's weights, and the state's, magnify a random vector. Gates take most of it back.
GAINS = {
    "RELU": (0.9, 0.4),
    "TANH": (1.0, 0.4),
    "LOGISTIC": (3.0, 1.5),
    "LSTM": (2.0, 0.8),
    "GRU": (1.1, 0.6),
    "linear": (0.5, 0.2),
}


def random_data(problem: Rnn, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
    if name.endswith("_scales"):
        return WEIGHT_SCALE * (1 + np.arange(tensor.size) / tensor.size)
    if name in ("weights_layer", "weights_iter", "weights_projection"):
        return _weights(_gain(problem, name), tensor, rng)
    if name == "augru_attention":
        return draw(rng, tensor, 0.4 + 0.35 * SPREAD)
    if name == "bias" and problem.skip_nonlinear:  # linear gates need a push to open
        return draw(rng, tensor, (1 + SPREAD / 4) / problem.linear_factors[0] / 4)
    if name in ("bias", "weights_peephole"):
        return draw(rng, tensor, SPREAD / (8 if problem.skip_nonlinear else 2))
    scale, shift = problem.quantisation
    if is_integer(tensor.dtype):
        lowest = 0 if tensor.dtype == "u8" else -scale
        return draw(rng, tensor, np.arange(lowest, scale + shift))
    return draw(rng, tensor, SPREAD)


def _gain(problem: Rnn, name: str) -> float:
    if name == "weights_projection":
        return 1.0
    kind = "LSTM" if problem.is_lstm else "GRU" if problem.is_gru else problem.activation
    return GAINS["linear" if problem.skip_nonlinear else kind][name == "weights_iter"]


def _weights(gain: float, tensor: Tensor, rng: np.random.Generator) -> Array:
    """Drawn afresh throughout: a matrix that repeats itself magnifies a few vectors far too much."""
    largest = gain * math.sqrt(3 / tensor.dims[2])
    if is_integer(tensor.dtype):
        largest = np.clip(largest * WEIGHT_SCALE, 0.6, WEIGHT_SCALE)  # some must round to 1
    choices = convert(largest * SPREAD, tensor.dtype)
    return choices[rng.integers(len(choices), size=tensor.dims, dtype=np.uint8)]
