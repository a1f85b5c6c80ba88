"""Dask: connections, provisioning, TLS, placement and the pool of workers."""
