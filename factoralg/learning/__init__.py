"""Fitting the weights of features to data."""
