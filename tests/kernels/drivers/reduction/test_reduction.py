import random

import numpy as np
import pytest
from numpy import inf, nan
from support.judging import parse, solved, statuses

from opsweep.errors import InputError, Invalid
from opsweep.kernels import tuning
from opsweep.kernels.drivers.reduction.problem import ALGORITHMS
from opsweep.kernels.groups import walk
from opsweep.kernels.spec.problem import checked_tensors
from opsweep.records import Status

TYPES = ("", "", "", "", "--sdt=u8 --ddt=s32")


def random_lines(seed, count, types=TYPES):
    rng = random.Random(seed)
    for _ in range(count):
        src = [rng.choice((1, 2, 3, 5, 16, 17, 40)) for _ in range(rng.choice((2, 3, 4)))]
        dst = [rng.choice((1, size)) for size in src]
        yield (
            f"--reduction {rng.choice(types)} --alg={rng.choice(ALGORITHMS)} "
            f"--p={rng.choice((1, 2, 2, 2.5))} "
            f"--eps={rng.choice((0, 0.5))} --stag={rng.choice(('abx', 'abx', 'axb', 'aBx8b'))} "
            f"--dtag={rng.choice(('any', 'any', 'abx'))} "
            f"--attr-post-ops={rng.choice(('', 'sum+mul:f32:per_oc'))} "
            + ":".join("x".join(map(str, dims)) for dims in (src, dst))
        )


def test_random_problems(monkeypatch):
    monkeypatch.setattr(tuning, "CYCLES_PER_THREAD", 6)
    monkeypatch.setattr(walk, "MAX_CHUNK", 32)
    assert statuses(random_lines(0, 120), threads=(1, 2, 3))[Status.PASSED] > 100


@pytest.mark.parametrize(("name", "solvable"), [("onednn", 143), ("torch", 58)])
def test_others_agree_with_the_reference(name, solvable, request):
    request.getfixturevalue(name)
    assert statuses(random_lines(1, 200), name)[Status.PASSED] >= solvable


@pytest.mark.parametrize("layout", ["ab", "ba"])
@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--alg=sum", [-1, nan, nan, inf, nan, -inf]),
        ("--alg=max", [3, nan, nan, inf, inf, -inf]),
        ("--alg=min", [-4, nan, nan, 1, -inf, -inf]),
        ("--alg=mul", [-12, nan, nan, inf, -inf, inf]),
        ("--alg=norm_lp_max --p=2 --eps=1", [5, nan, nan, inf, inf, inf]),
    ],
)
def test_special_values(options, wanted, layout):
    rows = [[3, -4], [nan, 1], [1, nan], [inf, 1], [inf, -inf], [-inf, -inf]]
    found = solved(f"--reduction {options} --stag={layout} 6x2:6x1", src=rows)["dst"]
    np.testing.assert_array_equal(found.ravel(), wanted)


@pytest.mark.parametrize("dtype", ["s8", "u8"])
@pytest.mark.parametrize("alg", ["sum", "max", "min"])
def test_long_rows_of_bytes(alg, dtype):
    assert statuses([f"--reduction --sdt={dtype} --alg={alg} 40x333:40x1"])[Status.PASSED] == 1


def test_a_long_sum_does_not_stall():
    found = solved("--reduction 1000000x2:1x2", src=np.full(2_000_000, 0.1, np.float32))["dst"]
    np.testing.assert_allclose(found, 100_000, rtol=2e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("4x8:2x8", "or 1"),
        ("0x8:1x8", "nothing to reduce"),
        ("--alg=norm_lp_sum --p=0.5 4x8:1", "p of 1 or more"),
        ("--alg=norm_lp_sum --sdt=s8 4x8:1", "float source"),
    ],
)
def test_problems_without_meaning(text, cause):
    with pytest.raises(Invalid, match=cause):
        checked_tensors(parse(f"--reduction {text}"))


def test_descriptors():
    assert parse("--reduction --alg=MEAN --p=0 4x8x2:4").text == "--reduction --alg=mean 4x8x2:4x1x1"
    with pytest.raises(InputError, match="two shapes"):
        parse("--reduction 4x8")
