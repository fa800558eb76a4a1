"""Relaxations of the most probable state."""
