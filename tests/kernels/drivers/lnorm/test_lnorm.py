import random

import numpy as np
import pytest
from numpy import inf, nan
from support.judging import parse, solved, statuses

from opsweep.errors import InputError, Invalid
from opsweep.kernels import tuning
from opsweep.kernels.groups import walk
from opsweep.kernels.spec.problem import checked_tensors
from opsweep.records import Status

TYPES = ("", "", "", "", "--dt=bf16 --ss_dt=bf16")
ATTRIBUTES = (
    "--dir=FWD_I --dt=f32:s8 --attr-scales=src:common:8+dst:common:0.5 --attr-post-ops=add:f32:per_oc"
)


def random_lines(seed, count, types=TYPES, blocked="aBx8b"):
    rng = random.Random(seed)
    for _ in range(count):
        dims = [rng.choice((1, 2, 5, 16, 21, 70)) for _ in range(rng.choice((2, 3)))]
        use = rng.choice(("", "--dir=FWD_I", "--dir=BWD_D", "--dir=BWD_DW", "--dir=BWD_DW", ATTRIBUTES))
        yield (
            f"--lnorm {rng.choice(types)} {use} --inplace={rng.random() < 0.2} "
            f"--tag={rng.choice(('abx', 'abx', 'abx', 'axb', 'abx:axb', blocked))} "
            f"--stat_tag={rng.choice(('any', 'abx', 'ba' if len(dims) == 3 else 'a'))} "
            f"--flags={rng.choice(('', 'C', 'H', 'CH', 'CH', 'GCH', 'CM', 'GM'))} " + "x".join(map(str, dims))
        )


def test_random_problems(monkeypatch):
    monkeypatch.setattr(tuning, "CYCLES_PER_THREAD", 6)
    monkeypatch.setattr(walk, "MAX_CHUNK", 32)
    assert statuses(random_lines(0, 70), threads=(1, 2, 3))[Status.PASSED] > 55


@pytest.mark.parametrize(("name", "solvable"), [("onednn", 117), ("torch", 62)])
def test_others_agree_with_the_reference(name, solvable, request):
    request.getfixturevalue(name)
    # oneDNN mishandles the padding of blocks in this driver.
    assert statuses(random_lines(1, 150, blocked="abx"), name)[Status.PASSED] >= solvable


def test_onednn_has_a_known_fault_in_the_gradient_of_an_rms_norm(onednn):
    lines = [f"--lnorm --dir=BWD_D --flags={flags} 8x100" for flags in ("M", "GM")]
    assert statuses(lines, "onednn") == {Status.UNSUPPORTED: 1, Status.PASSED: 1}


def test_onednn_reads_operands_rightly_beside_a_dim_of_1(onednn):
    line = "--lnorm --tag=axb --attr-post-ops=add:f32:per_oc 3x1x80"
    assert statuses([line], "onednn")[Status.PASSED] == 1


@pytest.mark.parametrize("threads", [1, 2])
def test_a_large_mean_with_a_small_variance(threads):
    rows = (np.random.default_rng(0).normal(size=(3, 20_000)) / 8 + [[1e4], [-3e5], [0]]).astype(np.float32)
    rows[2, 0] = 1000  # an outlier, just where the kernel looks for a pivot
    found = solved("--lnorm 3x20000", threads, src=rows)
    np.testing.assert_allclose(found["mean"], rows.mean(1, np.float64), rtol=2e-7, atol=1e-6)
    np.testing.assert_allclose(found["variance"], rows.var(1, np.float64), rtol=2e-6)


def test_special_values_stay_in_their_rows():
    found = solved("--lnorm 5x3", src=[[inf, 1, 2], [1, -inf, 2], [1, 2, nan], [7, 7, 7], [-1, 0, 1]])
    np.testing.assert_array_equal(found["mean"], [inf, -inf, nan, 7, 0])
    np.testing.assert_allclose(found["dst"][:, 2], [nan, nan, nan, 0, (2 / 3 + 1 / 16) ** -0.5], rtol=1e-6)


def test_worked_rms():
    found = solved("--lnorm --flags=CM 1x4", src=[3.5, 1.5, -1, 0.5], scale=[1, 2, 3, 4])
    assert "mean" not in found
    assert found["variance"].tolist() == [3.9375]
    assert found["dst"].tolist() == [[1.75, 1.5, -1.5, 1]]


def test_no_rows_leave_zero_gradients():
    assert not solved("--lnorm --dir=BWD_DW --flags=CH 0x8")["diff_scale"].any()


def test_options():
    assert (
        parse("--lnorm --flags=sg --tag=tnc:any --stat_tag=undef 2x3x4").text == "--lnorm --flags=GCH 2x3x4"
    )
    with pytest.raises(InputError, match="flag other than G, C, H, M"):
        parse("--lnorm --flags=R 2x3")
    with pytest.raises(Invalid, match="two dims"):
        checked_tensors(parse("--lnorm 8"))


def test_long_sums_in_one_lane_keep_the_variance_accurate():
    assert statuses(["--lnorm --dt=f16:f16 --tag=axb --inplace=true 6x2x128x1024"]) == {Status.PASSED: 1}
