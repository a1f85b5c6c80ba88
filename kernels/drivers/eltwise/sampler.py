"""Random eltwise problems."""

from ...harness.sampling import FEW_POST_OPS, FLOATS, TAGS, activations, choice

derived_shape = activations
MENU = [
    choice("--dir={}", "FWD_D FWD_D BWD_D"),
    choice("--dt={}", FLOATS + " s8"),
    choice("--tag={}", TAGS),
    [
        *choice("--alg={}", "relu relu tanh logistic gelu_erf gelu_tanh exp log sqrt abs square mish"),
        *choice("--alg={1} --alpha={2} --beta={3}", "relu/0.1/0 elu/1/0 swish/1/0 clip/0/6 linear/2/1"),
        *choice("--alg={1} --alpha={2} --beta={3}", "soft_relu/1/0 hardswish/0.25/0.5"),
    ],
    FEW_POST_OPS,
]
