"""Truncated elimination, and the schedules of its passes."""
