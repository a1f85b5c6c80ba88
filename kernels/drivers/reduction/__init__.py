"""Sums, products, extremes, means and norms over any dims."""
