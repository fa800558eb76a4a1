"""Terms in 0/1 variables, reduced to degree 2 by new variables over which the least value is taken."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from factoralg.algebra.least_squares import Term, Terms, members
from factoralg.algebra.scalars import Scalar, is_symbolic
from factoralg.errors import InvalidInput
from factoralg.network.shape import Name


def quadratic_terms(terms: Terms, fresh: Iterator[Name]) -> Iterator[tuple[Term, Scalar]]:
    """A negative term takes one new variable (Freedman and Drineas, 2005), and a positive one of degree d takes
    (d - 1) // 2 (Ishikawa, 2011)."""
    for term, value in sorted(terms.items(), key=lambda pair: (len(pair[0]), repr(members(pair[0])))):
        degree, names = len(term), members(term)
        if degree <= 2:
            yield term, value
        elif _is_negative(value, names):
            yield from _switched(next(fresh), names, value * (1 - degree), value)
        else:
            yield from ((frozenset(pair), value) for pair in combinations(names, 2))
            for number in range(1, (degree + 1) // 2):
                slope = 1 if 2 * number + 1 == degree else 2
                yield from _switched(next(fresh), names, value * (2 * number * slope - 1), -slope * value)


def _switched(new: Name, names: list[Name], constant: Scalar, each: Scalar) -> Iterator[tuple[Term, Scalar]]:
    """The terms of new · (constant + each · Σ names)."""
    yield frozenset([new]), constant
    yield from ((frozenset([new, name]), each) for name in names)


def _is_negative(value: Scalar, names: list[Name]) -> bool:
    if not is_symbolic(value):
        return bool(value < 0)
    if not (value.is_nonpositive or value.is_nonnegative):
        raise InvalidInput(f"The term over {tuple(names)} can be reduced only if the sign of {value} is known.")
    return bool(value.is_nonpositive)
