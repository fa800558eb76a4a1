"""Spin models that no width can reach, with their answers from sums that share no code with the library."""

import itertools
from typing import NamedTuple

import numpy as np
from lattices import ising
from scipy.special import gammaln, logsumexp, softmax

import factoralg as fa


class Solved(NamedTuple):
    """p ∝ exp(s·couplings·s / 2 + fields·s). `ups` is each spin's chance of +1."""

    couplings: np.ndarray
    fields: np.ndarray
    log_z: float
    ups: np.ndarray

    @property
    def model(self):
        edges = np.argwhere(np.triu(self.couplings))
        return ising(edges, self.couplings[tuple(edges.T)], self.fields)


def _summed(logs, local, fields):
    """Over hidden states with these `logs`, each of which adds a row of `local` to the fields of independent spins."""
    logs = logs + np.logaddexp(local + fields, -local - fields).sum(axis=1)
    return logsumexp(logs), softmax(logs) @ (1 + np.tanh(local + fields)) / 2, softmax(logs)


def low_rank(rng, count):
    """Couplings P Pᵀ, by a Gaussian integral and the trapezoid rule."""
    rank, strength, fields = rng.integers(1, 4), rng.uniform(0.8, 1.8), rng.normal(0, 0.1, count)
    patterns = rng.normal(0, np.sqrt(strength / count), (count, rank))
    reach = np.abs(patterns).sum(axis=0).max() + 7
    line = np.arange(-reach, reach, 0.7)
    points = np.array(list(itertools.product(line, repeat=rank)))
    logs = rank * np.log(0.7 / np.sqrt(2 * np.pi)) - (points**2).sum(axis=1) / 2 - (patterns**2).sum() / 2
    log_z, ups, _ = _summed(logs, points @ patterns.T, fields)
    return Solved(patterns @ patterns.T * (1 - np.eye(count)), fields, log_z, ups)


def _totals(size):
    ups = np.arange(size + 1)
    return 2.0 * ups - size, gammaln(size + 1) - gammaln(ups + 1) - gammaln(size - ups + 1)


def copied_units(rng, count):
    """A restricted Boltzmann machine whose hidden units come as four sets of equal copies, whose sums are listed."""
    copies = count // 12
    visible, (totals, ways) = count - 4 * copies, _totals(copies)
    weights = rng.normal(0, rng.uniform(0.7, 1.6) / np.sqrt(visible * copies), (4, visible))
    fields, biases = rng.normal(0, 0.2, visible), rng.normal(0, 0.1, 4)
    chosen = np.array(list(itertools.product(range(copies + 1), repeat=4)))
    log_z, ups, shares = _summed(ways[chosen].sum(axis=1) + totals[chosen] @ biases, totals[chosen] @ weights, fields)
    couplings = np.zeros((count, count))
    couplings[visible:, :visible] = weights.repeat(copies, axis=0)
    hidden = (shares @ chosen / copies).repeat(copies)
    return Solved(couplings + couplings.T, np.append(fields, biases.repeat(copies)), log_z, np.append(ups, hidden))


def coupled_blocks(rng, count):
    """A chain of blocks that are coupled within and through their totals, by a transfer matrix over the totals."""
    size, blocks = count // 5, 5
    totals, ways = _totals(size)
    within, between = rng.uniform(0.2, 1.2, blocks) / size, rng.normal(0, 0.6, blocks - 1) / size
    fields = rng.normal(0, 0.05, blocks)
    own = ways + within[:, None] * (totals**2 - size) / 2 + fields[:, None] * totals
    ahead, behind = np.zeros((2, blocks, size + 1))
    for k in range(1, blocks):
        ahead[k] = logsumexp(ahead[k - 1] + own[k - 1] + between[k - 1] * np.outer(totals, totals), axis=1)
        behind[-k - 1] = logsumexp(behind[-k] + own[-k] + between[-k] * np.outer(totals, totals), axis=1)
    logs = ahead + own + behind
    pattern = np.diag(within) + np.diag(between, 1) + np.diag(between, -1)
    couplings = np.kron(pattern, np.ones((size, size))) * (1 - np.eye(size * blocks))
    ups = softmax(logs, axis=1) @ (1 + totals / size) / 2
    return Solved(couplings, fields.repeat(size), logsumexp(logs[0]), ups.repeat(size))


FAMILIES = {"low rank": low_rank, "copied units": copied_units, "coupled blocks": coupled_blocks}


def permanent(matrix):
    """By Glynn's formula, which cancels less than Ryser's."""
    count, total = len(matrix), 0.0
    for low in range(0, 1 << (count - 1), 1 << 14):
        codes = np.arange(low, min(low + (1 << 14), 1 << (count - 1)))
        signs = 1 - 2 * (codes[:, None] >> np.arange(count) & 1)
        total += signs.prod(axis=1) @ (signs @ matrix).prod(axis=1)
    return total / 2 ** (count - 1)


def grid_network(side, rng):
    """A Bayesian network in which each variable's parents are those above it and to its left."""
    scopes = [[*[v - side] * (v >= side), *[v - 1] * (v % side > 0), v] for v in range(side * side)]
    return fa.Model([fa.Factor(scope, rng.dirichlet([1, 1], [2] * (len(scope) - 1))) for scope in scopes])
