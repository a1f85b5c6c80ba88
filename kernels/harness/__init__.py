"""Find an implementation, run it on one problem, and judge it."""

# A control may be an older copy of `opsweep.kernels`, which today's runner process then calls. Raise this,
# here and in scheduler/worker/runner/boot.py, with any change to what the runner uses of this package.
PROTOCOL = 1
