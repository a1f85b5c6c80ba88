# Transformer layers, attention, decoding one token, and ragged sizes.
cases:
  - driver: matmul
    shapes:
      - 128x768:768x768_n"bert:projection"
      - 128x3072:3072x768_n"bert:contract"
      - 1x2048:2048x2048_n"decoder:token"
      - 197x384:384x1000_n"vit:ragged"
    dt: [f32, bf16, "u8:s8:f32"]

  - driver: matmul
    shapes: [128x768:768x3072_n"bert:expand"]
    bia-dt: f32
    attr-post-ops: gelu_erf
    vary:
      precision:
        - {dt: [f32, bf16]}
        - {dt: "u8:s8:u8", attr-scales: "src:common:0.25+wei:per_oc+dst:common:2"}

  # Both operands are results of other layers, so neither can be packed ahead.
  - driver: matmul
    shapes: [12x128x64:12x64x128_n"bert:scores", 12x128x128:12x128x64_n"bert:context"]
    dt: [f32, bf16]
    stag: abc
    wtag: [abc, acb]
    dtag: abc
