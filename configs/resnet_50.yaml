# ResNet-50 v1.5 (a stage's stride is in its first 3x3), inference on one 224x224 image.
# Batch normalisation is folded into the weights and biases.
cases:
  - &f32
    driver: conv
    dir: FWD_I
    bia-dt: f32
    attr-post-ops: relu
    shapes:
      - mb1ic3ih224oc64kh7sh2ph3n"resnet_50:conv1"
      - mb1ic64ih56oc64kh1n"resnet_50:res2_first_reduce"
      - mb1ic256ih56oc64kh1n"resnet_50:res2_reduce*2"
      - mb1ic64ih56oc64kh3ph1n"resnet_50:res2_3x3*3"
      - mb1ic256ih56oc128kh1n"resnet_50:res3_first_reduce"
      - mb1ic128ih56oc128kh3sh2ph1n"resnet_50:res3_first_3x3"
      - mb1ic512ih28oc128kh1n"resnet_50:res3_reduce*3"
      - mb1ic128ih28oc128kh3ph1n"resnet_50:res3_3x3*3"
      - mb1ic512ih28oc256kh1n"resnet_50:res4_first_reduce"
      - mb1ic256ih28oc256kh3sh2ph1n"resnet_50:res4_first_3x3"
      - mb1ic1024ih14oc256kh1n"resnet_50:res4_reduce*5"
      - mb1ic256ih14oc256kh3ph1n"resnet_50:res4_3x3*5"
      - mb1ic1024ih14oc512kh1n"resnet_50:res5_first_reduce"
      - mb1ic512ih14oc512kh3sh2ph1n"resnet_50:res5_first_3x3"
      - mb1ic2048ih7oc512kh1n"resnet_50:res5_reduce*2"
      - mb1ic512ih7oc512kh3ph1n"resnet_50:res5_3x3*2"
  - <<: *f32
    attr-post-ops: sum+relu
    shapes:
      - mb1ic64ih56oc256kh1n"resnet_50:res2_expand*3"
      - mb1ic128ih28oc512kh1n"resnet_50:res3_expand*4"
      - mb1ic256ih14oc1024kh1n"resnet_50:res4_expand*6"
      - mb1ic512ih7oc2048kh1n"resnet_50:res5_expand*3"
  - <<: *f32
    attr-post-ops: none
    shapes:
      - mb1ic64ih56oc256kh1n"resnet_50:res2_shortcut"
      - mb1ic256ih56oc512kh1sh2ph0n"resnet_50:res3_shortcut"
      - mb1ic512ih28oc1024kh1sh2ph0n"resnet_50:res4_shortcut"
      - mb1ic1024ih14oc2048kh1sh2ph0n"resnet_50:res5_shortcut"
  - &pool {driver: pool, dir: FWD_I, tag: axb, alg: max, shapes: 'mb1ic64ih112oh56kh3sh2ph1n"resnet_50:pool1"'}
  - {<<: *pool, alg: avg_np, shapes: 'mb1ic2048ih7kh7n"resnet_50:pool5"'}
  - {driver: ip, dir: FWD_I, bia-dt: f32, shapes: 'mb1ic2048oc1000n"resnet_50:fc"'}
  - {driver: softmax, dir: FWD_I, shapes: '1x1000_n"resnet_50:softmax"'}

  # The same in int8, from an f32 image to f32 scores.
  - driver: reorder
    ddt: s8
    dtag: axb
    attr-scales: dst:common:0.5
    shapes: 1x3x224x224_n"resnet_50_int8:quantise"
  - &int8
    <<: *f32
    dt: u8:s8:u8
    attr-scales: src:common:0.25+wei:per_oc+dst:common:2
    shapes:
      - mb1ic64ih56oc64kh1n"resnet_50_int8:res2_first_reduce"
      - mb1ic256ih56oc64kh1n"resnet_50_int8:res2_reduce*2"
      - mb1ic64ih56oc64kh3ph1n"resnet_50_int8:res2_3x3*3"
      - mb1ic256ih56oc128kh1n"resnet_50_int8:res3_first_reduce"
      - mb1ic128ih56oc128kh3sh2ph1n"resnet_50_int8:res3_first_3x3"
      - mb1ic512ih28oc128kh1n"resnet_50_int8:res3_reduce*3"
      - mb1ic128ih28oc128kh3ph1n"resnet_50_int8:res3_3x3*3"
      - mb1ic512ih28oc256kh1n"resnet_50_int8:res4_first_reduce"
      - mb1ic256ih28oc256kh3sh2ph1n"resnet_50_int8:res4_first_3x3"
      - mb1ic1024ih14oc256kh1n"resnet_50_int8:res4_reduce*5"
      - mb1ic256ih14oc256kh3ph1n"resnet_50_int8:res4_3x3*5"
      - mb1ic1024ih14oc512kh1n"resnet_50_int8:res5_first_reduce"
      - mb1ic512ih14oc512kh3sh2ph1n"resnet_50_int8:res5_first_3x3"
      - mb1ic2048ih7oc512kh1n"resnet_50_int8:res5_reduce*2"
      - mb1ic512ih7oc512kh3ph1n"resnet_50_int8:res5_3x3*2"
  - <<: *int8
    dt: s8:s8:u8
    shapes: mb1ic3ih224oc64kh7sh2ph3n"resnet_50_int8:conv1"
  - <<: *int8
    attr-post-ops: sum+relu
    shapes:
      - mb1ic64ih56oc256kh1n"resnet_50_int8:res2_expand*3"
      - mb1ic128ih28oc512kh1n"resnet_50_int8:res3_expand*4"
      - mb1ic256ih14oc1024kh1n"resnet_50_int8:res4_expand*6"
      - mb1ic512ih7oc2048kh1n"resnet_50_int8:res5_expand*3"
  - <<: *int8
    dt: u8:s8:s8
    attr-post-ops: none
    shapes:
      - mb1ic64ih56oc256kh1n"resnet_50_int8:res2_shortcut"
      - mb1ic256ih56oc512kh1sh2ph0n"resnet_50_int8:res3_shortcut"
      - mb1ic512ih28oc1024kh1sh2ph0n"resnet_50_int8:res4_shortcut"
      - mb1ic1024ih14oc2048kh1sh2ph0n"resnet_50_int8:res5_shortcut"
  - {<<: *pool, dt: u8, shapes: 'mb1ic64ih112oh56kh3sh2ph1n"resnet_50_int8:pool1"'}
  - {<<: *pool, dt: u8, alg: avg_np, shapes: 'mb1ic2048ih7kh7n"resnet_50_int8:pool5"'}
  - driver: ip
    dir: FWD_I
    dt: u8:s8:f32
    bia-dt: f32
    attr-scales: src:common:0.25+wei:per_oc
    shapes: mb1ic2048oc1000n"resnet_50_int8:fc"
  - {driver: softmax, dir: FWD_I, shapes: '1x1000_n"resnet_50_int8:softmax"'}
