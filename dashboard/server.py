"""The web application: Streamlit's, and the address that turns the owner's token into a cookie."""

from pathlib import Path

import streamlit as st
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from .components.access import TOKEN, is_owner, owner_cookie

SCRIPT = Path(__file__).with_name("script") / "opsweep_dashboard.py"
OWNER_PATH = "/owner"


def _admit_owner(request: Request) -> Response:
    """It redirects, so that the token is never in a page's address, which people share."""
    if not is_owner(request.query_params.get("token", "")):
        return PlainTextResponse(
            "This is not the token that the dashboard printed when it last started.", 403
        )
    response = RedirectResponse("/", 303)
    response.set_cookie(owner_cookie(), TOKEN, httponly=True, samesite="strict")
    return response


app = st.App(SCRIPT, routes=[Route(OWNER_PATH, _admit_owner)])
