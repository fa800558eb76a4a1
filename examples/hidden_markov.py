"""A hidden Markov model: a casino switches between a fair die and a loaded one, and only the throws are seen."""

import numpy as np

import factoralg as fa

STEPS, rng = 100_000, np.random.default_rng(0)
switching = np.array([[0.98, 0.02], [0.02, 0.98]])
throwing = np.array([[1 / 6] * 6, [0.1] * 5 + [0.5]])
loaded = np.cumsum(rng.random(STEPS) < 0.02) % 2
throws = np.where(loaded, rng.choice(6, STEPS, p=throwing[1]), rng.choice(6, STEPS))

# Each step's own table is the chance of its throw under each die, and every edge shares one table.
own = np.log(throwing.T[throws])
own[0] += np.log(0.5)
casino = fa.Model.from_arrays(own, np.c_[: STEPS - 1, 1:STEPS], np.log(switching))

smoothed = fa.marginals(casino).to_array()[:, 1]
path = fa.most_probable(casino).to_array()
print(f"The throws have the log probability {fa.log_partition(casino):.1f}.")
print(f"Wrong on the best path: {np.sum(path != loaded):,}. By smoothing: {np.sum((smoothed > 0.5) != loaded):,}.")
