"""Runs a plan on numbers."""
