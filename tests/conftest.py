import importlib.util
import os
from ctypes.util import find_library

import pytest


def need(present, what):
    """Skip without an outside program, except in CI, which installs them all."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def onednn():
    need(os.environ.get("OPSWEEP_ONEDNN") or find_library("dnnl"), "oneDNN 3: set OPSWEEP_ONEDNN to libdnnl")


@pytest.fixture(scope="session")
def torch():
    need(importlib.util.find_spec("torch"), "PyTorch: install the torch extra")
