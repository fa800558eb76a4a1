"""Runs passes of truncated elimination with a projection."""
