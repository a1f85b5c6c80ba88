"""An execution in a log becomes a problem."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import InputError, quoted
from ...kernels.harness.registry import Registry
from ...kernels.spec.attributes.algorithms import parameter_count
from ...kernels.spec.problem import Problem, checked_tensors, option_table, parse_descriptor, parse_setting
from ...kernels.spec.tags import split
from .attributes import attribute_options, eltwise
from .log import Execution, Memory

Options = dict[str, str]  # by name, and the descriptor as "shape"

DIRECTIONS = {
    "forward_training": "FWD_D",
    "forward_inference": "FWD_I",
    "backward_data": "BWD_D",
    "backward_weights": "BWD_W",
    "backward": "BWD_DW",
}
COMPENSATION = {"s8m": "s8s8_comp", "zpm": "zp_comp"}
OLDEST_FLAGS = "GSR"  # from the lowest bit of the number that a normalisation logged before version 1


@dataclass(frozen=True)
class Form:
    """Where a driver's options are in a line. Items of the auxiliary column are options as they stand."""

    driver: str
    types: Mapping[str, str]  # for each option, the tensors whose types it joins with colons
    tags: Mapping[str, str]  # the same for layouts
    open: str = ""  # the tensors whose layout the driver can leave to the implementation
    strides: str = ""  # the tensors of its `strides` option
    optional: Mapping[str, str] = field(default_factory=dict)  # as `types`, for one tensor that may be absent
    amend: Callable[[Execution, Options], None] = lambda _, __: None  # what no table can say


def problem_of(execution: Execution) -> Problem:
    """Raises `InputError`, `Invalid` or `Unsupported` rather than leave out what changes the maths."""
    if not (form := FORMS.get(execution.kind)):
        raise InputError("there is no driver for it")
    driver = Registry().driver(form.driver)
    options = {
        "shape": execution.descriptor,
        **execution.auxiliary,
        **attribute_options(execution.attributes),
    }
    if execution.prop != "undef":
        direction = "dir" if "dir" in option_table(driver) else "prop"
        options[direction] = DIRECTIONS.get(execution.prop, execution.prop)
    for option, names in form.types.items():
        options[option] = ":".join(_tensor(execution, name).dtype for name in names.split())
    for option, name in form.optional.items():
        if name in execution.tensors:
            options[option] = execution.tensors[name].dtype
    options |= _layouts(execution, form)
    form.amend(execution, options)

    shape, label = parse_descriptor(driver, options.pop("shape"))
    if label:
        raise InputError(f"{quoted(execution.descriptor)} is not a shape")
    fields: dict[str, Any] = {}
    for setting in options.items():
        fields |= parse_setting(driver, *setting)
    (problem,) = driver(shape=shape, **fields).expanded()
    checked_tensors(problem)
    return problem.canonical()


def _tensor(execution: Execution, name: str) -> Memory:
    if name not in execution.tensors:
        raise InputError(f"the line does not describe {name}")
    return execution.tensors[name]


def _is_open(name: str, memory: Memory) -> bool:
    """Weights that are not plain were packed by oneDNN, though the program may have asked in another call."""
    is_packed = not memory.tag.isalpha() or not re.fullmatch("f0|", memory.extra)
    return memory.is_chosen or (name.startswith("wei") and is_packed)


def _layouts(execution: Execution, form: Form) -> Options:
    tags, strides = {}, {}
    for name in " ".join(form.tags.values()).split():
        memory = _tensor(execution, name)
        if name in form.open.split() and _is_open(name, memory):
            tags[name] = "any"
        elif not memory.tag:
            raise InputError(f"{name} has a layout that is private to oneDNN")
        elif not memory.strides:
            tags[name] = memory.tag
        elif name in form.strides.split() and memory.tag.isalpha():
            tags[name], strides[name] = "any" if name in form.open.split() else "abx", memory.strides
        else:
            raise InputError(f"{name} has gaps that the {form.driver} driver cannot describe")
    options = {option: ":".join(tags[name] for name in names.split()) for option, names in form.tags.items()}
    if strides:
        options["strides"] = ":".join(strides.get(name, "") for name in form.strides.split())
    return options


def _rank(memory: Memory) -> int:
    return len(split(memory.tag)[0]) if memory.tag else 0


def _windows(execution: Execution, options: Options) -> None:
    """Old versions log a problem in 1D with a height of 1, and the oldest log `g1` for no groups."""
    rank = _rank(execution.tensors["src"])
    if rank == 3:
        options["shape"] = re.sub("_ih1oh1kh1[^_]*", "", options["shape"])
    if "wei" in execution.tensors and _rank(execution.tensors["wei"]) == rank:
        options["shape"] = options["shape"].replace("_g1ic", "_ic")


def _two_shapes(execution: Execution, options: Options) -> None:
    """The shapes that may follow are implied."""
    options["shape"] = ":".join(re.split("[: ]", options["shape"])[:2])


def _dims(execution: Execution, options: Options) -> None:
    """Before version 1, `mb8ic64ih7iw7` stood for 8x64x7x7."""
    if options["shape"].startswith("mb"):
        options["shape"] = "x".join(re.findall("[0-9]+", options["shape"]))


def _matmul(execution: Execution, options: Options) -> None:
    if old := re.fullmatch("(?:b([0-9]+))?m([0-9]+)n([0-9]+)k([0-9]+)", options["shape"]):
        batch, (m, n, k) = f"{old[1]}x" if old[1] else "", old.groups()[1:]
        options["shape"] = f"{batch}{m}x{k}:{batch}{k}x{n}"
    _two_shapes(execution, options)
    if bias := execution.tensors.get("bia"):
        last_dim = 1 << options["shape"].partition(":")[0].count("x")
        options["bia_mask"] = bias.extra.partition("_mask")[2] or str(last_dim)


def _reorder(execution: Execution, options: Options) -> None:
    options.pop("num", None)
    flags, *parts = execution.tensors["dst"].extra.split(":")
    masks = [f"{COMPENSATION[part[:3]]}:{part[3:]}" for part in parts if part[:3] in COMPENSATION]
    if flags not in ("", "f0") and not masks:
        raise InputError(f"dst carries sums of a kind that the driver lacks ({flags})")
    options["oflag"] = "+".join(masks)


def _eltwise(execution: Execution, options: Options) -> None:
    _dims(execution, options)
    algorithm, *parameters = options.get("alg", "").split(":")
    parameters += [options[name] for name in ("alpha", "beta") if name in options]
    spelt = [*eltwise(algorithm, *parameters).split(":"), "0", "0"]
    options.update(zip(("alg", "alpha", "beta"), spelt, strict=False))
    if not parameters and options["alg"] != "relu" and parameter_count(options["alg"]):
        raise InputError(f"this version of MKL-DNN does not log the parameters of {algorithm}")


def _softmax(execution: Execution, options: Options) -> None:
    _dims(execution, options)
    options.setdefault("alg", execution.kind)
    if "axis" not in options and options["shape"].count("x") > 1:
        raise InputError("this version of MKL-DNN does not log the axis")


def _bnorm(execution: Execution, options: Options) -> None:
    if re.fullmatch("[0-7]", flags := options.get("flags", "")):
        options["flags"] = "".join(letter for bit, letter in enumerate(OLDEST_FLAGS) if int(flags) >> bit & 1)


def _lnorm(execution: Execution, options: Options) -> None:
    if (stats := execution.tensors.get("stats")) and not stats.is_chosen:
        options["stat_tag"] = stats.tag
    if shift := execution.tensors.get("shift"):
        options["ss_dt"] = shift.dtype


def _rnn(execution: Execution, options: Options) -> None:
    tensors = execution.tensors
    layer, output = tensors["src_layer"].dtype, tensors["dst_layer"].dtype
    if layer in ("u8", "s8"):
        state = tensors.get("src_iter", tensors.get("dst_iter", tensors["src_layer"])).dtype
        options["cfg"] = state + layer + state + output
    else:
        bias = tensors.get("bias", tensors["src_layer"]).dtype
        options["cfg"] = layer if bias == layer else layer + bias
    options.pop("attr-rnn-data-qparams", None)  # the driver has values of its own
    options["with-peephole"] = str("wei_peephole" in tensors)
    options["with-projection"] = str("wei_proj" in tensors)
    options["direction"] = options.get("direction", "").rpartition("_")[2]
    options["activation"] = options.get("activation", "").removeprefix("eltwise_")


_TWO_TYPES, _TWO_TAGS = {"sdt": "src", "ddt": "dst"}, {"stag": "src", "dtag": "dst"}
_WEIGHTED: dict[str, Any] = {
    "types": {"dt": "src wei dst"},
    "tags": {"stag": "src", "wtag": "wei", "dtag": "dst"},
    "open": "src wei dst",
    "optional": {"bia-dt": "bia"},
}
_SOFTMAX = Form("softmax", _TWO_TYPES, _TWO_TAGS, open="dst", amend=_softmax)
# By oneDNN's name for the kind of primitive.
FORMS = {
    "reorder": Form("reorder", _TWO_TYPES, _TWO_TAGS, strides="src dst", amend=_reorder),
    "convolution": Form("conv", **_WEIGHTED, strides="src wei dst", amend=_windows),
    "inner_product": Form("ip", **_WEIGHTED),
    "matmul": Form("matmul", **_WEIGHTED, strides="src wei dst", amend=_matmul),
    "rnn": Form(
        "rnn", {}, {"tag": "src_layer wei_layer dst_layer"}, open="src_layer wei_layer dst_layer", amend=_rnn
    ),
    "eltwise": Form("eltwise", {"dt": "src"}, {"tag": "src"}, amend=_eltwise),
    "binary": Form(
        "binary",
        {"sdt": "src src1", "ddt": "dst"},
        {"stag": "src src1", "dtag": "dst"},
        open="src1 dst",
        strides="src src1 dst",
        amend=_two_shapes,
    ),
    "pooling": Form("pool", {"dt": "src dst"}, {"tag": "src"}, amend=_windows),
    "softmax": _SOFTMAX,
    "logsoftmax": _SOFTMAX,
    "layer_normalization": Form(
        "lnorm", {"dt": "src dst"}, {"tag": "src dst"}, open="dst", optional={"ss_dt": "scale"}, amend=_lnorm
    ),
    "batch_normalization": Form("bnorm", {"dt": "src"}, {"tag": "src"}, amend=_bnorm),
    "reduction": Form("reduction", _TWO_TYPES, _TWO_TAGS, open="dst"),
    "resampling": Form("resampling", _TWO_TYPES, {"tag": "src"}),
}
