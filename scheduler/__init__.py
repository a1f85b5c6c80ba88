"""Batches become cases, cases become Dask tasks, and runner processes check and time them."""
