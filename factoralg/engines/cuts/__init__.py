"""Minimum cuts, and the moves and bounds that suit models of pairs with one shared table."""
