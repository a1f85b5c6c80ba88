"""Show a sweep's progress on standard error."""

import time
from datetime import timedelta
from typing import Self

from rich import progress as bar
from rich.console import Console
from rich.progress import Progress, TaskID

from ..units import printable

LOG_SECONDS = 30  # between lines, where a bar cannot be drawn


class Display:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True, quiet=quiet
        )
        self._is_live = self._console.is_terminal or self._console.is_jupyter
        self._bar = Progress(
            "{task.description}",
            bar.BarColumn(),
            bar.TaskProgressColumn(),
            "of {task.total:,} cases",
            bar.TimeElapsedColumn(),
            bar.TimeRemainingColumn(),
            "left",
            console=self._console,
            refresh_per_second=2,  # it shares the host with what is being timed
            transient=True,
            disable=not self._is_live,
        )
        self._task: TaskID | None = None
        self._stage = ("", 0)
        self._began = self._logged = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def say(self, message: str) -> None:
        self._console.print(printable(message, lines=True))

    def progress(self, title: str, done: float, total: int) -> None:
        now = time.monotonic()
        if self._task is None or (title, total) != self._stage:
            if self._task is not None:
                self._bar.remove_task(self._task)
            self._task, self._stage = self._bar.add_task(title, total=total), (title, total)
            self._began = self._logged = now
            self._bar.start()
        self._bar.update(self._task, completed=done)
        if not self._is_live and done and now - self._logged > LOG_SECONDS:
            self._logged, left = now, timedelta(seconds=round((now - self._began) * (total - done) / done))
            self.say(f"{title}: {done / total:.0%} of {total:,} cases, {left} left")
