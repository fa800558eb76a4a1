"""log Z as a function of the log weights: in NumPy, and as an operation of torch or JAX."""
