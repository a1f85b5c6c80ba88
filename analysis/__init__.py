"""Statistics over stored results: steps, comparisons and findings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .detect.steps import Floats


def find_steps(values: "Sequence[float] | Floats") -> list[int]:
    """The index of the first point of each new level. A value that is not a positive number is a gap."""
    from .detect.steps import time_steps  # brings in NumPy, which most commands do without

    return time_steps(values)
