"""conv in NumPy: every window is copied out as a column, and BLAS multiplies them in f64."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...reference.bounds import Error
from ...reference.finish import finish
from ...reference.products import ProductData, sum_error
from ...spec.dtypes import F32_EPS, Array, convert, is_integer
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.spatial import Spatial
from ...spec.tensors import Tensor
from .problem import Conv

BLOCK = 1 << 20  # elements of columns at a time, so that they stay in cache
# Winograd's F(4x4, 3x3) multiplies by up to 5 * 5 on the way in and 8 * 8 on the way out. A small result is
# then the difference of large values, so its error is relative to a typical result and not to itself.
WINOGRAD_ERROR = 2.0**-12
LONG_SUM = 10_000  # with more terms, rounding in the accumulator dominates, and grows as their square root


@driver("conv")
class ConvDriver(Conv, ProductData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        return super().fill(name.removeprefix("dw_"), tensor, rng)

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        shape = self.shape
        if self.is_forward:
            return {"dst": _forward_with_attributes(self, inputs)}
        dy = inputs["diff_dst"]
        if self.dir == "BWD_D":
            error = _error(self, dy, inputs["wei"])
            dx = backward_data(shape, dy, inputs["wei"])
            return {"diff_src": Expected(dx, absolute=error, max_zeros=_max_zeros(shape, "input"))}
        dw = backward_weights(shape, inputs["src"], dy).reshape(self.argument_dims("wei"))
        db = dy.astype(np.float32, copy=False).sum((0, *range(2, dy.ndim)), np.float64)
        return {
            "diff_wei": Expected(
                dw, absolute=_error(self, inputs["src"], dy), max_zeros=_max_zeros(shape, "kernel")
            ),
            "diff_bia": Expected(
                db, absolute=sum_error(self.terms, dy, np.ones(1)), max_zeros=_max_zeros(shape)
            ),
        }


def _error(problem: Conv, left: Array, right: Array) -> float:
    error = sum_error(problem.terms, left, right)
    if problem.may_use_winograd and left.size and not is_integer(problem.dt.wei):
        squares = (np.mean(np.square(side, dtype=np.float32), dtype=np.float64) for side in (left, right))
        typical = math.sqrt(problem.terms * math.prod(squares))
        error += WINOGRAD_ERROR * typical * math.sqrt(max(problem.terms / LONG_SUM, 1))
    return error


def _max_zeros(shape: Spatial, along: str = "") -> float:
    """The usual limit, applied to the share of inputs, outputs or taps that take part in any product."""
    share = float(shape.mb > 0)
    for axis in shape.axes if along else ():
        used = np.zeros(getattr(axis, along), bool)
        for tap in range(axis.kernel):
            outputs, reads = axis.slices(tap)
            places = {"output": outputs, "input": reads, "kernel": slice(tap, tap + 1)}
            used[places[along]] |= outputs.stop > outputs.start
        share *= used.mean()
    return 1 - (1 - Expected.max_zeros) * share


def _forward_with_attributes(problem: Conv, inputs: Mapping[str, Array]) -> Expected:
    shape, src = problem.shape, inputs["src"]
    if "src_zero_points" in inputs:  # so padding, which is 0 from here on, holds the zero point
        src = np.subtract(src, inputs["src_zero_points"], dtype=np.float32)
    error: Error = _error(problem, src, inputs["wei"])
    sums = forward(shape, src, inputs["wei"], np.float64 if error else np.float32)

    def finished(stage: int, *names: str) -> Expected:
        *factors, bias = (problem.per_channel(inputs[name]) if name in inputs else None for name in names)
        scales = [factor for factor in factors if factor is not None]
        zeros = _max_zeros(shape, "output")
        return finish(problem, inputs, sums, error, factors=scales, bias=bias, max_zeros=zeros, stage=stage)

    first = finished(0, "src_scales", "wei_scales", "bia")
    if not (fused := problem.fused_shape):
        return first
    middle, low, high = (
        convert(first.values + sign * np.float64(1) * first.absolute, problem.dt.dst, first.rounding).astype(
            float
        )
        for sign in (0, -1, 1)
    )
    doubt, weights = np.maximum(middle - low, high - middle), inputs["dw_wei"].astype(float)
    taps = math.prod(fused.each("kernel"))
    if doubt.any() or (middle % 1).any() or sum_error(taps, middle, weights):
        doubt += taps * F32_EPS * np.abs(middle)
    sums, error = forward(fused, middle, weights), forward(fused, doubt, np.abs(weights))
    return finished(1, "dst_scales", "attr_post_op_dw_wei_scales", "dw_bia")


def forward(shape: Spatial, src: Array, wei: Array, result: type = np.float64) -> Array:
    dst: Array = np.empty(shape.dst_dims, result)
    matrices = _matrices(shape, wei)
    for images, blocks in _blocks(shape):
        windows = _windows(shape, _padded(shape, src[images]))
        for lines in blocks:
            target = dst[images, :, lines].swapaxes(0, 1)
            target[...] = (matrices @ _columns(shape, windows, lines)).reshape(target.shape)
    return dst


def backward_data(shape: Spatial, dy: Array, wei: Array) -> Array:
    dx, matrices = np.zeros(shape.src_dims), _matrices(shape, wei).swapaxes(1, 2)
    for images, blocks in _blocks(shape):
        padded = _padded(shape, dx[images])
        for lines in blocks:
            windows = _lines(shape, _windows(shape, padded), lines)
            columns = (matrices @ _gradients(shape, dy[images, :, lines])).reshape(windows.shape)
            for tap in np.ndindex(shape.each("kernel")):  # windows overlap, but one tap's inputs do not
                windows[:, *tap] += columns[:, *tap]
        outer, inner = _overlap(shape)
        dx[images][inner] = padded[outer]
    return dx


def backward_weights(shape: Spatial, src: Array, dy: Array) -> Array:
    groups = shape.g or 1
    dw = np.zeros((groups, shape.oc // groups, shape.ic // groups * math.prod(shape.each("kernel"))))
    for images, blocks in _blocks(shape):
        windows = _windows(shape, _padded(shape, src[images]))
        for lines in blocks:
            dw += _gradients(shape, dy[images, :, lines]) @ _columns(shape, windows, lines).swapaxes(1, 2)
    return dw


def _blocks(shape: Spatial) -> Iterator[tuple[slice, list[slice]]]:
    """Runs of images, each with the runs of its first output axis to take at a time."""
    size, *others = shape.each("output")
    lines = max(BLOCK // (max(shape.ic * math.prod(shape.each("kernel")), shape.oc) * math.prod(others)), 1)
    images = max(lines // size, 1)
    for start in range(0, shape.mb, images):
        yield slice(start, start + images), [slice(line, line + lines) for line in range(0, size, lines)]


def _overlap(shape: Spatial) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The inputs that windows span: where they are in a padded image, and where in the image itself."""
    outer, inner = [slice(None)] * 2, [slice(None)] * 2
    for axis in shape.axes:
        start = max(axis.pad, 0)
        stop = max(min(axis.reach, axis.pad + axis.input), start)
        outer.append(slice(start, stop))
        inner.append(slice(start - axis.pad, stop - axis.pad))
    return tuple(outer), tuple(inner)


def _padded(shape: Spatial, images: Array) -> Array:
    padded, (outer, inner) = np.zeros((*images.shape[:2], *shape.each("reach"))), _overlap(shape)
    padded[outer] = images[inner]
    return padded


def _windows(shape: Spatial, padded: Array) -> Array:
    """A view as [channel, tap..., image, output...]."""
    rank, spatial = shape.rank, range(2, shape.rank)
    every = sliding_window_view(padded, shape.each("extent"), tuple(spatial), writeable=True)
    picked = every[
        :, :, *(slice(None, None, step) for step in shape.each("stride") + shape.each("tap_spacing"))
    ]
    return np.asarray(picked.transpose(1, *range(rank, picked.ndim), 0, *spatial))


def _lines(shape: Spatial, windows: Array, lines: slice) -> Array:
    return windows[(slice(None),) * shape.rank + (lines,)]


def _columns(shape: Spatial, windows: Array, lines: slice) -> Array:
    """[group, channel and tap, pixel]"""
    part = _lines(shape, windows, lines)
    return np.ascontiguousarray(part).reshape(shape.g or 1, -1, math.prod(part.shape[shape.rank - 1 :]))


def _matrices(shape: Spatial, wei: Array) -> Array:
    """[group, output channel, input channel and tap]"""
    return wei.astype(np.float64).reshape(shape.g or 1, shape.oc // (shape.g or 1), -1)


def _gradients(shape: Spatial, dy: Array) -> Array:
    """[group, output channel, pixel]"""
    return _matrices(shape, dy.swapaxes(0, 1))
