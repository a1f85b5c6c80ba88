# Speech and translation layers, one sample at a time and in batches.
cases:
  - driver: rnn
    shapes:
      - l1t25mb1sic256n"streaming"
      - l2t20mb32sic256n"batched"
      - l1t100mb4sic64slc40n"keywords"
    vary:
      use:
        - {alg: [VANILLA_LSTM, LBR_GRU], prop: [FWD_I, BWD_DW], cfg: [f32, bf16]}
        - {alg: VANILLA_GRU}
        - {alg: VANILLA_RNN, activation: TANH, direction: concat}
        - {alg: VANILLA_LSTM, cfg: [u8u8u8u8, f32u8f32f32], scaling: per_oc}
  - driver: rnn
    shapes: l1t20mb8sic128slc80dhc512dic128n"acoustic"
    alg: VANILLA_LSTM
    with-peephole: true
    with-projection: true
