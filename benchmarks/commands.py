"""Time every command and Python call that reads or judges history, each in a new process, with its memory.

    python benchmarks/commands.py DATABASE                    # from `opsweep demo`, or from history.py
    python benchmarks/commands.py DATABASE --only whole       # those that must read every result
    python benchmarks/commands.py DATABASE --only changing    # those that write; one finding keeps a note

A command's time includes its start. A Python call's leaves out its imports. pages.py times the dashboard.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta

from common import opsweep, report, scratch

ROW_COMMANDS = ("runs", "results", "history {one}", "history --since {week}", "findings", "compare {a} {b}")
COMMANDS = [
    *(f"{command} --format {form}" for command in ROW_COMMANDS for form in ("table", "json", "csv")),
    "runs --since {week} --batch {batch}",
    "results --limit 20",
    "results {a} {option} --machine {machine}",
    "results --status failed,crashed",
    "results --by driver,impl",
    "results --machine mistyped",
    "results --since {week} --by run",
    "history --limit 20",
    "history --limit 20 --format json",
    "history --driver {driver} --limit 20 --format json",
    "history --driver {driver} --machine {machine} --impl {impl}",
    "history {option} --since {week}",
    "history --label {label} --machine {machine} --threads 1",
    "history --revision {revision} --format csv",
    "history --status failed,crashed",
    "history --status timeout --format json",
    "history --status failed --by driver",
    "history --host {host} --limit 20 --format json",
    "history --host mistyped",
    "history --match mistyped",
    "history --revision mistyped",
    "history --driver {driver} --by date",
    "history --since {week} --by machine,{option_name}",
    "sql 'SELECT * FROM runs'",
    "sql 'SELECT * FROM results LIMIT 20' --format json",
    "sql 'SELECT started, time_ms FROM results WHERE series = {series}' --format csv",
    "sql 'SELECT driver, count(*) FROM results WHERE run = {b} GROUP BY driver'",
    "sql \"SELECT run, problem FROM results WHERE status = 'failed'\"",
    "sql \"SELECT ordered_at, time_ms FROM results WHERE problem = '{problem}' AND ordered_at > '{week}'\"",
    "sql \"SELECT driver, avg(time_ms) FROM results WHERE started > '{week}' GROUP BY driver\"",
    "sql 'SELECT kind, count(*) FROM findings GROUP BY kind'",
    "findings --groups",
    "findings --state open --driver {driver} --limit 20",
    "triage {finding}",
    "compare {a} {b} --by {option_name}",
    "compare {a} {b} --models",
    "compare {a} {b} --driver {driver}",
    "compare numba onednn",
    "compare {machine} {other_machine}",
    *(f"report --format {form}" for form in ("markdown", "html", "junit", "text")),
    "report --since {first}",
    *(f"export {{b}} -o rows.{form}" for form in ("csv", "json", "parquet")),
    "export --limit 20",
    "export --impl {impl} --limit 20",
    "export --findings",
    "export --sql 'SELECT problem, time_ms FROM results WHERE run = {b}'",
    "db prune --before {week}",  # these three ask for confirmation, get none, and change nothing
    "db remove-run {b}",
    "db rename-machine {machine} {other_machine}",
]
CALLS = [
    "opsweep.runs()",
    "opsweep.results()",
    "opsweep.results({a}, driver='{driver}', by='{option_name}')",
    "opsweep.history(series={series})",
    "opsweep.history(driver='{driver}', machine='{machine}', impl='{impl}')",
    "opsweep.history(since='{week}')",
    "opsweep.history(limit=20)",
    "opsweep.findings()",
    "opsweep.compare({a}, {b})",
    "opsweep.sql('SELECT * FROM results WHERE run = {b}')",
]
WHOLE = [
    "history",
    "history --format csv",
    "history --by driver",
    "history --by date",
    "sql 'SELECT status, count(*) FROM results GROUP BY status'",
    "export -o all.parquet",
    "export --full -o all.zip",
    "db backup backup.db",
    "db copy copy.db",
]
CHANGING = [
    "db migrate",
    "db flush",
    "triage {finding} --note timed",
    "db rename-machine {machine} renamed --yes",
    "db rename-machine renamed {machine} --yes",
    "db prune --before {first} --yes",
    "import next.csv --date {next} --revision next",
    "import next.csv --date {next} --revision next",
    "import next.csv --date {late} --revision late",  # it comes out of order
    "db remove-run late --yes",
    "db remove-run next --yes",
    "db reanalyse",
]
SETS = {"commands": COMMANDS, "calls": CALLS, "whole": WHOLE, "changing": CHANGING}
TIMED_CALL = "import opsweep, time; opsweep.runs; t = time.perf_counter(); {}; print(time.perf_counter() - t)"
STOPPED = 124  # the exit code of `timeout`


def row(*arguments):
    return json.loads(opsweep(*arguments, "--format", "json").output)[0]


def facts():
    """Names that the database knows, for the commands to ask about."""
    runs = "SELECT {} FROM runs WHERE main_line AND NOT filtered ORDER BY started {} LIMIT 1"
    last = row("sql", runs.format("run, started, batch", "DESC"))
    first = row("sql", runs.format("run, started, revision", "ASC"))
    results = f"SELECT * FROM results WHERE run = {first['run']} AND labels IS NOT NULL AND driver = 'conv'"
    result = row("sql", results, "--limit", 1)
    started = datetime.fromisoformat(last["started"])
    return result | {
        "a": first["run"],
        "b": last["run"],
        "batch": last["batch"],
        "revision": first["revision"],
        "first": first["started"][:10],
        "week": (started - timedelta(days=6)).date(),
        "next": (started + timedelta(hours=2)).isoformat(),
        "late": (started - timedelta(hours=2)).isoformat(),
        "one": f"--series {result['series']}",
        "label": result["labels"].partition(":")[0],
        "option_name": "dt",
        "option": "dt=bf16",
        "other_machine": row("sql", f"{results} AND machine <> '{result['machine']}' LIMIT 1")["machine"],
        "finding": row("sql", "SELECT max(finding) AS last FROM findings")["last"],
    }


def measure(line, folder, deadline):
    is_call = line.startswith("opsweep.")
    arguments = ["-c", TIMED_CALL.format(line)] if is_call else ["-m", "opsweep", *shlex.split(line)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            ["timeout", str(deadline), sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output if is_call else subprocess.DEVNULL,
            stderr=errors,
            cwd=folder,
        )
        _, status, usage = os.wait4(process.pid, 0)  # this script's own memory, which counts too, is small
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode == STOPPED:
            return f"over {deadline:g} s"
        if process.returncode and "Nothing was changed" not in (message := errors.read()):
            sys.exit(f"{line} exited with {process.returncode}:\n{message[-3000:]}")
        return f"{float(output.read()) if is_call else seconds:.2f} s, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database")
    parser.add_argument("--only", nargs="+", choices=SETS, default=["commands", "calls"])
    parser.add_argument("--match", default="", help="only the lines that fit this regular expression")
    parser.add_argument("--deadline", type=float, default=1000, help="seconds for each")
    given = parser.parse_args()
    os.environ["OPSWEEP_DB"] = given.database if "://" in given.database else os.path.abspath(given.database)  # noqa: PTH100
    known = facts()
    with scratch() as folder:
        if "changing" in given.only:
            night = "SELECT driver, problem, impl, threads, machine, time_ms FROM results WHERE time_ms > 0"
            opsweep("export", "--sql", f"{night} AND run = {known['b']}", "-o", folder / "next.csv")
        for template in (template for name in given.only for template in SETS[name]):
            if re.search(given.match, line := template.format(**known)):
                report(line, measure(line, folder, given.deadline))
