"""rnn by oneDNN."""

import ctypes
from collections.abc import Callable, Sequence

from opsweep.errors import Unsupported
from opsweep.records import Waiver

from ...bindings.onednn.api import check, has_vnni, library
from ...bindings.onednn.binding import Binding, propagation
from ...bindings.onednn.memory import descriptor
from ...harness.workspace import Tensors
from .problem import PARAMETERS, Rnn

OVERWRITE_FLAG = 1
# Exported for benchdnn, as C++, though not in the header.
SET_LINEAR_FACTORS = "_Z35dnnl_primitive_attr_set_rnn_tparamsP19dnnl_primitive_attrblPKff"


def waivers(problem: Rnn) -> list[Waiver]:
    if problem.is_int8:
        return [] if has_vnni() else [Waiver.INT8_SATURATION]
    # The last pair of an odd number of bf16 channels takes in the next sample's NaN.
    is_odd = any(channels % 2 for channels in (problem.shape.slc, problem.shape.sic, problem.shape.dic))
    return [Waiver.SPECIAL_VALUES] if problem.types.layer == "bf16" and is_odd else []


def prepare(problem: Rnn, tensors: Tensors) -> Callable[[], None]:
    dnn = Binding(problem, tensors)
    if problem.is_int8:
        _quantise(problem, tensors, dnn)
    if problem.skip_nonlinear:
        _set_linear_factors(problem, dnn)
    vanilla = problem.gates == 1
    kind = "vanilla_rnn" if vanilla else problem.alg.lower().removeprefix("vanilla_")
    sides = "bi" if len(problem.time_orders) == 2 else "uni"
    head = [f"eltwise_{problem.canonical().activation.lower()}"] * vanilla
    head.append(f"{sides}directional_{problem.direction}")
    slopes = (problem.relu_slope, 0.0) * vanilla

    inputs, outputs = _arguments(problem)
    specs = problem.forward_tensors()
    described = [descriptor(specs[name]) if name in specs else None for name in (*inputs, *outputs)]
    if not problem.is_backward:
        pd = dnn.create_pd(f"{kind}_forward", propagation(problem.prop), *head, *described, 0, *slopes)
        return dnn.bind(pd, **{name: name for name in (*inputs, *outputs)})

    hint = dnn.hint(f"{kind}_forward", propagation(problem.prop), *head, *described, 0, *slopes)
    gradients = [f"diff_{name}" for name in (*inputs, *outputs)]
    flags = OVERWRITE_FLAG if problem.overwrite else 0
    arguments = *described, *dnn.describe_all(*gradients), flags, *slopes, hint
    pd = dnn.create_pd(f"{kind}_backward", "backward", *head, *arguments)
    saved = dnn.run_forward(hint, *outputs, **{name: name for name in inputs})
    return dnn.bind(pd, **saved, **{name: name for name in (*inputs, *gradients)})


def _arguments(problem: Rnn) -> tuple[list[str], list[str]]:
    """The tensors that this cell's functions take, in their order."""
    if problem.is_lstm:
        return ["src_layer", "src_iter", "src_iter_c", *PARAMETERS], ["dst_layer", "dst_iter", "dst_iter_c"]
    attention = ["augru_attention"] * problem.has_attention
    return ["src_layer", "src_iter", *attention, "weights_layer", "weights_iter", "bias"], [
        "dst_layer",
        "dst_iter",
    ]


def _floats(values: Sequence[float]) -> tuple[ctypes.c_int64, object]:
    return ctypes.c_int64(len(values)), (ctypes.c_float * len(values))(*values)


def _quantise(problem: Rnn, tensors: Tensors, dnn: Binding) -> None:
    dnn.attributes.set("rnn_data_qparams", *problem.quantisation)
    for name, setting, policy, per_oc in (
        ("weights_scales", "rnn_weights_qparams", problem.scaling, 0b11000),
        ("projection_scales", "rnn_weights_projection_qparams", problem.scaling_proj, 0b1000),
    ):
        if name in tensors:
            count, scales = _floats(tensors[name].ravel().tolist())
            dnn.attributes.set(setting, count, per_oc if policy == "per_oc" else 0, scales)
    dnn.attributes.for_packing = dnn.attributes.handle


def _set_linear_factors(problem: Rnn, dnn: Binding) -> None:
    if not hasattr(library().c, SET_LINEAR_FACTORS):
        raise Unsupported(f"oneDNN {library().version} cannot skip the nonlinear functions")
    factors, setter = problem.linear_factors, getattr(library().c, SET_LINEAR_FACTORS)
    arguments = *_floats(factors[: problem.gates]), ctypes.c_float(factors[-1])
    check(setter(dnn.attributes.handle, ctypes.c_bool(True), *arguments), "primitive_attr_set_rnn_tparams")
