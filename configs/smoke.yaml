# yaml-language-server: $schema=batch.schema.json
# A few seconds of checking and timing, to see that opsweep works on a host.
rounds: 5
cases:
  - driver: reorder
    shapes: [2x64x13x13, 8x32x28x28]
    ddt: [f32, s8]
    dtag: [nchw, nhwc, nChw16c]
    attr-scales: [none, "dst:common:2"]
    exclude: [{ddt: f32, attr-scales: "dst:common:2"}]
