"""A recurrent network in f64, and its gradients.

Each timestep of a cell returns its new state, and a pullback: it takes gradients back through it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from ...spec.dtypes import Array, is_integer, limits
from .problem import Rnn

State = tuple[Array, ...]  # h, and then an LSTM's c
CellPullback = Callable[[State], tuple[Array, State]]  # gradients of the pre-activations and the old state
Pullback = Callable[[Array], Array]  # from the gradient of a result to that of its argument

STATES = ("iter", "iter_c")
ROWS_AT_ONCE = 1024  # of the input's product, which for a whole sequence may not fit in memory
NO_PEEPHOLE = np.zeros(3)


class Network:
    """One evaluation. A kernel may be off by `doubt`, which matters near a rounding tie or relu's kink."""

    def __init__(self, problem: Rnn, inputs: Mapping[str, Array], doubt: float = 0.0) -> None:
        self.problem, self.inputs, self.doubt = problem, inputs, doubt
        # The samples in which a rounding could have gone either way, in or before the current cell.
        self.near_tie = np.zeros(problem.shape.mb, bool)
        self.near_kink = False
        self.crosses_kinks = False  # whether gradients take relu's other slope within `doubt` of 0
        self.stacks = [
            [_Layer(self, (layer, stack)) for layer in range(problem.shape.l)]
            for stack in range(len(problem.time_orders))
        ]

    def dequantised(self, name: str, at: tuple[int, ...] = ()) -> Array:
        """An input or a state in f64, dequantised if it is int8."""
        stored, (scale, shift) = self.inputs[name][at], self.problem.quantisation
        wide = np.asarray(stored, np.float64)
        return (wide - shift) / scale if stored.itemsize == 1 else wide

    def requantised(self, values: Array) -> Array:
        """Values as the next product reads them: in int8, rounded to the quantisation grid."""
        if not self.problem.is_int8:
            return values
        scale, shift = self.problem.quantisation
        exact = np.clip(values * scale + shift, *limits(self.problem.types.layer))
        whole = np.rint(exact)
        self.near_tie |= (np.abs(exact - whole) > 0.5 - self.doubt * scale).any(axis=1)
        return (whole - shift) / scale

    def forward(self) -> dict[str, Array]:
        tops = []
        outputs: dict[str, Array] = {}
        for order, stack in zip(self.problem.time_orders, self.stacks, strict=True):
            sequence = self.dequantised("src_layer")[::order]
            ties: Array = np.zeros(sequence.shape[:2], bool)
            for layer in stack:
                sequence, ties = layer.forward(sequence, ties), layer.ties
            tops.append(sequence[::order])
        for part, name in enumerate(STATES[: 1 + self.problem.is_lstm]):
            finals = [[layer.final[part] for layer in stack] for stack in self.stacks]
            outputs[f"dst_{name}"] = np.swapaxes(finals, 0, 1)
        merged = tops[0] + tops[1] if self.problem.direction == "sum" else np.concatenate(tops, axis=2)
        return {"dst_layer": merged, **outputs}

    def after_ties(self, name: str) -> Array:
        """After `forward`: which rows of an output follow from a near tie."""
        if name != "dst_layer":
            return np.swapaxes([[layer.ties[-1] for layer in stack] for stack in self.stacks], 0, 1)
        pairs = zip(self.problem.time_orders, self.stacks, strict=True)
        return np.asarray(np.any([stack[-1].ties[::order] for order, stack in pairs], axis=0))

    def backward(self) -> dict[str, Array]:
        """After `forward`. The weights' gradients do not include what their tensors held before."""
        above = self.dequantised("diff_dst_layer")
        tops = np.split(above, 2, axis=2) if self.problem.direction == "concat" else [above, above]
        bottoms = []
        for order, stack, top in zip(self.problem.time_orders, self.stacks, tops, strict=False):
            sequence = top[::order]
            for layer in reversed(stack):
                sequence = layer.backward(sequence)
            bottoms.append(sequence[::order])
        gradients = {
            f"diff_{name}": np.swapaxes(
                [[layer.gradients[name] for layer in stack] for stack in self.stacks], 0, 1
            )
            for name in self.stacks[0][0].gradients
        }
        return {"diff_src_layer": np.sum(bottoms, axis=0), **gradients}


class _Layer:
    """One layer of one direction. Weights are kept as matrices, with their gates side by side."""

    def __init__(self, network: Network, at: tuple[int, int]) -> None:
        self.network, self.problem, self.at = network, network.problem, at
        self.states = STATES[: 1 + self.problem.is_lstm]
        self.weights = {
            name: self._matrix(name, f"{scales}_scales")
            for name, scales in (("layer", "weights"), ("iter", "weights"), ("projection", "projection"))
            if f"weights_{name}" in network.inputs
        }
        self.bias = network.dequantised("bias", at)
        self.peephole = (
            network.dequantised("weights_peephole", at) if self.problem.with_peephole else NO_PEEPHOLE
        )
        self.final: State = ()
        self.ties = np.zeros((self.problem.shape.t, self.problem.shape.mb), bool)  # `near_tie` at each cell
        self.gradients: dict[str, Array] = {}
        self._tape: list[CellPullback] = []
        # The two factors of each weight gradient, gathered over the timesteps and then multiplied at once.
        self._factors: dict[tuple[str, int], list[tuple[Array, Array]]] = defaultdict(list)
        self._input = np.empty(0)

    def _matrix(self, name: str, scales: str) -> Array:
        stored = self.network.inputs[f"weights_{name}"][self.at]
        weights: Array = stored.astype(np.float32 if _has_few_bits(stored) else np.float64, copy=False)
        if is_integer(self.problem.types.weights):
            weights /= self.network.inputs[scales].squeeze(0 if name == "projection" else ())
        return weights.reshape(len(weights), -1)

    def forward(self, sequence: Array, ties_below: Array) -> Array:
        problem = self.problem
        self.network.near_tie[:] = False
        cell = self._lstm if problem.is_lstm else self._gru if problem.is_gru else self._vanilla
        h, *c = (self.network.dequantised(f"src_{name}", self.at) for name in self.states)
        state, outputs = (self.network.requantised(h), *c), []
        parts = np.array_split(sequence, 1 + len(sequence) * problem.shape.mb // ROWS_AT_ONCE)
        sums = (row for part in parts for row in _product(part, self.weights["layer"]))
        bias = self.bias[: problem.gates].ravel()
        for t, from_input in enumerate(sums):
            state, back = cell(from_input + bias, state, t)
            outputs.append(state[0])
            if problem.is_int8:
                self.network.near_tie |= ties_below[t]
                self.ties[t] = self.network.near_tie
            if problem.is_backward:
                self._tape.append(back)
                self._input = sequence
        self.final = state
        return np.array(outputs)

    def backward(self, from_above: Array) -> Array:
        problem, inputs = self.problem, self.network.inputs
        self._factors.clear()
        self.gradients = {
            name: np.zeros(inputs[name].shape[2:]) for name in inputs if name.startswith(("wei", "bi"))
        }
        if problem.has_attention:
            self.gradients["augru_attention"] = np.zeros(inputs["augru_attention"].shape)
        state, reversed_sums = (
            tuple(self.network.dequantised(f"diff_dst_{name}", self.at) for name in self.states),
            [],
        )
        for back, dy in zip(self._tape[::-1], from_above[::-1], strict=True):
            sums, state = back((state[0] + dy, *state[1:]))
            reversed_sums.append(sums)
        sums = np.array(reversed_sums[::-1])
        self.gradients |= {f"src_{name}": part for name, part in zip(self.states, state, strict=True)}
        self.gradients["bias"][: problem.gates] = sums.sum((0, 1)).reshape(problem.gates, -1)
        self._factors["layer", 0] = list(zip(self._input, sums, strict=True))
        for (name, start), pairs in self._factors.items():
            left, right = map(np.concatenate, zip(*pairs, strict=True))
            matrix = self.gradients[f"weights_{name}"].reshape(self.weights[name].shape)
            matrix[:, start : start + right.shape[1]] = _product(
                left.T, right.astype(self.weights[name].dtype, copy=False)
            )
        return _product(sums, self.weights["layer"].T).astype(float, copy=False)

    def _matmul(self, x: Array, name: str, start: int = 0, stop: int | None = None) -> tuple[Array, Pullback]:
        matrix = self.weights[name][:, start:stop]

        def pull(gradient: Array) -> Array:
            self._factors[name, start].append((x, gradient))
            return _product(gradient, matrix.T)

        return _product(x, matrix), pull

    def _activation(self, name: str, gate: int, x: Array) -> tuple[Array, Pullback]:
        if self.problem.skip_nonlinear:
            factor = self.problem.linear_factors[gate]
            return factor * x, lambda gradient: factor * gradient
        if name == "TANH":
            y = np.tanh(x)
            return y, lambda gradient: gradient * (1 - y * y)
        if name == "LOGISTIC":
            y = 0.5 + 0.5 * np.tanh(0.5 * x)  # which cannot overflow
            return y, lambda gradient: gradient * (y - y * y)
        network, slope, near = self.network, self.problem.relu_slope, np.abs(x) < self.network.doubt
        network.near_kink |= bool(near.any())
        y = np.maximum(x, slope * x)
        return y, lambda gradient: np.where((x > 0) ^ (near & network.crosses_kinks), 1, slope) * gradient

    def _vanilla(self, from_input: Array, state: State, t: int) -> tuple[State, CellPullback]:
        from_state, pull_state = self._matmul(state[0], "iter")
        h, pull_h = self._activation(self.problem.activation, 0, from_input + from_state)

        def back(after: State) -> tuple[Array, State]:
            sums = pull_h(after[0])
            return sums, (pull_state(sums),)

        return (h,), back

    def _lstm(self, from_input: Array, state: State, t: int) -> tuple[State, CellPullback]:
        (from_state, pull_state), before, peephole = self._matmul(state[0], "iter"), state[1], self.peephole
        sum_i, sum_f, sum_g, sum_o = _split(from_input + from_state, 4)
        if peeps := self.problem.with_peephole:
            sum_i, sum_f = sum_i + peephole[0] * before, sum_f + peephole[1] * before
        i, pull_i = self._activation("LOGISTIC", 0, sum_i)
        f, pull_f = self._activation("LOGISTIC", 1, sum_f)
        g, pull_g = self._activation("TANH", 2, sum_g)
        c = f * before + i * g
        o, pull_o = self._activation("LOGISTIC", 3, sum_o + peephole[2] * c if peeps else sum_o)
        tanh_c, pull_tanh_c = self._activation("TANH", 4, c)
        h = self.network.requantised(o * tanh_c)
        if self.problem.with_projection:
            projected, pull_projected = self._matmul(h, "projection")
            h = self.network.requantised(projected)

        def back(after: State) -> tuple[Array, State]:
            dh = pull_projected(after[0]) if self.problem.with_projection else after[0]
            do = pull_o(dh * tanh_c)
            dc = after[1] + pull_tanh_c(dh * o) + do * peephole[2]
            di, df, dg = pull_i(dc * g), pull_f(dc * before), pull_g(dc * i)
            if self.problem.with_peephole:
                self.gradients["weights_peephole"] += np.sum([di * before, df * before, do * c], axis=1)
            sums = np.concatenate([di, df, dg, do], axis=1)
            return sums, (pull_state(sums), dc * f + di * peephole[0] + df * peephole[1])

        return (h, c), back

    def _gru(self, from_input: Array, state: State, t: int) -> tuple[State, CellPullback]:
        problem, before, two_gates = self.problem, state[0], 2 * self.problem.shape.dhc
        from_state, pull_state = self._matmul(before, "iter", 0, two_gates)
        sum_u, sum_r = _split(from_input[:, :two_gates] + from_state, 2)
        u, pull_u = self._activation("LOGISTIC", 0, sum_u)
        r, pull_r = self._activation("LOGISTIC", 1, sum_r)
        if problem.is_lbr:
            product, pull_product = self._matmul(before, "iter", two_gates)
            reset = r * (product + self.bias[3])
        else:
            reset, pull_product = self._matmul(self.network.requantised(r * before), "iter", two_gates)
        o, pull_o = self._activation("TANH", 2, from_input[:, two_gates:] + reset)
        unattended = 1 - self.network.dequantised("augru_attention", (t,)) if problem.has_attention else 1
        kept = unattended * u

        def back(after: State) -> tuple[Array, State]:
            dkept, do = after[0] * (before - o), pull_o(after[0] * (1 - kept))
            if problem.has_attention:
                self.gradients["augru_attention"][t] = -np.sum(dkept * u, axis=1, keepdims=True)
            if problem.is_lbr:
                self.gradients["bias"][3] += np.sum(do * r, axis=0)
                dr, dh = do * (product + self.bias[3]), pull_product(do * r)
            else:
                dreset = pull_product(do)
                dr, dh = dreset * before, dreset * r
            sums = np.concatenate([pull_u(dkept * unattended), pull_r(dr), do], axis=1)
            return sums, (after[0] * kept + dh + pull_state(sums[:, :two_gates]),)

        return (self.network.requantised(kept * before + (1 - kept) * o),), back


def _has_few_bits(weights: Array) -> bool:
    """Whether they have at most 16 bits, going by the first few.

    Products in f32 are twice as quick, and far within any tolerance. Only the error that is measured on full
    f32 weights needs f64.
    """
    if weights.itemsize != 4:
        return weights.itemsize < 4
    return not (weights.flat[:64].view(np.uint32) & 0xFFFF).any()


def _product(rows: Array, matrix: Array) -> Array:
    """In the type of the matrix."""
    narrow = rows.astype(matrix.dtype, copy=False)
    return narrow @ matrix if rows.ndim == 2 else np.tensordot(narrow, matrix, 1)


def _split(sums: Array, gates: int) -> Array:
    return sums.reshape(len(sums), gates, sums.shape[1] // gates).swapaxes(0, 1)
