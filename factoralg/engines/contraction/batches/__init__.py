"""One plan on many sets of numbers at once."""
