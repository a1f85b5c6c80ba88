from opsweep.records import Case, Host, Launch, Round, Status
from opsweep.scheduler.cluster.measurement import Job, Measurement
from opsweep.scheduler.cluster.placement import Backlog, WorkerQueue
from opsweep.scheduler.worker.code import Package
from opsweep.scheduler.worker.runner.messages import Outcome

A, B = (Host(name, "zen5", "", "", (0,)) for name in "ab")


def job(name, cost_ms=None, host=None):
    return Job(Case(name, "x"), "zen5", Launch("x", "x"), Package(), host, cost_ms=cost_ms)


def names(jobs):
    return [one.case.problem for one in jobs]


def test_the_longest_go_first_and_new_ones_before_them():
    assert names(Backlog([job("short", 1), job("long", 9), job("new")], [A]).take(A, 9, peers=1)) == [
        "new",
        "long",
        "short",
    ]


def test_a_series_stays_on_its_host_for_as_long_as_that_is_there():
    backlog = Backlog([job("own", 1, "a"), job("also own", 1, "a"), job("orphan", 1, "gone")], [A, B])
    assert names(backlog.take(B, 9, peers=2)) == ["orphan"]
    assert backlog.take(B, 9, peers=2) == []  # idle, though `a` has two
    backlog.free_absent([B])
    assert names(backlog.take(B, 9, peers=1)) == ["own", "also own"]


def test_a_worker_queue_leaves_work_for_a_worker_that_joins_late():
    backlog, queue = Backlog([job(str(n)) for n in range(100)], [A]), WorkerQueue(A)
    for _ in range(5):
        queue.next_task(backlog, peers=1)
        backlog.give_back(queue.receive([Outcome(Status.PASSED)])[1], [A])  # each task has time for one
    assert len(backlog.take(B, 1000, peers=1)) == 95


def rounds_until_done(times):
    measurement = Measurement(job("x"), A)
    for ms in times:
        measurement.outcomes.append(Outcome(Status.PASSED, round=Round(ms, ms, ms, 9)))
        if measurement.is_done:
            return len(measurement.outcomes), measurement.result().timing.noisy
    raise AssertionError("it never ended")


def test_timing_stops_once_it_is_stable_and_else_is_noisy():
    assert rounds_until_done([1] * 20) == (8, False)
    assert rounds_until_done([1, 3] + [1] * 20) == (8, False)
    assert rounds_until_done([3, 3] + [1] * 20) == (11, False)
    assert rounds_until_done([1, 2] * 10) == (11, True)


def test_a_job_does_not_wait_for_a_host_that_has_joined_another_class():
    hosts = [Host("a", "other", "", "", (0,)), B]
    backlog = Backlog([job("moved", 1, "a")], hosts)
    backlog.give_back(backlog.take(B, 9, peers=1), hosts)
    assert names(backlog.take(B, 9, peers=1)) == ["moved"]
