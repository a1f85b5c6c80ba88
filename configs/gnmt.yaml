# GNMT v2: four LSTM layers of 1024 on each side, additive attention, and a vocabulary of 32,320.
# Greedy translation of 4 sentences of 25 tokens into as many. The decoder runs one step at a time.
cases:
  - &lstm
    driver: rnn
    alg: VANILLA_LSTM
    shapes:
      - t25mb4sic1024slc2048n"gnmt:encoder2"
      - t25mb4sic1024n"gnmt:encoder3_4*2"
      - t1mb4sic1024n"gnmt:decoder1*25"
      - t1mb4sic1024slc2048n"gnmt:decoder2_4*75"
  - {<<: *lstm, direction: concat, shapes: 't25mb4sic1024n"gnmt:encoder1"'}
  - {driver: ip, dir: FWD_I, bia-dt: f32, shapes: 'mb4ic1024oc32320n"gnmt:classifier*25"'}

  # In int8, the LSTMs and the classifier have 8-bit weights and inputs.
  - driver: reorder
    ddt: u8
    attr-scales: dst:common:0.5
    attr-zero-points: dst:common:28
    shapes:
      - 25x4x1024_n"gnmt_int8:quantise_encoder*3"
      - 25x4x2048_n"gnmt_int8:quantise_encoder2"
      - 4x1024_n"gnmt_int8:quantise_decoder*50"
      - 4x2048_n"gnmt_int8:quantise_decoder2_4*75"
  - &int8
    <<: *lstm
    cfg: u8u8u8f32
    scaling: per_oc
    shapes:
      - t25mb4sic1024slc2048n"gnmt_int8:encoder2"
      - t25mb4sic1024n"gnmt_int8:encoder3_4*2"
      - t1mb4sic1024n"gnmt_int8:decoder1*25"
      - t1mb4sic1024slc2048n"gnmt_int8:decoder2_4*75"
  - {<<: *int8, direction: concat, shapes: 't25mb4sic1024n"gnmt_int8:encoder1"'}
  - driver: ip
    dir: FWD_I
    dt: u8:s8:f32
    bia-dt: f32
    attr-scales: src:common:0.25+wei:per_oc
    shapes: mb4ic1024oc32320n"gnmt_int8:classifier*25"

  # The rest is f32 in both variants.
  - driver: binary
    shapes:
      - 25x4x1024:25x4x1024_n"gnmt:encoder_residual*2" 25x4x1024:25x4x1024_n"gnmt_int8:encoder_residual*2"
      - 4x1024:4x1024_n"gnmt:decoder_residual*50" 4x1024:4x1024_n"gnmt_int8:decoder_residual*50"
  - driver: matmul
    shapes:
      - 100x1024:1024x1024_n"gnmt:attention_keys" 100x1024:1024x1024_n"gnmt_int8:attention_keys"
      - 4x1024:1024x1024_n"gnmt:attention_query*25" 4x1024:1024x1024_n"gnmt_int8:attention_query*25"
      - 100x1024:1024x1_n"gnmt:attention_scores*25" 100x1024:1024x1_n"gnmt_int8:attention_scores*25"
  - driver: binary
    attr-post-ops: tanh
    shapes: 4x25x1024:4x1x1024_n"gnmt:attention_sum*25" 4x25x1024:4x1x1024_n"gnmt_int8:attention_sum*25"
  - driver: softmax
    dir: FWD_I
    shapes: 4x25_n"gnmt:attention_softmax*25" 4x25_n"gnmt_int8:attention_softmax*25"
  - driver: matmul
    stag: abc
    wtag: abc
    dtag: abc
    shapes: 4x1x25:4x25x1024_n"gnmt:context*25" 4x1x25:4x25x1024_n"gnmt_int8:context*25"
  - driver: softmax
    dir: FWD_I
    alg: LOGSOFTMAX
    shapes: 4x32320_n"gnmt:log_softmax*25" 4x32320_n"gnmt_int8:log_softmax*25"
