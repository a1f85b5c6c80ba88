"""PyTorch's normalisations save 1 / sqrt(variance + eps), where the drivers save the variance."""

from collections.abc import Callable, Sequence

from ...harness.workspace import Tensors
from ...spec.families.normalisation import Normalisation
from . import TorchTensor, view


def statistics_saver(problem: Normalisation, tensors: Tensors) -> Callable[[TorchTensor, TorchTensor], None]:
    """Stores what a forward operator returns beside its result, if the problem asks for it."""
    mean, variance = view(tensors, "mean"), view(tensors, "variance")

    def save(found_mean: TorchTensor, reciprocal: TorchTensor) -> None:
        if problem.is_training and not problem.has("G"):
            mean.copy_(found_mean.view(mean.shape))
            variance.copy_((reciprocal**-2 - problem.epsilon).view(mean.shape))

    return save


def gradients_saver(tensors: Tensors) -> tuple[list[bool], Callable[[Sequence[TorchTensor]], None]]:
    """Which results to ask of a backward operator, and a function that stores them."""
    targets = [view(tensors, name) for name in ("diff_src", "diff_scale", "diff_shift")]

    def save(gradients: Sequence[TorchTensor]) -> None:
        for target, gradient in zip(targets, gradients, strict=True):
            if target is not None:
                target.copy_(gradient)

    return [target is not None for target in targets], save
