"""Deleting the model's own edges before an exact run."""
