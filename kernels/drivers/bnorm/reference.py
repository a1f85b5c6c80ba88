"""bnorm has the test data and the reference that all normalisations share."""

from ...reference.groups.norms import NormalisationDriver
from ...spec.problem import driver
from .problem import BatchNorm


@driver("bnorm")
class BatchNormDriver(BatchNorm, NormalisationDriver):
    pass
