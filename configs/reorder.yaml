# yaml-language-server: $schema=batch.schema.json
# The classic quantisation table: 9 layout pairs x 19 conversions x 7 scales.
# Its 1,197 rows are 1,078 cases, as oihw is nchw except that its per-channel scales run along dim 0.
cases:
  - driver: reorder
    shapes: 2x64x13x13
    attr-oscale: ["common:1/8", "common:1/4", "common:1/2", "common:1", "common:2", "common:4", "common:8"]
    vary:
      layouts: &layouts
        - {stag: nchw, dtag: [nchw, nhwc]}
        - {stag: nhwc, dtag: [nchw, nChw8c, nChw16c]}
        - {stag: [nChw8c, nChw16c], dtag: nhwc}
        - {stag: [oihw, hwio], dtag: oihw}
      conversions:
        - {sdt: [f32, s32, s8, u8], ddt: [f32, s32, s8, u8]}
        - {sdt: f32, ddt: s32, attr-round: down}

  - driver: reorder
    shapes: 2x64x13x13
    sdt: [f32, s8]
    ddt: f32
    attr-oscale: ["per_oc:1/8", "per_oc:1/4", "per_oc:1/2", "per_oc:1", "per_oc:2", "per_oc:4", "per_oc:8"]
    vary:
      layouts: *layouts
