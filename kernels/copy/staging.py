"""Give a kernel a tensor in the layout that suits it, at the price of a reorder inside the timed call."""

from collections.abc import Callable

from .. import tuning
from ..epilogue import Operand
from ..harness.workspace import Tensors
from ..simd import buffer, in_turn
from ..spec.dtypes import Array
from ..spec.layouts import from_tag, same_places
from ..spec.tensors import Role
from . import transfer
from .operands import SRC_ZERO_POINT

Run = Callable[[], None]


MARGIN = 1024  # elements


def scratch(dims: tuple[int, ...], dtype: str, tag: str) -> Operand:
    """A tensor of zeros. Unlike a user's tensor, it has room on both sides for whole vectors to be read."""
    layout = from_tag(dims, tag)
    array = buffer(MARGIN + layout.span + MARGIN, dtype)[MARGIN:-MARGIN]
    return Operand(array.reshape(layout.shape), layout, dtype)


class Staging:
    """Collects the stages of one timed call: reorders into scratch, kernels, and reorders out of scratch."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self.stages: list[Run] = []
        self._write_backs: list[Run] = []

    def threads_for(self, cycles: float) -> int:
        return tuning.threads_for(cycles, self._tensors.threads)

    def copy(self, source: Operand, target: Operand, zero_points: Operand | None = None) -> None:
        """Add a reorder as the next stage. It subtracts the source's zero points, if they are given."""
        arithmetic = transfer.Arithmetic([(SRC_ZERO_POINT, zero_points)] if zero_points else [])
        self.stages.append(transfer.copy(source, target, self._tensors.threads, arithmetic))

    def in_layout(self, operand: Operand, tag: str, *, read: bool = False, written: bool = False) -> Operand:
        """The operand if it has this layout, and else a scratch tensor that has.

        The scratch is filled in the next stage if it is `read`, and copied back last if it is `written`.
        """
        if same_places(operand.layout, from_tag(operand.layout.dims, tag)):
            return operand
        staged = scratch(operand.layout.dims, operand.dtype, tag)
        if read:
            self.copy(operand, staged)
        if written:
            self._write_backs.append(transfer.copy(staged, operand, self._tensors.threads))
        return staged

    def array(self, name: str, tag: str) -> Array:
        """As `in_layout`, for a tensor of the problem. One that is tagged `any` is given this layout."""
        self._tensors.choose(name, tag)
        own, role = Operand.of(self._tensors, name), self._tensors.specs[name].role
        staged = self.in_layout(own, tag, read=role is Role.INPUT, written=role is Role.OUTPUT)
        if staged is not own and role not in (Role.INPUT, Role.OUTPUT):  # a constant is reordered only once
            staged.layout.write(staged.array, self._tensors.logical(name))
        return staged.array

    def around(self, *kernels: Run) -> Run:
        """The function to time: the stages so far, these kernels, and the reorders out of scratch."""
        return in_turn([*self.stages, *kernels, *self._write_backs])
