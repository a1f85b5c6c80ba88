# The layer and RMS norms of transformers, for a batch of sequences and for one token.
cases:
  - driver: lnorm
    shapes: ['4x384x1024n"encoder"', '1x256x4096n"decoder:prefill"', '1x1x4096n"decoder:token"']
    dt: [f32, bf16]
    vary:
      use:
        - {dir: [FWD_D, BWD_DW], flags: CH}
        - {dir: FWD_I, flags: CM}
  - driver: lnorm
    shapes: ['8x128x768n"encoder:quantised"']
    dir: FWD_I
    dt: "f32:s8"
    flags: CH
    attr-scales: "dst:common:0.125"
