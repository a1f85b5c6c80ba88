"""rnn by PyTorch, for the networks that its layers can express."""

from collections.abc import Callable
from itertools import product

import torch

from opsweep.errors import Unsupported

from ...bindings.torch import TorchTensor, bind, view
from ...harness.workspace import Tensors
from .problem import PARAMETERS, Rnn

OPERATORS = {"VANILLA_RNN": "rnn_tanh", "VANILLA_LSTM": "lstm", "LBR_GRU": "gru"}


def prepare(problem: Rnn, tensors: Tensors) -> Callable[[], object]:
    _require_a_layer(problem)
    sizes, directions, operator = problem.shape, len(problem.time_orders), OPERATORS[problem.alg]
    states = ("iter", "iter_c")[: 1 + problem.is_lstm]
    sources = ["src_layer", *(f"src_{name}" for name in states)]
    results = ["dst_layer", *(f"dst_{name}" for name in states)]
    given = {name: view(tensors, name) for name in (*sources, *PARAMETERS) if name in tensors}
    if problem.is_backward:
        given = {name: tensor.requires_grad_() for name, tensor in given.items()}
    weights = [
        part.requires_grad_(problem.prop != "FWD_I")
        for at in product(range(sizes.l), range(directions))
        for part in _layer_weights(problem, {name: given[name][at] for name in PARAMETERS if name in given})
    ]

    def forward() -> list[TorchTensor]:
        state = [given[name].flatten(0, 1) for name in sources[1:]]
        settings = True, sizes.l, 0.0, problem.prop != "FWD_I", directions == 2, False
        run = getattr(torch, operator)
        output, *finals = run(given["src_layer"], state if problem.is_lstm else state[0], weights, *settings)
        if problem.direction == "sum":
            output = output[..., : sizes.dic] + output[..., sizes.dic :]
        return [output, *(final.unflatten(0, (sizes.l, directions)) for final in finals)]

    if not problem.is_backward:
        targets = [view(tensors, name) for name in results]

        def compute() -> None:
            for target, result in zip(targets, forward(), strict=True):
                target.copy_(result.detach())

        return bind(tensors, operator, compute)

    outputs, diff_outputs = forward(), [view(tensors, f"diff_{name}") for name in results]
    gradients = {name: view(tensors, f"diff_{name}") for name in given}

    def differentiate() -> None:
        found = torch.autograd.grad(outputs, list(given.values()), diff_outputs, retain_graph=True)
        for (name, target), gradient in zip(gradients.items(), found, strict=True):
            (target.add_ if name in PARAMETERS and not problem.overwrite else target.copy_)(gradient)

    return bind(tensors, f"{operator} backward", differentiate)


def _require_a_layer(problem: Rnn) -> None:
    sizes = problem.shape
    for lacking, what in (
        (problem.alg not in OPERATORS, problem.alg),
        (problem.gates == 1 and problem.activation != "TANH", f"leaky or logistic {problem.alg}"),
        (problem.with_peephole, "peephole"),
        (problem.skip_nonlinear, "linear gates"),
        (problem.cfg not in ("f32", "bf16", "f16"), "recurrent layer of mixed types"),
        (problem.direction == "right2left", "right2left layer"),
        (
            len(problem.time_orders) == 2 and sizes.l > 1,
            "directions that merge only above the top layer",
        ),
        (sizes.sic != sizes.dic, "initial state of another width than the output"),
        (problem.with_projection and sizes.dic >= sizes.dhc, "projection that does not narrow"),
    ):
        if lacking:
            raise Unsupported(f"PyTorch has no {what}")


def _layer_weights(problem: Rnn, layer: dict[str, TorchTensor]) -> list[TorchTensor]:
    """Transposed, with a second bias for the state's product, and a GRU's reset gate first."""
    order = [1, 0, 2] if problem.is_gru else list(range(problem.gates))
    matrices = [layer[name][:, order].flatten(1).T for name in ("weights_layer", "weights_iter")]
    bias, second = layer["bias"][order], torch.zeros_like(layer["bias"][order])
    if problem.is_lbr:
        second[2] = layer["bias"][3]
    projection = [layer["weights_projection"].T] if problem.with_projection else []
    return [part.contiguous() for part in (*matrices, bias.flatten(), second.flatten(), *projection)]
