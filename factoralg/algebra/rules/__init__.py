"""Factors on binary variables that are never written out as tables."""
