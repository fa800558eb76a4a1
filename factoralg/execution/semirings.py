"""The arithmetics that a plan can run in."""

# Sums of products of rescaled weights; the same in logs; and maxima of sums of logs.
LINEAR, LOG, MAX = range(3)


class RangeLost(Exception):
    """Linear arithmetic may have overflowed or underflowed, so the run must be repeated in logs."""
