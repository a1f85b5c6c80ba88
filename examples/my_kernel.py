"""An implementation of your own: a reorder in NumPy. Sweep it with `opsweep run examples/my_kernel.yaml`."""

import opsweep


@opsweep.implementation("reorder", name="mine")
def prepare(problem, tensors):  # not timed
    if problem.sdt != problem.ddt or problem.post_ops or set(tensors) != {"src", "dst"}:
        raise opsweep.Unsupported("it only moves data")
    if not (tensors.layout("src").tag + tensors.layout("dst").tag).islower():
        raise opsweep.Unsupported("blocked layouts")
    # `tensors["src"]` has the shape of its storage. These are views of it in the order of the dims.
    src, dst = tensors.logical("src"), tensors.logical("dst")

    def run():  # timed
        dst[...] = src

    return run
