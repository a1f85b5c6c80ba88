"""Findings and runs for people: text, notifications and overviews."""
