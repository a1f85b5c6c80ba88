# The activations of image and language models, on tensors in and out of cache.
cases:
  - driver: eltwise
    shapes: [128x768, 8x64x112x112]
    dir: [FWD_D, BWD_D]
    dt: [f32, bf16]
    vary:
      function:
        - {alg: relu}
        - {alg: clip, beta: 6}
        - {alg: tanh}
        - {alg: logistic}
        - {alg: gelu_erf}
        - {alg: gelu_tanh}
        - {alg: swish, alpha: 1}
        - {alg: hardswish, alpha: 1/6, beta: 0.5}

  - driver: eltwise
    shapes: [8x256x56x56]
    dir: FWD_I
    dt: s8
    tag: axb
    inplace: true
