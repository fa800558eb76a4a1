"""Files of Bayesian networks. Each reader finds names and numbers, and `nodes` checks them and builds the model."""
