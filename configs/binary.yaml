# Residual sums, gates, masks and per-channel scales.
cases:
  - driver: binary
    shapes:
      - "4x256x56x56:4x256x56x56" # a residual sum
      - "8x96x28x28:8x96x1x1" # squeeze and excite
      - "8x3x224x224:1x3x1x1" # normalising an image
    alg: [add, mul]
    stag: ["abx:any", "axb:any"]
    vary: {types: [{sdt: "f32:f32", ddt: f32}, {sdt: "bf16:bf16", ddt: bf16}]}

  - driver: binary # an attention mask
    shapes: ["4x12x128x128:4x1x1x128"]
    alg: [add, select]

  - driver: binary # a quantised residual sum
    shapes: ["4x256x56x56:4x256x56x56"]
    sdt: "u8:s8"
    ddt: u8
    stag: "axb:any"
    attr-scales: src:common:0.5+src1:common:0.25
    attr-post-ops: relu
