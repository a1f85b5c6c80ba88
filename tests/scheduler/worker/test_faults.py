"""Each planted fault is reported as what it is, while the other cases finish."""

import ctypes
import shlex

import numpy as np
import pytest
from support import write

import opsweep
from opsweep.kernels.harness.check import check

PLUGIN = """
import ctypes, os, time
import numpy as np
import opsweep

@opsweep.implementation("reorder", name="faulty")
def prepare(problem, tensors):
    src, dst, fault = tensors["src"], tensors["dst"], problem.shape[0]
    layout, calls, memory = tensors.layout("dst"), [], []
    if fault == 12:
        memory.append(src.copy())
    if fault == 13:
        raise RuntimeError("no luck")

    def run():
        calls.append(None)
        if fault == 14 and not memory:
            memory.append(src.copy())
        source = memory[0] if memory else src
        values = np.trunc(source) if fault == 2 else np.rint(source)
        values = values.astype(np.int64) if fault == 3 else np.clip(values, -128, 127)
        tail = dst[-1, -1, -1, 0].copy()
        layout.write(dst, values.astype(np.int8))
        if fault == 4:
            dst[-1, -1, -1, 0] = tail
        if fault == 5:
            dst[0, -1, 0, -1] = 1
        if fault == 6:
            ctypes.memset(dst.ctypes.data + dst.nbytes, 0, 4)
        if fault == 7:
            ctypes.string_at(0)
        while fault == 8:
            pass
        if fault == 9:
            src[0, 0, 0] += 1
        if fault == 10 and len(calls) > 3:
            dst[0, 0, 0, 0] ^= 1
        if fault == 11:
            print("giving up")
            os._exit(3)

    return run
"""
FAULTS = {
    1: ("passed", ""),
    2: ("failed", "elements of dst are wrong"),  # truncates
    3: ("failed", "elements of dst are wrong"),  # does not saturate
    4: ("failed", "1 of 1088 elements of dst were never written"),
    5: ("failed", "1 padding elements of dst are not zero"),
    6: ("failed", "wrote past the end of dst"),
    7: ("crashed", "killed by SIGSEGV"),
    8: ("timeout", "no answer in 3 s"),
    9: ("failed", "changed its input src"),
    10: ("failed", "after timing, 1 of"),
    11: ("crashed", "exited with code 3"),
    12: ("failed", "elements of dst are wrong"),  # works the answer out in `prepare`
    13: ("crashed", "RuntimeError: no luck"),
    14: ("failed", "elements of dst are wrong on edge values"),  # remembers its first answer
    15: ("passed", ""),
}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    write(folder / "faulty.py", PLUGIN)
    shapes = [f"{fault}x17x16" for fault in FAULTS]
    entry = f"{{driver: reorder, ddt: s8, dtag: aBx8b, shapes: {shapes}}}"
    batch = write(
        folder / "faults.yaml", f"plugins: faulty.py\nimpl: faulty\ntimeout: 3\nrounds: 2\ncases: [{entry}]"
    )
    ending = opsweep.sweep(batch, db=folder / "opsweep.db", quiet=True)
    results = opsweep.results(db=folder / "opsweep.db").fillna({"reason": "", "detail": ""})
    return ending, {int(row.problem.split()[-1].split("x")[0]): row for row in results.itertuples()}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported_as_what_it_is(swept, fault):
    result, (status, reason) = swept[1][fault], FAULTS[fault]
    assert result.status == status
    assert reason in result.reason
    assert (result.time_ms > 0) == (status == "passed")


def test_the_details_say_where(swept):
    results = swept[1]
    assert "exp:127 got:" in results[3].detail
    assert "[1087][DST][3:16:15]" in results[4].detail
    assert "faulty.py" in results[7].detail
    assert "faulty.py" in results[8].detail
    assert "giving up" in results[11].detail
    assert "faulty.py" in results[13].detail.splitlines()[1]  # the traceback begins at the user's code


def test_the_summary_has_a_command_that_reproduces_a_failure(swept, cli):
    assert (swept[0].state, swept[0].exit_code) == ("finished", 1)
    command = next(line for line in swept[0].summary.splitlines() if "Reproduce: " in line)
    answer = cli(*shlex.split(command)[2:])
    assert answer.code == 1
    assert "0:FAILED (errors:" in answer.out


def test_only_a_write_outside_the_tensors_marks_the_process_as_corrupted():
    def overrun(_, tensors):
        return lambda: ctypes.memset(tensors["y"].ctypes.data + tensors["y"].nbytes, 0, 4)

    problem = not_a_number(opsweep.Role.OUTPUT)
    assert check(problem, overrun).corrupted
    assert not check(problem, lambda *_: lambda: None).corrupted


def not_a_number(role):
    class Undefined(opsweep.Problem):
        driver = "undefined"

        def tensors(self):
            return {"y": opsweep.Tensor(self.shape, role=role)}

        def reference(self, inputs):
            return {"y": opsweep.Expected(np.full(self.shape, np.nan))}

    return Undefined(shape=(20,))


def test_poison_does_not_pass_for_an_answer_of_nan():
    problem = not_a_number(opsweep.Role.OUTPUT)
    assert check(problem, lambda _, tensors: lambda: tensors["y"].fill(np.nan)).status == "passed"
    assert check(problem, lambda *_: lambda: None).reason == "20 of 20 elements of y were never written"


def test_a_driver_without_an_output_passes_nothing():
    with pytest.raises(ValueError, match="role OUTPUT"):
        check(not_a_number(opsweep.Role.INPUT), lambda *_: lambda: None)
