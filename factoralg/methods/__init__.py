"""One file for each method, and the records that they return."""
