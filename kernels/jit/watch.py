"""Report when numba compiles, without importing it: most processes find all their code in the cache."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .numba_cache import NumbaCache


@dataclass
class CompileWatch:
    """An import hook for `sys.meta_path`. It finds no modules, but listens once numba is imported."""

    on_start: Callable[[], None]
    on_end: Callable[[], None]
    numba_cache: str  # the folder of numba's own cache, to be kept checksummed; or empty

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "numba.core.dispatcher":
            _listen(self, NumbaCache(Path(self.numba_cache)) if self.numba_cache else None)


def _listen(watch: CompileWatch, cache: NumbaCache | None) -> None:
    from numba.core import event

    if cache:
        cache.empty_if_damaged()

    class Listener(event.Listener):  # type: ignore[misc]
        depth = 0  # the compiler's lock is re-entrant

        def on_start(self, _: object) -> None:
            self.depth += 1
            if self.depth == 1:
                watch.on_start()

        def on_end(self, _: object) -> None:
            self.depth -= 1
            if self.depth == 0:
                if cache:
                    cache.checksum_new_files()
                watch.on_end()

    event.register("numba:compiler_lock", Listener())
