import pytest

from opsweep.kernels.spec.collapse import collapse


@pytest.mark.parametrize(
    ("dimensions", "collapsed"),
    [
        ([(4, (1,)), (3, (4,)), (2, (12,))], [(24, (1,))]),
        ([(4, (1,)), (3, (5,)), (2, (15,))], [(4, (1,)), (6, (5,))]),  # a gap after each row
        ([(4, (1, 0)), (3, (4, 0)), (2, (12, 1))], [(12, (1, 0)), (2, (12, 1))]),  # one tensor broadcasts
        ([(1, (7,)), (4, (1,)), (1, (99,)), (3, (4,))], [(12, (1,))]),
        ([(1, (1,))], []),
    ],
)
def test_dimensions_merge_only_where_every_tensor_allows(dimensions, collapsed):
    assert collapse(dimensions) == collapsed
