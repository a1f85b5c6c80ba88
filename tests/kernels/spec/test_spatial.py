import itertools

import pytest

from opsweep.errors import InputError
from opsweep.kernels.spec.spatial import Axis, spatial

CONV = "g mb ic i oc o k s p d"


@pytest.mark.parametrize(
    ("form", "written", "printed"),
    [
        (CONV, "ic2oc2ih8kh3", "ic2ih8oc2oh6kh3ph0"),
        (CONV, "g1mb4_ic2oc2_ih8oh8kh3sh1dh0_iw8ow8kw3", "g1mb4ic2ih8oc2oh8kh3ph1"),
        (CONV, "ic2oc2ih8oh6kh1", "ic2ih8oc2oh6kh1ph-1"),
        (CONV, "ic2oc2ih8iw9kh3kw1sw2pd0", "ic2ih8iw9oc2oh6ow5kh3kw1sh1sw2ph0pw0"),
        (CONV, "mb0ic2oc2id9kd3dd1", "mb0ic2id9oc2od5kd3pd0dd1"),
        ("mb ic i oc", "oc3ic4ih1iw1", "ic4ih1oc3"),
        ("mb ic i eps", "ic4eps1e-05", "ic4eps1e-05"),
        ("mb ic i o", "ic4id2ih2iw2od3oh3ow4", "ic4id2ih2iw2od3oh3ow4"),
    ],
)
def test_a_descriptor_prints_in_one_way_that_parses_again(form, written, printed):
    shape = spatial(written, form)
    assert str(shape) == printed
    assert spatial(printed, form) == shape


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ic2oc2ih8iw9kh3", "kw must be given"),
        ("ic2ih8kh3", "oc must be given"),
        ("ic2oc2", "spatial axis"),
        ("ic2oc2id4ih4kd1kh1", "both height and width"),
        ("ic2oc2ih2kh5", "does not fit"),
        ("ic2oc2ih2kh1sh0", "sh is 0"),
        ("g0ic2oc2ih2kh1", "g is 0"),
        ("ic2oc2ih-2kh1", "ih is negative"),
    ],
)
def test_a_bad_descriptor_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        spatial(text, CONV)


def test_taps_and_outputs_are_those_outside_the_padding():
    for sizes in itertools.product((1, 4), (1, 5), (1, 3), (1, 2, 3), (-2, 0, 1, 7), (0, 2)):
        axis = Axis(*sizes)
        reads = {
            (output, tap): position
            for output, tap in itertools.product(range(axis.output), range(axis.kernel))
            if 0 <= (position := output * axis.stride - axis.pad + tap * axis.tap_spacing) < axis.input
        }
        assert {(output, tap) for output in range(axis.output) for tap in axis.taps(output)} == set(reads)
        for tap in range(axis.kernel):
            outputs, inputs = axis.slices(tap)
            pairs = zip(range(axis.output)[outputs], range(axis.input)[inputs], strict=True)
            assert dict(pairs) == {output: position for (output, t), position in reads.items() if t == tap}
