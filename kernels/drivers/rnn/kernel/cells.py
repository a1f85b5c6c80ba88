"""The formulas of each cell, on vectors. Outputs come first among the operands.

`sums` holds the gates' pre-activations, and in the backward pass receives their gradients. There, `carry` is
the state's gradient from the next timestep, and `above` is the output's gradient from the layer above.
"""

from dataclasses import dataclass

from opsweep.kernels.simd import Number, Vec, fma, inline
from opsweep.kernels.simd.activations import activation, slope
from opsweep.kernels.simd.maths import clamp

from .pointwise import Gates


@dataclass(frozen=True)
class Functions:
    """The activation function of each gate, and then an LSTM's function of c, each with its alpha."""

    names: tuple[str, ...]
    parameters: tuple[float, ...]

    def value(self, gate: int, x: Vec) -> Vec:
        return activation(self.names[gate], x, self.parameters[gate])

    def slope(self, gate: int, y: Vec) -> Number:
        """The derivative, from the function's saved output."""
        name, parameter = self.names[gate], self.parameters[gate]
        return parameter if name == "linear" else slope(f"{name}_dst", y, parameter)


@inline
def move(target: Gates, source: Gates) -> None:
    for gate in range(target.gates):
        target[gate] = source[gate]


@inline
def add(target: Gates, first: Gates, second: Gates) -> None:
    target[0] = first[0] + second[0]


@inline
def add_bytes(low: float, high: float, offset: float, target: Gates, first: Gates, second: Gates) -> None:
    target[0] = clamp(first[0] + second[0], low, high) + offset


@inline
def dequantise(sums: Gates, integers: Gates, scales: Gates, bias: Gates) -> None:
    for gate in range(sums.gates):
        sums[gate] = fma(integers[gate], scales[gate], bias[gate])


def _save(gates: Gates | None, *values: Vec) -> None:
    if gates:
        for gate, value in enumerate(values):
            gates[gate] = value


def _add_peephole(value: Vec, peephole: Gates | None, gate: int, c: Vec) -> Vec:
    return fma(peephole[gate], c, value) if peephole else value


def _with_attention(u: Vec, attention: Vec | None) -> Vec:
    return u if attention is None else u * (1 - attention)


@inline
def vanilla(functions: Functions, h: Gates, sums: Gates) -> None:
    h[0] = functions.value(0, sums[0])


@inline
def lstm(
    functions: Functions,
    h: Gates,
    c: Gates,
    gates: Gates | None,
    sums: Gates,
    c_before: Gates,
    peephole: Gates | None,
) -> None:
    before = c_before[0]
    i, f = (functions.value(gate, _add_peephole(sums[gate], peephole, gate, before)) for gate in (0, 1))
    g = functions.value(2, sums[2])
    after = fma(f, before, i * g)
    o = functions.value(3, _add_peephole(sums[3], peephole, 2, after))
    c[0], h[0] = after, o * functions.value(4, after)
    _save(gates, i, f, g, o)


@inline
def gru_reset(functions: Functions, reset: Gates, gates: Gates, sums: Gates, h_before: Gates) -> None:
    u, r = (functions.value(gate, sums[gate]) for gate in (0, 1))
    reset[0] = r * h_before[0]
    _save(gates, u, r)


@inline
def gru_update(
    functions: Functions, h: Gates, gates: Gates, sums: Gates, h_before: Gates, attention: Vec | None
) -> None:
    o = functions.value(2, sums[0])
    h[0], gates[2] = fma(_with_attention(gates[0], attention), h_before[0] - o, o), o


@inline
def lbr_gru(
    functions: Functions, h: Gates, gates: Gates | None, sums: Gates, h_before: Gates, attention: Vec | None
) -> None:
    """Linear before reset. `sums[3]` is the recurrent part of the third gate, which r multiplies."""
    u, r = (functions.value(gate, sums[gate]) for gate in (0, 1))
    from_state = sums[3]
    o = functions.value(2, fma(r, from_state, sums[2]))
    h[0] = fma(_with_attention(u, attention), h_before[0] - o, o)
    _save(gates, u, r, o, from_state)


@inline
def vanilla_back(functions: Functions, sums: Gates, carry: Gates, above: Gates, h: Gates) -> None:
    sums[0] = (carry[0] + above[0]) * functions.slope(0, h[0])


@inline
def lstm_back(
    functions: Functions,
    sums: Gates,
    carry_c: Gates,
    carry: Gates,
    above: Gates | None,
    gates: Gates,
    c: Gates,
    c_before: Gates,
    peephole: Gates | None,
) -> None:
    i, f, g, o = (gates[gate] for gate in range(4))
    dh, tanh_c = carry[0] + above[0] if above else carry[0], functions.value(4, c[0])
    do = dh * tanh_c * functions.slope(3, o)
    dc = _add_peephole(fma(dh * o, functions.slope(4, tanh_c), carry_c[0]), peephole, 2, do)
    di, df = dc * g * functions.slope(0, i), dc * c_before[0] * functions.slope(1, f)
    carry_c[0] = _add_peephole(_add_peephole(dc * f, peephole, 0, di), peephole, 1, df)
    _save(sums, di, df, dc * i * functions.slope(2, g), do)


@inline
def peephole_back(gradient: Gates, sums: Gates, c: Gates, c_before: Gates) -> None:
    for weight, (gate, state) in enumerate(((0, c_before), (1, c_before), (3, c))):
        gradient[weight] = fma(sums[gate], state[0], gradient[weight])


@inline
def gru_update_back(
    functions: Functions,
    sums: Gates,
    carry: Gates,
    attention_terms: Gates | None,
    above: Gates,
    gates: Gates,
    h_before: Gates,
    attention: Vec | None,
) -> None:
    """The update and candidate gates. With four saved gates (linear before reset), the reset gate too."""
    u, o, dh = gates[0], gates[2], carry[0] + above[0]
    kept, dkept = _with_attention(u, attention), dh * (h_before[0] - o)
    do = dh * (1 - kept) * functions.slope(2, o)
    sums[0], sums[2], carry[0] = _with_attention(dkept, attention) * functions.slope(0, u), do, dh * kept
    if attention_terms:
        attention_terms[0] = -dkept * u
    if gates.gates == 4:
        r = gates[1]
        sums[1], sums[3] = do * gates[3] * functions.slope(1, r), do * r


@inline
def gru_reset_back(
    functions: Functions, sums: Gates, carry: Gates, reset: Gates, gates: Gates, h_before: Gates
) -> None:
    r, dreset = gates[1], reset[0]
    sums[1], carry[0] = dreset * h_before[0] * functions.slope(1, r), fma(dreset, r, carry[0])
