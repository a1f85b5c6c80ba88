"""What the `onednn` binding adds to each timed call.

A reorder of an empty tensor returns as soon as oneDNN has read its arguments. So its time is an upper
bound on the overhead: Python, ctypes, and oneDNN's own entry, which any caller pays.
"""

import timeit

from opsweep.kernels.bindings import require

CALLS, REPEATS = 20_000, 9


def main() -> None:
    require("onednn")  # before NumPy loads the system's libstdc++, which may be too old for oneDNN
    from opsweep.kernels.harness.registry import Registry
    from opsweep.kernels.harness.trial import Trial

    registry = Registry()
    prepare = registry.implementation("reorder", "onednn").prepare
    for what, shape in (("an empty reorder (the bound)", "0x16"), ("a reorder of 16 elements", "1x16")):
        run = Trial(registry.parse(f"--reorder {shape}"), prepare).run
        seconds = min(timeit.repeat(run, number=CALLS, repeat=REPEATS)) / CALLS
        print(f"{what}: {seconds * 1e6:.2f} µs a call")


if __name__ == "__main__":
    main()
