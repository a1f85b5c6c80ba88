# Attention scores, classifier and vocabulary heads, and segmentation maps.
cases:
  - driver: softmax
    shapes: ['4608x384n"attention:scores"', '64x1000n"classifier"', '8x50257n"vocabulary"']
    vary:
      use:
        - {dir: [FWD_D, BWD_D], alg: [SOFTMAX, LOGSOFTMAX]}
        - {dir: FWD_I, sdt: bf16, ddt: bf16}
  - driver: softmax
    shapes: ['1x19x128x256n"segmentation"']
    dir: FWD_I
    stag: [abx, axb]
  - driver: softmax
    shapes: ['1536x128n"attention:quantised"']
    dir: FWD_I
    ddt: u8
    attr-scales: "dst:common:0.00390625"
