# BERT-base (12 layers, 768 wide, 12 heads), inference on one sequence of 128 tokens.
cases:
  - &linear
    driver: matmul
    bia-dt: f32
    shapes: 128x768:768x768_n"bert_base:query_key_value*36"
  - <<: *linear
    attr-post-ops: add:f32:per_tensor # the residual
    shapes:
      - 128x768:768x768_n"bert_base:attention_output*12"
      - 128x3072:3072x768_n"bert_base:contract*12"
  - <<: *linear
    attr-post-ops: gelu_erf
    shapes: 128x768:768x3072_n"bert_base:expand*12"
  # The heads stay where the linear layers wrote them, hence these tags.
  - &scores
    driver: matmul
    stag: acbd
    wtag: adbc
    dtag: abcd
    attr-post-ops: linear:0.125+add:f32:per_dim_3 # the padding mask
    shapes: 1x12x128x64:1x12x64x128_n"bert_base:scores*12"
  - &softmax {driver: softmax, dir: FWD_I, axis: 3, shapes: '1x12x128x128_n"bert_base:softmax*12"'}
  - &context
    driver: matmul
    stag: abcd
    wtag: acbd
    dtag: acbd
    shapes: 1x12x128x128:1x12x128x64_n"bert_base:context*12"

  # These are f32 in both variants.
  - driver: binary
    attr-post-ops: add:f32:per_tensor # word + position + segment
    shapes: 128x768:128x768_n"bert_base:embeddings" 128x768:128x768_n"bert_base_int8:embeddings"
  - driver: lnorm
    dir: FWD_I
    flags: CH
    shapes: 128x768_n"bert_base:norm*25" 128x768_n"bert_base_int8:norm*25"
  - <<: *linear
    attr-post-ops: tanh
    shapes: 1x768:768x768_n"bert_base:pooler" 1x768:768x768_n"bert_base_int8:pooler"

  # In int8, the residual stream stays f32 and is quantised twice a layer.
  - {driver: reorder, ddt: s8, attr-scales: "dst:common:0.5", shapes: '128x768_n"bert_base_int8:quantise*24"'}
  - &int8
    <<: *linear
    dt: s8:s8:s8
    attr-scales: src:common:0.25+wei:per_oc+dst:common:2
    shapes: 128x768:768x768_n"bert_base_int8:query_key_value*36"
  - <<: *int8
    dt: s8:s8:f32
    attr-scales: src:common:0.25+wei:per_oc
    attr-post-ops: add:f32:per_tensor
    shapes:
      - 128x768:768x768_n"bert_base_int8:attention_output*12"
      - 128x3072:3072x768_n"bert_base_int8:contract*12"
  - <<: *int8
    attr-post-ops: gelu_erf
    shapes: 128x768:768x3072_n"bert_base_int8:expand*12"
  - <<: *scores
    dt: s8:s8:f32
    attr-scales: src:common:0.25+wei:common:0.125
    attr-post-ops: add:f32:per_dim_3
    shapes: 1x12x128x64:1x12x64x128_n"bert_base_int8:scores*12"
  - <<: *softmax
    ddt: u8
    attr-scales: dst:common:1/256
    shapes: 1x12x128x128_n"bert_base_int8:softmax*12"
  - <<: *context
    dt: u8:s8:s8
    attr-scales: src:common:0.25+wei:common:0.5+dst:common:2
    shapes: 1x12x128x128:1x12x128x64_n"bert_base_int8:context*12"
