"""Work on groups of elements that share a sum or a maximum: rows of a softmax, channels of a norm."""
