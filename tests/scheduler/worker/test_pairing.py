"""A case beside its control: what the two share, who is blamed for what, and what each has loaded."""

import json
import shutil
from contextlib import ExitStack, nullcontext

import pytest
from support import ROOT, write

from opsweep.errors import InputError
from opsweep.records import Launch, Status, changed_libraries
from opsweep.scheduler.worker.code import local_runner_spec
from opsweep.scheduler.worker.cores import usable_cores
from opsweep.scheduler.worker.runner.handle import Runner, RunnerSpec
from opsweep.scheduler.worker.runner.messages import Visit, Window
from opsweep.scheduler.worker.runner.pairing import Effort, paired_round

# The problem's length chooses what it does. A fault begins only once the tensors are shared with the control.
PLUGIN = """
import ctypes, json, mmap, os, pathlib, threading, time, zlib
import opsweep

SIDE, NOTES = os.environ["SIDE"], pathlib.Path(os.environ["NOTES"])
WRONG, OVERRUN, CHANGE_INPUT, CRASH, RAISE, IDLE = range(1, 7)

def mapping(array):
    for line in pathlib.Path("/proc/self/maps").open():
        span, permissions, offset, _, inode, *_ = line.split()
        start, end = (int(text, 16) for text in span.split("-"))
        if start <= array.ctypes.data < end:
            return permissions, int(inode), int(offset, 16) + array.ctypes.data - start, array.ctypes.data

def state_of(side):
    threads = pathlib.Path(f"/proc/{(NOTES / side).read_text()}/task").glob("*/stat")
    return [stat.read_text().rpartition(") ")[2][0] for stat in threads]

def spin():
    while True:
        zlib.crc32(bytes(1 << 16))

(NOTES / SIDE).write_text(str(os.getpid()))

@opsweep.implementation("reorder", name="mine")
def prepare(problem, tensors):
    src, dst, size = tensors["src"], tensors["dst"], problem.shape[0]
    culprit, fault = {1: "new", 2: "control"}.get(size // 100), size % 100
    other, calls, seen = "control" if SIDE == "new" else "new", [], []
    if size == 300 and SIDE == "control":
        raise opsweep.Unsupported("not yet")
    if size == 400:
        threading.Thread(target=spin, daemon=True).start()
    if size == 700:
        (NOTES / "table").read_text()

    def run():
        end = time.perf_counter() + (3e-3 if size == 500 and SIDE == "new" else 1e-3)
        is_shared = mapping(dst)[0].endswith("s")
        calls.extend([None] * is_shared)
        mine = fault * (culprit == SIDE and (is_shared or fault == RAISE))
        if mine == IDLE and dst[0] == src[0]:
            return
        dst[...] = src + 1 if mine == WRONG or (size == 600 and SIDE == "control") else src
        if mine == OVERRUN and len(calls) == 3:
            ctypes.memset(dst.ctypes.data + dst.nbytes, 0, 4)
        if mine == CHANGE_INPUT and len(calls) == 3:
            src[0] += 1
        if mine == CRASH and len(calls) == 3:
            ctypes.memset(dst.ctypes.data - 4, 0, 4)
            ctypes.string_at(0)
        if mine == RAISE:
            raise RuntimeError("no luck")
        if is_shared and (size == 400 or size > 1000) and not seen:
            seen.append({"src": mapping(src), "dst": mapping(dst), "other": state_of(other)})
            (NOTES / f"{SIDE}.json").write_text(json.dumps(seen[0]))
        while time.perf_counter() < end:
            pass

    return run
"""
EFFORT = Effort(0.05, 0.2, 0.5)


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return tmp_path_factory.mktemp("notes")


def runner_of(side, notes, **env):
    """Each side has a copy of the plugin, in a folder of its own."""
    plugin = write(notes / f"{side} code/mine.py", PLUGIN)
    launch = Launch("mine", "mine", env=(("SIDE", side), ("NOTES", str(notes)), *env.items()))
    return Runner(local_runner_spec(launch, 1, True, [plugin]))


@pytest.fixture(scope="module")
def paired(notes):
    def measure(size):
        for runner in runners:
            runner.start()
        outcome = paired_round(*runners, Visit(f"--reorder {size}", True, Window()), EFFORT, True)
        if size == 400:  # its threads would spin on
            stack.close()
        return outcome

    with ExitStack() as stack:
        runners = [stack.enter_context(runner_of(side, notes)) for side in ("new", "control")]
        yield measure
        for runner in runners:
            runner.close()


def seen_by(side, notes):
    return json.loads((notes / f"{side}.json").read_text())


def test_the_ratio_is_of_the_new_time_to_the_controls(paired):
    outcome = paired(500)
    assert (outcome.status, outcome.control.status) == (Status.PASSED, Status.PASSED)
    assert outcome.ratio > 1.5
    assert outcome.round.fastest_ms >= 3


@pytest.mark.parametrize("size", [1001, 1_200_000])  # on small pages, and on huge ones
def test_both_sides_have_their_tensors_on_the_same_pages_and_addresses(paired, notes, size):
    assert paired(size).ratio
    new, control = seen_by("new", notes), seen_by("control", notes)
    assert new["dst"] == control["dst"]
    assert new["src"][1:] == control["src"][1:] != new["dst"][1:]
    assert (new["src"][0], control["src"][0]) == ("rw-s", "r--s")


def test_every_thread_of_the_side_that_waits_is_stopped(paired, notes):
    assert paired(400).ratio
    for side in ("new", "control"):
        states = seen_by(side, notes)["other"]
        assert len(states) > 1
        assert set(states) == {"T"}


@pytest.mark.parametrize(
    ("size", "status", "reason"),
    [
        (101, "failed", "elements of dst are wrong"),
        (102, "failed", "wrote past the end of dst"),
        (103, "failed", "changed its input src"),
        (104, "crashed", "SIGSEGV"),
        (105, "crashed", "no luck"),
        (106, "failed", "1 of 106 elements of dst"),  # it leaves the control's answer there
    ],
)
def test_a_fault_of_the_new_code_fails_it_and_not_the_control(paired, size, status, reason):
    outcome = paired(size)
    assert (outcome.status, outcome.round, outcome.control) == (status, None, None)
    assert reason in outcome.reason


@pytest.mark.parametrize(
    ("size", "status", "reason"),
    [
        (202, "failed", "wrote past the end of dst"),
        (203, "crashed", "SIGSEGV"),  # its inputs are read-only
        (204, "crashed", "SIGSEGV"),  # after a stray write, which it had no time to report
        (205, "crashed", "no luck"),
        (300, "unsupported", "not yet"),
        (600, "failed", "elements of dst are wrong"),
    ],
)
def test_a_fault_of_the_control_leaves_the_new_code_right_and_timed_alone(paired, size, status, reason):
    outcome = paired(size)
    assert (outcome.status, outcome.ratio, outcome.control.status) == (Status.PASSED, None, status)
    assert outcome.round.calls
    assert reason in outcome.control.reason


def test_what_the_control_writes_to_the_shared_output_is_not_the_new_codes_answer(paired):
    assert paired(201).status is Status.PASSED


def test_what_was_loaded_differs_only_where_the_contents_do(paired, notes):
    write(notes / "table", "1")
    outcome = paired(700)
    assert {"mine.py", "numpy", "libc.so", "opsweep.kernels", "table"} <= dict(outcome.loaded).keys()
    assert changed_libraries(outcome.loaded, outcome.control.loaded) == []
    write(notes / "table", "2")
    with runner_of("later", notes) as later:
        loaded = later.visit(Visit("--reorder 700", False, Window())).loaded
    assert changed_libraries(outcome.loaded, loaded) == ["table"]


def test_older_kernels_run_only_if_they_have_the_runners_protocol(notes, tmp_path):
    kernels = shutil.copytree(ROOT / "kernels", tmp_path / "opsweep/kernels")
    visit = Visit("--reorder 16", True, Window())
    with runner_of("old", notes, OPSWEEP_KERNELS=str(kernels)) as old:
        assert old.visit(visit).status is Status.PASSED
        old.close()
        write(kernels / "harness/__init__.py", "")
        with pytest.raises(InputError, match="version 0 of the runner's protocol"):
            old.start()


@pytest.mark.parametrize(("kills", "starts"), [(1, True), (2, False)])
def test_a_runner_that_is_killed_as_it_starts_gets_one_more_try(tmp_path, kills, starts):
    source = f"""
        import os, pathlib
        tries = pathlib.Path(__file__).with_name("tries")
        with tries.open("a") as file:
            file.write("x")
        if tries.stat().st_size <= {kills}:
            os.kill(os.getpid(), 9)
        """
    spec = RunnerSpec(
        Launch("mine", "mine"), 1, tuple(usable_cores()), (write(tmp_path / "mine.py", source),)
    )
    with Runner(spec) as runner, nullcontext() if starts else pytest.raises(InputError, match="SIGKILL"):
        runner.start()
    assert (tmp_path / "tries").read_text() == "xx"
