"""Streamlit views that draw what storage and analysis return."""
