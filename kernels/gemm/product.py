"""A whole product of batches of matrices, in any types and layouts: which way round, and by which tiles."""

from collections.abc import Callable

from ..simd import CACHE_LINE, LANES, launch
from . import blocking
from .blocking import Access
from .dots import SHORT_SIDE
from .formats import WORD, Arithmetic
from .loops import run_product
from .matrices import Matrices
from .planning import make_plan
from .results import NO_ZERO_POINTS, Result, ZeroPoints
from .tile import MAX_WIDTH

Run = Callable[[], None]

DOT_ROWS = 16  # up to here, dots beat transposing B
STEPS_TO_SUM_LANES = 3
# However few its rows, a tile waits some four cycles for each step. The caches could bring a line in each.
NARROW_PANELS = MAX_WIDTH * WORD < 4 * CACHE_LINE


def product(
    arithmetic: Arithmetic, a: Matrices, b: Matrices, result: Result, zero_points: ZeroPoints = NO_ZERO_POINTS
) -> list[Run]:
    """The calls that compute a @ b. Unless the sums are integers, the operands may have any types."""
    if not (len(a.batches) and len(a.rows) and len(b.columns)):
        return []
    if arithmetic.total == "f32" and result.runs_down_columns:
        a, b, result = b.transposed, a.transposed, result.transposed
    work = len(a.batches) * len(a.rows) * -(-len(b.columns) // LANES) * (arithmetic.steps(len(b.rows)) + 4)
    threads, runs = blocking.useful_threads(result.tensors.threads, work), []

    def in_rows(source: Matrices, dtype: str) -> Matrices:
        if source.is_row_major:
            return source
        copy, run = source.row_major(dtype if source.parameters else source.dtype, threads)
        if source.constant:
            run()
        else:
            runs.append(run)
        return copy

    def in_rows_or_columns(source: Matrices, dtype: str) -> Matrices:
        by_columns = source.transposed.is_row_major or source.is_nearer_down_columns
        if by_columns and not source.is_row_major:
            return in_rows(source.transposed, dtype).transposed
        return in_rows(source, dtype)

    if _prefers_dots(arithmetic, a, b):
        a, b, access = in_rows(a, arithmetic.a), in_rows(b.transposed, arithmetic.b).transposed, Access.DOTS
    else:
        a = in_rows(a, arithmetic.a) if a.constant else in_rows_or_columns(a, arithmetic.a)
        b = in_rows_or_columns(b, arithmetic.b)
        access = Access.PANELS if b.constant else Access.ROWS if b.is_row_major else Access.COLUMNS
    plan = make_plan(arithmetic, a, b, access, result, zero_points, threads)
    return [*runs, launch(run_product, plan, threads)]


def _prefers_dots(arithmetic: Arithmetic, a: Matrices, b: Matrices) -> bool:
    rows, columns, steps = len(a.rows), len(b.columns), arithmetic.steps(len(b.rows))
    dot = -(-steps // LANES) + STEPS_TO_SUM_LANES
    if 4 * columns * dot < 3 * steps * -(-columns // LANES) and a.is_row_major:  # most lanes would be idle
        return True
    if steps < 2 * LANES or b.parameters:
        return False
    if b.constant:  # reading it is all the work there is, so it must be neither widened nor read slowly
        return rows <= SHORT_SIDE and (b.itemsize * arithmetic.group < WORD or NARROW_PANELS)
    return rows <= DOT_ROWS and b.transposed.is_row_major and not b.is_row_major
