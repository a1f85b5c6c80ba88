# The batch norms of an image network, early and late, in training and in inference.
cases:
  - driver: bnorm
    shapes: ['mb8ic64ih56n"resnet:stage1"', 'mb8ic512ih14n"resnet:stage3"', 'mb8ic2048ih7n"resnet:stage4"']
    vary:
      use:
        - {dir: [FWD_D, BWD_DW], flags: CHR, tag: [abx, axb, aBx16b]}
        - {dir: FWD_I, flags: GCH, dt: [f32, bf16, s8], tag: axb}
