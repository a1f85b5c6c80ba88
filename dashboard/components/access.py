"""Who may triage and run SQL: anyone on loopback, and elsewhere only those who have signed in."""

import getpass
import os

import streamlit as st

PUBLIC = "OPSWEEP_DASHBOARD_PUBLIC"  # set when others than this host's users can reach the dashboard


def _has_sign_in() -> bool:
    return st.secrets.load_if_toml_exists() and "auth" in st.secrets


def trusted_user() -> str | None:
    if _has_sign_in() and st.user.is_logged_in:
        return str(st.user.get("email") or st.user.get("name") or st.user.get("sub"))
    return None if os.environ.get(PUBLIC) else getpass.getuser()


def refuse(what: str) -> None:
    remedy = (
        "Sign in to use it."
        if _has_sign_in()
        else "It needs sign-in to be set up when the dashboard is not on loopback."
    )
    st.info(f"{what} is off. {remedy}", icon=":material/lock:")


def account_box() -> None:
    if _has_sign_in():
        row = st.container(horizontal=True, horizontal_alignment="right", vertical_alignment="center")
        if st.user.is_logged_in:
            row.text(trusted_user())
            row.button("Sign out", on_click=st.logout)
        else:
            row.button("Sign in", on_click=st.login)
