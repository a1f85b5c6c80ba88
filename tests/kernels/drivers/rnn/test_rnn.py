import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support.judging import verdict_of

from opsweep.errors import InputError, Invalid, Unsupported
from opsweep.kernels.drivers.rnn.kernel import builder, forward, partition, prepare
from opsweep.kernels.drivers.rnn.network import Network
from opsweep.kernels.harness.check import check
from opsweep.kernels.harness.registry import Registry
from opsweep.kernels.harness.trial import Trial
from opsweep.kernels.spec.data_sets import EXACT
from opsweep.kernels.spec.problem import checked_tensors
from opsweep.kernels.spec.tensors import Role
from opsweep.records import Status

DIRECTIONS = ("left2right", "right2left", "concat", "sum")
LSTM = "--alg=VANILLA_LSTM"
FULL_LSTM = f"{LSTM} --with-peephole=true --with-projection=true"
CELLS = [
    *(f"--activation={name}" for name in ("RELU", "TANH", "LOGISTIC")),
    LSTM,
    FULL_LSTM,
    *(f"--alg={name}" for name in ("VANILLA_GRU", "LBR_GRU", "VANILLA_AUGRU", "LBR_AUGRU")),
]


def parse(line):
    return Registry().parse(f"--rnn {line}")


def assert_passes(line, impl="numba", threads=1):
    verdict = verdict_of(f"--rnn {line}", impl, threads)
    assert verdict.status is Status.PASSED, f"{line}: {verdict}"


def drawn(problem):
    given = {name: spec for name, spec in problem.tensors().items() if spec.role is not Role.OUTPUT}
    return {name: problem.input_data(name, spec, EXACT).astype(np.float64) for name, spec in given.items()}


def random_network(rng, cell, widths):
    """A direction, strides and a shape that the cell allows."""
    attends = "AUGRU" in cell
    layers, steps = 1 if attends else rng.choice([1, 3]), rng.choice([1, 2, 7])
    dhc = rng.choice(widths)
    dic = rng.choice(widths) if "projection" in cell else dhc
    slc = dic if layers > 1 else rng.choice(widths)
    sic = dic if steps > 1 or "GRU" in cell else rng.choice(widths)
    layout = rng.choice(["any", "abc:any:bac --trivial-strides=false", "bac:abcde:abc"])
    shape = f"l{layers}t{steps}mb{rng.choice([1, 3, 14])}sic{sic}slc{slc}dhc{dhc}dic{dic}"
    return (
        f"{cell} --direction={'left2right' if attends else rng.choice(DIRECTIONS)} --tag={layout} "
        f"--flags={rng.choice(['', 'O'])} {shape}"
    )


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("sic8", "l1t1mb2sic8slc8dhc8dic8"),
        ("--l=2 --t=3 --mb=4 l9t9mb9_sic8", "l2t3mb4sic8slc8dhc8dic8"),
        ("--prop=BWD_D --scaling=none sic4slc5dic6dlc6", "--prop=BWD_DW l1t1mb2sic4slc5dhc6dic6"),
        (
            "--alg=lbr_gru --activation=UNDEF --flags=O --scaling=per_oc --tag=tnc:ldigo:ntc sic8",
            "--tag=abx:abx:bac --alg=LBR_GRU l1t1mb2sic8slc8dhc8dic8",
        ),
    ],
)
def test_every_spelling_has_one_text(written, text):
    assert parse(written).text == parse(text).text == f"--rnn {text}"


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("t3mb4", InputError, "lacks sic"),
        ("sic4dhc4dlc4", InputError, "older key"),
        ("--tag=abc:any sic4", InputError, "SRC:WEI:DST"),
        ("t0sic4", Invalid, "one step"),
        ("sic4dic5", Invalid, "dic must equal dhc"),
        ("l2sic4slc5", Invalid, "slc must equal dic"),
        ("t2sic4dhc5", Invalid, "sic must equal dic"),
        ("--alg=LBR_AUGRU --direction=sum sic4", Invalid, "left2right"),
        ("--with-peephole=true sic4", Invalid, "only an LSTM"),
        ("--activation=UNDEF sic4", Invalid, "needs an activation"),
        ("--attr-post-ops=relu sic4", Invalid, "no post-op"),
        (f"{LSTM} --cfg=u8u8u8u8 --scaling=none sic4", Invalid, "need a scaling"),
        ("--alg=LBR_GRU --cfg=u8u8u8u8 sic4", Unsupported, "int8"),
    ],
)
def test_bad_problems_say_why(line, error, words):
    with pytest.raises(error, match=words):
        checked_tensors(parse(line))


def test_directions_merge_only_above_the_top_layer():
    problem = parse("--direction=concat l2t3mb1sic1")
    inputs = {name: np.zeros_like(data) for name, data in drawn(problem).items()}
    inputs["src_layer"][:, 0, 0], inputs["weights_layer"][:], inputs["weights_iter"][:] = (1, 10, 100), 1, 1
    # Each layer keeps a running total: 1, 11, 111 and then 1, 12, 123 along time.
    assert problem.reference(inputs)["dst_layer"].values[:, 0].tolist() == [[1, 321], [12, 210], [123, 100]]


@pytest.mark.parametrize(
    ("cell", "direction"),
    [
        (cell, direction)
        for cell in [*CELLS, f"{LSTM} --skip-nonlinear=true"]
        for direction in DIRECTIONS[: 1 if "AUGRU" in cell else 4]
    ],
)
def test_gradients_agree_with_finite_differences(cell, direction):
    shape = f"l{1 + ('AUGRU' not in cell)}t3mb2sic3dhc{3 + ('projection' in cell)}dic3"
    problem = parse(f"--prop=BWD_DW --flags=O {cell} --direction={direction} {shape}")
    inputs, rng = drawn(problem), np.random.default_rng(1)
    gradients = problem.reference(inputs)

    def loss(name, change):
        outputs = Network(problem, inputs | {name: inputs[name] + change}).forward()
        return sum(np.vdot(values, inputs[f"diff_{output}"]) for output, values in outputs.items())

    for name in (name for name in inputs if not name.startswith("diff_")):
        change = 1e-6 * rng.standard_normal(inputs[name].shape)
        slope = (loss(name, change) - loss(name, -change)) / 2
        assert np.vdot(gradients[f"diff_{name}"].values, change) == pytest.approx(
            slope, rel=1e-6, abs=1e-14
        ), name


@pytest.mark.parametrize(
    ("cell", "operator"), [("--activation=TANH", "rnn_tanh"), (LSTM, "lstm"), ("--alg=LBR_GRU", "gru")]
)
def test_the_gradients_are_those_of_autograd(cell, operator):
    torch = pytest.importorskip("torch")
    problem = parse(f"--prop=BWD_DW --flags=O {cell} t3mb2sic4slc3")
    inputs = drawn(problem)
    given = {name: torch.tensor(values, requires_grad=True) for name, values in inputs.items()}
    order = [1, 0, 2] if problem.is_gru else list(range(problem.gates))  # PyTorch has the reset gate first
    weights = [given[name][0, 0][:, order].flatten(1).T for name in ("weights_layer", "weights_iter")]
    bias = given["bias"][0, 0]
    second = torch.cat([0 * bias[:2], bias[3:]]) if problem.is_lbr else 0 * bias
    names = ["layer", "iter", "iter_c"][: 2 + problem.is_lstm]
    states = [given[f"src_{name}"][0] for name in names[1:]]
    outputs = getattr(torch, operator)(
        given["src_layer"],
        states if problem.is_lstm else states[0],
        [*weights, bias[order].flatten(), second.flatten()],
        *(True, 1, 0.0, True, False, False),
    )
    sum((out * given[f"diff_dst_{name}"]).sum() for name, out in zip(names, outputs, strict=True)).backward()
    for name, expected in problem.reference(inputs).items():
        assert expected.values == pytest.approx(given[name.removeprefix("diff_")].grad.numpy(), abs=1e-12), (
            name
        )


@pytest.fixture(params=[(1, 1), (2, 1), (2, 2)], ids=["alone", "by samples", "by columns"])
def threads(request, monkeypatch):
    """Small problems are shared out as large ones would be."""
    count, team_size = request.param
    monkeypatch.setattr(builder, "team_size", lambda *_: count)
    monkeypatch.setattr(partition, "_estimated_cost", lambda *args: len(args[-1][0].threads) != team_size)
    return count


@pytest.mark.parametrize("cell", [CELLS[0], FULL_LSTM, "--alg=VANILLA_GRU", "--alg=LBR_AUGRU"])
def test_random_problems(cell, threads):
    rng = random.Random(f"{cell} {threads}")
    for prop in ("FWD_I", "BWD_DW") * 4:
        assert_passes(f"--prop={prop} {random_network(rng, cell, (1, 7, 16, 19, 32))}", threads=threads)


@pytest.mark.parametrize(
    "line",
    [
        f"{LSTM} t100mb3sic130",
        "--prop=BWD_DW t67mb9sic16slc530",
        "--prop=BWD_DW --flags=O --tag=abc:abdec:abc --alg=VANILLA_GRU t3mb2sic19",
        "--tag=abc:abdec:abc --alg=VANILLA_GRU t3mb2sic19",
        f"--tag=abc:abcde:abc {LSTM} l2t1mb1sic150",
        "--tag=abc:abcde:abc --alg=LBR_GRU t5mb3sic150",
        "--prop=BWD_DW --flags=O t2mb0sic4",
        "--prop=BWD_DW --cfg=bf16 --activation=TANH --direction=sum l2t5mb3sic15",
        "--cfg=f16 --skip-nonlinear=true t2mb131sic9",
        f"{FULL_LSTM} --cfg=f32u8f32u8 --scaling=per_oc --scaling-proj=per_oc --direction=sum "
        "l2t5mb9sic13dhc15dic13",
        "--alg=VANILLA_GRU --cfg=s8s8s8f32 t100mb3sic16",
        "--cfg=bf16 --prop=BWD_DW --alg=VANILLA_LSTM --direction=right2left l1t1mb1sic1slc1dhc160dic160",
    ],
)
def test_types_and_sizes(line, threads):
    assert_passes(line, threads=threads)


def test_huge_inputs_saturate_the_gates():
    problem = parse(f"{LSTM} t2mb2sic16")
    trial = Trial(problem, prepare)
    trial.fill(EXACT)
    trial.tensors["src_layer"][...] *= 1e30
    trial.run()
    with np.errstate(over="raise"):
        expected = problem.reference(trial.tensors)
    assert trial.tensors["dst_layer"] == pytest.approx(expected["dst_layer"].values, abs=1e-6)


def changing_tensors(change):
    def plant(monkeypatch):
        true = builder.ScheduleBuilder.tensor
        monkeypatch.setattr(
            builder.ScheduleBuilder, "tensor", lambda self, name: change(name, true(self, name))
        )
        return prepare

    return plant


@changing_tensors
def swapped_gates(name, array):
    return (
        np.ascontiguousarray(array[..., [1, 0, *range(2, array.shape[-2])], :]) if array.ndim == 5 else array
    )


@changing_tensors
def common_scale(name, array):
    return array.mean(keepdims=True) if name == "weights_scales" else array


@changing_tensors
def weights_cut_to_f16(name, array):
    return array.astype(np.float16).astype(np.float32) if name == "weights_iter" else array


def unreversed_direction(monkeypatch):
    return lambda problem, tensors: prepare(replace(problem, direction="left2right"), tensors)


def missing_compensation(monkeypatch):
    true = forward._Layer._compensation
    monkeypatch.setattr(forward._Layer, "_compensation", lambda *args: 0 * true(*args))
    return prepare


def skipped_last_timestep(monkeypatch):
    """Every output is still written, so only its value can tell."""

    def faulty(problem, tensors):
        run = prepare(problem, tensors)

        def repeat_the_timestep_before():
            run()
            tensors["dst_iter"][-1, 0] = tensors["dst_layer"][-1] = tensors["dst_layer"][-2]

        return repeat_the_timestep_before

    return faulty


INT8_GRU = "--alg=VANILLA_GRU --cfg=s8s8s8f32 --scaling=per_oc"


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        *product([swapped_gates], [LSTM, INT8_GRU, "--prop=BWD_DW --alg=VANILLA_GRU"]),
        (unreversed_direction, "--direction=right2left"),
        (unreversed_direction, "--direction=right2left --prop=BWD_DW --cfg=bf16 --activation=TANH"),
        (missing_compensation, INT8_GRU),
        (common_scale, INT8_GRU),
        (weights_cut_to_f16, LSTM),
        *product([skipped_last_timestep], [LSTM, "--cfg=bf16 --activation=TANH"]),
    ],
)
def test_planted_faults_are_caught_after_100_timesteps(plant, options, monkeypatch):
    problem = parse(f"{options} l2t100mb4sic16")
    assert check(problem, prepare).status is Status.PASSED
    assert check(problem, plant(monkeypatch)).status is Status.FAILED


@pytest.mark.parametrize("cell", CELLS)
def test_onednn_agrees_with_the_reference(onednn, cell):
    rng = random.Random(cell)
    for prop in ("FWD_I", "FWD_D", "BWD_DW")[: 3 - ("AUGRU" in cell)]:
        assert_passes(f"--prop={prop} {random_network(rng, cell, (16, 19, 32))}", "onednn")
    assert_passes(f"{cell} --skip-nonlinear=true t100mb3sic16", "onednn")


def test_a_known_fault_of_onednn_is_run_and_named(onednn):
    verdict = verdict_of("--rnn --prop=BWD_DW --alg=VANILLA_AUGRU t2sic16", "onednn")
    assert verdict.status is Status.UNSUPPORTED
    assert "true gradient" in verdict.reason
    assert "are wrong" in verdict.detail


@pytest.mark.parametrize("cell", [LSTM, f"{LSTM} --with-projection=true", "--alg=VANILLA_GRU"])
@pytest.mark.parametrize("cfg", ["u8u8u8u8", "f32u8f32f32"])
def test_onednn_agrees_in_int8(onednn, cell, cfg):
    try:
        assert_passes(f"{cell} --cfg={cfg} --scaling=per_oc --direction=sum l2t3mb9sic16", "onednn")
    except Unsupported as reason:  # it has these only for x86
        pytest.skip(str(reason))


@pytest.mark.parametrize(
    "cell", ["--activation=TANH", LSTM, f"{LSTM} --with-projection=true", "--alg=LBR_GRU"]
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_torch_agrees_with_the_reference(torch, cell):
    sizes = f"t5mb3sic8dhc{8 + ('projection' in cell)}dic8"
    for prop, network in product(
        ("FWD_I", "BWD_DW"), ("l2", "--direction=concat slc5", "--direction=sum l1")
    ):
        assert_passes(f"--prop={prop} {cell} {network}{sizes}", "torch")
