"""For test data and references. A group is the elements that differ only along some dims, its `axes`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..spec.dtypes import F32_EPS, Array
from ..spec.tensors import Axes, Tensor, deal, group_size


def group_dims(dims: tuple[int, ...], axes: Axes) -> tuple[int, ...]:
    """The dims of an array that has one value for each group, and broadcasts."""
    return tuple(1 if dim in axes else size for dim, size in enumerate(dims))


def for_each_group(rng: np.random.Generator, dims: tuple[int, ...], axes: Axes, values: ArrayLike) -> Array:
    return deal(rng, Tensor(group_dims(dims, axes)), values)


def one_of_each_group(rng: np.random.Generator, dims: tuple[int, ...], axes: Axes) -> tuple[Array, ...]:
    """An index that picks a random element of every group. The ends, where loops go wrong, are favoured."""
    shape = group_dims(dims, axes)
    places = rng.uniform(-0.1, 1.1, (len(dims), *shape))
    return tuple(
        np.clip(places[dim] * size, 0, size - 1).astype(np.intp) if dim in axes else index
        for dim, (size, index) in enumerate(zip(dims, np.indices(shape, sparse=True), strict=True))
    )


def rounding_of_sum(terms: int) -> float:
    """What f32 may lose in a sum, relative to its terms' magnitudes. The roundings add as a random walk."""
    return F32_EPS * (2 + math.sqrt(terms))


def summed(terms: Array, axes: Axes) -> tuple[Array, Array]:
    """Each group's sum in f64, and how far an f32 sum may stray: not at all, if every order is exact."""
    scaled = np.abs(terms)
    magnitude = scaled.sum(axes, np.float64, keepdims=True)
    # f32 holds every partial sum if it holds the magnitude down to the finest bit of any term.
    scaled = scaled * np.exp2(24.0 - np.frexp(magnitude)[1])
    exact = (np.rint(scaled) == scaled).all(axes, keepdims=True) | ~np.isfinite(magnitude)
    error = np.where(exact, 0, rounding_of_sum(group_size(terms.shape, axes)) * magnitude)
    return terms.sum(axes, np.float64, keepdims=True), error


def finite(error: Array) -> Array:
    """Zero the bounds that an infinite input made infinite or NaN: those results must match exactly."""
    return np.nan_to_num(error, copy=False, posinf=0)
