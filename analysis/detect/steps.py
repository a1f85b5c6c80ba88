"""Find the steps in a series of times.

1. Spikes are clipped to a running median, which leaves steps as they are.
2. Binary segmentation proposes steps generously, as if the noise were white.
3. Real noise also drifts, and drift looks like steps. So the proposals are fitted together with
   a family of noise models, from white to slowly drifting, and a step stays only if no model explains
   the series as well without it. The cosine transform makes all of those models diagonal, and the fit cheap.
4. The fit takes the noise to be the same throughout. So each step must also show between the medians of its
   two levels, against their own noise.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MIN_POINTS = 5  # of a level: anything shorter is a spike
MIN_STEP = math.log(1.016)  # a step of 2% is often measured as a little less
MEDIAN_WINDOW = 9
CLIP, SPIKE = 2.0, 4.0  # standard deviations at which a residual is clipped, and zeroed
TWO_MODES = 0.76  # share of the variance that a split in two explains; for one normal mode it is 0.64
MIN_MODE_POINTS = 30
PROPOSAL_GAIN = 10.0  # twice the log likelihood that a proposal gains, under white noise
MAX_PROPOSALS = 12
EVIDENCE = 19.5  # the same for a step to be kept, under the best noise model
NOISE_FLOOR = 1e-4
MEDIAN_ERROR = 1.25  # the standard error of a median, relative to that of a mean
MIN_SEPARATION = 2.5  # standard errors between the medians of two levels
# AR(1) noise models: the autocorrelation, and the variance relative to that of the white noise.
DRIFTS = ((0.0, 0.0), (0.7, 0.5), (0.9, 0.3), (0.85, 1.0), (0.95, 0.4), (0.95, 1.0))
DRIFT_COST = 1.0  # the penalty for a model with drift, in twice the log likelihood
BLOCK, MARGIN = 240, 30  # a longer series is taken a block at a time, with a margin on each side


def time_steps(values: Sequence[float] | Floats) -> list[int]:
    times = np.asarray(values, np.float64)
    present = np.flatnonzero(np.isfinite(times) & (times > 0))
    return [int(present[step]) for step in log_steps(np.log(times[present]))]


def log_steps(logs: Floats, penalty: float = 0.0) -> list[int]:
    """Steps in the logs of times. `penalty` adds to the evidence that each one needs."""
    if len(logs) > BLOCK + 2 * MARGIN:
        steps: list[int] = []
        for start in range(0, len(logs), BLOCK):
            first = max(start - MARGIN, 0)
            for step in log_steps(logs[first : start + BLOCK + MARGIN], penalty):
                # A step near the seam may be placed on either side of it, and must be taken once.
                is_near = start - MIN_POINTS <= first + step < start + BLOCK + MIN_POINTS
                if is_near and (not steps or first + step - steps[-1] >= MIN_POINTS):
                    steps.append(first + step)
        return steps
    if len(logs) < 2 * MIN_POINTS:
        return []
    noise = max(white_noise(logs), NOISE_FLOOR)
    smooth = logs[_windows(len(logs))]
    smooth.sort(axis=1)
    smooth = smooth[:, MEDIAN_WINDOW // 2]
    clipped = smooth + _clip_outliers(logs - smooth, noise)
    steps = _fitted(clipped, noise, penalty)
    # Where the noise has two modes, a second fit with one folded onto the other sees smaller steps.
    lengths = np.diff([0, *steps, len(logs)])
    centres = np.repeat(np.add.reduceat(clipped, [0, *steps]) / lengths, lengths)
    if (folded := _merge_modes(logs - centres, noise)) is None:
        return _significant(logs, steps)
    noise = max(white_noise(folded), NOISE_FLOOR)
    return _significant(
        centres + folded, _fitted(centres + _clip_outliers(folded, 1.5 * noise), noise, penalty)
    )


def median(values: Floats) -> float:
    ordered = np.sort(values)  # `np.median` takes ten times as long on so few
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _significant(logs: Floats, steps: list[int]) -> list[int]:
    """Drop the least significant step until each stands out from its two levels' own noise."""
    while steps:
        levels = np.split(logs, steps)
        jumps = np.abs(np.diff([median(level) for level in levels]))
        errors = np.array([MEDIAN_ERROR * white_noise(level) / len(level) ** 0.5 for level in levels])
        significance = jumps / np.maximum(MIN_SEPARATION * np.hypot(errors[1:], errors[:-1]), MIN_STEP)
        if significance.min() >= 1:
            break
        del steps[int(significance.argmin())]
    return steps


def _clip_outliers(excess: Floats, noise: float) -> Floats:
    """Clip outliers, and zero the spikes."""
    return np.where(
        np.abs(excess) > SPIKE * noise, 0, np.minimum(np.maximum(excess, -CLIP * noise), CLIP * noise)
    )


def _fitted(logs: Floats, noise: float, penalty: float) -> list[int]:
    sums = np.concatenate(([0.0], np.cumsum(logs)))
    steps = _refine_positions(sums, _binary_segmentation(sums, PROPOSAL_GAIN * noise**2))
    return _refine_positions(sums, _pruned(logs, steps, EVIDENCE + penalty)) if steps else []


def _merge_modes(residuals: Floats, noise: float) -> Floats | None:
    """The residuals with the mean of their own mode taken off, if they have two clear modes."""
    ordered = np.sort(residuals[np.abs(residuals) < 3 * noise])
    if len(ordered) < MIN_MODE_POINTS:
        return None
    gain, split = _best_split(np.concatenate(([0.0], np.cumsum(ordered))), 0, len(ordered))
    if gain <= TWO_MODES * len(ordered) * ordered.var():
        return None
    modes: Floats = np.where(residuals < ordered[split], ordered[:split].mean(), ordered[split:].mean())
    return residuals - modes


def white_noise(logs: Floats) -> float:
    """The standard deviation of the night-to-night noise. Steps and spikes are too few to move it."""
    gaps = np.sort(np.abs(logs[1:] - logs[:-1]))
    return float(gaps[int(0.68 * len(gaps))]) / math.sqrt(2)  # 68% of normal values lie within one deviation


@lru_cache(maxsize=512)
def _windows(count: int) -> NDArray[np.intp]:
    starts = np.clip(np.arange(count) - MEDIAN_WINDOW // 2, 0, count - MEDIAN_WINDOW)
    return starts[:, None] + np.arange(MEDIAN_WINDOW)


@lru_cache(maxsize=512)
def _split_weights(count: int) -> tuple[Floats, Floats]:
    left = np.arange(MIN_POINTS, count - MIN_POINTS + 1, dtype=np.float64)
    return left / count, count / (left * (count - left))


def _best_split(sums: Floats, start: int, end: int) -> tuple[float, int]:
    """The most that one step can take off the squared error of a stretch, and where."""
    if end - start < 2 * MIN_POINTS:
        return 0.0, start
    shares, weights = _split_weights(end - start)
    excess = sums[start + MIN_POINTS : end - MIN_POINTS + 1] - (
        sums[start] + shares * (sums[end] - sums[start])
    )
    gains = excess * excess * weights
    best = int(gains.argmax())
    return float(gains[best]), start + MIN_POINTS + best


def _binary_segmentation(sums: Floats, min_gain: float) -> list[int]:
    count = len(sums) - 1
    steps: list[int] = []
    best, splits = 0.0, [(*_best_split(sums, 0, count), 0, count)]
    while len(steps) < MAX_PROPOSALS:
        splits.sort()
        gain, step, start, end = splits.pop()
        # A short level in a long series gains little from its first edge, but then much from its second.
        if gain < (min_gain if steps else min_gain / 3):
            break
        best = max(best, gain)
        steps.append(step)
        splits += [(*_best_split(sums, *span), *span) for span in ((start, step), (step, end))]
    return sorted(steps) if best >= min_gain else []


def _refine_positions(sums: Floats, steps: list[int]) -> list[int]:
    """Move each step to its best place between its neighbours."""
    edges = [0, *steps, len(sums) - 1]
    for index in range(1, len(edges) - 1):
        edges[index] = _best_split(sums, edges[index - 1], edges[index + 1])[1]
    return edges[1:-1]


@lru_cache(maxsize=64)
def _spectra(count: int) -> tuple[Floats, Floats, Floats, Floats]:
    """The DCT basis without its constant term, the transform of a unit step at each point, and each noise
    model's inverse power spectrum and log determinant.
    """
    frequencies = np.pi * np.arange(1, count) / count
    basis = np.cos(np.outer(np.arange(count) + 0.5, frequencies)) * math.sqrt(2 / count)
    power = np.array(
        [
            1 + size * (1 - memory**2) / (1 + memory**2 - 2 * memory * np.cos(frequencies))
            for memory, size in DRIFTS
        ]
    )
    costs = np.log(power).sum(axis=1) + [DRIFT_COST * (size > 0) for _, size in DRIFTS]
    return basis, np.cumsum(basis[::-1], axis=0)[::-1].copy(), 1 / power, costs


def _pruned(logs: Floats, steps: list[int], evidence: float) -> list[int]:
    """Backward elimination by generalised least squares: drop the weakest step and refit, until all that are
    left are large and significant.
    """
    count = len(logs)
    basis, step_shapes, weights, costs = _spectra(count)
    data, shapes = logs @ basis, step_shapes[steps]
    weighted = shapes * weights[:, None, :]
    inverse = np.linalg.inv(weighted @ shapes.T)  # by model
    projections = weighted @ data
    sizes = np.einsum("mij,mj->mi", inverse, projections)
    errors = (
        np.maximum(weights @ (data * data) - (sizes * projections).sum(axis=1), 0) + count * NOISE_FLOOR**2
    )
    alive = np.ones(len(steps), bool)
    while alive.any():
        freedom = count - 1 - 2 * np.count_nonzero(alive)
        variances = np.where(alive, inverse.diagonal(axis1=1, axis2=2), 1)
        losses = sizes * sizes / variances
        fits = freedom * np.log(errors) + costs
        support = (freedom * np.log(errors[:, None] + losses) + costs[:, None]).min(axis=0) - fits.min()
        weak = alive & ((support < evidence) | (np.abs(sizes[fits.argmin()]) < MIN_STEP))
        if not weak.any():
            break
        drop = int(np.where(weak, support, np.inf).argmin())
        column = inverse[:, :, drop] / variances[:, drop, None]
        errors = errors + losses[:, drop]
        sizes = sizes - column * sizes[:, drop, None]
        inverse = inverse - column[:, :, None] * inverse[:, None, drop, :]
        alive[drop] = False
    return [step for step, kept in zip(steps, alive, strict=True) if kept]
