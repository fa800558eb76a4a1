"""Sweeps whose frontier is a tensor train: the order of the variables, and each one's place in the train."""
