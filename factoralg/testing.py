"""Hypothesis strategies for stating theorems about polynomials and models. They need the `test` extra or Hypothesis."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from hypothesis import strategies as st

from factoralg.algebra.factor import Factor
from factoralg.algebra.model import Model, lowered
from factoralg.algebra.polynomial import Polynomial
from factoralg.network.shape import Name

__all__ = ["coefficients", "edges", "means", "models", "polynomials"]


class _DrawnPolynomial(Polynomial):
    """Hypothesis prints it as code that builds it again."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"fa.Polynomial({dict(self.terms)!r}, spins={self.spins}, variables={self.variables!r})")


class _DrawnModel(Model):
    """Likewise."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        tables = (f"fa.Factor.from_log({f.scope}, {f.log_weights.tolist()}), " for f in lowered(self).factors)
        counts = {name: len(labels) for name, labels in self.states.items()}
        printer.text(f"fa.Model([{''.join(tables)}], states={counts})".replace("-inf", 'float("-inf")'))


def coefficients() -> st.SearchStrategy[Fraction]:
    """Small fractions, so that a theorem can be checked with ==."""
    return st.builds(Fraction, st.integers(-12, 12), st.integers(1, 4))


@st.composite
def polynomials(
    draw: st.DrawFn,
    *,
    min_variables: int = 2,
    max_variables: int = 5,
    max_degree: int = 4,
    spins: bool = False,
    values: st.SearchStrategy[Any] | None = None,
) -> Polynomial:
    """Polynomials in the variables 0, 1, 2, ..., with exact coefficients unless `values` gives others."""
    count = draw(st.integers(min_variables, max_variables))
    scopes = st.sets(st.integers(0, count - 1), max_size=max_degree).map(lambda scope: tuple(sorted(scope)))
    terms = draw(st.dictionaries(scopes, coefficients() if values is None else values, min_size=1, max_size=3 * count))
    return _DrawnPolynomial(terms, spins=spins, variables=range(count))


def edges(polynomial: Polynomial) -> st.SearchStrategy[tuple[Name, Name]]:
    """Pairs that share a term; any pair of the variables if none does."""
    return st.sampled_from(polynomial.edges or list(combinations(polynomial.variables, 2)))


def means(variables: Iterable[Name]) -> st.SearchStrategy[dict[Name, Fraction]]:
    """An exact mean strictly between 0 and 1 for each variable."""
    return st.fixed_dictionaries({name: st.integers(1, 11).map(lambda n: Fraction(n, 12)) for name in variables})


@st.composite
def models(
    draw: st.DrawFn,
    *,
    min_variables: int = 3,
    max_variables: int = 6,
    max_states: int = 3,
    max_arity: int = 3,
    zeros: bool = False,
    scale: float = 1.0,
) -> Model:
    """Models with cycles, small enough to enumerate. Log weights are normal with this `scale`.

    With `zeros`, about a fifth of the weights are 0, and yet some state is always possible.
    """
    cards = draw(st.lists(st.integers(2, max_states), min_size=min_variables, max_size=max_variables))
    count = len(cards)
    scopes = st.lists(st.integers(0, count - 1), min_size=1, max_size=max_arity, unique=True)
    ring = [[v, (v + 1) % count] for v in range(count if count > 2 and max_arity > 1 else 0)]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    possible, factors = rng.integers(cards), []
    for scope in ring + draw(st.lists(scopes, max_size=2 * count)):
        shape = [cards[v] for v in scope]
        logs = rng.normal(0, scale, shape)
        if zeros:
            forbidden = rng.random(prod(shape)).reshape(shape) < 0.2
            forbidden[tuple(possible[scope])] = False
            logs[forbidden] = -np.inf
        factors.append(Factor.from_log(scope, logs))
    return _DrawnModel(factors, states=dict(enumerate(cards)))
