"""The log likelihood of feature weights, its gradient from the plan, and the pseudo-likelihood that gives a start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from factoralg.algebra.features import with_features
from factoralg.algebra.model import Model, lowered, with_findings, with_logs
from factoralg.algebra.polynomial import Polynomial
from factoralg.algebra.rows import MISSING, Rows
from factoralg.errors import InvalidInput
from factoralg.methods.exact.junction_tree import Exact
from factoralg.methods.protocol import Method, pinned
from factoralg.network.core import clamped
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load


class LogLikelihood:
    """Σ over rows of log Z(θ | row) - log Z(θ). Equal rows are taken once, with their count."""

    def __init__(self, blank: Model, features: Sequence[Polynomial], data: Any, method: Method, limits: Limits) -> None:
        rows = Rows(blank, data)
        if rows.soft:
            raise InvalidInput(
                f"Row {min(rows.soft)} of the data has a set of states or a likelihood. Use None for it."
            )
        observed = rows.states[(rows.states != MISSING).any(axis=1)]
        if not len(observed):
            raise InvalidInput("The data has no observed values.")
        self._model, values = with_features(blank, features, limits)
        self._core, self._limits, self._sources = lowered(self._model).core, limits, np.array(values)
        self.values = np.array([self._core.gather(row) for row in values])  # [feature, entry of the core]
        self._states, self._counts = np.unique(observed, axis=0, return_counts=True)
        self._whole = (self._states != MISSING).all(axis=1)
        entries = self._core.shape.entries_at(self._states[self._whole].astype(np.int64))
        counts = np.repeat(self._counts[self._whole], entries.shape[1])
        self._totals = self.values @ np.bincount(entries.ravel(), counts, len(self._core.logs))
        # The model itself enters like a row with nothing observed, and a negative count.
        self._patterns = np.append(np.full((1, observed.shape[1]), MISSING), self._states[~self._whole], axis=0)
        self._weights = np.append(-len(observed), self._counts[~self._whole])
        self._method = pinned(method, self._model)
        self._runner = self._method.runner(self._model, limits, 100) if hasattr(self._method, "runner") else None
        self.exact = self._runner is not None

    def __call__(self, thetas: Array) -> tuple[float, Array]:
        """The value at the first row of `thetas`, and the gradient at each. The others must be near the first."""
        logs, value = thetas @ self.values, thetas[0] @ self._totals
        gradients, step = np.tile(self._totals, (len(thetas), 1)), max(1, (1 << 21) // logs.size) if self.exact else 1
        for low in range(0, len(self._patterns), step):
            patterns, weights = self._patterns[low : low + step], self._weights[low : low + step]
            log_zs, beliefs = self._exactly(logs, patterns) if self.exact else self._truncated(thetas, patterns[0])
            value += weights @ log_zs
            gradients += np.tensordot(weights, beliefs, 1) @ self.values.T
        return float(value), gradients

    def _exactly(self, logs: Array, patterns: Array) -> tuple[Array, Array]:
        assert self._runner is not None
        rows = np.tile(logs, (len(patterns), 1, 1))
        rows[:, :, : self._core.unary_count] += np.array(
            [clamped(self._core.shape, p, p != MISSING) for p in patterns]
        )[:, None]
        log_zs, beliefs = self._runner.many_beliefs(rows.reshape(-1, logs.shape[1]), self._core.shape.count)
        return log_zs[:: len(logs)], beliefs.reshape(rows.shape)

    def _truncated(self, thetas: Array, pattern: Array) -> tuple[Array, Array]:
        """Passes are centred on the first θ and replayed for the others, so that their differences are smooth."""
        sources, findings = (
            thetas @ self._sources,
            {i: (1 - s, s) for i, s in enumerate(pattern.tolist()) if s != MISSING},
        )
        model = with_logs(with_findings(self._model, findings), sources[0])
        core, run = lowered(model).core, self._method.prepare(model, self._limits)
        if isinstance(run, Exact):
            runner = run.runner(model, self._limits, repeats=100)
            found = [runner.beliefs(core.gather(logs)) for logs in sources]
        else:
            run.recentre(run.start())
            found = [
                (run.truncation.replay(core.gather(logs), run.form), run.truncation.gradient()) for logs in sources
            ]
        beliefs = np.zeros((1, len(thetas), len(self._core.logs)))
        for row, (_, own) in zip(beliefs[0], found):
            row[self._core.entry_targets] = core.entry_marginals(own)
        return np.array([found[0][0]]), beliefs

    def pseudo_likelihood_start(self, scales: Array) -> Array:
        """Logistic regression of each variable on its neighbours, wherever all of them were observed."""
        minimize = load("scipy.optimize").minimize
        coo_array = load("scipy.sparse").coo_array
        expit = load("scipy.special").expit
        shape = self._core.shape
        chosen = np.argsort(-self._counts, kind="stable")[: max(1, 2_000_000 // len(shape.members))]
        states, counts = self._states[chosen].astype(np.int64), self._counts[chosen]
        known, cases = np.maximum(states, 0), np.arange(states.size).reshape(states.shape)[:, shape.members].ravel()
        holes = np.add.reduceat(states[:, shape.members] == MISSING, shape.starts[:-2], axis=1)[:, shape.slot_factors]
        weights = np.repeat(counts, states.shape[1]) * (np.bincount(cases, holes.ravel(), states.size) == 0)
        seen = shape.entries_at(known)[:, shape.slot_factors]
        flipped = seen + (1 - 2 * known[:, shape.members]) * shape.strides
        signs = np.repeat([1.0, -1.0], len(cases))
        gains = coo_array(
            (signs, (np.tile(cases, 2), np.append(seen, flipped))), (states.size, len(self._core.logs))
        ).tocsr()
        values, origin = self.values / scales[:, None], np.full(len(scales), 0.1)  # off centre, for hidden variables

        def loss(theta: Array) -> tuple[float, Array]:
            logits = gains @ (theta @ values)
            slope = values @ (gains.T @ (weights * expit(-logits)))
            return weights @ np.logaddexp(0, -logits) + (theta - origin) @ (theta - origin) / 2, theta - origin - slope

        return minimize(loss, origin, jac=True, method="L-BFGS-B").x / scales
