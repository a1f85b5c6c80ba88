"""rnn: its options and tensors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from opsweep.errors import InputError, Invalid, Unsupported, quoted

from ...spec.attributes.attributed import Attributed
from ...spec.dtypes import is_integer
from ...spec.options import Choice, boolean, natural, option
from ...spec.spatial import Minibatched
from ...spec.tags import tags
from ...spec.tensors import Role, Tensor
from .shape import Shape, shape

MAX_CELLS = 100_000  # layers times timesteps; the reference takes them one by one
GATES = {
    "VANILLA_RNN": 1,
    "VANILLA_LSTM": 4,
    "VANILLA_GRU": 3,
    "LBR_GRU": 3,
    "VANILLA_AUGRU": 3,
    "LBR_AUGRU": 3,
}
# The types of src_iter, src_layer, dst_iter and dst_layer.
INT8_CONFIGURATIONS = [
    f"{state}{byte}{state}{output}"
    for byte in ("u8", "s8")
    for state in (byte, "f32")
    for output in (byte, "f32")
]
PARAMETERS = ("weights_layer", "weights_iter", "weights_peephole", "weights_projection", "bias")

_propagation = Choice("propagation", "FWD_I", "FWD_D", "BWD_DW", aliases={"BWD_D": "BWD_DW"})
_configuration = Choice("configuration", "f32", "bf16", "bf16f32", "f16", "f16f32", *INT8_CONFIGURATIONS)
_scaling = Choice("scaling", "none", "common", "per_oc")


class Types(NamedTuple):
    layer: str  # of the input, and of the state as cells pass it on
    state: str  # of the initial and the final state
    output: str
    weights: str
    bias: str  # and of an LSTM's c


def _three_tags(text: str) -> str:
    parts = tags(text).split(":")
    if len(parts) not in (1, 3):
        raise InputError(f"{quoted(text)} is neither one tag nor SRC:WEI:DST")
    return ":".join(parts * (3 // len(parts)))


@dataclass(frozen=True, kw_only=True)
class Rnn(Minibatched, Attributed):
    csv_fields = ("prop", "cfg", "stag", "alg", "activation", "direction")
    desc_fields = "l t mb sic slc dhc dic"

    shape: Shape
    prop: str = option(_propagation, "FWD_I")
    cfg: str = option(_configuration, "f32")
    tag: str = option(_three_tags, "any", always=True)
    alg: str = option(Choice("cell", *GATES), "VANILLA_RNN")
    direction: str = option(Choice("direction", "left2right", "right2left", "concat", "sum"), "left2right")
    activation: str = option(Choice("activation", "RELU", "TANH", "LOGISTIC", "UNDEF"), "RELU")
    skip_nonlinear: bool = option(boolean, "false")
    overwrite: str = option(Choice("flag", "", "O"), "", name="flags")
    with_peephole: bool = option(boolean, "false")
    with_projection: bool = option(boolean, "false")
    scaling: str = option(_scaling, "common")
    scaling_proj: str = option(_scaling, "common")
    trivial_strides: bool = option(boolean, "true")
    layers: int = option(natural, "0", name="l")
    timesteps: int = option(natural, "0", name="t")

    @classmethod
    def parse_shape(cls, text: str) -> Shape:
        return shape(text)

    @property
    def gates(self) -> int:
        return GATES[self.alg]

    @property
    def is_lstm(self) -> bool:
        return self.alg == "VANILLA_LSTM"

    @property
    def is_gru(self) -> bool:
        return self.alg.endswith("GRU")

    @property
    def is_lbr(self) -> bool:
        """Linear before reset: a GRU that resets the product of its state, and not the state."""
        return self.alg.startswith("LBR")

    @property
    def resets_state(self) -> bool:
        return self.is_gru and not self.is_lbr

    @property
    def has_attention(self) -> bool:
        return self.alg.endswith("AUGRU")

    @property
    def saturates(self) -> bool:
        """Whether the cell's functions keep its output bounded, however large the input."""
        return not self.skip_nonlinear and (self.gates > 1 or self.activation != "RELU")

    @property
    def is_backward(self) -> bool:
        return self.prop == "BWD_DW"

    @property
    def is_int8(self) -> bool:
        return self.cfg in INT8_CONFIGURATIONS

    @property
    def time_orders(self) -> tuple[int, ...]:
        """For each direction's stack of layers: 1 if it runs along time, and -1 if against it."""
        return {"left2right": (1,), "right2left": (-1,)}.get(self.direction, (1, -1))

    @property
    def types(self) -> Types:
        first, *rest = re.findall(r"b?[fsu][0-9]+", self.cfg)
        if self.is_int8:
            return Types(rest[0], first, rest[2], "s8", "f32")
        return Types(first, first, first, first, rest[0] if rest else first)

    @property
    def quantisation(self) -> tuple[float, float]:
        """The scale and shift that turn an input or a state into an integer."""
        return {"u8": (63.5, 28.0), "s8": (32.0, 0.0)}.get(self.types.layer, (1.0, 0.0))

    @property
    def relu_slope(self) -> float:
        """Below zero."""
        return 0.9

    @property
    def linear_factors(self) -> tuple[float, ...]:
        """Under `skip-nonlinear`, what replaces each gate's function, and then an LSTM's tanh(c)."""
        count = self.gates + self.is_lstm
        divisor = max(2 ** (count - 1).bit_length(), 2) * (1 + self.is_int8)
        return tuple((gate + 1) / divisor for gate in range(count)) if self.skip_nonlinear else ()

    def expanded(self) -> Iterator[Self]:
        for problem in super().expanded():
            sizes = replace(problem.shape, l=self.layers or self.shape.l, t=self.timesteps or self.shape.t)
            yield replace(problem, shape=sizes, layers=0, timesteps=0)

    def tag_rank(self, field: str, position: int) -> int:
        return 5 if position == 1 else 3

    def canonical(self) -> Self:
        """An option that plays no part goes back to its default."""
        return replace(
            super().canonical(),
            tag=self.canonical_tags("tag", self.tag),
            activation=self.activation if self.gates == 1 and not self.skip_nonlinear else "RELU",
            overwrite=self.overwrite if self.is_backward else "",
            scaling=self.scaling if self.is_int8 else "common",
            scaling_proj=self.scaling_proj if self.is_int8 and self.with_projection else "common",
        )

    def validate(self) -> None:
        super().validate()
        sizes, (src_tag, _, dst_tag) = self.shape, self.tag.split(":")
        for broken, rule in (
            (0 in (sizes.l, sizes.t), "a network has at least one layer and one step"),
            (sizes.dic != sizes.dhc and not self.with_projection, "without projection, dic must equal dhc"),
            (sizes.slc != sizes.dic and sizes.l > 1, "with several layers, slc must equal dic"),
            (sizes.sic != sizes.dic and sizes.t > 1, "with several steps, sic must equal dic"),
            (sizes.sic != sizes.dic and self.is_gru, "in a GRU, sic must equal dic"),
            (
                self.has_attention and (sizes.l > 1 or self.direction != "left2right"),
                "an AUGRU has one layer and runs left2right",
            ),
            (
                (self.with_peephole or self.with_projection) and not self.is_lstm,
                "only an LSTM has a peephole or a projection",
            ),
            (self.gates == 1 and self.canonical().activation == "UNDEF", "VANILLA_RNN needs an activation"),
            (
                not self.trivial_strides and {src_tag, dst_tag} & {"any", "undef"},
                "trivial-strides=false needs tags for src and dst",
            ),
            (
                self.is_int8 and "none" in (self.scaling, self.canonical().scaling_proj),
                "int8 weights need a scaling, common or per_oc",
            ),
        ):
            if broken:
                raise Invalid(rule)
        if self.is_int8 and (self.prop != "FWD_I" or self.alg not in ("VANILLA_LSTM", "VANILLA_GRU")):
            raise Unsupported("int8 outside inference with VANILLA_LSTM or VANILLA_GRU")
        if sizes.l * sizes.t > MAX_CELLS:
            raise Unsupported(f"layers times steps are {sizes.l * sizes.t:,}; the limit is {MAX_CELLS:,}")

    def _inputs(self) -> dict[str, Tensor]:
        sizes, types, (src_tag, weights_tag, _) = self.shape, self.types, self.tag.split(":")
        stack, gates = (sizes.l, len(self.time_orders)), (self.gates, sizes.dhc)
        tensors = {
            "src_layer": Tensor((sizes.t, sizes.mb, sizes.slc), types.layer, src_tag),
            "src_iter": Tensor((*stack, sizes.mb, sizes.sic), types.state),
            "weights_layer": Tensor((*stack, sizes.slc, *gates), types.weights, weights_tag),
            "weights_iter": Tensor((*stack, sizes.sic, *gates), types.weights, weights_tag),
            "bias": Tensor((*stack, self.gates + self.is_lbr, sizes.dhc), types.bias),
        }
        if self.is_lstm:
            tensors["src_iter_c"] = Tensor((*stack, sizes.mb, sizes.dhc), types.bias)
        if self.has_attention:
            tensors["augru_attention"] = Tensor((sizes.t, sizes.mb, 1), types.layer)
        if self.with_peephole:
            tensors["weights_peephole"] = Tensor((*stack, 3, sizes.dhc))
        if self.with_projection:
            tensors["weights_projection"] = Tensor((*stack, sizes.dhc, sizes.dic), types.weights, "any")
        return tensors

    def _outputs(self) -> dict[str, Tensor]:
        sizes, types, dst_tag = self.shape, self.types, self.tag.split(":")[2]
        rows = (sizes.l, len(self.time_orders), sizes.mb)
        width = sizes.dic * (1 + (self.direction == "concat"))
        tensors = {
            "dst_layer": Tensor((sizes.t, sizes.mb, width), types.output, dst_tag, Role.OUTPUT),
            "dst_iter": Tensor((*rows, sizes.dic), types.state, role=Role.OUTPUT),
        }
        if self.is_lstm:
            tensors["dst_iter_c"] = Tensor((*rows, sizes.dhc), types.bias, role=Role.OUTPUT)
        return tensors

    def forward_tensors(self) -> dict[str, Tensor]:
        """The tensors of the forward pass, which a backward problem runs beforehand."""
        tensors = self._inputs() | self._outputs()
        for name, tensor in tensors.items():
            if name in PARAMETERS:
                # Going back, the weights' tag describes their gradients, and not themselves.
                layout = "any" if self.is_backward and len(tensor.dims) == 5 else tensor.tag
                tensors[name] = replace(tensor, tag=layout, role=Role.PARAMETER)
            elif not self.trivial_strides and name != "augru_attention":
                tensors[name] = _spaced(tensor)
        if is_integer(self.types.weights):
            per_oc = (self.gates, self.shape.dhc) if self.scaling == "per_oc" else (1, 1)
            tensors["weights_scales"] = Tensor(per_oc, role=Role.PARAMETER)
            if self.with_projection:
                count = self.shape.dic if self.scaling_proj == "per_oc" else 1
                tensors["projection_scales"] = Tensor((1, count), role=Role.PARAMETER)
        return tensors

    def tensors(self) -> dict[str, Tensor]:
        forward = self.forward_tensors()
        if not self.is_backward:
            return forward
        inputs, summed = self._inputs(), Role.OUTPUT if self.overwrite else Role.UPDATED
        roles = {name: summed if name in PARAMETERS else Role.OUTPUT for name in inputs}
        return {name: replace(forward[name], role=Role.PARAMETER) for name in inputs} | {
            f"diff_{name}": replace(tensor, dtype="f32", role=roles.get(name, Role.INPUT))
            for name, tensor in (inputs | self._outputs()).items()
        }

    def operations(self) -> int:
        sizes = self.shape
        depth = self.gates * (sizes.sic + sizes.slc) + sizes.dic * self.with_projection
        cells = sizes.l * sizes.t * len(self.time_orders)
        return 2 * cells * sizes.mb * sizes.dhc * depth * (1 + self.is_backward)

    def report_fields(self) -> dict[str, str]:
        return super().report_fields() | {"stag": self.tag, "DESC": self.shape.csv()}


def _spaced(tensor: Tensor) -> Tensor:
    """With a spare element after each row of a state, or after each outermost slice of a sequence."""
    axes, strides, stride = tensor.layout.axes, [0] * len(tensor.dims), 1
    if len(axes) != len(tensor.dims):
        raise Invalid("trivial-strides=false needs tags without blocks")
    spaced = axes[0 if len(axes) == 3 else 2]
    for axis in reversed(axes):
        strides[axis.dim] = stride + (axis is spaced)
        stride = strides[axis.dim] * max(axis.size, 1)
    return replace(tensor, strides=tuple(strides))
