"""Estimates and bounds that come from a free energy."""
