"""The flags and arguments that oneDNN's two normalisations have in common."""

from .api import NORMALISATION_FLAGS

# Our tensors have the names of oneDNN's arguments.
FORWARD = {name: name for name in ("src", "src_1", "dst", "mean", "variance", "scale", "shift")}
BACKWARD = {
    **{name: name for name in ("src", "mean", "variance", "scale")},
    **{f"diff_{name}": f"diff_{name}" for name in ("src", "src_1", "dst", "scale", "shift")},
}


def flag_bits(letters: str) -> int:
    return sum(NORMALISATION_FLAGS[letter] for letter in letters)
