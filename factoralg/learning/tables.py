"""Fits the tables of a Bayesian network: by counting, and by expectation-maximisation where values are missing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from factoralg.algebra.bayesian import require_bayesian
from factoralg.algebra.factor import States
from factoralg.algebra.model import Model, lowered
from factoralg.algebra.names import names_of
from factoralg.algebra.rows import MISSING, Rows
from factoralg.errors import ConvergenceWarning, InvalidInput, require_count, require_range, warn
from factoralg.learning.counts import ExpectedCounts
from factoralg.learning.data import row_weights, rows_note
from factoralg.learning.fixed_point import fixed_point
from factoralg.learning.parameters import Parameters
from factoralg.learning.structure import declared_states, network_of, require_room
from factoralg.network.runs import normalized, reduce_runs, spread
from factoralg.network.shape import Name
from factoralg.results import ExactNumber
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, Memory
from factoralg.runtime.seeds import generator
from factoralg.text import as_html, as_text, note_lines

# A start's row that has a zero gives this share to the uniform one, or the zero would stay for ever.
_BLUR = 0.01
# No probability falls below this on the way, so that every row of data stays possible. A smaller count is none.
_LEAST = 1e-14
# A fixed point is shaken with this share of random tables, at most so many times. Less may fall back to a saddle.
_SHAKE, _MOST_SHAKES = 0.5, 3
# A shake has led somewhere better if it gains this share of the objective, which is far more than a tolerance leaves.
_GAIN = 1e-6
# Latent variables that a note lists.
_NAMED = 8


class _Default(float):
    """A number that can be told from an equal one that was passed."""


_USUAL_PRIOR = _Default(1.0)


@dataclass(frozen=True, eq=False, repr=False)
class TablesFit:
    """`model` is the Bayesian network, and `log_likelihood` that of the data under it, without the prior.

    `rows_used` counts the rows that have weight and observe something.

    Examples:
        >>> import factoralg as fa
        >>> found = fa.fit_tables({"wet": ["rain"]}, [{"rain": 0, "wet": 0}, {"rain": 1, "wet": 1}, {"rain": 1}])
        >>> found.rows_used, found.converged
        (3, True)
    """

    model: Model
    log_likelihood: float
    converged: bool
    rows_used: int
    iterations: int
    note: str = ""

    def _shown(self) -> tuple[str, list[tuple[str, str]]]:
        lines = [("log likelihood", f"{self.log_likelihood:.10g}"), ("rows used", f"{self.rows_used:,}")]
        title = f"Tables of {len(self.model.variables):,} variables{'' if self.converged else ', NOT converged'}"
        return title, [*lines, ("iterations", f"{self.iterations:,}"), *note_lines(self.note)]

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        return as_html(*self._shown())


def fit_tables(
    network: Model | Mapping[Name, Any],
    data: Any,
    *,
    prior: float = _USUAL_PRIOR,
    confidence: float | None = None,
    fixed: Iterable[Name] = (),
    weights: Any = None,
    latent: States | None = None,
    tolerance: float = 1e-5,
    max_iterations: int = 2000,
    rng: Any = 0,
    memory: Memory = None,
    threads: int | None = None,
) -> TablesFit:
    """The tables of a Bayesian network that make the data most likely, once `prior` is added to every expected count.

    `network` is a Bayesian network, whose gates stay and whose noisy-ors are fitted. Or it maps each child to its
    parents, and `latent` gives the labels, or their count, of each variable that is no column. `data` is what `fit`
    takes, and `weights` has a number for each row. It stops within about `tolerance` of the fixed point. Where
    variables are latent, a network gives the start, and for a mapping `rng` draws one.

    With `confidence`, each row of the network's own tables counts as so many cases, and there is no `prior` unless one
    is passed. The variables in `fixed` keep their tables.

    Examples:
        >>> import factoralg as fa
        >>> rows = [{"rain": "no", "wet": 0}] * 6 + [{"rain": "yes", "wet": 1}] * 2
        >>> fa.marginals(fa.fit_tables({"wet": ["rain"]}, rows).model)["rain"]
        array([0.7, 0.3])
    """
    require_range("prior", prior, 0)
    require_range("tolerance", tolerance, 1e-14)
    require_count("max_iterations", max_iterations)
    limits = Limits.of(memory, threads)
    data = list(data) if hasattr(data, "__next__") else data
    if isinstance(network, Model):
        _require_fittable(network, latent, limits)
    elif confidence is not None or names_of(fixed, "list of variables"):
        raise InvalidInput("confidence= and fixed= need a Bayesian network with tables of its own, not a mapping.")
    model = network if isinstance(network, Model) else network_of(network, data, latent, limits)
    rows, parameters = Rows(model, data), Parameters(model, limits)
    shares = row_weights(rows, data, weights)
    belief = _belief(parameters, prior, confidence, lowered(model).positions(fixed))
    problem = parameters.forbidding(belief.is_fixed & (belief.given == 0))
    counts = ExpectedCounts(problem, parameters.conditionals, rows, shares, limits)
    climb, hidden = _Climb(parameters, counts, belief, tolerance, max_iterations), _latent_names(rows, shares)
    with limits.shown() as watched:
        if counts.is_complete:
            values = climb.counted(0.0)
        elif not hidden:
            values = climb.run(climb.counted(1.0), watched)
        elif isinstance(network, Model):
            values = climb.past_saddles(_blurred(parameters.given(), parameters.lines), generator(rng), watched)
        else:
            values = climb.run(_random(parameters.lines, generator(rng)), watched)
    if not climb.converged:
        warn(f"The tables did not settle in {climb.steps:,} iterations. Raise max_iterations.", ConvergenceWarning)
    log_likelihood, found = climb.expected(values)
    unseen = reduce_runs(np.add, found, parameters.lines) < math.sqrt(_LEAST) * shares[shares > 0].min()
    unseen &= ~belief.is_fixed[parameters.lines[:-1]]
    values = np.where(
        spread(unseen, parameters.lines),
        normalized(belief.counts + _LEAST * (not confidence), parameters.lines),
        values,
    )
    used = int(np.count_nonzero(shares))
    note = " ".join([*_latent_note(hidden), *_unseen_note(unseen, bool(confidence)), *rows_note(used, len(rows))])
    return TablesFit(
        parameters.model_of(values), ExactNumber(log_likelihood), climb.converged, used, max(climb.steps, 1), note
    )


class _Belief(NamedTuple):
    """What is added to each expected count, and the `given` values, of which some are kept."""

    counts: Array
    given: Array
    is_fixed: Array


def _belief(parameters: Parameters, prior: float, confidence: float | None, fixed: list[int]) -> _Belief:
    is_fixed = parameters.owned_by(fixed)
    given = parameters.given() if fixed or confidence is not None else np.zeros(len(is_fixed))
    if confidence is None:
        return _Belief(np.full(len(given), float(prior)), given, is_fixed)
    require_range("confidence", confidence, 0)
    return _Belief(confidence * given + (0.0 if prior is _USUAL_PRIOR else prior), given, is_fixed)


class _Climb:
    """Expectation-maximisation. `steps` counts those of all its runs."""

    def __init__(
        self, parameters: Parameters, counts: ExpectedCounts, belief: _Belief, tolerance: float, most: int
    ) -> None:
        self._parameters = parameters
        self._counts = counts
        self._belief = belief
        self._tolerance = tolerance
        self._most = most
        self.steps = 0
        self.converged = True

    def _distributions(self, counts: Array) -> Array:
        return np.where(self._belief.is_fixed, self._belief.given, normalized(counts, self._parameters.lines))

    def counted(self, least_prior: float) -> Array:
        """From the rows that show a table whole."""
        prior = np.maximum(self._belief.counts, least_prior)
        return self._distributions(self._counts.observed[self._parameters.entries] + prior)

    def expected(self, values: Array) -> tuple[float, Array]:
        log_likelihood, found = self._counts(self._parameters.logs_of(values))
        return log_likelihood, found[self._parameters.entries]

    def _improved(self, values: Array) -> tuple[float, Array]:
        log_likelihood, found = self.expected(values)
        prior, is_free = self._belief.counts, ~self._belief.is_fixed
        return log_likelihood + float(prior[is_free] @ np.log(values[is_free])), self._distributions(found + prior)

    def _feasible(self, values: Array) -> Array:
        return self._distributions(np.maximum(values, _LEAST))

    def run(self, start: Array, limits: Limits) -> Array:
        left = self._most - self.steps
        values, steps, self.converged = fixed_point(
            self._improved, self._feasible(start), self._feasible, self._tolerance, left, limits
        )
        self.steps += steps
        return values

    def past_saddles(self, start: Array, rng: np.random.Generator, limits: Limits) -> Array:
        """A start that treats latent states or variables alike stays so. A shake tells such a point from a maximum."""
        best = self.run(start, limits)
        reached = self._improved(self._feasible(best))[0]
        for _ in range(_MOST_SHAKES):
            if not self.converged or self.steps == self._most:
                break
            other = self.run((1 - _SHAKE) * best + _SHAKE * _random(self._parameters.lines, rng), limits)
            if (objective := self._improved(self._feasible(other))[0]) <= reached + _GAIN * abs(reached):
                self.converged = True
                break
            best, reached = other, objective
        return best


def _require_fittable(network: Model, latent: States | None, limits: Limits) -> None:
    require_bayesian(lowered(network))
    require_room(lowered(network).plain.shape, limits)
    for name, labels in declared_states(latent, network.variables).items():
        if labels not in (network.states[name], tuple(range(len(network.states[name])))):
            raise InvalidInput(f"latent= gives {name!r} other states than the network does: {network.states[name]}.")


def _latent_names(rows: Rows, shares: Array) -> list[Name]:
    softly = {i for row, findings in rows.soft.items() if shares[row] > 0 for i in findings}
    seen = ((column[shares > 0] != MISSING).any() for column in rows.states.T)
    return [name for i, (name, shown) in enumerate(zip(rows.model.variables, seen)) if not shown and i not in softly]


def _random(lines: Array, rng: np.random.Generator) -> Array:
    """Counts would leave a latent variable's states alike, which is a fixed point."""
    return normalized(rng.gamma(2.0, size=lines[-1]), lines)


def _blurred(values: Array, lines: Array) -> Array:
    has_zero = spread(reduce_runs(np.minimum, values, lines) < _LEAST, lines)
    return normalized(values + _BLUR * has_zero * normalized(np.ones(len(values)), lines), lines)


def _latent_note(names: list[Name]) -> list[str]:
    listed = ", ".join(map(repr, names[:_NAMED])) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    return [f"Latent, as no row shows them: {listed}."] if names else []


def _unseen_note(unseen: Array, has_confidence: bool) -> list[str]:
    fate = "are as they were" if has_confidence else "are uniform"
    note = f"{unseen.sum():,} of the {len(unseen):,} rows {fate}, as no data shows their parents' states."
    return [note] if unseen.any() else []
