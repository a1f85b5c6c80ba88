"""Drivers, and all that it takes to fill, run and check one problem in this process."""
