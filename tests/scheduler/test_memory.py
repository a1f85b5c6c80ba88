"""A million timed cases with history must fit in a gigabyte, of which the libraries take 200 MB."""

import gc
import tracemalloc

from support import paced_batch

from opsweep.analysis.detect.judge import analyse
from opsweep.analysis.references import as_first
from opsweep.records import Result, RunState, Status, Timing
from opsweep.scheduler.planning.plan import Request, make_plan
from opsweep.scheduler.run_setup import RunSetup
from opsweep.storage.catalogue import Catalogue
from opsweep.storage.database import open_database
from opsweep.storage.writes import Delivery, store

CASES = 1500


def test_a_case_with_history_takes_under_750_bytes(tmp_path):
    request = Request((str(paced_batch(tmp_path, range(20, 20 + CASES))),))

    def begun():
        setup = RunSetup(make_plan(request), database, None, None)
        return setup, setup.begin(setup.beginning({"zen5": 1}))

    def first_night():
        _, jobs = begun()
        results = [
            as_first(Result(job.case, "zen5", "host", Status.PASSED, timing=Timing(id), cost_ms=id))
            for job, id in jobs.series.items()
        ]
        with database.write() as connection:
            store(connection, Catalogue(), jobs.run, Delivery(results, ending=(RunState.FINISHED, "")))
        analyse(database)

    with open_database(tmp_path / "opsweep.db", create=True) as database:
        first_night()
        tracemalloc.start()
        try:
            kept = begun()
            assert [one.reference.control.time_ms for one in kept[1].earlier.values()] == list(
                kept[1].earlier
            )
            assert len(kept[1].earlier) == CASES
            gc.collect()
            with_sweep = tracemalloc.get_traced_memory()[0]
            kept = kept[0].plan.code  # its snapshots do not grow with the cases
            gc.collect()
            each = (with_sweep - tracemalloc.get_traced_memory()[0]) / CASES
        finally:
            tracemalloc.stop()
    assert 100 < each < 750
