"""Maximum likelihood by Newton's method, with standard errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from factoralg.algebra.features import as_polynomial
from factoralg.algebra.model import Model
from factoralg.algebra.polynomial import Polynomial
from factoralg.algebra.scalars import to_floats
from factoralg.errors import ConvergenceWarning, InvalidInput, require_range, warn
from factoralg.learning.likelihood import LogLikelihood
from factoralg.methods.protocol import resolve
from factoralg.network.shape import Name
from factoralg.results import ESTIMATE, EXACT, labelled
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, Memory
from factoralg.runtime.progress import report
from factoralg.runtime.threads import load
from factoralg.text import as_html, as_text

_MAX_STEPS = 200


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """`model` is p ∝ exp(Σ parameter · feature). `covariance` follows the order of `parameters`.

    `log_likelihood` is the total over all rows, without the penalty. `exact` says whether the inference within was.
    """

    parameters: dict[Name, float]
    covariance: Array
    log_likelihood: float
    model: Model
    exact: bool
    converged: bool

    @property
    def standard_errors(self) -> dict[Name, float]:
        return dict(zip(self.parameters, np.sqrt(self.covariance.diagonal()).tolist()))

    def _shown(self) -> tuple[str, list[tuple[str, str]]]:
        title = (
            f"Fit by {'exact' if self.exact else 'approximate'} inference{'' if self.converged else ', NOT converged'}"
        )
        lines = [
            (str(name), f"{self.parameters[name]:.6g} ± {error:.2g}") for name, error in self.standard_errors.items()
        ]
        return title, [*lines, ("log likelihood", f"{self.log_likelihood:.10g}")]

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        return as_html(*self._shown())


def fit(
    features: Mapping[Name, Polynomial],
    data: Any,
    *,
    variables: Iterable[Name] | None = None,
    l2: float = 0.0,
    tau: int | None = None,
    memory: Memory = None,
    threads: int | None = None,
) -> Fit:
    """The weights θ that make the data most likely under p ∝ exp(Σ θ · feature), less l2 · |θ|² / 2.

    `data` is one row or many: an array, a DataFrame or mappings, with None or NaN for values missing at random. An
    array's columns follow `variables`, or else the sorted names. With `tau`, inference is truncated at that width.
    """
    require_range("l2", l2, 0)
    if not isinstance(features, Mapping) or not features:
        raise InvalidInput('features must map names to polynomials, as in {"coupling": x*y + y*z}.')
    names, polynomials = list(features), [as_polynomial(feature) for feature in features.values()]
    blank = Model.from_log_potential(sum((0 * p for p in polynomials), Polynomial()), variables=variables)
    if not l2:
        _require_independent(names, polynomials)
    likelihood = LogLikelihood(blank, polynomials, data, resolve(tau, None, None), Limits.of(memory, threads))
    scales = np.abs(likelihood.values[:, :-1]).max(axis=1, initial=0)
    theta, value, covariance, converged = _Newton(likelihood, names, np.where(scales > 0, scales, 1.0), l2).climb()
    if not converged:
        warn("The fit did not converge. With tau=, a larger one may help.", ConvergenceWarning)
    total = sum((weight * p for weight, p in zip(theta.tolist(), polynomials)), Polynomial())
    model = Model.from_log_potential(total, variables=blank.variables)
    value = labelled(value + l2 * float(theta @ theta) / 2, EXACT if likelihood.exact else ESTIMATE, math.inf)
    return Fit(dict(zip(names, theta.tolist())), covariance, value, model, likelihood.exact, converged)


def _involved(names: list[Name], direction: Array) -> str:
    return ", ".join(repr(name) for name, part in zip(names, direction) if abs(part) > 0.05 * np.abs(direction).max())


def _require_independent(names: list[Name], polynomials: list[Polynomial]) -> None:
    """Distinct products are linearly independent, so the features are if their coefficients are."""
    coo_array = load("scipy.sparse").coo_array
    numbers: dict[Any, int] = {}
    cells = [
        (k, numbers.setdefault(term, len(numbers)), v)
        for k, p in enumerate(polynomials)
        for term, v in p._terms.items()
        if term
    ]
    rows, columns, values = to_floats(cells).reshape(-1, 3).T
    matrix = coo_array((values, (rows.astype(int), columns.astype(int))), (len(names), len(numbers) + 1)).tocsr()
    gram = (matrix @ matrix.T).toarray()
    norms = np.sqrt(gram.diagonal()) + 1e-300
    sizes, directions = np.linalg.eigh(gram / norms / norms[:, None])
    if sizes[0] < 1e-12:
        raise InvalidInput(
            f"No single maximum exists: a combination of {_involved(names, directions[:, 0])} is constant. "
            "Drop one of them, or pass l2=."
        )


class _Newton:
    """Works in weights times `scales`, so that a step of 1 changes no term's log weight by more than about 1."""

    def __init__(self, likelihood: LogLikelihood, names: list[Name], scales: Array, l2: float) -> None:
        self._likelihood, self._names, self._scales, self._l2 = likelihood, names, scales, l2

    def _at(self, points: Array) -> tuple[float, Array]:
        thetas = points / self._scales
        value, gradients = self._likelihood(thetas)
        return value - self._l2 * thetas[0] @ thetas[0] / 2, (gradients - self._l2 * thetas) / self._scales

    def _information(self, point: Array) -> tuple[Array, Array]:
        """Eigenvalues and eigenvectors of minus the Hessian, from differences of the gradient."""
        moves = 1e-5 * np.eye(len(point))
        above, below = np.split(self._at(np.vstack([point, point + moves, point - moves]))[1][1:], 2)
        return tuple(np.linalg.eigh(((below - above) + (below - above).T) / 4e-5))  # type: ignore[return-value]

    def climb(self) -> tuple[Array, float, Array, bool]:
        """The weights, the objective, the covariance, and whether it converged."""
        point = self._likelihood.pseudo_likelihood_start(self._scales) * self._scales
        value, [gradient] = self._at(point[None])
        # The gain is twice what a step should add to the log likelihood: its squared length in standard errors.
        enough, creeping, converged, gain = 1e-14 if self._likelihood.exact else 1e-4, 0, False, 0.0
        for done in range(_MAX_STEPS):
            report("Fitting", done / _MAX_STEPS)
            if len(point) < 30 or done % 8 == 0 or gain < 1e-3:  # a Hessian costs two gradients for each feature
                sizes, directions = self._information(point)
            step = directions @ (directions.T @ gradient / np.maximum(np.abs(sizes), 1e-9 * max(sizes.max(), 1)))
            gain, length = step @ gradient, np.abs(step).max()
            # Toward a maximum at infinity the steps stay long while they gain next to nothing.
            creeping = creeping + 1 if gain < 1e-3 and length > 0.02 and length > 30 * gain**0.5 else 0
            if creeping == 3 and not self._l2:
                raise InvalidInput(
                    "No maximum of the likelihood exists: it keeps rising as the weights of "
                    f"{_involved(self._names, step)} grow without bound, because the data never shows some pattern. "
                    "Add data, or pass l2=."
                )
            if converged := gain < enough and (not creeping or self._l2 > 0):
                break
            for shrink in 0.5 ** np.arange(25) / max(1, length / 2):
                new_value, [new_gradient] = self._at((point + shrink * step)[None])
                # Near the top the value's rounding or truncation error hides the gain, but the slope still shows it.
                if new_value >= value or (gain < 1 and abs(new_gradient @ step) < gain):
                    point, value, gradient = point + shrink * step, new_value, new_gradient
                    break
            else:
                converged = gain < max(1e-8, 100 * enough)
                break
        if sizes[0] <= 1e-8 * max(sizes[-1], 1) and not self._l2 and converged:
            raise InvalidInput(
                f"No single maximum exists: the data says nothing about {_involved(self._names, directions[:, 0])}. "
                "Add data, drop a feature, or pass l2=."
            )
        covariance = (
            (directions / np.maximum(np.abs(sizes), 1e-300)) @ directions.T / np.outer(self._scales, self._scales)
        )
        return point / self._scales, value, covariance, bool(converged and sizes[0] > 0)
