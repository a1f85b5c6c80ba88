"""What softmax, the normalisations, reductions and pooling share: all of them work on groups."""
