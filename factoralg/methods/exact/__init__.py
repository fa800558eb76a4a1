"""Exact answers, by a planned contraction or by enumeration."""
