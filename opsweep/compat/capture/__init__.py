"""Turn the log that oneDNN writes under ONEDNN_VERBOSE into a batch."""
