"""Random reorder problems."""

from ...harness.sampling import TAGS, TYPE_PAIRS, activations, choice

SHAPE_FILES = "test_*"
derived_shape = activations
MENU = [
    choice("--sdt={1} --ddt={2}", TYPE_PAIRS + " f32/bf16 f32/u8 s8/f32 s32/s8"),
    choice("--stag={}", TAGS),
    choice("--dtag={}", TAGS),
    choice("--attr-scales={}", "- - - dst:common:2 src:per_dim_1"),
    choice("--attr-post-ops={}", "- - - - - sum"),
]
