# MobileNetV2 at width 1.0, inference on one 224x224 image. Batch normalisation is folded into the weights and
# biases. A layer that repeats is named for the first of the 17 blocks that has it.
cases:
  - &f32
    driver: conv
    dir: FWD_I
    bia-dt: f32
    attr-post-ops: clip:0:6
    shapes:
      - mb1ic3ih224oc32kh3sh2ph1n"mobilenet_v2:stem"
      - g32mb1ic32ih112oc32kh3ph1n"mobilenet_v2:block1_depthwise"
      - mb1ic16ih112oc96kh1n"mobilenet_v2:block2_expand"
      - g96mb1ic96ih112oc96kh3sh2ph1n"mobilenet_v2:block2_depthwise"
      - mb1ic24ih56oc144kh1n"mobilenet_v2:block3_expand*2"
      - g144mb1ic144ih56oc144kh3ph1n"mobilenet_v2:block3_depthwise"
      - g144mb1ic144ih56oc144kh3sh2ph1n"mobilenet_v2:block4_depthwise"
      - mb1ic32ih28oc192kh1n"mobilenet_v2:block5_expand*3"
      - g192mb1ic192ih28oc192kh3ph1n"mobilenet_v2:block5_depthwise*2"
      - g192mb1ic192ih28oc192kh3sh2ph1n"mobilenet_v2:block7_depthwise"
      - mb1ic64ih14oc384kh1n"mobilenet_v2:block8_expand*4"
      - g384mb1ic384ih14oc384kh3ph1n"mobilenet_v2:block8_depthwise*4"
      - mb1ic96ih14oc576kh1n"mobilenet_v2:block12_expand*3"
      - g576mb1ic576ih14oc576kh3ph1n"mobilenet_v2:block12_depthwise*2"
      - g576mb1ic576ih14oc576kh3sh2ph1n"mobilenet_v2:block14_depthwise"
      - mb1ic160ih7oc960kh1n"mobilenet_v2:block15_expand*3"
      - g960mb1ic960ih7oc960kh3ph1n"mobilenet_v2:block15_depthwise*3"
      - mb1ic320ih7oc1280kh1n"mobilenet_v2:head"
  - <<: *f32
    attr-post-ops: none
    shapes:
      - mb1ic32ih112oc16kh1n"mobilenet_v2:block1_project"
      - mb1ic96ih56oc24kh1n"mobilenet_v2:block2_project"
      - mb1ic144ih28oc32kh1n"mobilenet_v2:block4_project"
      - mb1ic192ih14oc64kh1n"mobilenet_v2:block7_project"
      - mb1ic384ih14oc96kh1n"mobilenet_v2:block11_project"
      - mb1ic576ih7oc160kh1n"mobilenet_v2:block14_project"
      - mb1ic960ih7oc320kh1n"mobilenet_v2:block17_project"
  - <<: *f32
    attr-post-ops: sum
    shapes:
      - mb1ic144ih56oc24kh1n"mobilenet_v2:block3_project"
      - mb1ic192ih28oc32kh1n"mobilenet_v2:block5_project*2"
      - mb1ic384ih14oc64kh1n"mobilenet_v2:block8_project*3"
      - mb1ic576ih14oc96kh1n"mobilenet_v2:block12_project*2"
      - mb1ic960ih7oc160kh1n"mobilenet_v2:block15_project*2"
  - &pool {driver: pool, dir: FWD_I, tag: axb, alg: avg_np, shapes: 'mb1ic1280ih7kh7n"mobilenet_v2:pool"'}
  - {driver: ip, dir: FWD_I, bia-dt: f32, shapes: 'mb1ic1280oc1000n"mobilenet_v2:fc"'}
  - {driver: softmax, dir: FWD_I, shapes: ['1x1000_n"mobilenet_v2:softmax"', '1x1000_n"mobilenet_v2_int8:softmax"']}

  # The same in int8. The dst scale maps 6 to 255, so ReLU6 is a plain relu.
  - driver: reorder
    ddt: s8
    dtag: axb
    attr-scales: dst:common:0.5
    shapes: 1x3x224x224_n"mobilenet_v2_int8:quantise"
  - &int8
    <<: *f32
    dt: s8:s8:u8
    attr-scales: src:common:0.25+wei:per_oc+dst:common:2
    attr-post-ops: relu
    shapes:
      - mb1ic3ih224oc32kh3sh2ph1n"mobilenet_v2_int8:stem"
      - mb1ic16ih112oc96kh1n"mobilenet_v2_int8:block2_expand"
      - mb1ic24ih56oc144kh1n"mobilenet_v2_int8:block3_expand*2"
      - mb1ic32ih28oc192kh1n"mobilenet_v2_int8:block5_expand*3"
      - mb1ic64ih14oc384kh1n"mobilenet_v2_int8:block8_expand*4"
      - mb1ic96ih14oc576kh1n"mobilenet_v2_int8:block12_expand*3"
      - mb1ic160ih7oc960kh1n"mobilenet_v2_int8:block15_expand*3"
      - mb1ic320ih7oc1280kh1n"mobilenet_v2_int8:head"
  - <<: *int8
    dt: u8:s8:u8
    shapes:
      - g32mb1ic32ih112oc32kh3ph1n"mobilenet_v2_int8:block1_depthwise"
      - g96mb1ic96ih112oc96kh3sh2ph1n"mobilenet_v2_int8:block2_depthwise"
      - g144mb1ic144ih56oc144kh3ph1n"mobilenet_v2_int8:block3_depthwise"
      - g144mb1ic144ih56oc144kh3sh2ph1n"mobilenet_v2_int8:block4_depthwise"
      - g192mb1ic192ih28oc192kh3ph1n"mobilenet_v2_int8:block5_depthwise*2"
      - g192mb1ic192ih28oc192kh3sh2ph1n"mobilenet_v2_int8:block7_depthwise"
      - g384mb1ic384ih14oc384kh3ph1n"mobilenet_v2_int8:block8_depthwise*4"
      - g576mb1ic576ih14oc576kh3ph1n"mobilenet_v2_int8:block12_depthwise*2"
      - g576mb1ic576ih14oc576kh3sh2ph1n"mobilenet_v2_int8:block14_depthwise"
      - g960mb1ic960ih7oc960kh3ph1n"mobilenet_v2_int8:block15_depthwise*3"
  - <<: *int8
    dt: u8:s8:s8
    attr-post-ops: none
    shapes:
      - mb1ic32ih112oc16kh1n"mobilenet_v2_int8:block1_project"
      - mb1ic96ih56oc24kh1n"mobilenet_v2_int8:block2_project"
      - mb1ic144ih28oc32kh1n"mobilenet_v2_int8:block4_project"
      - mb1ic192ih14oc64kh1n"mobilenet_v2_int8:block7_project"
      - mb1ic384ih14oc96kh1n"mobilenet_v2_int8:block11_project"
      - mb1ic576ih7oc160kh1n"mobilenet_v2_int8:block14_project"
      - mb1ic960ih7oc320kh1n"mobilenet_v2_int8:block17_project"
  - <<: *int8
    dt: u8:s8:s8
    attr-post-ops: sum
    shapes:
      - mb1ic144ih56oc24kh1n"mobilenet_v2_int8:block3_project"
      - mb1ic192ih28oc32kh1n"mobilenet_v2_int8:block5_project*2"
      - mb1ic384ih14oc64kh1n"mobilenet_v2_int8:block8_project*3"
      - mb1ic576ih14oc96kh1n"mobilenet_v2_int8:block12_project*2"
      - mb1ic960ih7oc160kh1n"mobilenet_v2_int8:block15_project*2"
  - {<<: *pool, dt: u8, shapes: 'mb1ic1280ih7kh7n"mobilenet_v2_int8:pool"'}
  - driver: ip
    dir: FWD_I
    dt: u8:s8:f32
    bia-dt: f32
    attr-scales: src:common:0.25+wei:per_oc
    shapes: mb1ic1280oc1000n"mobilenet_v2_int8:fc"
