"""What runs on a worker's host: Dask tasks, runner processes and timing."""
