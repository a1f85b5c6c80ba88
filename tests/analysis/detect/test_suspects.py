"""Confirmation, with made-up measurements in place of a cluster's."""

from types import SimpleNamespace

import pytest

from opsweep.analysis.detect.suspects import Expectation
from opsweep.records import Case, Host, Launch, Peaks, Probe, Timing
from opsweep.scheduler.cluster.measurement import Job
from opsweep.scheduler.confirm import Confirmation, TimedSeries
from opsweep.scheduler.worker.code import Package

OLD_CODE = Package(archive=b"old")


def confirm(
    first,
    again,
    *,
    probe=1.0,
    host="a",
    peer=None,
    control=None,
    revision="new",
    onednn="3.1",
    noise=0.01,
    calibrations=None,
    usual_range=None,
):
    """Each series is expected at 1 ms on host a. Returns the verdicts by series, and the notices."""
    peaks = Peaks(100 / probe, 0, 0, 50 / probe, 0)
    hosts = [Host(name, "zen5", "", "", (0,)) for name in (host, "peer")[: 1 + bool(peer)]]
    pool = SimpleNamespace(
        hosts=hosts, probes=[(hosts[0], Probe(peaks, peaks, None, None, 0, 0))], probe_again=lambda _: None
    )

    def measure(jobs, _):
        def time(job):
            return (control if job.package is OLD_CODE else peer if job.host == "peer" else again)[
                int(job.case.problem)
            ]

        return {
            job: Timing(
                time(job),
                low_ms=0.99 * time(job),
                high_ms=1.01 * time(job),
                calibration_ms=calibrations and calibrations[-1],
            )
            for job in jobs
        }

    expected = Expectation(1.0, noise, 20, "a", 1, "old", usual_range)
    timed = [
        TimedSeries(
            id,
            Job(Case(str(id), "x"), "zen5", Launch("x", "x"), Package()),
            host,
            Timing(time, calibration_ms=calibrations and calibrations[id]),
            expected,
        )
        for id, time in enumerate(first)
    ]
    usual = {"a": [{"f32_gflops": 100, "memory_gbs": 50, "pulse_ms": 1.0}] * 10}
    versions = (
        {(host, "x"): {"onednn": onednn, "linux": "7"}},
        {(1, "a", "x"): {"onednn": "3.1", "linux": "6"}},
    )
    news = Confirmation(
        pool, measure, lambda _: OLD_CODE if control else None, usual, revision, *versions, 0.05
    ).run(timed, {})
    return {retest.series: retest.verdict for retest in news.retests}, [
        shift.notice for shift in news.shifts if shift.notice
    ]


STEADY = [1.0] * 8


def test_what_repeats_is_confirmed_and_a_stall_is_not():
    assert confirm([1.1, 1.5, 0.8, 1.03, *STEADY], [1.1, 1.0, 0.8]) == (
        {0: "confirmed", 1: "refuted", 2: "confirmed"},
        [],
    )


def test_a_noisy_series_needs_more():
    assert confirm([1.1, *STEADY], [1.1], noise=0.05) == ({}, [])


def test_a_large_sweep_needs_more_evidence():
    assert confirm([1.08, *STEADY], [1.08], noise=0.02)[0] == {0: "confirmed"}
    assert confirm([1.08] + [1.0] * 5000, [1.08], noise=0.02)[0] == {0: "inconclusive"}


def test_a_slow_host_is_not_slow_code():
    times = [1.3, 1.0] + [1.1] * 8
    assert confirm(times, times, probe=1.1) == (
        {0: "confirmed"},
        ["a was 10% slower than usual, on its cases and on its probe"],
    )


@pytest.mark.parametrize("probe", [1.0, 1.04, 0.9])
def test_a_change_that_slows_every_case_is_reported(probe):
    assert confirm([1.1] * 10, [1.1] * 10, probe=probe) == (dict.fromkeys(range(10), "confirmed"), [])


def test_a_peer_tells_one_bad_host_from_bad_code():
    verdicts, notices = confirm([1.2, 1.2, *STEADY], [1.2, 1.2], peer=[1.2, 1.0])
    assert (verdicts, notices) == (
        {0: "confirmed", 1: "inconclusive"},
        ["1 case changed on a but not on its peers"],
    )


@pytest.mark.parametrize("known", [{"control": [1.08] * 10}, {"revision": "old"}, {"probe": 1.08}])
def test_a_slower_replacement_host_gives_one_notice_and_blames_no_code(known):
    verdicts, notices = confirm([1.08] * 10, [1.08] * 10, host="b", **known)
    assert (verdicts, notices) == (
        dict.fromkeys(range(10), "host"),
        ["b is 8% slower than a on the 10 cases that moved to it"],
    )


def test_slow_code_shows_through_a_change_of_host():
    times = [1.3] + [1.08] * 9
    assert confirm(times, times, host="b", control=[1.08] * 10)[0] == {0: "confirmed"} | dict.fromkeys(
        range(1, 10), "host"
    )


def test_a_new_host_does_not_excuse_a_new_library():
    assert confirm([2.0] * 10, [2.0] * 10, host="b", revision="old", onednn="3.2")[0] == dict.fromkeys(
        range(10), "confirmed"
    )


def test_a_host_that_slows_down_midway_is_seen_by_its_calibration_loop_and_not_by_its_probe():
    calibrations = [1.0] * 5 + [1.07] * 5
    times = [1.1, *calibrations[1:-1], 1.07 * 1.1]
    assert confirm(times, [1.07 * 1.1, *[1.07] * 8, 1.07 * 1.1], calibrations=calibrations)[0] == {
        0: "confirmed",
        9: "confirmed",
    }


def test_a_mode_that_earlier_nights_have_shown_is_not_confirmed():
    assert confirm([0.85, 1.15, *STEADY], [0.85, 1.15], usual_range=(0.86, 1.02))[0] == {
        0: "inconclusive",
        1: "confirmed",
    }
