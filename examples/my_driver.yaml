plugins: [my_driver.py]
impl: numpy
cases:
  - driver: axpy
    shapes: [1000, 64x1024]
    dt: [f32, f16]
    alpha: [1, 0.3]
