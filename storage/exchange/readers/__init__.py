"""One reader for each kind of file that `opsweep import` takes. Each yields `Reading`s."""
