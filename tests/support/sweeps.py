"""Simulated sweeps of one case. Only the measurement is made up: controls, verdicts and findings are real."""

import math
import random
from dataclasses import replace
from datetime import timedelta

from opsweep.analysis.detect.gate import judge_gate
from opsweep.analysis.detect.judge import analyse
from opsweep.analysis.references import Assessment, as_first, error_rate, read_references
from opsweep.analysis.verdict import speed_verdict
from opsweep.records import Case, Pair, Result, Revision, RunState, Status, Thresholds, Timing
from opsweep.storage import runs
from opsweep.storage.catalogue import Catalogue
from opsweep.storage.writes import Delivery, store

from .nights import COPY, FIRST_NIGHT, Nights


class Sweeps(Nights):
    def __init__(self, address):
        super().__init__(address)
        self.rng, self.code = random.Random(0), {}

    def sweep(
        self,
        ms,
        *,
        host=1.0,
        library=1.0,
        code=None,
        pairs=True,
        noise=0.002,
        margin=None,
        day=None,
        state=RunState.FINISHED,
        thresholds=None,
        **more,
    ):
        """The code takes `ms`, times what the `host` and a `library` add. It is new code unless `code` names
        it. Returns the gate's exit code.
        """
        day, self.count = self.count if day is None else day, self.count + 1
        thresholds, case, catalogue = (
            thresholds or Thresholds(),
            Case(COPY, "numba", driver="reorder"),
            Catalogue(),
        )
        revision = more.pop("revision", Revision(code or f"r{day}", "main"))
        started = FIRST_NIGHT + timedelta(days=day)
        with self.database.write() as connection:
            new = runs.NewRun("nightly", revision, started=started, thresholds=thresholds, **more)
            run = runs.begin_run(connection, new)
            [series] = catalogue.series_ids(connection, [(case, "zen5")])
        self.code[run] = revision.name, ms
        time_ms, loaded = ms * host * library, (("libm.so", str(library)),)
        result = Result(case, "zen5", f"job-{run}", Status.PASSED, timing=Timing(time_ms), loaded=loaded)

        delivery = Delivery([as_first(result)], ending=(state, ""))
        for reference in read_references(self.database, [series], runs.find_run(self.database, run)).values():
            old_name, old_ms = self.code.get(reference.control.run, (None, None))
            if pairs and old_name not in (None, revision.name):
                ratio = ms / old_ms * math.exp(self.rng.gauss(0, noise))
                width = 1 + (margin or 2 * noise)
                figures = ratio, ratio / width, ratio * width
                pair = Pair(speed_verdict(*figures, thresholds.step), *figures, time_ms / ratio, loaded)
                result = replace(result, pair=pair)
            assessment = Assessment(series, result, time_ms, reference, old_name == revision.name)
            if assessment.is_suspect(thresholds.step):
                delivery.retests = [assessment.retest(time_ms, thresholds.step, error_rate(1, 1))]
            delivery.results = [assessment.judged(*delivery.retests)]
        with self.database.write() as connection:
            store(connection, catalogue, run, delivery)
        analyse(self.database)
        gate = judge_gate(self.database, runs.find_run(self.database, run), thresholds.step)
        return 3 if gate.regressions else 4 if gate.doubts else 0
