"""Tensor trains on a sweep's frontier, which tensor networks know as boundary matrix product states."""
