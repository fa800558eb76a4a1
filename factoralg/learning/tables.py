"""Fits the tables of a Bayesian network: by counting, and by expectation-maximisation where values are missing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from factoralg.algebra.bayesian import cycle_in, require_bayesian
from factoralg.algebra.data.labels import is_labelled
from factoralg.algebra.data.rows import MISSING, Rows, columns_of, is_missing
from factoralg.algebra.evidence import Likelihood, OneOf
from factoralg.algebra.model import Model, lowered, table_model
from factoralg.algebra.names import name_of, names_of, ordered
from factoralg.errors import ConvergenceWarning, InvalidInput, require_count, require_range, warn
from factoralg.learning.counts import ExpectedCounts
from factoralg.learning.data import row_weights, rows_note
from factoralg.learning.fixed_point import fixed_point
from factoralg.network.runs import normalized, reduce_runs, spread, starts_of
from factoralg.network.shape import Name, Shape
from factoralg.results import ExactNumber
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits, Memory
from factoralg.runtime.seeds import generator
from factoralg.text import as_html, as_text, note_lines

# A start's row that has a zero gives this share to the uniform one, or the zero would stay for ever.
_BLUR = 0.01
# No probability falls below this on the way, so that every row of data stays possible. A smaller count is none.
_LEAST = 1e-14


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
    prior: float = 1.0,
    weights: Any = None,
    tolerance: float = 1e-5,
    max_iterations: int = 2000,
    rng: Any = 0,
    memory: Memory = None,
    threads: int | None = None,
) -> TablesFit:
    """The tables of a Bayesian network that make the data most likely, once `prior` is added to every expected count.

    `network` is a Bayesian network, or a mapping from each child to its parents. `data` is what `fit` takes, and
    `weights` has a number for each row. It stops within about `tolerance` of the fixed point. Where variables are
    latent, a network gives the start, and for a mapping `rng` draws one.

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
        require_bayesian(lowered(network))
        shape, names, labels = lowered(network).shape, network.variables, lowered(network).labels
    else:
        shape, names, labels = _structure(network, data)
    limits.require_input(8 * np.exp2(np.minimum(shape.bits, 900)).sum(), len(names), "The network's tables")
    blank = table_model(shape, np.zeros(shape.offsets[-1]), True, names, labels)
    rows = Rows(blank, data)
    shares = row_weights(rows, data, weights)
    widths = shape.cards[shape.members[shape.starts[1:] - 1]]
    lines = starts_of(widths.repeat(shape.sizes // widths))  # where each distribution of a child begins
    counts = ExpectedCounts(blank, rows, shares, limits)

    def improved(tables: Array) -> tuple[float, Array]:
        log_likelihood, found = counts(tables)
        return log_likelihood + prior * float(np.log(tables).sum()), normalized(found + prior, lines)

    if counts.is_complete:
        tables, iterations, converged = normalized(counts.observed + prior, lines), 1, True
    else:
        start = normalized(counts.observed + max(prior, 1.0), lines)
        if _has_latent(rows, shares):
            start = _latent_start(network, lines, generator(rng))
        with limits.shown() as watched:
            tables, iterations, converged = fixed_point(
                improved,
                start,
                lambda point: normalized(np.maximum(point, _LEAST), lines),
                tolerance,
                max_iterations,
                watched,
            )
    if not converged:
        warn(f"The tables did not settle in {iterations:,} iterations. Raise max_iterations.", ConvergenceWarning)
    log_likelihood, found = counts(tables)
    unseen = reduce_runs(np.add, found, lines) < math.sqrt(_LEAST) * shares[shares > 0].min()
    tables = np.where(spread(unseen, lines), normalized(np.ones(len(tables)), lines), tables)
    used, notes = int(np.count_nonzero(shares)), []
    if unseen.any():
        notes.append(
            f"{unseen.sum():,} of the {len(unseen):,} rows are uniform, as no data shows their parents' states."
        )
    note = " ".join([*notes, *rows_note(used, len(rows))])
    return TablesFit(
        table_model(shape, tables, False, names, labels), ExactNumber(log_likelihood), converged, used, iterations, note
    )


def _has_latent(rows: Rows, shares: Array) -> bool:
    seen = np.array([(column[shares > 0] != MISSING).any() for column in rows.states.T])
    return not seen.all()


def _latent_start(network: Any, lines: Array, rng: np.random.Generator) -> Array:
    """Counts would leave a latent variable's states alike, which is a fixed point."""
    if not isinstance(network, Model):
        return normalized(rng.gamma(2.0, size=lines[-1]), lines)
    tables = np.exp(lowered(network).network.logs)
    blurred = spread(reduce_runs(np.minimum, tables, lines) < _LEAST, lines)
    return normalized(tables + _BLUR * blurred * normalized(np.ones(len(tables)), lines), lines)


def _structure(parents: Any, data: Any) -> tuple[Shape, tuple[Name, ...], dict[Name, tuple[Any, ...]]]:
    """A variable that no row shows has the states 0 and 1, unless its column is a Categorical."""
    if not isinstance(parents, Mapping) or not parents:
        raise InvalidInput(
            'Expected a Bayesian network, or a mapping from children to parents such as {"wet": ["rain"]}.'
        )
    families = {
        name_of(child): names_of(() if own is None else own, f"list of parents of {child!r}")
        for child, own in parents.items()
    }
    if cycle := cycle_in(families):
        raise InvalidInput(f"The network has a cycle: {cycle[0]!r} is its own ancestor.")
    names = ordered(name for child, own in families.items() for name in (*own, child))
    columns = {name_of(name): values for name, values in columns_of(Model(variables=names), data)[1]}
    labels = {name: _labels(name, columns.get(name, ()), data) or (0, 1) for name in names}
    numbers = {name: i for i, name in enumerate(names)}
    scopes = ([numbers[one] for one in (*families.get(name, ()), name)] for name in names)
    return Shape.of([len(labels[name]) for name in names], scopes), names, labels


def _labels(name: Name, values: Any, data: Any) -> tuple[Any, ...]:
    if is_labelled(data) and name in data and hasattr(data[name], "cat"):
        return tuple(data[name].cat.categories.tolist())
    if isinstance(values, np.ndarray):
        values = (np.unique(values) if values.dtype.kind in "biuf" else values).tolist()
    found: dict[Any, None] = {}
    for value in values:
        if isinstance(value, OneOf | set):
            found |= dict.fromkeys(value.states if isinstance(value, OneOf) else value)
        elif isinstance(value, Likelihood):
            found |= dict.fromkeys(value.weights) if isinstance(value.weights, Mapping) else {}
        elif not isinstance(value, list):
            found[value] = None
    labels = [name_of(label) for label in found if not is_missing(label)]
    # A gap turns a column of whole numbers into floats.
    return ordered(map(int, labels) if all(type(one) is float and one.is_integer() for one in labels) else labels)
