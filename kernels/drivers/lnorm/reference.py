"""lnorm has the test data and the reference that all normalisations share."""

from ...reference.groups.norms import NormalisationDriver
from ...spec.problem import driver
from .problem import LayerNorm


@driver("lnorm")
class LayerNormDriver(LayerNorm, NormalisationDriver):
    pass
