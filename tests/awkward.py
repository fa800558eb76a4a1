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


def _parity(scope, odd, strength=None):
    holds = np.indices([2] * len(scope)).sum(axis=0) % 2 == odd
    return fa.Factor(scope, 1.0 * holds) if strength is None else fa.Factor.from_log(scope, strength * holds)


def syndrome(seed, bits=48, chance=1e-4, as_tables=False):
    """Six flips in a random (3, 6) code, seen through its checks."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.repeat(np.arange(bits), 3)).reshape(-1, 6)
    checks = [np.flatnonzero(np.bincount(row, minlength=bits) % 2).tolist() for row in rows]
    flipped = set(rng.choice(bits, 6, replace=False).tolist())
    check = _parity if as_tables else lambda scope, odd: fa.Parity(scope, odd=odd)
    priors = [fa.Factor([v], [1 - chance, chance]) for v in range(bits)]
    return fa.Model([*(check(own, len(flipped & set(own)) % 2 == 1) for own in checks), *priors])


def soft_parities(seed):
    rng = np.random.default_rng(seed)
    checks = [_parity(rng.choice(60, 4, False).tolist(), rng.integers(2), 4.0) for _ in range(42)]
    return fa.Model([*checks, *(fa.Factor.from_log([v], [0, rng.normal()]) for v in range(60))])
