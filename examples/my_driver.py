"""A whole driver of your own: `y = alpha * x + y`. Sweep it with `opsweep run examples/my_driver.yaml`."""

import math

import numpy as np

import opsweep


@opsweep.driver("axpy")
class Axpy(opsweep.Problem):
    dt: str = opsweep.option(opsweep.Choice("data type", "f32", "f16"), "f32")
    alpha: float = opsweep.option(float, "1")

    def tensors(self):
        return {
            "x": opsweep.Tensor(self.shape, self.dt),
            "y": opsweep.Tensor(self.shape, self.dt, role=opsweep.Role.UPDATED),
        }

    def fill(self, name, tensor, rng):
        return rng.uniform(-1, 1, tensor.dims)

    def reference(self, inputs):
        term, y = self.alpha * inputs["x"].astype(float), inputs["y"].astype(float)
        # Alpha, the product and the sum are each rounded to the type.
        slack = 2 * np.finfo(inputs["y"].dtype).eps * (abs(term) + abs(y))
        return {"y": opsweep.Expected(term + y, absolute=slack)}

    def operations(self):
        return 2 * math.prod(self.shape)


@opsweep.implementation("axpy", name="numpy")
def prepare(problem, tensors):
    x, y, product = tensors["x"], tensors["y"], np.empty_like(tensors["x"])

    def run():
        np.add(np.multiply(x, problem.alpha, out=product), y, out=y)

    return run
