"""eltwise in numba: a chain for the epilogue, which starts from a tensor."""

from collections.abc import Callable

from ...epilogue import Operand, chain, dropout, output_of, pointwise
from ...harness.workspace import Tensors
from ...simd import in_turn
from .problem import Eltwise


def prepare(problem: Eltwise, tensors: Tensors) -> Callable[[], None]:
    output = output_of(problem, tensors, "dst" if problem.is_forward else "diff_src")
    operations = [
        chain.loading(Operand.of(tensors, problem.saved)),
        chain.eltwise(problem.alg, problem.alpha, problem.beta, derivative=not problem.is_forward),
    ]
    draws = []
    if problem.dropout:
        factors, draw = dropout.factors(problem.dropout, tensors)
        operations, draws = [*operations, *chain.binary("mul", factors)], [draw]
    if problem.is_forward:
        operations += chain.attributes(problem, tensors, output)
    else:
        operations += chain.binary("mul", Operand.of(tensors, "diff_dst"))
    return in_turn([*draws, pointwise(operations, output, tensors.threads)])
