"""Tell people, through any service that Apprise knows.

Its URLs hold secrets, so they are never shown or stored.
"""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from urllib.parse import unquote

from ...errors import without_passwords
from ...records import REGRESSIONS, RunState, Triage
from ...storage import runs
from ...storage.database import Database
from ...units import counted
from .content import run_report
from .render import render


def _failure(attempt: Callable[[], object], url: str) -> str:
    """Why a call to Apprise failed, or "" if it did not. Apprise only logs that, and may quote the URL."""
    from apprise import LogCapture

    logging.getLogger("apprise").propagate = False
    with LogCapture(level=logging.WARNING, fmt="%(message)s") as log:
        try:
            if attempt():
                return ""
            reason = " ".join(dict.fromkeys(log.getvalue().splitlines()))
        except Exception as error:  # from any of its hundreds of services
            reason = f"{type(error).__name__}: {error}"
    values = re.sub(r"^\w+://|[?&][\w-]+=", " ", url)
    for word in sorted(re.findall(r"\w{3,}", f"{values} {unquote(values)}"), key=len, reverse=True):
        reason = re.sub(rf"(?i)\b{word}\b", "***", reason)
    return re.sub(r"://\S+", "://***", reason) or "Apprise takes URLs such as json://HOST/PATH"


class Notifier:
    def __init__(self, urls: Sequence[str], say: Callable[[str], None]) -> None:
        """A bad URL is reported at once, and passed over: it must not cost the night's sweep."""
        self._say, self._urls, self._services = say, urls, {}
        for number, url in enumerate(urls, 1):
            from apprise import Apprise  # slow to import

            service = Apprise()
            if reason := _failure(partial(service.add, url), url):
                say(f"Warning: notification URL number {number} will not be used: {reason}")
            else:
                self._services[number] = service

    def send(self, title: str, body: str) -> bool:
        """Whether every URL took it."""
        title, body, delivered = f"opsweep: {title}", without_passwords(body), 0
        for number, service in self._services.items():
            attempt = partial(service.notify, title=title, body=body, body_format="text")
            if reason := _failure(attempt, self._urls[number - 1]):
                self._say(f"A notification could not be delivered to URL number {number}: {reason}")
            delivered += not reason
        return delivered == len(self._urls)

    def notify_about(self, database: Database, analysed: Iterable[int]) -> None:
        """One message for each run that did not finish, or opened a regression."""
        for id in analysed if self._services else ():
            run = runs.find_run(database, id)
            report = run_report(database, run, with_comparison=False)
            findings = [row for group in report.groups if group.kind in REGRESSIONS for row in group.findings]
            new = sum(row["found_in"] == id and row["state"] == Triage.OPEN for row in findings)
            if new or run["state"] != RunState.FINISHED:
                self.send(
                    f"{report.title} {run['state']}, {counted(new, 'new finding')}", render(report, "text")
                )
