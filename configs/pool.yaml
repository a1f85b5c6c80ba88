# The pooling layers of image networks, in training and in inference.
cases:
  - driver: pool
    shapes: ['mb4ic64ih112oh56kh3sh2ph1n"resnet:stem"', 'mb4ic128ih56kh2sh2n"vgg:block"']
    alg: max
    vary: &uses
      use:
        - {dir: [FWD_D, BWD_D], tag: [abx, axb]}
        - {dir: FWD_I, dt: [bf16, u8], tag: axb}
        - {dir: FWD_I, tag: aBx16b}
  - driver: pool
    shapes: ['mb4ic192ih35kh3ph1n"inception:branch"', 'mb16ic2048ih7kh7n"resnet:head"']
    alg: avg_np
    vary: *uses
