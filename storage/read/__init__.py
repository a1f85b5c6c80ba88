"""Queries. Each returns plain rows or arrays."""
