import itertools
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from opsweep.errors import Invalid
from opsweep.kernels.epilogue import Epilogue, Grid, destination, epilogue, program, write
from opsweep.kernels.harness.check import check
from opsweep.kernels.harness.registry import Registry
from opsweep.kernels.harness.trial import PASSED
from opsweep.kernels.reference.attributes import AttributeData
from opsweep.kernels.reference.finish import finish
from opsweep.kernels.simd import LANES, Ptr, buffer, compiled, launch, pointer
from opsweep.kernels.spec import descriptors
from opsweep.kernels.spec.attributes.postops import POINTWISE, Binarization, Sum
from opsweep.kernels.spec.dtypes import dtype
from opsweep.kernels.spec.options import option
from opsweep.kernels.spec.tags import tag
from opsweep.kernels.spec.tensors import Role, Tensor


@dataclass(frozen=True, kw_only=True)
class Finishing(AttributeData):
    """A driver that is all epilogue: its src is the accumulators."""

    driver = "finishing"
    takes_scales = takes_zero_points = ("dst",)
    takes_post_ops = (Sum, *POINTWISE, Binarization)
    takes_output_scale = True

    sdt: str = option(dtype, "f32")
    ddt: str = option(dtype, "f32")
    dtag: str = option(tag, "abx")
    strides: tuple = option(descriptors.strides, "")
    given: str = option(str, "")  # c, f and b: compensation, factor and bias

    def tensors(self):
        def along(dim, element):
            dims = tuple(size if i == dim else 1 for i, size in enumerate(self.shape))
            return Tensor(dims, element, role=Role.PARAMETER)

        constants = {"c": along(1, "s32"), "f": along(0, "f32"), "b": along(1, "bf16")}
        return {
            "src": Tensor(self.shape, self.sdt),
            **{name: constants[name] for name in self.given},
            "dst": self.destination(Tensor(self.shape, self.ddt, self.dtag, strides=(*self.strides, ())[0])),
            **self.attribute_tensors(),
        }

    def reference(self, inputs):
        total, factors = inputs["src"] + inputs.get("c", 0), [inputs.get("f", 1)]
        return {"dst": finish(self, inputs, total, factors=factors, bias=inputs.get("b"), max_zeros=1)}


class TileListPlan(NamedTuple):
    epilogue: Epilogue
    values: Ptr
    stride: int
    tiles: Ptr  # for each: its offset in the values, outer, row, column, rows, columns
    count: int


@compiled
def write_tiles(plan, team):
    for i in range(team.thread, plan.count, team.threads):
        tile = plan.tiles + 6 * i
        values = plan.values + tile[0]
        if plan.epilogue.direct:
            for row in range(tile[4]):
                dst = destination(plan.epilogue, tile[1], tile[2], tile[3]) + row * plan.epilogue.row_stride
                for column in range(tile[5]):
                    dst[column] = values[row * plan.stride + column]
        else:
            write(plan.epilogue, values, plan.stride, tile[1], tile[2], tile[3], tile[4], tile[5])


def in_tiles(grid, height, width):
    def prepare(problem, tensors):
        outers, rows, columns = extents = grid.extents(problem.shape)
        values, row_step, tiles = buffer(extents, problem.sdt), grid.row_step, []
        for outer, phase, column in itertools.product(
            range(outers), range(row_step), range(0, columns, width)
        ):
            for row in range(phase, rows, height * row_step):
                sizes = min(height, len(range(row, rows, row_step))), min(width, columns - column)
                tiles.append(((outer * rows + row) * columns + column, outer, row, column, *sizes))
        c, f, b = (tensors.logical(name) if name in tensors else None for name in "cfb")
        ending = epilogue(
            problem, tensors, grid, accumulator=problem.sdt, compensation=c, factors=[f], bias=b
        )
        table = pointer(np.array(tiles, np.int64))
        plan = TileListPlan(ending, pointer(values, "f32"), columns * row_step, table, len(tiles))
        kernel = launch(write_tiles, plan, tensors.threads)

        def run():
            values[...] = tensors["src"].transpose(sum(grid.levels, ())).reshape(extents)
            kernel()

        return run

    return prepare


def finishing(text):
    return Registry({"finishing": Finishing}).parse(f"--finishing {text}")


POST_OPS = (
    *("sum", "sum:0.5:2", "relu", "relu:0.25:0:3", "clip:-3:40", "prelu:per_oc", "prelu:per_dim_01"),
    *("add:f32", "add:f32:per_oc", "add:u8:per_tensor", "mul:f32:per_dim_0", "max:f32:per_tensor:abx"),
    *("add:f32:5:aBx8b", "select:f32.per_oc", "depthwise:scale_shift", "depthwise:prelu"),
)
GRIDS = [
    *(((0,), (2, 3), (1,)), ((), (0, 2, 3), (1,)), ((0,), (1,), (2, 3))),
    *(((0, 1), (2,), (3,)), ((), (), (0, 1, 2, 3)), ((0,), (2,), (3, 1))),
]


def random_case(rng):
    shape = [rng.choice(sizes) for sizes in ((1, 2, 3), (1, 3, 16, 21, 64, 150), (1, 2, 9), (1, 5, 16, 37))]
    chain = rng.sample(POST_OPS, rng.choice((0, 1, 2, 4))) + ["binarization"] * (rng.random() < 0.15)
    types = rng.choice(("", "--given=b", "--given=fb", "--sdt=s32 --given=f", "--sdt=s32 --given=cfb"))
    layout = rng.choice(("abx", "axb", "axb", "aBx8b", "aBx16b", "aBx16b", "ABx4b16a4b", "xba"))
    gaps = f"--strides=100000x1x{shape[3] * 160 + 3}x160" * (rng.random() < 0.1)
    quantised = rng.choice(
        [
            *("", "", "--attr-oscale=per_oc:0.5", "--attr-oscale=common:0.25 --attr-round=down"),
            *("--attr-scales=dst:common:2 --attr-zero-points=dst:per_oc", "--attr-scales=dst:per_oc"),
        ]
    )
    problem = finishing(
        f"{types} --ddt={rng.choice(('f32', 'f32', 'u8', 'bf16'))} {gaps or f'--dtag={layout}'} {quantised}"
        f" --attr-post-ops={'+'.join(chain)} {'x'.join(map(str, shape))}"
    )
    width = rng.choice((5, 16, 27, 48, 64, 1024))
    grid = Grid(*rng.choice(GRIDS), aligned=width % LANES == 0, row_step=rng.choice((1, 1, 2)))
    return problem, grid, rng.choice((1, 3, 6, 8, 100)), width


@pytest.mark.parametrize(("fused_from", "cases"), [(2**40, 300), (0, 80)])
def test_any_chain_in_any_tiles_to_any_layout_agrees_with_the_reference(fused_from, cases, monkeypatch):
    monkeypatch.setattr(program, "FUSED_ELEMENTS", fused_from)
    rng, checked = random.Random(cases), 0
    while checked < cases:
        problem, grid, *tile = random_case(rng)
        try:
            verdict = check(problem, in_tiles(grid, *tile), threads=1 + checked % 2)
        except Invalid:
            continue
        assert verdict == PASSED, (problem.text, grid, tile)
        checked += 1


@pytest.mark.parametrize(
    "options", [f"--ddt=u8 --dtag=aBx{LANES}b", "--ddt=s8 --dtag=axb", "--ddt=bf16 --dtag=axb"]
)
def test_a_fused_store_joins_vectors_and_fills_padding(options, monkeypatch):
    monkeypatch.setattr(program, "FUSED_ELEMENTS", 0)
    problem = finishing(f"--given=fb {options} 2x{5 * LANES + 3}x3")
    assert check(problem, in_tiles(Grid((0,), (2,), (1,), aligned=True), 2, 4 * LANES)) == PASSED


def test_an_empty_output_needs_no_tile():
    problem = finishing("--given=fb --dtag=aBx8b --attr-post-ops=add:f32:per_tensor 0x3x2x2")
    assert check(problem, in_tiles(Grid((0,), (2, 3), (1,)), 4, 16)) == PASSED
