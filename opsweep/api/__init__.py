"""What the commands do, as functions.

`opsweep` itself exports those that are meant for scripts and notebooks.
"""
