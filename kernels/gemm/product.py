"""A whole product of batches of matrices, in any types and layouts: which way round, and by which tiles."""

from collections.abc import Callable

from .. import tuning
from ..simd import CACHE_LINE, LANES, launch
from .blocking import Access, round_up
from .corrections import NO_ZERO_POINTS, ZeroPoints
from .loops import run_product
from .matrices import Matrices
from .microkernels.dot_product import SHORT_SIDE
from .microkernels.formats import WORD, Arithmetic
from .microkernels.outer_product import MAX_WIDTH
from .operands import access_to
from .planning import make_plan
from .results import Result
from .scaling import scales_panels

Run = Callable[[], None]

STEPS_TO_SUM_LANES = 3
DOT_SLOWNESS = 1.4  # their tiles are small, so they load more
ROWS_TO_TRANSPOSE = 10  # transposing an operand takes as long as multiplying it by so many rows
# However few its rows, a tile waits some four cycles for each step. The caches could bring a line in each.
NARROW_PANELS = MAX_WIDTH * WORD < 4 * CACHE_LINE


def product(
    arithmetic: Arithmetic, a: Matrices, b: Matrices, result: Result, zero_points: ZeroPoints = NO_ZERO_POINTS
) -> list[Run]:
    """The calls that compute a @ b. Unless the sums are integers, the operands may have any types."""
    if not (len(a.batches) and len(a.rows) and len(b.columns)):
        return []
    for pays in (_has_results_in_columns, _prefers_turning):
        if not zero_points.a and zero_points.b is None and pays(arithmetic, a, b, result):
            arithmetic, a, b, result = arithmetic.swapped, b.transposed, a.transposed, result.transposed
    work = len(a.batches) * len(a.rows) * -(-len(b.columns) // LANES) * (arithmetic.words(len(b.rows)) + 4)
    threads, runs = tuning.threads_for(work / 2, result.tensors.threads), []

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
        b = b if scales_panels(arithmetic, b) else in_rows_or_columns(b, arithmetic.b)
        arithmetic = arithmetic.widened(len(a.rows))
        access = access_to(arithmetic, b, len(a.rows))
    plan = make_plan(arithmetic, a, b, access, result, zero_points, threads)
    return [*runs, launch(run_product, plan, threads)]


def _has_results_in_columns(arithmetic: Arithmetic, a: Matrices, b: Matrices, result: Result) -> bool:
    return result.runs_down_columns


def _prefers_turning(arithmetic: Arithmetic, a: Matrices, b: Matrices, result: Result) -> bool:
    """Whether to transpose A and the results, so that B need not be."""
    if not _lies_in_columns(b):
        return False
    *others, turned = _costs(arithmetic, a, b)
    return turned < min(others)


def _lies_in_columns(b: Matrices) -> bool:
    return not b.constant and b.transposed.is_row_major and not b.is_row_major


def _costs(arithmetic: Arithmetic, a: Matrices, b: Matrices) -> tuple[float, float, float]:
    """In rows multiplied, for a B that lies in columns: of dots, of transposing it, and of turning round."""
    rows, steps = len(a.rows), max(arithmetic.words(len(b.rows)), 1)
    dots = rows * (-(-steps // LANES) + STEPS_TO_SUM_LANES) * LANES / steps * DOT_SLOWNESS
    turned = round_up(rows, LANES) * (1 + ROWS_TO_TRANSPOSE * (1 / steps + a.is_row_major / len(b.columns)))
    return dots, rows + ROWS_TO_TRANSPOSE, turned


def _prefers_dots(arithmetic: Arithmetic, a: Matrices, b: Matrices) -> bool:
    rows, columns, steps = len(a.rows), len(b.columns), arithmetic.words(len(b.rows))
    dot = -(-steps // LANES) + STEPS_TO_SUM_LANES
    if 4 * columns * dot < 3 * steps * -(-columns // LANES) and a.is_row_major:  # most lanes would be idle
        return True
    if steps < 2 * LANES or b.parameters:
        return False
    if b.constant:  # reading it is all the work there is, so it must be neither widened nor read slowly
        return rows <= SHORT_SIDE and (b.itemsize * arithmetic.per_word < WORD or NARROW_PANELS)
    dots, transposing, _ = _costs(arithmetic, a, b)
    return dots < transposing and _lies_in_columns(b)
