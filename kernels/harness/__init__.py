"""Find an implementation, run it on one problem, and judge it."""
