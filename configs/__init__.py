"""Ready batches."""
