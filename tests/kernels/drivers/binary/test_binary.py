import random
from dataclasses import replace

import numpy as np
import pytest
from support.judging import parse, solved, status_of, statuses

from opsweep.errors import InputError, Invalid
from opsweep.kernels.drivers.binary import kernel
from opsweep.kernels.harness.check import check
from opsweep.kernels.spec.attributes.algorithms import binary_algorithm
from opsweep.kernels.spec.attributes.quantisation import Quantities
from opsweep.kernels.spec.problem import checked_tensors
from opsweep.records import Status

TAGS = ("abx", "axb", "aBx8b", "aBx16b", "xba")
ATTRIBUTES = (
    *("", "", "", "--inplace=true", "--attr-scales=src:common:0.5+src1:common:3"),
    *("--attr-post-ops=sum:2+relu:0.5", "--attr-post-ops=add:f32:per_oc+prelu:per_oc"),
)


def binary(text):
    return parse(f"--binary {text}")


def random_problem(rng, tags=TAGS, types=("f32", "f32", "f32", "s8")):
    dims = [rng.choice((1, 2, 3, 7, 16, 32)) for _ in range(rng.randint(2, 4))]
    shapes = ("x".join(str(size if rng.random() < kept else 1) for size in dims) for kept in (0.95, 0.6))
    return (
        f"--binary --sdt={rng.choice(types)}:{rng.choice(types)} --ddt={rng.choice(types)}"
        f" {rng.choice(ATTRIBUTES)}"
        f" --stag={rng.choice(tags)}:{rng.choice(('any', rng.choice(tags)))}"
        f" --dtag={rng.choice(('any', 'any', 'any', rng.choice(tags)))}"
        f" --alg={rng.choice(('add', 'sub', 'div', rng.choice(binary_algorithm.words)))} {':'.join(shapes)}"
    )


def test_random_problems_agree_with_the_reference():
    rng = random.Random(0)
    assert statuses((random_problem(rng) for _ in range(300)), threads=(1, 2))[Status.PASSED] > 250


def test_onednn_agrees_with_the_reference(onednn):
    rng = random.Random(1)
    lines = (random_problem(rng, TAGS[:2]) for _ in range(200))
    assert statuses(lines, "onednn")[Status.PASSED] >= 151


def test_torch_agrees_with_the_reference(torch):
    rng = random.Random(2)
    assert (
        statuses((random_problem(rng, TAGS[:2], ("f32",)) for _ in range(100)), "torch")[Status.PASSED] >= 82
    )


def test_strides_an_empty_result_and_work_that_threads_share():
    lines = [
        *("--strides=9x1:1x5:20x2 4x7:4x7", "0x3:1x3", "100003:100003", "--alg=select 77x999:77x1"),
        "--stag=aBx4b:aBx1b 1x32x3x2:1x32x1x2",
        "--stag=aBx4b:aBx4b --ddt=s32 --alg=ge 3x33x5:3x33x5",  # the last block clears its own padding
        *("--stag=axb:any 4x3x99x99:1x3", "--stag=aBx16b:any --attr-post-ops=sum 4x20x33x33:4x20"),
    ]
    assert statuses([f"--binary {line}" for line in lines], threads=(2,))[Status.PASSED] == len(lines)


@pytest.mark.parametrize(
    "text",
    [
        "--stag=axb:any --attr-post-ops=prelu:per_oc 3x5x23x29:3x5",
        "--stag=axb:any --attr-post-ops=depthwise:scale_shift 1x37x1013:1x1",
        "--sdt=bf16:bf16 --ddt=bf16 --stag=aBx16b:any --attr-post-ops=sum 2x40x21x23:1x40",
        "--sdt=u8:u8 --ddt=u8 --stag=aBx8b:aBx8b --inplace=true 1x11x2503:1x11",
    ],
)
def test_folded_rows_may_end_with_a_shorter_one(text):
    assert statuses([f"--binary {text}"], threads=(2,))[Status.PASSED] == 1


@pytest.mark.parametrize(
    "options",
    [
        "--ddt=s8 --alg=sub --attr-post-ops=relu+sum+max:u8:per_oc",
        "--ddt=u8 --alg=ge --attr-post-ops=add:s8+linear:0.5:1",
        "--ddt=f32 --alg=mul --attr-post-ops=" + "+".join(["mul:s8:per_tensor"] * 6),
    ],
)
def test_bytes_stay_integers_for_as_long_as_that_is_exact(options):
    assert statuses([f"--binary --sdt=s8:u8 {options} 5x7x1001:5x1x1001"])[Status.PASSED] == 1


@pytest.mark.parametrize("algorithm", binary_algorithm.words)
def test_every_pair_of_special_values_is_right(algorithm):
    values = [np.nan, np.inf, -np.inf, 0, 3e38, -3e38, 1, -2]
    dst = solved(f"--binary --alg={algorithm} 8x1:1x8", src=values, src1=values)["dst"]
    passes_nan_on = algorithm in ("add", "sub", "mul", "div", "max", "min")
    assert np.isnan([dst[0], dst[:, 0]]).all() == passes_nan_on


def test_a_later_shape_is_padded_on_the_right_and_results_saturate():
    tensors = solved("--binary --sdt=u8:s8 --ddt=u8 --alg=sub 2x2:2", src=[1, 250, 1, 250], src1=[-10, 10])
    assert tensors["dst"].tolist() == [[11, 255], [0, 240]]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("--alg=ge", {"alg": "gt"}),
        ("--alg=max --sdt=u8:u8 --ddt=u8", {"alg": "min"}),
        ("--alg=select", {"alg": "max"}),
        ("--attr-post-ops=sum", {"post_ops": binary("1:1").post_ops}),
        ("--attr-scales=src1:common:0.5", {"scales": Quantities()}),
    ],
)
def test_planted_faults_are_caught(text, fault):
    def prepare(problem, tensors):
        return kernel.prepare(replace(problem, **fault), tensors)

    assert check(binary(f"{text} 4x16x5:1x16x1"), prepare).status is Status.FAILED


def test_a_broadcast_along_the_wrong_dim_is_caught():
    assert status_of("--binary 8x8:8x1", lambda src, src1, dst: {"dst": src + src1.T}) is Status.FAILED


@pytest.mark.parametrize(
    "text",
    [
        "4x3",
        "4x3:4x2",
        "--sdt=f32 4:4",
        "--stag=abx 4:4",
        "--inplace=true 1x3:4x3",
        "--attr-scales=src:per_oc 4x3:4x3",
    ],
)
def test_meaningless_problems_are_refused(text):
    with pytest.raises((InputError, Invalid)):
        checked_tensors(binary(text))
