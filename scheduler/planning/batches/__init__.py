"""Batch files, in YAML or in benchdnn's form, and the cases that they expand to."""
