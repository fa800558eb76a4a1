"""Numbers in, numbers out. An engine knows no names and makes no choices."""
