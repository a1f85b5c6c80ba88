# One decoder layer of Llama 3.2 1B: 2048 wide, 32 heads of 64 that share 8 keys and values, 8192 in the middle.
# Prefill takes 128 tokens at once. Decode takes one token, with 1024 in the cache.
cases:
  - driver: matmul
    shapes:
      - 128x2048:2048x2048_n"llama_prefill:query"
      - 1x2048:2048x2048_n"llama_decode:query"
      - 128x2048:2048x512_n"llama_prefill:key_value*2"
      - 1x2048:2048x512_n"llama_decode:key_value*2"
  - driver: matmul
    attr-post-ops: swish:1
    shapes:
      - 128x2048:2048x8192_n"llama_prefill:gate"
      - 1x2048:2048x8192_n"llama_decode:gate"
  - driver: matmul
    attr-post-ops: mul:f32:per_tensor # by the gate
    shapes:
      - 128x2048:2048x8192_n"llama_prefill:up"
      - 1x2048:2048x8192_n"llama_decode:up"
  - driver: matmul
    attr-post-ops: sum # the residual
    shapes:
      - 128x2048:2048x2048_n"llama_prefill:attention_output"
      - 1x2048:2048x2048_n"llama_decode:attention_output"
      - 128x8192:8192x2048_n"llama_prefill:down"
      - 1x8192:8192x2048_n"llama_decode:down"

  # In int8, the linear layers have 8-bit weights and inputs.
  - driver: reorder
    ddt: s8
    attr-scales: dst:common:0.5
    shapes:
      - 128x2048_n"llama_prefill_int8:quantise*3"
      - 1x2048_n"llama_decode_int8:quantise*3"
      - 128x8192_n"llama_prefill_int8:quantise_middle"
      - 1x8192_n"llama_decode_int8:quantise_middle"
  - &int8
    driver: matmul
    dt: s8:s8:f32
    attr-scales: src:common:0.25+wei:per_oc
    shapes:
      - 128x2048:2048x2048_n"llama_prefill_int8:query"
      - 1x2048:2048x2048_n"llama_decode_int8:query"
      - 128x2048:2048x512_n"llama_prefill_int8:key_value*2"
      - 1x2048:2048x512_n"llama_decode_int8:key_value*2"
  - <<: *int8
    attr-post-ops: swish:1
    shapes:
      - 128x2048:2048x8192_n"llama_prefill_int8:gate"
      - 1x2048:2048x8192_n"llama_decode_int8:gate"
  - <<: *int8
    attr-post-ops: mul:f32:per_tensor
    shapes:
      - 128x2048:2048x8192_n"llama_prefill_int8:up"
      - 1x2048:2048x8192_n"llama_decode_int8:up"
  - <<: *int8
    attr-post-ops: sum
    shapes:
      - 128x2048:2048x2048_n"llama_prefill_int8:attention_output"
      - 1x2048:2048x2048_n"llama_decode_int8:attention_output"
      - 128x8192:8192x2048_n"llama_prefill_int8:down"
      - 1x8192:8192x2048_n"llama_decode_int8:down"

  # The rest is f32 in both variants.
  - driver: lnorm
    dir: FWD_I
    flags: CM
    shapes:
      - 128x2048_n"llama_prefill:rms_norm*2"
      - 128x2048_n"llama_prefill_int8:rms_norm*2"
      - 1x2048_n"llama_decode:rms_norm*2"
      - 1x2048_n"llama_decode_int8:rms_norm*2"
  - driver: binary # rotary embedding of the queries and keys: x * cos, and then + turned(x) * sin
    alg: mul
    shapes:
      - 128x40x64:128x1x64_n"llama_prefill:rotary_cos"
      - 128x40x64:128x1x64_n"llama_prefill_int8:rotary_cos"
      - 1x40x64:1x1x64_n"llama_decode:rotary_cos"
      - 1x40x64:1x1x64_n"llama_decode_int8:rotary_cos"
  - driver: binary
    alg: mul
    attr-post-ops: sum
    shapes:
      - 128x40x64:128x1x64_n"llama_prefill:rotary_sin"
      - 128x40x64:128x1x64_n"llama_prefill_int8:rotary_sin"
      - 1x40x64:1x1x64_n"llama_decode:rotary_sin"
      - 1x40x64:1x1x64_n"llama_decode_int8:rotary_sin"
  - &scores
    driver: matmul
    stag: abcd
    wtag: abdc
    dtag: abcd
    attr-post-ops: linear:0.125+add:f32:12 # the causal mask, along the last two dims
    shapes:
      - 8x4x128x64:8x1x64x128_n"llama_prefill:scores"
      - 8x4x128x64:8x1x64x128_n"llama_prefill_int8:scores"
  - <<: *scores
    attr-post-ops: linear:0.125
    shapes:
      - 8x1x4x64:8x1x64x1024_n"llama_decode:scores"
      - 8x1x4x64:8x1x64x1024_n"llama_decode_int8:scores"
  - driver: softmax
    dir: FWD_I
    axis: 2
    shapes:
      - 32x128x128_n"llama_prefill:softmax"
      - 32x128x128_n"llama_prefill_int8:softmax"
      - 32x1x1024_n"llama_decode:softmax"
      - 32x1x1024_n"llama_decode_int8:softmax"
  - driver: matmul
    stag: abcd
    wtag: abcd
    dtag: abcd
    shapes:
      - 8x4x128x128:8x1x128x64_n"llama_prefill:context"
      - 8x4x128x128:8x1x128x64_n"llama_prefill_int8:context"
      - 8x1x4x1024:8x1x1024x64_n"llama_decode:context"
      - 8x1x4x1024:8x1x1024x64_n"llama_decode_int8:context"
