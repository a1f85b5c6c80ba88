"""Statistics over stored results: steps, comparisons and findings."""

from .steps import find_steps

__all__ = ["find_steps"]
