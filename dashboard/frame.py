"""What surrounds every page: navigation, sign-in, and what to say when there is nothing to show."""

import os
from functools import partial

import streamlit as st

from ..errors import InputError, Unavailable, without_passwords
from ..storage import runs
from ..storage.database import Database, NoDatabase, open_database
from .components.access import account_box
from .components.widgets import PAGES, BadLink, View
from .views import compare, explore, findings, machines, models, overview, series
from .views import runs as runs_view

VIEWS: dict[str, tuple[str, View]] = {
    "overview": ("dashboard", overview.draw),
    "findings": ("flag", findings.draw),
    "series": ("show_chart", series.draw),
    "compare": ("compare_arrows", compare.draw),
    "models": ("layers", models.draw),
    "runs": ("history", runs_view.draw),
    "machines": ("memory", machines.draw),
    "explore": ("search", explore.draw),
}
# Drawn here, as the browser would fetch a named icon from Google.
ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path '
    'd="M1 12h7V4h7" fill="none" stroke="#2b8ccc" stroke-width="3"/></svg>'
)
# Streamlit's own download of a table leaves formulas as they are. Its option to turn that off would also
# take away copying, of cells and of commands.
STYLE = """<style>
html { font-size: 14px; }
.stMainBlockContainer { padding: 4.2rem 2rem 2rem; }
[data-testid=stElementToolbarButton]:has([aria-label="Download as CSV"]) { display: none; }
</style>"""


def main() -> None:
    st.set_page_config("opsweep", ICON, layout="wide")
    st.html(STYLE)
    st.session_state[PAGES] = {
        name: st.Page(
            partial(_guarded, view),
            title=name.capitalize(),
            icon=f":material/{icon}:",
            url_path=name,
            default=name == "overview",
        )
        for name, (icon, view) in VIEWS.items()
    }
    st.navigation(list(st.session_state[PAGES].values()), position="top").run()


@st.cache_resource(show_spinner=False, ttl=600)
def _database(address: str | None) -> Database:
    return open_database(address)


def _guarded(view: View) -> None:
    try:
        database = _database(os.environ.get("OPSWEEP_DB"))
        if not runs.list_runs(database, limit=1):
            raise NoDatabase(f"{database.name} holds no runs")
        if runs.is_simulated(database):
            st.badge("Simulated data: nothing here was measured", icon=":material/science:", color="violet")
        account_box()
        view(database)
    except NoDatabase as error:
        st.info(
            "There are no results yet. Run a sweep, import some, or look at the demo:", icon=":material/info:"
        )
        st.code("opsweep run smoke\nopsweep import results.csv\nopsweep demo", language=None)
        st.text(str(error))
    except Unavailable as error:
        st.error(
            "The database does not answer. Reload this page once it is back.", icon=":material/cloud_off:"
        )
        st.text(without_passwords(str(error)))
    except InputError as error:
        st.warning(
            "This link names something that is not there."
            if isinstance(error, BadLink)
            else "This cannot be shown.",
            icon=":material/warning:",
        )
        st.text(without_passwords(str(error)))
        st.button("Start this page afresh", on_click=st.query_params.clear)
