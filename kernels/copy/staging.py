"""Let a kernel have a tensor in a layout that suits it, at the price of a reorder inside the timed call."""

from collections.abc import Callable

from ..epilogue import Operand
from ..harness.workspace import Tensors
from ..simd import buffer, in_turn
from ..spec.dtypes import Array
from ..spec.layouts import from_tag, same_places
from ..spec.tensors import Role
from .transfer import copy

Run = Callable[[], None]


class Staging:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._before: list[Run] = []
        self._after: list[Run] = []

    def array(self, name: str, tag: str) -> Array:
        """The tensor itself if it has, or can be given, this layout. Else a stand-in that has."""
        tensors = self._tensors
        tensors.choose(name, tag)
        spec = tensors.specs[name]
        own, layout = Operand.of(tensors, name), from_tag(spec.dims, tag)
        if same_places(own.layout, layout):
            return own.array
        stand_in = Operand(buffer(layout.shape, spec.dtype), layout, spec.dtype)
        if spec.role is Role.OUTPUT:
            self._after.append(copy(stand_in, own, tensors.threads))
        elif spec.role is Role.INPUT:
            self._before.append(copy(own, stand_in, tensors.threads))
        else:
            layout.write(stand_in.array, tensors.logical(name))
        return stand_in.array

    def around(self, run: Run) -> Run:
        """The function to time: a kernel, with the reorders that its stand-ins need."""
        return in_turn([*self._before, run, *self._after])
