"""Count a graph's maximum independent sets, and list some of them."""

import numpy as np

import factoralg as fa


def independent_sets(edges: list[tuple[int, int]]) -> fa.Model:
    """No edge may have both ends chosen, and each chosen vertex lowers the energy by 1."""
    return fa.Model.from_arrays([[0, 1]] * (np.max(edges) + 1), edges, [[0, 0], [0, -np.inf]])


petersen = [edge for i in range(5) for edge in ((i, (i + 1) % 5), (i, i + 5), (i + 5, (i + 2) % 5 + 5))]
model = independent_sets(petersen)
print("Independent sets of Petersen's graph, by size:", {-e: n for e, n in fa.density_of_states(model).items()})
for state in fa.optimal_states(model):
    print("  a largest one:", [vertex for vertex, chosen in state.items() if chosen])

# Kings attack the squares around them, so a placement of peaceful kings is an independent set.
SIDE = 12
squares = list(np.ndindex(SIDE, SIDE))
kings = [
    (i, j) for i, a in enumerate(squares) for j, b in enumerate(squares[:i]) if np.abs(np.subtract(a, b)).max() == 1
]
[(energy, count)] = fa.density_of_states(independent_sets(kings), lowest=1).items()
print(f"At most {-energy} kings fit on a {SIDE}×{SIDE} board, in {count:,} ways.")
