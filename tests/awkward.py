"""Models with rival regions, symmetries, hard zeros and rare evidence, at any scale, from a short recipe."""

import numpy as np
from kinds import complete, random_graph
from lattices import lattice

import factoralg as fa


def awkward(seed, graph, states, tables, scale, regions, zeros, evidence):
    """One planted state avoids every zero and agrees with the evidence."""
    rng, side = np.random.default_rng(seed), {2: 14, 3: 9, 4: 7}[states]
    count = {"grid": side**2, "random": 5 * side, "dense": int(1.3 * side)}[graph]
    graphs = {"grid": lattice(side, side), "random": random_graph(rng, count, 2 * count), "dense": complete(count)}
    edges, heights = graphs[graph], np.linspace(-1, 1, states)
    forms = {
        "alike": np.tile(np.eye(states), (len(edges), 1, 1)),
        "mirrored": np.tile(np.outer(heights, heights), (len(edges), 1, 1)),
        "cyclic": rng.normal(size=(len(edges), states))[:, np.subtract.outer(range(states), range(states)) % states],
        "random": rng.normal(size=(len(edges), states, states)),
    }
    pairs = scale * forms[tables] * (4 / count if graph == "dense" else 1)
    places = np.c_[np.divmod(np.arange(count), side)] - side * rng.uniform(0.3, 0.7, 2)
    inside, fields = np.hypot(*places.T) < side * rng.uniform(0.25, 0.5), np.zeros((count, states))
    fields[~inside, 0], fields[inside, -1] = regions * scale, regions * scale * rng.uniform(0.5, 2)
    planted, banned = rng.integers(states, size=count), rng.random(pairs.shape) < zeros
    banned[np.arange(len(edges)), planted[edges[:, 0]], planted[edges[:, 1]]] = False
    observed = rng.permutation(count)[: int(evidence * count)].tolist()
    return fa.Model.from_arrays(fields, edges, np.where(banned, -np.inf, pairs)).condition(
        {v: int(planted[v]) for v in observed}
    )
