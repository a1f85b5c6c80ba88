"""Draw random problems: a shape from one of benchdnn's shape files, and options from a menu.

A file is drawn first, then one of its shapes. A quarter of the shapes get odd channel counts. Drivers
whose own
files hold little but tiny shapes take every other shape from the tensors of conv or matmul. A draw that
has no
meaning, or is too large, is replaced.
"""

import random
import re
from contextlib import suppress
from functools import cache

from opsweep.errors import InputError, Invalid, Unsupported
from opsweep.kernels.harness.registry import Registry
from opsweep.kernels.spec.problem import checked_tensors, parse_descriptor, traffic
from opsweep.scheduler.planning.batches.benchdnn_file import split_words

ODD_SHARE = 0.25
REGISTRY = Registry()


def axis(template, values):
    """One choice among options. `-` leaves the option out, and a repeated value weighs more."""
    return ["" if value == "-" else template.format(value, *value.split("/")) for value in values.split()]


TAGS = "abx abx axb axb aBx16b aBx8b"
FLOATS = "f32 f32 f32 bf16 f16"
PAIRS = "f32/f32 f32/f32 f32/f32 f32/f32 bf16/bf16 bf16/bf16 f16/f16 s8/s8 u8/u8 f32/s8 u8/f32 bf16/f32"
WEIGHTED = "f32 f32 f32 f32 bf16 bf16 bf16:bf16:f32 u8:s8:u8 u8:s8:f32 s8:s8:s8"
MINIBATCH = axis("--mb={}", "- - 1 1 2 3 8 16 32")
POST_OPS = axis(
    "--attr-post-ops={}",
    "- - - - - - - relu relu sum sum+relu gelu_erf swish:1 clip:0:6 add:f32:per_oc mul:f32:common+tanh",
)
FEW_POST_OPS = axis("--attr-post-ops={}", "- - - - - - relu add:f32:per_oc mul:f32:common")
SCALES = axis("--attr-scales={}", "- - - - src:common:0.25+wei:per_oc+dst:common:2")

MENUS = {
    "reorder": [
        axis("--sdt={1} --ddt={2}", PAIRS + " f32/bf16 f32/u8 s8/f32 s32/s8"),
        axis("--stag={}", TAGS),
        axis("--dtag={}", TAGS),
        axis("--attr-scales={}", "- - - dst:common:2 src:per_dim_1"),
        axis("--attr-post-ops={}", "- - - - - sum"),
    ],
    "resampling": [
        axis("--dir={}", "FWD_D FWD_D BWD_D"),
        axis("--sdt={1} --ddt={2}", PAIRS),
        axis("--tag={}", TAGS),
        axis("--alg={}", "nearest linear"),
        MINIBATCH,
        POST_OPS,
    ],
    "conv": [
        axis("--dir={}", "FWD_B FWD_B FWD_I BWD_D BWD_W BWD_WB"),
        axis("--dt={}", WEIGHTED),
        axis("--stag={0} --dtag={0}", "any any any any axb axb abx aBx16b"),
        axis("--alg={}", "direct direct direct auto"),
        MINIBATCH,
        SCALES,
        POST_OPS,
    ],
    "matmul": [
        axis("--dt={}", WEIGHTED + " f16"),
        axis(
            "--stag={1} --wtag={2} --dtag={3}",
            "any/any/any abx/any/abx abx/abx/abx ab/ba/ab abc/acb/abc ba/ab/ab",
        ),
        axis("--bia-dt={}", "- - f32"),
        SCALES,
        POST_OPS,
    ],
    "ip": [
        axis("--dir={}", "FWD_B FWD_B FWD_I BWD_D BWD_W BWD_WB"),
        axis("--dt={}", WEIGHTED),
        axis("--stag={1} --wtag={2} --dtag={3}", "any/any/any any/any/any abx/abx/ab axb/any/ab"),
        MINIBATCH,
        SCALES,
        POST_OPS,
    ],
    "rnn": [
        axis("--prop={}", "FWD_I FWD_I FWD_D BWD_DW"),
        [
            *axis("--alg={}", "VANILLA_LSTM VANILLA_LSTM VANILLA_GRU LBR_GRU"),
            *axis("--alg=VANILLA_RNN --activation={}", "TANH RELU"),
            *axis("--alg=VANILLA_LSTM --with-{}=true", "peephole projection"),
        ],
        axis("--cfg={}", "f32 f32 f32 bf16 u8u8u8u8"),
        axis("--direction={}", "left2right left2right right2left concat sum"),
        axis("--tag={}", "any any any ntc:any:ntc tnc:ldigo:tnc"),
        MINIBATCH,
    ],
    "eltwise": [
        axis("--dir={}", "FWD_D FWD_D BWD_D"),
        axis("--dt={}", FLOATS + " s8"),
        axis("--tag={}", TAGS),
        [
            *axis("--alg={}", "relu relu tanh logistic gelu_erf gelu_tanh exp log sqrt abs square mish"),
            *axis("--alg={1} --alpha={2} --beta={3}", "relu/0.1/0 elu/1/0 swish/1/0 clip/0/6 linear/2/1"),
            *axis("--alg={1} --alpha={2} --beta={3}", "soft_relu/1/0 hardswish/0.25/0.5"),
        ],
        FEW_POST_OPS,
    ],
    "binary": [
        axis("--sdt={1}:{1} --ddt={2}", PAIRS),
        axis("--stag={0}:{0}", TAGS),
        axis("--alg={}", "add add mul mul sub div max min ge"),
        axis("--attr-scales={}", "- - - - src:common:0.25+src1:common:0.5"),
        POST_OPS,
    ],
    "pool": [
        axis("--dir={}", "FWD_I FWD_D BWD_D"),
        axis("--dt={}", FLOATS + " s8 u8"),
        axis("--tag={}", TAGS),
        axis("--alg={}", "max max avg_np avg_p"),
        MINIBATCH,
        FEW_POST_OPS,
    ],
    "softmax": [
        axis("--dir={}", "FWD_I FWD_D BWD_D"),
        axis("--sdt={1} --ddt={2}", PAIRS),
        axis("--stag={}", TAGS),
        axis("--alg={}", "SOFTMAX SOFTMAX LOGSOFTMAX"),
        axis("--axis={}", "0 1 1 1 2 3"),
        FEW_POST_OPS,
    ],
    "lnorm": [
        axis("--dir={}", "FWD_I FWD_D BWD_D BWD_DW"),
        axis("--dt={1}:{2}", PAIRS),
        axis("--tag={}", "abx abx abx abx axb"),
        axis("--flags={}", "- CH CH C GCH M CM"),
        FEW_POST_OPS,
    ],
    "bnorm": [
        axis("--dir={}", "FWD_I FWD_D BWD_D BWD_DW"),
        axis("--dt={}", FLOATS + " s8"),
        axis("--tag={}", TAGS),
        axis("--flags={}", "- CH CH G GCH GCH CHR GCHR"),
        MINIBATCH,
        axis("--attr-post-ops={}", "- - - relu"),
    ],
    "reduction": [
        axis("--sdt={1} --ddt={2}", PAIRS),
        axis("--stag={}", TAGS),
        [*axis("--alg={}", "sum sum mean mean max min mul"), "--alg=norm_lp_sum --p=2"],
        FEW_POST_OPS,
    ],
}


@cache
def shape_files(inputs, driver):
    """The shapes in each of a driver's files. reorder keeps its shapes in its test files."""
    files = []
    for path in sorted((inputs / driver).glob("test_*" if driver == "reorder" else "shapes_*")):
        shapes = []
        for word in split_words(path.read_text(encoding="utf-8"), path):
            if not word.text.startswith("-"):
                with suppress(InputError):
                    shapes.append(parse_descriptor(REGISTRY.driver(driver), word.text)[0])
        files += [shapes] if shapes else []
    return files


def _own_shape(inputs, driver, rng):
    return rng.choice(rng.choice(shape_files(inputs, driver)))


def _written(*tensors):
    return ":".join("x".join(map(str, dims)) for dims in tensors)


def _shape(inputs, driver, rng):
    if driver not in ("reorder", "eltwise", "binary", "reduction", "lnorm") or rng.random() < 0.5:
        return str(_own_shape(inputs, driver, rng))
    if driver == "lnorm":
        return _written(_own_shape(inputs, "matmul", rng)[0])
    full = list(_own_shape(inputs, "conv", rng).src_dims)
    full[0] = rng.choice([full[0], 1, 2, 8])
    ones = [1] * (len(full) - 2)
    per_channel, per_plane, per_pixel = [1, full[1], *ones], [*full[:2], *ones], [full[0], 1, *full[2:]]
    if driver == "binary":
        return _written(full, rng.choice([full, full, per_channel, per_plane, per_pixel, [1, 1, *ones]]))
    if driver == "reduction":
        return _written(full, rng.choice([per_channel, per_plane, per_pixel, [*full[:-1], 1]]))
    return _written(full)


def _with_odd_channels(driver, shape):
    if "ic" in shape:
        return re.sub(r"(g|ic|oc|slc|dhc)(\d+)", lambda key: f"{key[1]}{int(key[2]) | 1}", shape)
    tensors = [dims.split("x") for dims in shape.split(":")]
    channels = {"matmul": tensors[-1][-2:], "lnorm": tensors[0][-1:]}.get(driver, tensors[0][1:2])
    return _written(*([int(size) | (size in channels) for size in dims] for dims in tensors))


def problems(inputs, driver, seed, megabytes, gflop):
    """Endless canonical lines, none twice."""
    rng, seen = random.Random(f"{driver} {seed}"), set()
    while True:
        shape = _shape(inputs, driver, rng)
        shape = _with_odd_channels(driver, shape) if rng.random() < ODD_SHARE else shape
        line = " ".join([f"--{driver}", *map(rng.choice, MENUS[driver]), shape])
        try:
            problem = REGISTRY.parse(line)
            size = sum(traffic(checked_tensors(problem)))
        except (InputError, Invalid, Unsupported):
            continue
        if 0 < size <= megabytes * 1e6 and problem.operations() <= gflop * 1e9 and problem.text not in seen:
            seen.add(problem.text)
            yield problem.text
