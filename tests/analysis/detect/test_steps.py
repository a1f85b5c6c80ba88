import numpy as np
import pytest

from opsweep.analysis import find_steps
from opsweep.analysis.detect.intervals import median_interval, summarise
from opsweep.records import Round


def noisy(levels, sigma=0.01, seed=0):
    values = np.concatenate([np.full(count, level, float) for level, count in levels])
    return values * np.exp(np.random.default_rng(seed).normal(0, sigma, len(values)))


@pytest.mark.parametrize("seed", range(5))
def test_an_old_step_does_not_hide_a_new_one(seed):
    assert find_steps(noisy([(10, 50), (30, 50), (33, 20)], seed=seed)) == [50, 100]


def test_spikes_are_no_steps():
    values = noisy([(10, 100)])
    values[[0, 20, 21, 60, 98, 99]] *= 2
    assert find_steps(values) == []


def test_two_modes_are_no_steps_but_a_step_in_them_is():
    values = noisy([(10, 200)], 0.005) * np.where(np.random.default_rng(1).random(200) < 0.35, 1.06, 1)
    assert find_steps(values) == []
    values[120:] *= 1.2
    assert find_steps(values) == [120]


def test_drift_seldom_passes_for_a_step():
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(100):
        wander = np.convolve(rng.normal(0, 0.01, 299), 0.9 ** np.arange(100), "valid")
        alarms += len(find_steps(np.exp(wander + rng.normal(0, 0.025, 200))))
    assert alarms <= 3


def test_a_noisy_stretch_is_seldom_a_level():
    rng, sigmas = np.random.default_rng(3), np.repeat([0.005, 0.2, 0.005], [90, 20, 90])
    found = [find_steps(np.exp(rng.normal(0, sigmas))) for _ in range(50)]
    assert sum(map(bool, found)) <= 7
    # Each false level lies within the noisy stretch, and ends: the series is never left at a new level.
    assert all(len(steps) == 2 and 90 <= steps[0] < steps[1] <= 110 for steps in found if steps)


def test_gaps_keep_their_places():
    values = noisy([(10, 30), (12, 30)]).tolist()
    values[5], values[6], values[30] = float("nan"), None, 0
    assert find_steps(values) == [31]


@pytest.mark.parametrize("values", [[], [1], [1, 1, 1, 2, 2, 2], [3] * 50])
def test_short_and_constant_series_have_none(values):
    assert find_steps(values) == []


def test_a_series_without_noise():
    assert find_steps([1] * 5 + [2] * 5) == [5]


def test_a_long_series_is_searched_throughout():
    steps = [100, 238, 480, 723, 2000]
    lengths = np.diff([0, *steps, 2500])
    assert find_steps(noisy(zip([1, 2, 1, 2, 1, 2], lengths, strict=True))) == steps


@pytest.mark.parametrize("count", [5, 8, 11])
def test_an_interval_holds_the_median_nine_times_in_ten(count):
    samples = np.random.default_rng(count).lognormal(0, 1, (2000, count))
    intervals = np.array([median_interval(sample) for sample in samples.tolist()])
    assert 0.9 <= np.mean((intervals[:, 0] < 1) & (intervals[:, 1] > 1)) <= 0.96


def test_many_calls_in_one_round_are_one_sample():
    assert summarise([Round(1, 1, 1, 10**6)]).noisy
    assert summarise([Round(ms, 1, 1, 3) for ms in (1, 1, 1, 1, 2)]).noisy
    settled = summarise([Round(ms, 0.5, 1, 3) for ms in (1, 1, 1.01, 1.01, 1.01, 1.02, 1.02, 2)])
    assert (settled.noisy, settled.time_ms, settled.fastest_ms) == (False, 1.01, 0.5)
