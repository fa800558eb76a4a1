"""Fits the weights of features by likelihood or pseudo-likelihood, with standard errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from factoralg.algebra.model import Model
from factoralg.algebra.polynomial import Polynomial
from factoralg.algebra.scalars import scalar, to_floats
from factoralg.errors import (
    ConvergenceWarning,
    InvalidInput,
    require_choice,
    require_range,
    unknown,
    warn,
)
from factoralg.learning.climb import FLAT_TRUNCATED, Climb, Penalty, involved, units_of
from factoralg.learning.data import Data, rows_note
from factoralg.learning.design import Design, Feature
from factoralg.learning.likelihood import LogLikelihood, PseudoLikelihood
from factoralg.network.shape import Name
from factoralg.results import ESTIMATE, EXACT, labelled
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, Memory
from factoralg.runtime.threads import load
from factoralg.stages.choice import resolve
from factoralg.text import as_html, as_text, note_lines

# Table entries of the pseudo-likelihood that gives the start, which need only be rough.
_START_CELLS = 2e5
Strengths = float | Mapping[Name, float]


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """`model` is p ∝ exp(Σ parameter · feature). `covariance` follows the order of `parameters`.

    `log_likelihood` is the objective's total over all rows, without penalties. `exact` says whether the inference
    within was. Where no standard errors would be right, they and `covariance` are None, and `note` says why.
    `rows_used` counts the rows that the objective could use.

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
    rows_used: int = 0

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
        return title, [*lines, total, *note_lines(self.note)]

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
    l1: Strengths = 0.0,
    l2: Strengths = 0.0,
    weights: Any = None,
    start: Mapping[Name, float] | Fit | None = None,
    tau: int | None = None,
    memory: Memory = None,
    threads: int | None = None,
) -> Fit:
    """The weights θ that make the data most likely under p ∝ exp(base + Σ θ · feature).

    A feature or `base` is a polynomial, or a factor or model that stands for its log weights. `data` is an array or a
    DataFrame with None or NaN for values missing at random, or mappings of any evidence. An array's columns follow
    `variables`, or else the sorted names. `covariates` gives a feature one multiplier for each row, and a row
    counts as many times as `weights` says. `base` may have rules.

    The `objective`, "likelihood" or "pseudo", is summed over the rows, less l1 · Σ|θ| and l2 · Σθ² / 2. Either may be a
    mapping, which leaves free the features that it does not name. `start` has weights to climb from, or is an earlier
    fit. With `tau`, inference is truncated at that width.

    Examples:
        >>> import factoralg as fa
        >>> a, b = fa.variables("a b")
        >>> found = fa.fit({"field": a + b}, [[1, 1], [1, 0], [0, 1], [1, 1]])
        >>> round(found.parameters["field"], 3)
        1.099
    """
    require_choice("objective", objective, ("likelihood", "pseudo"))
    method, limits = resolve(tau, None, None), Limits.of(memory, threads)
    design = Design(features, base, variables, limits, tabled=objective == "pseudo")
    penalty = Penalty(_strengths("l1", l1, design.names), _strengths("l2", l2, design.names))
    given = _by_feature("start", start.parameters if isinstance(start, Fit) else start, design.names)
    rows, free = Data.of(design, data, covariates, weights), np.flatnonzero(penalty.l1 + penalty.l2 == 0)
    if len(free) and covariates is None and all(isinstance(design.parts[k], Polynomial) for k in free):
        _require_independent([design.names[k] for k in free], [design.parts[k] for k in free])
    # Off centre and unequal, so that hidden variables do not start on a saddle.
    units = units_of(design, rows)
    origin = (0.1 + 0.05 * np.sin(np.arange(len(design.names)))) / units
    with limits.shown() as limits:
        total = _pseudo(design, rows, limits) if objective == "pseudo" else LogLikelihood(design, rows, method, limits)
        if objective != "pseudo" and len(given) < len(origin):
            rough = PseudoLikelihood(design, rows, limits, _START_CELLS)
            origin = Climb(design, rows, rough, Penalty(0 * units, units**2, origin), limits).run(
                origin, FLAT_TRUNCATED
            )[0]
        origin[list(given)] = list(given.values())
        theta, value, covariance, converged = Climb(design, rows, total, penalty, limits).finish(origin)
    if not converged:
        warn("The fit did not converge. With tau=, a larger one may help.", ConvergenceWarning)
    notes = [f"There are no standard errors: {covariance}."] if isinstance(covariance, str) else []
    return Fit(
        dict(zip(design.names, theta.tolist())),
        None if isinstance(covariance, str) else covariance,
        labelled(value, EXACT if total.exact else ESTIMATE, total.error),
        design.model(theta),
        total.exact,
        converged,
        objective,
        " ".join([*notes, *rows_note(total.rows_used, rows.given)]),
        total.rows_used,
    )


def _pseudo(design: Design, rows: Data, limits: Limits) -> PseudoLikelihood:
    if rows.soft:
        raise InvalidInput(
            "The pseudo-likelihood cannot use sets of states or likelihoods. Use objective='likelihood'."
        )
    if not (found := PseudoLikelihood(design, rows, limits)).rows_used:
        raise InvalidInput(
            f"The pseudo-likelihood can use none of the {rows.given:,} rows: in none is a variable observed together "
            "with all its neighbours. Use objective='likelihood', or fewer features."
        )
    return found


def _by_feature(what: str, values: Any, names: list[Name]) -> dict[int, float]:
    """By the feature's number."""
    if values is None:
        return {}
    if not hasattr(values, "items"):
        raise InvalidInput(f"{what} must map features' names to numbers, not {values!r}.")
    numbers, found = {name: k for k, name in enumerate(names)}, {}
    for name, value in values.items():
        if name not in numbers:
            raise unknown("feature", name, names, f" in {what}")
        found[numbers[name]] = float(to_floats(scalar(value, f"{what} of {name!r}")))
    return found


def _strengths(what: str, given: Strengths, names: list[Name]) -> Array:
    if not hasattr(given, "items"):
        require_range(what, given, 0)
        return np.full(len(names), given, float)
    strengths = np.zeros(len(names))
    for k, strength in _by_feature(what, given, names).items():
        require_range(f"{what} of {names[k]!r}", strength, 0)
        strengths[k] = strength
    return strengths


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
            f"No single maximum exists: a combination of {involved(names, directions[:, 0])} is constant. "
            "Drop one of them, or pass l2=."
        )
