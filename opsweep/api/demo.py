"""Simulated history to look at.

Nothing here is measured; its runs are marked, and so is every page that shows them.
"""

import hashlib
import math
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from ..analysis.intervals import MIN_ROUNDS, summarise
from ..analysis.judge import analyse
from ..errors import InputError, Invalid, Unsupported
from ..kernels.problem import checked_tensors, option_defaults, traffic
from ..kernels.registry import Registry
from ..records import (
    Case,
    Environment,
    Host,
    HostShift,
    Peaks,
    Probe,
    Result,
    Retest,
    Revision,
    Round,
    RunState,
    Status,
    Verdict,
)
from ..scheduler.plan import Request, make_plan
from ..storage import runs
from ..storage.catalogue import Catalogue, store_defaults
from ..storage.database import open_database
from ..storage.writes import Delivery, store

NIGHTS = 90
LAST = NIGHTS - 1
PROBLEMS_PER_DRIVER = 6
MODEL = "resnet_50"
UPGRADE_NIGHT = 55  # of numba


@dataclass(frozen=True)
class Site:
    host: Host
    gflops: float  # of one core
    memory_gbs: float
    noise: float


SITES = [
    Site(Host("zen5-a", "zen5", "Simulated Zen 5", "avx512", tuple(range(16))), 280, 48, 0.006),
    Site(
        Host("sapphire-a", "sapphire", "Simulated Sapphire Rapids", "amx", tuple(range(32))), 170, 22, 0.008
    ),
    Site(
        Host("graviton-a", "graviton", "Simulated Graviton 3", "sve", tuple(range(16))), 80, 35, 0.025
    ),  # the noisy one
]
SLOW_HOST_NIGHTS = {30: 0.09, 71: 0.12, LAST: 0.08}  # of the noisy host


def _is_int8(case: Case) -> bool:
    return "s8" in case.problem


# The planted steps: the first night, the change, and the cases that it hits.
STEPS: list[tuple[int, float, Callable[[Case, str], bool]]] = [
    (LAST, 0.18, lambda case, machine: case.driver == "conv" and _is_int8(case) and machine == "zen5"),
    (UPGRADE_NIGHT, 0.11, lambda case, machine: case.driver in ("softmax", "lnorm")),
    (40, -0.2, lambda case, machine: case.driver == "reorder"),
    (20, 0.3, lambda case, machine: case.driver == "matmul" and machine == "sapphire"),
    (26, 1 / 1.3 - 1, lambda case, machine: case.driver == "matmul" and machine == "sapphire"),
]


def _templates(registry: Registry) -> Iterator[Result]:
    """Real problems from the ready batches, with their bytes and operations."""
    for name in (MODEL, *registry.driver_names):
        cases = list({case.problem: case for case in make_plan(Request((name,))).cases}.values())
        for case in cases if name == MODEL else cases[:: math.ceil(len(cases) / PROBLEMS_PER_DRIVER)]:
            problem = registry.parse(case.problem)
            with suppress(Invalid, Unsupported):
                moved, operations = sum(traffic(checked_tensors(problem))), problem.operations() or None
                for impl in ("numba", "onednn"):
                    own = replace(case, impl=impl, threads=1, labels=case.labels * (name == MODEL))
                    yield Result(own, "", "", Status.PASSED, bytes=moved, operations=operations)


def _usual_ms(template: Result, site: Site) -> float:
    case = template.case
    peak = site.gflops * (4 if _is_int8(case) else 1)
    efficiency = random.Random(f"{case.problem} {case.impl} {site.host.machine}").uniform(0.55, 0.95)
    return (
        max((template.operations or 0) / peak, (template.bytes or 0) / site.memory_gbs) / 1e6 / efficiency
        + 3e-4
    )


def _night(
    night: int, site: Site, templates: list[tuple[Result, float]], rng: random.Random
) -> tuple[Delivery, list[int]]:
    """One host's night, and the positions of the results that a sweep would have confirmed as changed."""
    host, slow = site.host, SLOW_HOST_NIGHTS.get(night, 0.0) if site is SITES[-1] else 0.0
    news, confirmed = Delivery(), []
    for position, (template, time_ms) in enumerate(templates):
        case = template.case
        steps = [
            (first, change)
            for first, change, hits in STEPS
            if first <= night and case.impl == "numba" and hits(case, host.machine)
        ]
        time_ms *= (
            math.prod(1 + change for _, change in steps) * (1 + slow) * math.exp(rng.gauss(0, site.noise))
        )
        confirmed += [position] * any(first == night for first, _ in steps)
        medians = [time_ms * math.exp(rng.gauss(0, site.noise)) for _ in range(MIN_ROUNDS)]
        timing = summarise([Round(ms, 0.98 * ms, 1.02 * ms, max(3, int(15 / ms))) for ms in medians])
        news.results.append(
            replace(
                template, machine=host.machine, host=host.name, timing=timing, setup_ms=0.4, cost_ms=120.0
            )
        )
    if night == LAST and host.machine == "sapphire":
        broken = max(
            position
            for position, (one, _) in enumerate(templates)
            if (one.case.driver, one.case.impl) == ("reorder", "numba")
        )
        detail = "[7][DST][0:0:0:7] exp_f32:2.5 exp:2 got:3 diff:1 rdiff:0.5"
        news.results[broken] = replace(
            news.results[broken],
            status=Status.FAILED,
            timing=None,
            reason="1 element of dst is wrong (simulated)",
            detail=detail,
        )

    def peaks(cores: int) -> Peaks:
        speed = math.exp(rng.gauss(0, site.noise / 2)) / (1 + slow)
        gflops = site.gflops * cores * speed
        return Peaks(
            gflops,
            2 * gflops,
            4 * gflops,
            site.memory_gbs * cores**0.5 * speed,
            site.noise * rng.uniform(0.3, 1),
        )

    news.probes.append(
        (host, Probe(peaks(1), peaks(len(host.cores)), "performance", site is SITES[-1], 0.1, slow / 2))
    )
    numba = "0.68.1" if night >= UPGRADE_NIGHT else "0.67.0"
    news.environments += [
        Environment(host.name, "numba", {"numba": numba}),
        Environment(host.name, "onednn", {"onednn": "3.13.1"}),
    ]
    news.shifts += [
        HostShift(
            host.name, slow, f"{host.name} was {slow:.0%} slower than usual, on its cases and on its probe"
        )
    ] * bool(slow)
    return news, confirmed


def fill_demo(address: str, say: Callable[[str], None]) -> None:
    with open_database(address, create=True) as database:
        if listed := runs.list_runs(database):
            if any(row["origin"] != "simulated" for row in listed):
                raise InputError(f"{database.name} holds real results; the demo needs a database of its own")
            say(f"{database.name} holds the demo already; delete it to start afresh.")
            return
        say(f"Simulating {NIGHTS} nights into {database.name}")
        registry, rng, catalogue = Registry(), random.Random(0), Catalogue()
        templates = list(
            {template.case: template for template in reversed(list(_templates(registry)))}.values()
        )[::-1]
        usual = {site: [(template, _usual_ms(template, site)) for template in templates] for site in SITES}
        last_night = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=6)
        with database.write() as connection:
            store_defaults(
                connection, {name: option_defaults(registry.driver(name)) for name in registry.driver_names}
            )
            for night in range(NIGHTS):
                started = last_night - timedelta(days=LAST - night)
                revision = Revision(
                    hashlib.sha1(bytes([night])).hexdigest(), "main", url="https://example.com/kernels"
                )
                run = runs.begin_run(
                    connection, runs.NewRun("nightly", revision, "simulated", started=started)
                )
                for site in SITES:
                    news, confirmed = _night(night, site, usual[site], rng)
                    ids = catalogue.series_ids(
                        connection, [(result.case, result.machine) for result in news.results]
                    )
                    for position in confirmed:
                        timing = news.results[position].timing
                        news.retests += (
                            [
                                Retest(
                                    ids[position], Verdict.CONFIRMED, usual[site][position][1], timing.time_ms
                                )
                            ]
                            if timing
                            else []
                        )
                    store(connection, catalogue, run, news)
                runs.end_run(connection, run, RunState.FINISHED, at=started + timedelta(hours=2))
        analyse(database)
