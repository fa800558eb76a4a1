"""Writes orchard.bif.gz, the tutorial's network. Its numbers are made up.

Blight spreads on the prevailing wind, so a tree can catch it from its neighbours to the north and to the west.
"""

from pathlib import Path

import numpy as np

import factoralg as fa

SIDE, FROM_OUTSIDE, FROM_NEIGHBOUR = 20, 0.02, 0.55
factors = []
for row, column in np.ndindex(SIDE, SIDE):
    upwind = [f"r{r}c{c}" for r, c in ((row - 1, column), (row, column - 1)) if min(r, c) >= 0]
    spared = (1 - FROM_OUTSIDE) * (1 - FROM_NEIGHBOUR) ** np.indices((2,) * len(upwind)).sum(axis=0)
    factors.append(fa.Factor([*upwind, f"r{row}c{column}"], np.stack([spared, 1 - spared], axis=-1).round(6)))

trees = [factor.scope[-1] for factor in factors]
model = fa.Model(factors, states=dict.fromkeys(trees, ("healthy", "blighted")), variables=trees)
fa.write(model, Path(__file__).with_name("orchard.bif.gz"))
