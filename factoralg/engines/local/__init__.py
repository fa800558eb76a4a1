"""Searches and samples by changing a few variables at a time."""
