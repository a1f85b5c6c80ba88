"""Tell people, through any service that Apprise knows.

Its URLs hold secrets, so they are never shown or stored.
"""

import logging
from collections.abc import Callable, Iterable, Sequence

from ...errors import InputError
from ...records import REGRESSIONS, RunState, Triage
from ...storage import runs
from ...storage.database import Database
from ...units import counted
from .content import run_report
from .render import render


class Notifier:
    def __init__(self, urls: Sequence[str], say: Callable[[str], None]) -> None:
        """Refuses a bad URL at once, and not after the night's sweep."""
        self._say, self._services = say, None
        if urls:
            import apprise  # slow to import

            logging.getLogger("apprise").disabled = True
            self._services = apprise.Apprise()
            for number, url in enumerate(urls, 1):
                if not self._services.add(url):
                    raise InputError(
                        f"notification URL number {number} is not one that Apprise knows, such as json://HOST/PATH"
                    )

    def send(self, title: str, body: str) -> bool:
        """False if a service did not take it."""
        if self._services and not self._services.notify(
            title=f"opsweep: {title}", body=body, body_format="text"
        ):
            self._say("A notification could not be delivered.")
            return False
        return True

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
