# Resizing as detection, segmentation and speech models do it.
cases:
  - driver: resampling
    shapes:
      - mb1ic256ih34iw25oh68ow50 # a feature pyramid
      - mb2ic21ih65oh257 # class scores, back to the size of the image
      - mb2ic3ih720iw1280oh256ow256 # a video frame, down to a model's input
      - mb1ic16id16od32
      - mb4ic128iw300ow750
    dir: [FWD_I, BWD_D]
    alg: [nearest, linear]
    tag: [abx, axb]

  - driver: resampling # quantised, with a lateral connection added
    shapes: [mb1ic256ih34iw25oh68ow50]
    dir: FWD_I
    alg: [nearest, linear]
    tag: axb
    vary: {types: [{sdt: u8, ddt: u8}, {sdt: bf16, ddt: bf16}]}
    attr-post-ops: [none, sum+relu]
