plugins: [my_kernel.py]
impl: [mine, numba]
cases:
  - driver: reorder
    shapes: [2x64x13x13]
    dtag: [nchw, nhwc, nChw16c]
