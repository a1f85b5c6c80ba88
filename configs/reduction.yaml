# Reductions along the inner, the outer and the spatial dims, and over everything.
cases:
  - driver: reduction
    shapes: ["2048x768:2048x1", "2048x768:1x768", "8x256x28x28:8x256x1x1", "512x2048:1x1"]
    vary:
      use:
        - {alg: [sum, max]}
        - {alg: mean, sdt: bf16}
        - {alg: norm_lp_sum, p: 2, eps: 0.001}
