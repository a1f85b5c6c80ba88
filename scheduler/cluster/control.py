"""How a sweep talks to whoever started it, and how it is told to stop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from ...waiting import NOTICE_SECONDS, Patience


class Observer(Protocol):
    def say(self, message: str) -> None: ...

    def progress(self, title: str, done: float, total: int) -> None: ...


@dataclass
class Stop:
    """Call it to ask whether the sweep should stop."""

    deadline: float = math.inf  # on the monotonic clock
    signalled: str = ""  # the name of the signal, once one has come

    def __call__(self) -> bool:
        return bool(self.signalled) or time.monotonic() > self.deadline

    def patience(self, observer: Observer, seconds: float = math.inf) -> Patience:
        """For locks and for the database: `seconds` at most, and hardly any after a signal."""
        return Patience(observer.say, lambda waited: waited > (NOTICE_SECONDS if self.signalled else seconds))


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """The first Ctrl-C, or a service manager's signal, ends the sweep cleanly. A second one does not wait."""
    stop = Stop()

    def handle(number: int, _: object) -> None:
        if stop.signalled and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.signalled = signal.Signals(number).name

    is_main = threading.current_thread() is threading.main_thread()
    # Under nohup a hang-up is ignored, and stays so.
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    wanted = [signal.SIGINT, signal.SIGTERM, *hang_up]
    previous = {number: signal.signal(number, handle) for number in wanted if is_main}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
