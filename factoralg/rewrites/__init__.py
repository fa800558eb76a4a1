"""Exact ways to a smaller problem, one file or folder each. `road` lists which serve which question."""
