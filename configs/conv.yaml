# Convolutions of the kinds that image, speech and video models have.
cases:
  - driver: conv
    shapes:
      - mb1ic3ih224oc64kh7sh2ph3 # a first layer
      - mb1ic64ih56oc64kh3ph1
      - mb8ic256ih14oc1024kh1
      - mb4ic128ih56oc128kh3sh2ph1
      - mb1ic256ih33oc256kh3dh1ph2 # dilated
      - g32mb4ic256ih28oc256kh3ph1 # grouped
      - g96mb4ic96ih56oc96kh3ph1 # depthwise
      - mb4ic256iw400oc256kw5pw2
      - mb1ic32id16oc64kd3pd1
    dir: FWD_I
    dt: [f32, bf16, "u8:s8:u8"]

  - driver: conv # quantised, with zero points over padding and a residual sum
    shapes: [mb1ic64ih56oc64kh3ph1, mb8ic512ih7oc512kh3ph1]
    dt: ["u8:s8:u8", "s8:s8:s8"]
    attr-scales: src:common:0.25+wei:per_oc+dst:common:2
    attr-zero-points: src:common:3+dst:common:1
    attr-post-ops: sum+relu

  - driver: conv
    shapes: [mb4ic24ih56oc144kh1]
    attr-post-ops: clip:0:6+dw:k3s2p1+clip:0:6

  - driver: conv
    shapes: [mb8ic64ih56oc64kh3ph1, mb8ic256ih14oc256kh3ph1]
    dir: FWD_I
    alg: auto

  - driver: conv
    shapes: [mb8ic128ih28oc128kh3ph1, mb8ic512ih28oc128kh1, g96mb4ic96ih56oc96kh3sh2ph1]
    dir: [BWD_D, BWD_WB]
    dt: [f32, bf16]
