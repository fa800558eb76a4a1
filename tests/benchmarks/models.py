"""The benchmark models, as scopes and coefficients of 0/1 terms in a log potential."""

import numpy as np


def grid_terms(rows, columns):
    index = np.arange(rows * columns).reshape(rows, columns)
    pairs = [(index[:, :-1], index[:, 1:]), (index[:-1], index[1:])]
    return [index.reshape(-1, 1), np.concatenate([np.stack(pair, -1).reshape(-1, 2) for pair in pairs])]


def third_order_terms(side):
    index = np.arange(side * side).reshape(side, side)
    a, b, c, d = (part.ravel() for part in (index[:-1, :-1], index[:-1, 1:], index[1:, :-1], index[1:, 1:]))
    singles, pairs = grid_terms(side, side)
    triangles = np.concatenate([np.stack(three, 1) for three in ((a, b, c), (a, b, d), (a, c, d), (b, c, d))])
    return [singles, np.concatenate([pairs, np.stack([a, d], 1), np.stack([b, c], 1)]), triangles]


SHAPES = {
    "small": (lambda: grid_terms(15, 15), 0, 1),
    "grid16": (lambda: grid_terms(16, 16), 0, 1),
    "grid20": (lambda: grid_terms(20, 20), 0, 1),
    "grid22": (lambda: grid_terms(22, 22), 0, 1),
    "grid24": (lambda: grid_terms(24, 24), 0, 1),
    "grid26": (lambda: grid_terms(26, 26), 0, 1),
    "third14": (lambda: third_order_terms(14), 0, 1),
    "strip": (lambda: grid_terms(500, 8), -2, 2),
    "chain10k": (lambda: grid_terms(1, 10_000), -1, 1),
    "chain100k": (lambda: grid_terms(1, 100_000), -1, 1),
    "grid100": (lambda: grid_terms(100, 100), -1, 1),
}


def terms(name, seed=0, shuffled=False):
    build, low, high = SHAPES[name]
    blocks, rng = build(), np.random.default_rng(seed)
    numbering = rng.permutation(len(blocks[0])) if shuffled else np.arange(len(blocks[0]))
    return {
        tuple(scope): value
        for block in blocks
        for scope, value in zip(numbering[block].tolist(), rng.uniform(low, high, len(block)).tolist())
    }
