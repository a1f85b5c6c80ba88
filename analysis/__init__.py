"""Statistics over stored results: steps, comparisons and findings."""
