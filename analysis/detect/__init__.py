"""From stored results to findings, and the gate."""
