"""Rows of data, and the labels that pandas objects carry."""
