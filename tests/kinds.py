"""Kinds of model on which stated errors are calibrated. Each takes a NumPy generator, and is within exact reach."""

import itertools
from functools import partial

import numpy as np
from lattices import hard_core, ising, lattice, pairwise, potts, shuffled

import factoralg as fa


def complete(count):
    return np.array(list(itertools.combinations(range(count), 2)))


def random_graph(rng, count, edges):
    return rng.permutation(complete(count))[:edges]


def random_scopes(rng, count, size, number):
    return np.array([rng.choice(count, size, False) for _ in range(number)])


def cliques(rng, count, links):
    edges = np.concatenate([*(complete(14) + 14 * k for k in range(count)), random_graph(rng, 14 * count, links)])
    return np.unique(edges, axis=0)


def spins(rng, edges, couplings, field):
    return ising(edges, couplings, rng.normal(0, field, edges.max() + 1))


def glass(rng, edges, deviation, field):
    return spins(rng, edges, rng.normal(0, deviation, len(edges)), field)


def independent_sets(rng):
    edges = random_graph(rng, 90, 200)
    degrees = np.bincount(edges.ravel())
    return hard_core(edges, np.exp(degrees / 2 + rng.normal(0, 0.2, len(degrees))))


def clauses(rng, count=36, number=110):
    planted, factors = rng.integers(2, size=count), []
    while len(factors) < number:
        scope, banned, table = rng.choice(count, 3, False), rng.integers(2, size=3), np.ones((2, 2, 2))
        table[tuple(banned)] = 0
        factors += [fa.Factor(scope.tolist(), table)] * bool((planted[scope] != banned).any())
    return fa.Model(factors)


def triangular(rng):
    index = np.arange(225).reshape(15, 15)
    edges = np.concatenate([lattice(15, 15), np.column_stack([index[:-1, :-1].ravel(), index[1:, 1:].ravel()])])
    return spins(rng, shuffled(edges, rng), -rng.uniform(0.5, 1.5), 0.2)


def memories(rng):
    patterns, edges = rng.choice([-1, 1], (3, 22)), complete(22)
    return spins(rng, edges, rng.uniform(1.5, 3) * (patterns.T @ patterns)[tuple(edges.T)] / 22, 0.1)


def colourings(rng):
    edges, planted = random_graph(rng, 30, 105), rng.integers(4, size=30)
    edges = edges[planted[edges[:, 0]] != planted[edges[:, 1]]]
    return pairwise(edges, np.where(np.eye(4), -np.inf, 0), rng.normal(0, 0.5, (30, 4)))


def three_spin(rng):
    return glass(rng, random_scopes(rng, 40, 3, 70), 0.9, 0.2)


def diagnosis(rng):
    factors = [fa.Factor([v], [1 - p, p]) for v, p in enumerate(rng.uniform(0.01, 0.2, 40))]
    for _ in range(32):
        silent = 0.99 * np.prod(np.meshgrid(*([1, p] for p in rng.uniform(0.1, 0.8, 4)), indexing="ij"), axis=0)
        factors.append(fa.Factor(rng.choice(40, 4, False).tolist(), 1 - silent))
    return fa.Model(factors)


def parity_checks(rng):
    even = 1 - np.indices((2,) * 4).sum(axis=0) % 2
    checks = [fa.Factor(rng.choice(48, 4, False).tolist(), even) for _ in range(30)]
    return fa.Model(checks + [fa.Factor.from_log([v], [h, -h]) for v, h in enumerate(rng.normal(0.6, 0.8, 48))])


def clock(rng):
    angles, edges = np.arange(6) * np.pi / 3, lattice(7, 7)
    table = rng.uniform(0.8, 1.6) * np.cos(angles[:, None] - angles)
    return pairwise(shuffled(edges, rng), table, rng.normal(0, 0.1, (49, 6)))


def matchings(rng):
    edges = random_graph(rng, 26, 60)
    touching = [pair for pair in itertools.combinations(range(60), 2) if len(set(edges[list(pair)].ravel())) < 4]
    return hard_core(np.array(touching), np.exp(rng.normal(1.5, 1, np.max(touching) + 1)))


def stereo(rng):
    gaps = np.minimum(np.abs(np.arange(12)[:, None] - np.arange(12)), 3)
    return pairwise(lattice(6, 6), -rng.uniform(0.5, 1) * gaps, rng.normal(0, 1, (36, 12)))


def noisy_network(rng):
    """A layered Bayesian network of three-state variables, with its last layer observed."""
    factors = [fa.Factor([v], rng.dirichlet(np.ones(3))) for v in range(12)]
    for v in range(12, 48):
        parents = (v // 12 - 1) * 12 + rng.choice(12, 3, False)
        factors.append(fa.Factor([*parents.tolist(), v], rng.dirichlet(np.full(3, 0.4), (3, 3, 3))))
    return fa.Model(factors).condition(dict(zip(range(36, 48), rng.integers(3, size=12).tolist())))


def assignments(rng):
    return pairwise(complete(7), np.where(np.eye(7), -np.inf, 0), rng.normal(0, 1, (7, 7)))


def blume_capel(rng):
    values = np.array([-1, 0, 1])
    fields = rng.normal(0, 0.05, (48, 3)) - rng.uniform(0.5, 1.5) * values**2
    return pairwise(lattice(4, 4, 3), rng.uniform(0.5, 0.9) * np.outer(values, values), fields)


def plaquettes(rng):
    corners = np.arange(196).reshape(14, 14)[:-1, :-1].reshape(-1, 1) + [0, 1, 14, 15]
    terms = fa.Polynomial.from_arrays(corners, np.full(169, rng.uniform(0.4, 1)), spins=True)
    return fa.Model.from_log_potential(terms + spins(rng, lattice(14, 14), 0.15, 0.2).log_potential)


def small_world(rng):
    return spins(
        rng, np.concatenate([lattice(120, periodic=True), random_graph(rng, 120, 70)]), rng.uniform(0.5, 1), 0.05
    )


def cardinality(rng):
    chosen = fa.variables(22)
    return fa.Model.from_energy(3 * (sum(chosen) - 6) ** 2 + sum(rng.normal() * one for one in chosen))


def joined_cliques(rng):
    return spins(rng, cliques(rng, 5, 14), rng.uniform(0.15, 0.5), 0.05)


def constraints(rng):
    cards, factors = rng.integers(2, 7, 26), []
    planted = rng.integers(cards)
    for edge in random_graph(rng, 26, 70):
        allowed = 1.0 * (rng.random(cards[edge]) > 0.3)
        allowed[tuple(planted[edge])] = 1
        factors.append(fa.Factor(edge.tolist(), allowed))
    return fa.Model(factors)


def potts_glass(rng):
    return pairwise(random_graph(rng, 30, 62), rng.normal(0, 1.5, (62, 4, 4)), rng.normal(0, 0.2, (30, 4)))


def baxter_wu(rng):
    here = np.arange(81).reshape(9, 9)
    across = np.roll(here, (-1, -1), (0, 1))
    scopes = np.stack([np.stack([here, np.roll(here, -1, axis), across], -1) for axis in (0, 1)], 2)
    return spins(rng, scopes.reshape(-1, 3), rng.uniform(0.4, 0.6), 0.05)


def three_cliques(rng):
    return spins(rng, cliques(rng, 3, 6), rng.uniform(0.1, 0.6), rng.choice([0.02, 0.1]))


def corner_sharing(rng):
    """An antiferromagnet of triangles, with each spin in two of them."""
    triangles = np.concatenate([rng.permutation(120), rng.permutation(120)]).reshape(-1, 3)
    return spins(rng, triangles[:, [0, 1, 1, 2, 0, 2]].reshape(-1, 2), -rng.uniform(0.8, 2), 0.3)


def ashkin_teller(rng):
    first, second = (np.outer(signs, signs) for signs in ([1, 1, -1, -1], [1, -1, 1, -1]))
    table = rng.uniform(0.2, 0.4) * (first + second) + rng.uniform(0.2, 0.5) * first * second
    return pairwise(lattice(5, 6, periodic=True), table, rng.normal(0, 0.05, (30, 4)))


def not_all_equal(rng):
    table = np.zeros((2,) * 4)
    table.flat[[0, -1]] = -rng.uniform(2, 6)
    factors = [fa.Factor.from_log(rng.choice(26, 4, False).tolist(), table) for _ in range(110)]
    return fa.Model(factors + [fa.Factor.from_log([v], [0, h]) for v, h in enumerate(rng.normal(0, 0.3, 26))])


def hubs(rng):
    ends = [0, 1]
    for v in range(2, 44):
        ends += [end for other in np.unique(rng.choice(ends, 4)) for end in (other, v)]
    return potts(np.reshape(ends, (-1, 2)), 3, rng.uniform(0.5, 1.2), 0.3, rng)


def tournament(rng):
    """Ten players have one of five strengths, and each pair has played four games."""
    edges, strengths, gaps = complete(10), rng.integers(5, size=10), np.subtract.outer(range(5), range(5))
    wins = rng.binomial(4, 1 / (1 + np.exp(np.diff(strengths[edges]))))[..., None]
    return pairwise(edges, -wins * np.logaddexp(0, -gaps) - (4 - wins) * np.logaddexp(0, gaps), np.zeros((10, 5)))


def regression(rng):
    """Which of 22 correlated columns make up a noisy response."""
    columns, chosen = rng.normal(size=(15, 6)) @ rng.normal(size=(6, 22)) + rng.normal(size=(15, 22)), fa.variables(22)
    response = columns @ (rng.random(22) < 0.3) + rng.normal(0, 3, 15)
    return fa.Model.from_energy(
        sum((y - sum(row * chosen)) ** 2 for y, row in zip(response, columns)) / 18 + sum(chosen)
    )


def rival_regions(rng, shape, states, side=None):
    """A strongly coupled grid with a region that prefers another state than the rest. In half the draws, the two best
    ways to fill it are of like weight."""
    side = side or (15 if states == 2 else 10)
    rows, columns = np.divmod(np.arange(side**2), side)
    depth = np.minimum(np.minimum(rows, columns), side - 1 - np.maximum(rows, columns))
    inside = {
        "rim": depth >= rng.integers(1, 4),
        "band": np.abs((rows, columns)[rng.integers(2)] - side * rng.uniform(0.35, 0.6))
        < side * rng.uniform(0.15, 0.3),
        "disc": np.hypot(*(np.array([rows, columns]) - side * rng.uniform(0.4, 0.55, (2, 1))))
        < side * rng.uniform(0.25, 0.42),
    }[shape]
    edges, coupling, pull = lattice(side, side), rng.uniform(2, 10), rng.uniform(0.3, 3)
    fields = rng.normal(0, sometimes(rng, 0.1), (side**2, states))
    fields[~inside, 0] += pull
    # The region must pay for a wall around it, or else for turning all the rest over.
    price = min(coupling * np.sum(inside[edges[:, 0]] != inside[edges[:, 1]]), pull * np.sum(~inside))
    lead = rng.normal(0, 4) if rng.integers(2) else price * rng.uniform(-0.4, 0.6)
    fields[inside, states - 1] += (price + lead) / inside.sum()
    return pairwise(edges, coupling * np.eye(states), fields)


def mirrored(rng):
    """Heights with a reflection, under which the middle one is its own image."""
    heights = np.arange(-1.0, 2) if rng.integers(3) else np.arange(-2.0, 3)
    edges = [complete(40 // len(heights)), lattice(*[27 // len(heights) + 1] * 2)][rng.integers(2)]
    coupling = rng.uniform(0.5, 2.5) * (edges.max() + 1) / len(edges) / heights.max() ** 2
    fields = np.tile(-rng.uniform(-0.3, 1.5) * (heights / heights.max()) ** 2, (edges.max() + 1, 1))
    return pairwise(edges, coupling * np.outer(heights, heights), fields)


def cyclic(rng):
    """Random tables that depend only on the difference of two states, so that a rotation changes no weight."""
    states = rng.integers(3, 5)
    edges, gaps = random_graph(rng, 26, 62), np.subtract.outer(range(states), range(states)) % states
    tables = rng.normal(0, rng.uniform(0.3, 1.5), (62, states)) + rng.uniform(0, 1.5) * (np.arange(states) == 0)
    return pairwise(edges, tables[:, gaps], np.zeros((26, states)))


def on_edges(side, table_at, weights=(1, 1)):
    """A bit on each edge of a grid, and at each vertex the table `table_at(vertex, its edges)`."""
    edges = lattice(side, side)
    touching = [np.flatnonzero((edges == v).any(axis=1)).tolist() for v in range(side**2)]
    factors = [fa.Factor(scope, table_at(v, scope)) for v, scope in enumerate(touching)]
    return fa.Model(factors + [fa.Factor([e], weights) for e in range(len(edges))])


def ones_in(scope):
    return np.indices((2,) * len(scope)).sum(axis=0)


def syndromes(rng):
    """Rare flips on the edges of a grid, seen only through the parity at each vertex."""
    flips = np.isin(np.arange(312), rng.choice(312, 40, False))
    chance = 10 ** -rng.uniform(1, 6)
    return on_edges(13, lambda _, scope: 1.0 * ((ones_in(scope) + flips[scope].sum()) % 2 == 0), (1 - chance, chance))


def sometimes(rng, value):
    return value * rng.integers(2)


TUNED_ON = {
    "ferromagnet": lambda rng: spins(rng, lattice(18, 18), rng.uniform(0.38, 0.6), sometimes(rng, 0.02)),
    "torus": lambda rng: spins(rng, lattice(10, 10, periodic=True), rng.uniform(0.38, 0.6), sometimes(rng, 0.02)),
    "Potts": lambda rng: potts(lattice(10, 10), 4, rng.uniform(1, 1.7), sometimes(rng, 0.05), rng),
    "noisy Potts": lambda rng: potts(lattice(7, 7), 8, rng.uniform(1, 2), 1, rng),
    "cubic glass": lambda rng: spins(rng, lattice(6, 4, 4), rng.choice([-0.9, 0.9], 224), 0.1),
    "dense glass": lambda rng: glass(rng, complete(22), 0.55, 0.1),
    "bipartite": lambda rng: glass(rng, np.array(list(itertools.product(range(18), range(18, 36)))), 0.6, 0.2),
    "random glass": lambda rng: glass(rng, random_graph(rng, 110, 215), 1.5, 0.2),
    "independent sets": independent_sets,
    "clauses": clauses,
    "triangular": triangular,
    "memories": memories,
    "colourings": colourings,
    "three-spin glass": three_spin,
    "diagnosis": diagnosis,
    "dense Potts": lambda rng: potts(complete(12), 3, rng.uniform(0.2, 0.6), 0.1, rng),
    "assignments": assignments,
    "cardinality penalty": cardinality,
    "joined cliques": joined_cliques,
    "parity checks": parity_checks,
    "clock": clock,
    "matchings": matchings,
    "stereo": stereo,
    "random ferromagnet": lambda rng: spins(rng, random_graph(rng, 70, 170), rng.uniform(0.25, 0.6), 0.05),
    "cubic ferromagnet": lambda rng: spins(rng, lattice(5, 4, 4), rng.uniform(0.25, 0.5), sometimes(rng, 0.03)),
    "layered network": noisy_network,
    "Blume-Capel": blume_capel,
    "plaquettes": plaquettes,
    "random constraints": constraints,
    "Potts glass": potts_glass,
    "small world": small_world,
    "antiferromagnetic Potts": lambda rng: potts(lattice(4, 3, 3, periodic=True), 3, -rng.uniform(0.7, 2), 0.2, rng),
    "maximum cut": lambda rng: spins(rng, random_graph(rng, 50, 170), -rng.uniform(0.5, 1.5), 0.1),
    "Baxter-Wu": baxter_wu,
    "three cliques": three_cliques,
    "first-order Potts": lambda rng: potts(lattice(6, 6), 12, rng.uniform(1.5, 1.9), 0.05, rng),
    **{
        f"rival {shape}, {states} states": partial(rival_regions, shape=shape, states=states)
        for shape in ("rim", "band", "disc")
        for states in (2, 3)
    },
    "mirrored heights": mirrored,
    "cyclic tables": cyclic,
    "syndromes": syndromes,
}
# No number was tuned on these. One that has been looked into moves up, and a new one takes its place.
KEPT_BACK = {
    "corner-sharing triangles": corner_sharing,
    "Ashkin-Teller": ashkin_teller,
    "not all equal": not_all_equal,
    "hubs": hubs,
    "tournament": tournament,
    "regression": regression,
    "four-spin ferromagnet": lambda rng: spins(rng, random_scopes(rng, 24, 4, 60), 0.4, 0.2),
}
