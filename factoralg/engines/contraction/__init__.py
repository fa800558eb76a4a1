"""Runs an exact plan in a semiring: portably, compiled, or on a cluster."""
