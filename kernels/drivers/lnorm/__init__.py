"""Layer normalisation and its RMS form, forward and backward."""
