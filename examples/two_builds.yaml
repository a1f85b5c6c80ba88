# One library under two names, each in a process of its own.
# For two builds, give each its own `env: {OPSWEEP_ONEDNN: path}`, `library_path` or `python`.
implementations:
  onednn-sse41:
    base: onednn
    env: {ONEDNN_MAX_CPU_ISA: SSE41}
impl: [onednn, onednn-sse41]
cases:
  - driver: reorder
    shapes: [2x64x13x13]
    dtag: [nhwc, nChw16c]
