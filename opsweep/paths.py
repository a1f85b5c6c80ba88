"""Where opsweep keeps files between sweeps."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Compiled kernels and built revisions. Deleting it only costs time."""
    if chosen := os.environ.get("OPSWEEP_CACHE"):
        return Path(chosen).absolute()
    from platformdirs import user_cache_path  # a runner is told the folder, and may lack this library

    return user_cache_path("opsweep")


def state_folder() -> Path:
    """Holds the spool: results that could not be written to their database yet."""
    if chosen := os.environ.get("OPSWEEP_STATE"):
        return Path(chosen).absolute()
    from platformdirs import user_state_path

    return user_state_path("opsweep")
