"""Many states of one model, moved together in vectors: population annealing and its moves."""
