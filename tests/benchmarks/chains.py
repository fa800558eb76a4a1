"""A hidden Markov model of 100,000 steps on one thread, building the model included, beside hmmlearn."""

import tracemalloc
from functools import partial

import numpy as np
from report import header, main, row, timed

import factoralg as fa

STEPS = 100_000


def _ours(ask, peer, seen):
    unary = np.log(peer.emissionprob_).T[seen[:, 0]]
    unary[0] += np.log(peer.startprob_)
    return ask(fa.Model.from_arrays(unary, np.c_[: STEPS - 1, 1:STEPS], np.log(peer.transmat_)), threads=1)


def _least(run):
    return min((timed(run) for _ in range(5)), key=lambda one: one[0])


def hidden_markov():
    """our time over hmmlearn's, with implementation="scaling" """
    from hmmlearn.hmm import CategoricalHMM

    header("States", "Marginals, s", "Over its", "Best state, over its", "log Z, over its", "Geometric mean", "MB")
    for states in (4, 20, 50):
        rng, peer = np.random.default_rng(0), CategoricalHMM(states, implementation="scaling", n_features=30)
        peer.startprob_, peer.transmat_ = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
        peer.emissionprob_, seen = rng.dirichlet(np.ones(30), states), rng.integers(30, size=(STEPS, 1))
        ours = [_least(partial(_ours, ask, peer, seen)) for ask in (fa.marginals, fa.most_probable, fa.log_partition)]
        theirs = [_least(partial(ask, seen)) for ask in (peer.predict_proba, peer.decode, peer.score)]
        assert np.allclose(ours[0][1].to_array(), theirs[0][1])
        assert np.allclose([ours[1][1].log_weight, ours[2][1]], [theirs[1][1][0], theirs[2][1]])
        tracemalloc.start()
        _ours(fa.marginals, peer, seen)
        peak, ratios = tracemalloc.get_traced_memory()[1], [a[0] / b[0] for a, b in zip(ours, theirs)]
        tracemalloc.stop()
        row(states, ours[0][0], *ratios, np.exp(np.log(ratios).mean()), peak / 1e6)


if __name__ == "__main__":
    main(hidden_markov)
