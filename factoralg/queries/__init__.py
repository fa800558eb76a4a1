"""The questions. Each takes a model and the same options, and chooses a method from them."""
