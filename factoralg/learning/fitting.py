"""Fits the weights of features by likelihood or pseudo-likelihood, with standard errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from factoralg.algebra.model import Model
from factoralg.algebra.polynomial import Polynomial
from factoralg.algebra.scalars import to_floats
from factoralg.errors import ConvergenceWarning, ImpossibleEvidence, InvalidInput, require_choice, require_range, warn
from factoralg.learning.data import Data
from factoralg.learning.design import Design, Feature
from factoralg.learning.likelihood import LogLikelihood, PseudoLikelihood
from factoralg.methods.protocol import resolve
from factoralg.network.shape import Name
from factoralg.results import ESTIMATE, EXACT, labelled
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, Memory
from factoralg.runtime.threads import load, one_blas_thread
from factoralg.text import as_html, as_text

_MAX_STEPS = 2000
# The slope at which the climb ends, in about standard errors. Truncation makes a smaller one meaningless.
_FLAT_EXACT, _FLAT_TRUNCATED = 1e-9, 1e-2
# A fit has converged if a further step would gain less than this in the objective.
_GAIN_EXACT, _GAIN_TRUNCATED = 1e-6, 0.05
# One observation gives an information of about 1. Far less, or a change of the objective this small, is none.
_NOTHING = 1e-3
# Table entries of the pseudo-likelihood that gives the start, which need only be rough.
_START_CELLS = 2e5


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """`model` is p ∝ exp(Σ parameter · feature). `covariance` follows the order of `parameters`.

    `log_likelihood` is the objective's total over all rows, without penalties. `exact` says whether the inference
    within was. Where no standard errors would be right, they and `covariance` are None, and `note` says why.

    Examples:
        >>> import factoralg as fa
        >>> a, b = fa.variables("a b")
        >>> found = fa.fit({"field": a + b}, [[1, 1], [1, 0], [0, 1], [1, 1]])
        >>> round(found.standard_errors["field"], 2), found.converged
        (0.82, True)
    """

    parameters: dict[Name, float]
    covariance: Array | None
    log_likelihood: float
    model: Model
    exact: bool
    converged: bool
    objective: str = "likelihood"
    note: str = ""

    @property
    def standard_errors(self) -> dict[Name, float] | None:
        if self.covariance is None:
            return None
        return dict(zip(self.parameters, np.sqrt(self.covariance.diagonal()).tolist()))

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each feature: its `estimate`, and its `standard_error` or NaN."""
        pandas, errors = load("pandas"), self.standard_errors
        index = pandas.Index(list(self.parameters), name="feature", tupleize_cols=False)
        columns = {
            "estimate": list(self.parameters.values()),
            "standard_error": list(errors.values()) if errors else math.nan,
        }
        return pandas.DataFrame(columns, index)

    def _shown(self) -> tuple[str, list[tuple[str, str]]]:
        title = (
            f"Fit by {'exact' if self.exact else 'approximate'} inference{'' if self.converged else ', NOT converged'}"
        )
        errors = {name: f" ± {error:.2g}" for name, error in (self.standard_errors or {}).items()}
        lines = [(str(name), f"{value:.6g}{errors.get(name, '')}") for name, value in self.parameters.items()]
        total = f"log {'pseudo-' * (self.objective == 'pseudo')}likelihood", f"{self.log_likelihood:.10g}"
        return title, [*lines, total, *[("note", self.note)] * bool(self.note)]

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        return as_html(*self._shown())


def fit(
    features: Mapping[Name, Feature],
    data: Any,
    *,
    variables: Iterable[Name] | None = None,
    base: Feature | None = None,
    covariates: Mapping[Name, Any] | None = None,
    objective: str = "likelihood",
    l1: float = 0.0,
    l2: float = 0.0,
    tau: int | None = None,
    memory: Memory = None,
    threads: int | None = None,
) -> Fit:
    """The weights θ that make the data most likely under p ∝ exp(base + Σ θ · feature).

    A feature or `base` is a polynomial, or a factor or model that stands for its log weights. `data` is an array or a
    DataFrame with None or NaN for values missing at random, or mappings of any evidence. An array's columns follow
    `variables`, or else the sorted names. `covariates` gives a feature one multiplier for each row.

    The `objective`, "likelihood" or "pseudo", is summed over the rows, less l1 · Σ|θ| and l2 · Σθ² / 2. With `tau`,
    inference is truncated at that width.

    Examples:
        >>> import factoralg as fa
        >>> a, b = fa.variables("a b")
        >>> found = fa.fit({"field": a + b}, [[1, 1], [1, 0], [0, 1], [1, 1]])
        >>> round(found.parameters["field"], 3)
        1.099
    """
    require_range("l1", l1, 0)
    require_range("l2", l2, 0)
    require_choice("objective", objective, ("likelihood", "pseudo"))
    method, limits = resolve(tau, None, None), Limits.of(memory, threads)
    design = Design(features, base, variables, limits)
    rows = Data.of(design, data, covariates)
    if not (l1 or l2 or covariates is not None) and all(isinstance(part, Polynomial) for part in design.parts[:-1]):
        _require_independent(design.names, design.parts[:-1])
    # Off centre and unequal, so that hidden variables do not start on a saddle.
    origin = 0.1 + 0.05 * np.sin(np.arange(len(design.names)))
    if objective == "pseudo":
        if rows.soft:
            raise InvalidInput(
                "The pseudo-likelihood cannot use sets of states or likelihoods. Use objective='likelihood'."
            )
        climb = _Climb(design, rows, PseudoLikelihood(design, rows, limits), l1, l2)
    else:
        climb = _Climb(design, rows, LogLikelihood(design, rows, method, limits), l1, l2)
        rough = _Climb(design, rows, PseudoLikelihood(design, rows, limits, _START_CELLS), 0.0, 1.0, origin)
        origin = rough.run(origin / rough.units, _FLAT_TRUNCATED)[0] * rough.units
    theta, value, found, converged = climb.finish(origin / climb.units)
    if not converged:
        warn("The fit did not converge. With tau=, a larger one may help.", ConvergenceWarning)
    covariance, note = (None, f"There are no standard errors: {found}.") if isinstance(found, str) else (found, "")
    exact, parameters = climb.objective.exact, dict(zip(design.names, theta.tolist()))
    total = labelled(value, EXACT if exact else ESTIMATE, climb.objective.error)
    return Fit(parameters, covariance, total, design.model(theta), exact, converged, objective, note)


def _involved(names: list[Name], direction: Array) -> str:
    return ", ".join(repr(name) for name, part in zip(names, direction) if abs(part) > 0.05 * np.abs(direction).max())


def _require_independent(names: list[Name], polynomials: list[Any]) -> None:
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


class _Climb:
    """A parameter times its `units` changes no log weight by more than about 1. The ridge pulls toward `origin`."""

    def __init__(
        self, design: Design, data: Data, objective: Any, l1: float, l2: float, origin: Array | None = None
    ) -> None:
        self.objective, self._names, self._l1 = objective, design.names, l1
        squares = np.ones((len(data.counts), 1)) if data.covariates is None else data.covariates**2
        units = (
            abs(design.values[:, :-1]).max(axis=1).toarray().ravel() if len(design.base) > 1 else 0 * design.variances
        )
        self.units = np.where(units * squares.max(axis=0) > 0, units * np.sqrt(squares.max(axis=0)), 1.0)
        self._ridge: Any = l2 if origin is None else l2 * self.units**2
        self._origin = 0.0 if origin is None else origin / self.units
        # The optimiser works in about standard errors.
        self._scales = np.sqrt(np.maximum(design.variances * (data.counts @ squares), self.units**2 / 4) + self._ridge)

    def _at(self, theta: Array) -> tuple[float, Array]:
        value, gradient = self.objective(theta)
        if not math.isfinite(value):
            raise ImpossibleEvidence("A row of the data is impossible: its evidence allows no state that base= allows.")
        pull = self._ridge * (theta - self._origin)
        return value - pull @ (theta - self._origin) / 2, gradient - pull

    def run(self, start: Array, flat: float) -> tuple[Array, float, Array]:
        """The weights, the penalised objective and its slope. With l1, a weight is a difference of two parts."""
        signs = np.array([[1.0], [-1.0]] if self._l1 else [[1.0]]) / self._scales

        def loss(point: Array) -> tuple[float, Array]:
            parts = signs * point.reshape(signs.shape)
            value, gradient = self._at(parts.sum(axis=0))
            return self._l1 * np.abs(parts).sum() - value, (self._l1 * np.abs(signs) - signs * gradient).ravel()

        point, bounds = (start / signs).ravel(), [(0, None)] * signs.size if self._l1 else None
        options = {
            "gtol": flat,
            "ftol": 1e-15,
            "maxiter": _MAX_STEPS,
            "maxcor": 30,
            "maxls": 20 if self.objective.exact else 5,
        }
        with one_blas_thread():
            found = load("scipy.optimize").minimize(
                loss,
                np.maximum(point, 0) if bounds else point,
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options=options,
            )
        slope = np.where((found.x > 0) | (found.jac < 0), -found.jac, 0) if bounds else -found.jac * self._scales
        return (signs * found.x.reshape(signs.shape)).sum(axis=0) + 0.0, -float(found.fun), slope

    def finish(self, start: Array) -> tuple[Array, float, Array | str, bool]:
        """The weights, the plain objective, the covariance or why there is none, and whether it converged."""
        exact = self.objective.exact
        theta, value, slope = self.run(start, _FLAT_EXACT if exact else _FLAT_TRUNCATED)
        covariance: Array | str = "the l1 penalty chose the features from the same data. Fit those again without it"
        if self._l1:
            gain = slope @ slope / 2
        else:
            information = self.objective.information(theta, self.units) + self._ridge * np.eye(len(theta))
            sizes, directions = np.linalg.eigh(information / np.outer(self.units, self.units))
            if not self._ridge:
                self._require_maximum(theta, value, directions[:, np.abs(sizes) < _NOTHING + 1e-10 * sizes[-1]])
            inverse = (directions / np.maximum(np.abs(sizes), 1e-300)) @ directions.T / np.outer(self.units, self.units)
            gain = slope @ inverse @ slope / 2 if sizes[0] > 0 else math.inf
            if gain < 1:  # a last step of Newton's
                theta, value = theta + inverse @ slope, value + gain
            covariance = self.objective.covariance(theta, inverse) if sizes[0] > 0 else "the fit ended at no maximum"
        value += self._l1 * np.abs(theta).sum() + self._ridge * theta @ theta / 2
        return theta, value, covariance, bool(gain < (_GAIN_EXACT if exact else _GAIN_TRUNCATED))

    def _require_maximum(self, theta: Array, value: float, flat: Array) -> None:
        """`flat` has the directions about which there is next to no information."""
        if not flat.size:
            return
        # Toward a maximum at infinity, the climb has gone far in such a direction.
        gone, advice = flat @ (flat.T @ (theta * self.units)), "Add data, drop a feature, or pass l2= or l1=."
        if self._at(theta - gone / self.units)[0] > value - _NOTHING:
            raise InvalidInput(
                f"No single maximum exists: the data says nothing about {_involved(self._names, flat[:, 0])}. {advice}"
            )
        if self._at(theta + gone / self.units)[0] > value - _NOTHING:
            raise InvalidInput(
                "No maximum of the likelihood exists: it keeps rising as the weights of "
                f"{_involved(self._names, gone)} grow without bound, as the data never shows some pattern. {advice}"
            )
