"""The names of the eltwise and binary algorithms, as drivers and post-ops take them."""

from opsweep.errors import Invalid

from ..options import Choice

# How many of alpha and beta each function reads.
PARAMETER_COUNTS = {
    **dict.fromkeys(("tanh", "logistic", "exp", "log", "sqrt", "square", "abs", "round"), 0),
    **dict.fromkeys(("mish", "gelu_erf", "gelu_tanh"), 0),
    **dict.fromkeys(("relu", "elu", "soft_relu", "swish"), 1),
    **dict.fromkeys(("linear", "pow", "clip", "clip_v2", "hardsigmoid", "hardswish"), 2),
}
_FROM_OUTPUT = ("relu", "elu", "tanh", "logistic", "exp", "sqrt", "clip_v2")  # the backward pass may read dst
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BINARY = ("add", "sub", "mul", "div", "max", "min", *COMPARISONS, "select")

eltwise_algorithm = Choice(
    "eltwise algorithm",
    *PARAMETER_COUNTS,
    *(f"{name}_dst" for name in _FROM_OUTPUT),
    aliases={
        **{f"eltwise_{name}": name for name in PARAMETER_COUNTS},
        **{f"eltwise_{name}_use_dst_for_bwd": f"{name}_dst" for name in _FROM_OUTPUT},
        **{"srelu": "soft_relu", "soft_relu_v2": "soft_relu", "gelu": "gelu_tanh"},
    },
)
binary_algorithm = Choice("binary algorithm", *_BINARY, aliases={f"binary_{name}": name for name in _BINARY})


def parameter_count(algorithm: str) -> int:
    return PARAMETER_COUNTS[algorithm.removesuffix("_dst")]


def validate_eltwise(algorithm: str, alpha: float, beta: float) -> None:
    if algorithm.startswith("clip") and beta < alpha:
        raise Invalid(f"{algorithm} has its upper limit, beta, below alpha")
    if algorithm in ("relu_dst", "elu_dst") and alpha < 0:
        raise Invalid(f"with a negative alpha, the output of {algorithm} does not tell the sign of its input")
    if algorithm == "soft_relu" and alpha == 0:
        raise Invalid("soft_relu divides by alpha, which is 0")
