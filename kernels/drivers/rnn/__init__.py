"""Recurrent networks: every cell and direction, forward and backward."""
