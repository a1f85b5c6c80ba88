"""The formulas of each cell, on vectors. Outputs come first among the operands.

Going back, `sums` receives the gradients of the gates' sums, and `carry` holds that of the state.
"""

from dataclasses import dataclass

from opsweep.kernels.simd import Number, Vec, fma, inline
from opsweep.kernels.simd.activations import activation, slope
from opsweep.kernels.simd.maths import clamp

from .formulas import Operand


@dataclass(frozen=True)
class Functions:
    """Those of the gates, and then an LSTM's of c: each with its one parameter."""

    names: tuple[str, ...]
    parameters: tuple[float, ...]

    def value(self, gate: int, x: Vec) -> Vec:
        return activation(self.names[gate], x, self.parameters[gate])

    def slope(self, gate: int, y: Vec) -> Number:
        """From the saved output."""
        name, parameter = self.names[gate], self.parameters[gate]
        return parameter if name == "linear" else slope(f"{name}_dst", y, parameter)


@inline
def move(target: Operand, source: Operand) -> None:
    for gate in range(target.gates):
        target[gate] = source[gate]


@inline
def add(target: Operand, first: Operand, second: Operand) -> None:
    target[0] = first[0] + second[0]


@inline
def add_bytes(
    low: float, high: float, offset: float, target: Operand, first: Operand, second: Operand
) -> None:
    target[0] = clamp(first[0] + second[0], low, high) + offset


@inline
def dequantise(sums: Operand, whole: Operand, scales: Operand, bias: Operand) -> None:
    for gate in range(sums.gates):
        sums[gate] = fma(whole[gate], scales[gate], bias[gate])


def _save(gates: Operand | None, *values: Vec) -> None:
    if gates:
        for gate, value in enumerate(values):
            gates[gate] = value


def _peeping(value: Vec, peephole: Operand | None, gate: int, c: Vec) -> Vec:
    return fma(peephole[gate], c, value) if peephole else value


def _attended(u: Vec, attention: Vec | None) -> Vec:
    return u if attention is None else u * (1 - attention)


@inline
def vanilla(functions: Functions, h: Operand, sums: Operand) -> None:
    h[0] = functions.value(0, sums[0])


@inline
def lstm(
    functions: Functions,
    h: Operand,
    c: Operand,
    gates: Operand | None,
    sums: Operand,
    c_before: Operand,
    peephole: Operand | None,
) -> None:
    before = c_before[0]
    i, f = (functions.value(gate, _peeping(sums[gate], peephole, gate, before)) for gate in (0, 1))
    g = functions.value(2, sums[2])
    after = fma(f, before, i * g)
    o = functions.value(3, _peeping(sums[3], peephole, 2, after))
    c[0], h[0] = after, o * functions.value(4, after)
    _save(gates, i, f, g, o)


@inline
def gru_reset(functions: Functions, reset: Operand, gates: Operand, sums: Operand, h_before: Operand) -> None:
    u, r = (functions.value(gate, sums[gate]) for gate in (0, 1))
    reset[0] = r * h_before[0]
    _save(gates, u, r)


@inline
def gru_update(
    functions: Functions, h: Operand, gates: Operand, sums: Operand, h_before: Operand, attention: Vec | None
) -> None:
    o = functions.value(2, sums[0])
    h[0], gates[2] = fma(_attended(gates[0], attention), h_before[0] - o, o), o


@inline
def lbr_gru(
    functions: Functions,
    h: Operand,
    gates: Operand | None,
    sums: Operand,
    h_before: Operand,
    attention: Vec | None,
) -> None:
    """The fourth sum is the state's share of the third gate."""
    u, r = (functions.value(gate, sums[gate]) for gate in (0, 1))
    from_state = sums[3]
    o = functions.value(2, fma(r, from_state, sums[2]))
    h[0] = fma(_attended(u, attention), h_before[0] - o, o)
    _save(gates, u, r, o, from_state)


@inline
def vanilla_back(functions: Functions, sums: Operand, carry: Operand, above: Operand, h: Operand) -> None:
    sums[0] = (carry[0] + above[0]) * functions.slope(0, h[0])


@inline
def lstm_back(
    functions: Functions,
    sums: Operand,
    carry_c: Operand,
    carry: Operand,
    above: Operand | None,
    gates: Operand,
    c: Operand,
    c_before: Operand,
    peephole: Operand | None,
) -> None:
    i, f, g, o = (gates[gate] for gate in range(4))
    dh, squashed = carry[0] + above[0] if above else carry[0], functions.value(4, c[0])
    do = dh * squashed * functions.slope(3, o)
    dc = _peeping(fma(dh * o, functions.slope(4, squashed), carry_c[0]), peephole, 2, do)
    di, df = dc * g * functions.slope(0, i), dc * c_before[0] * functions.slope(1, f)
    carry_c[0] = _peeping(_peeping(dc * f, peephole, 0, di), peephole, 1, df)
    _save(sums, di, df, dc * i * functions.slope(2, g), do)


@inline
def peephole_back(gradient: Operand, sums: Operand, c: Operand, c_before: Operand) -> None:
    for weight, (gate, seen) in enumerate(((0, c_before), (1, c_before), (3, c))):
        gradient[weight] = fma(sums[gate], seen[0], gradient[weight])


@inline
def gru_update_back(
    functions: Functions,
    sums: Operand,
    carry: Operand,
    attention_terms: Operand | None,
    above: Operand,
    gates: Operand,
    h_before: Operand,
    attention: Vec | None,
) -> None:
    """With a fourth gate it is the whole of a linear-before-reset GRU."""
    u, o, dh = gates[0], gates[2], carry[0] + above[0]
    kept, dkept = _attended(u, attention), dh * (h_before[0] - o)
    do = dh * (1 - kept) * functions.slope(2, o)
    sums[0], sums[2], carry[0] = _attended(dkept, attention) * functions.slope(0, u), do, dh * kept
    if attention_terms:
        attention_terms[0] = -dkept * u
    if gates.gates == 4:
        r = gates[1]
        sums[1], sums[3] = do * gates[3] * functions.slope(1, r), do * r


@inline
def gru_reset_back(
    functions: Functions, sums: Operand, carry: Operand, reset: Operand, gates: Operand, h_before: Operand
) -> None:
    r, dreset = gates[1], reset[0]
    sums[1], carry[0] = dreset * h_before[0] * functions.slope(1, r), fma(dreset, r, carry[0])
