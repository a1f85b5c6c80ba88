"""Who may triage and run SQL: on loopback the holder of the owner's token, and anyone who has signed in."""

import getpass
import os
import secrets

import streamlit as st

PUBLIC = "OPSWEEP_DASHBOARD_PUBLIC"  # set when others than this host's users can reach the dashboard
TOKEN = secrets.token_urlsafe()  # printed for whoever started this process
# The browser keeps the token in local storage, which is one port's own. It would send a cookie to every port
# of the host, and so to other users' servers.
TOKEN_KEY = "opsweep-owner"
# Not in a frame, where another site could trick the owner into a click.
SEND_TOKEN = f"""export default function ({{ setStateValue }}) {{
    const token = localStorage.getItem("{TOKEN_KEY}");
    if (token && window.top === window) setStateValue("token", token);
}}"""


def is_owner(token: str) -> bool:
    """Never in public, where the token would cross a network, perhaps in the clear."""
    return not os.environ.get(PUBLIC) and secrets.compare_digest(
        token.encode(errors="replace"), TOKEN.encode()
    )


def _has_sign_in() -> bool:
    return st.secrets.load_if_toml_exists() and "auth" in st.secrets


def trusted_user() -> str | None:
    if _has_sign_in() and st.user.is_logged_in:
        return str(st.user.get("email") or st.user.get("name") or st.user.get("sub"))
    return getpass.getuser() if is_owner(st.session_state.get(TOKEN_KEY, "")) else None


def _ask_for_token() -> None:
    """If the browser has one, the page is drawn again."""

    def keep() -> None:
        st.session_state[TOKEN_KEY] = str(st.session_state["token sender"].get("token"))

    st.components.v2.component("token_sender", js=SEND_TOKEN)(key="token sender", on_token_change=keep)


def refuse(what: str) -> None:
    if _has_sign_in():
        remedy = "Sign in to use it."
    elif os.environ.get(PUBLIC):
        remedy = "It needs sign-in to be set up when the dashboard is not on loopback."
    else:
        remedy = "If you started this dashboard, open the link with the token that it printed."
    st.info(f"{what} is off. {remedy}", icon=":material/lock:")
    _ask_for_token()


def account_box() -> None:
    if _has_sign_in():
        row = st.container(horizontal=True, horizontal_alignment="right", vertical_alignment="center")
        if st.user.is_logged_in:
            row.text(trusted_user())
            row.button("Sign out", on_click=st.logout)
        else:
            row.button("Sign in", on_click=st.login)
