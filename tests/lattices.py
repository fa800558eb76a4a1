"""Lattice models, and Kac and Ward's closed form for the planar ones without a field."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import factoralg as fa


def lattice(*sides, periodic=False):
    index, pairs = np.arange(math.prod(sides)).reshape(sides), []
    for axis, side in enumerate(sides):
        ends = (part.take(range(side - (not periodic)), axis).ravel() for part in (index, np.roll(index, -1, axis)))
        pairs.append(np.column_stack(list(ends)))
    return np.concatenate(pairs)


def pairwise(edges, tables, fields):
    tables = np.broadcast_to(tables, (len(edges), *np.shape(tables)[-2:]))
    factors = [fa.Factor.from_log([v], row) for v, row in enumerate(fields)]
    return fa.Model(factors + [fa.Factor.from_log(edge, table) for edge, table in zip(edges.tolist(), tables)])


def ising(edges, couplings, fields=0.0):
    count = edges.max() + 1
    pairs = fa.Polynomial.from_arrays(edges, np.broadcast_to(couplings, len(edges)), spins=True)
    return fa.Model.from_log_potential(
        pairs + fa.Polynomial.from_arrays(np.arange(count), np.broadcast_to(fields, count), spins=True)
    )


def potts(edges, states, coupling, field=0.0, rng=0):
    fields = np.random.default_rng(rng).normal(0, field, (edges.max() + 1, states))
    return pairwise(edges, coupling * np.eye(states), fields)


def hard_core(edges, activities):
    logs = np.log(np.broadcast_to(activities, edges.max() + 1))
    return pairwise(edges, [[0, 0], [0, -np.inf]], np.outer(logs, [0, 1]))


def shuffled(edges, rng=0):
    return np.random.default_rng(rng).permutation(edges.max() + 1)[edges]


def kac_ward(side, couplings):
    """log Z of the open side × side Ising model with these couplings on `lattice(side, side)`."""
    edges = lattice(side, side)
    couplings = np.broadcast_to(couplings, len(edges))
    tails, heads = np.concatenate([edges, edges[:, ::-1]]).T
    moves = heads % side - tails % side + 1j * (heads // side - tails // side)
    arrivals, departures = (sparse.csr_array((np.ones(len(v)), (np.arange(len(v)), v))) for v in (heads, tails))
    first, second = (arrivals @ departures.T).nonzero()
    first, second = (part[tails[first] != heads[second]] for part in (first, second))
    turns = np.tile(np.tanh(couplings), 2)[first] * np.exp(0.5j * np.angle(moves[second] / moves[first]))
    matrix = sparse.identity(len(tails)) - sparse.csc_array((turns, (first, second)), (len(tails),) * 2)
    log_determinant = np.log(np.abs(splu(matrix.tocsc()).U.diagonal())).sum()
    return side**2 * math.log(2) + np.log(np.cosh(couplings)).sum() + log_determinant / 2


def kasteleyn(side):
    """The log of the number of ways to cover a board of even side with dominoes."""
    squares = 4 * np.cos(np.pi * np.arange(1, side // 2 + 1) / (side + 1)) ** 2
    return float(np.log(np.add.outer(squares, squares)).sum())
