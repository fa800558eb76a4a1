"""Arithmetic on tables of weights. Exact entries stay exact, and floats that would leave their range become logs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from factoralg.algebra.scalars import Scalar, divide, exact_logs, is_symbolic, to_floats
from factoralg.runtime.jit import Array


class Table(NamedTuple):
    values: Array
    is_log: bool

    @property
    def logs(self) -> Array:
        """Exact, if they were given so."""
        return self.values if self.is_log else np.asarray(exact_logs(self.values))

    @property
    def zeros(self) -> Array:
        return np.asarray(self.values == (-math.inf if self.is_log else 0), bool)


def _each(function: Callable[..., Any], *tables: Any) -> Array:
    return np.asarray(np.frompyfunc(function, len(tables), 1)(*tables), object)


def _is_exact(values: Array) -> bool:
    return values.dtype == object and not any(type(value) is float for value in values.flat)


def _in_weights(tables: list[Table], exactly: Callable[..., Any], roughly: Callable[..., Any]) -> Table | None:
    """None if it must be done in logs."""
    if any(table.is_log for table in tables):
        return None
    arrays = [table.values for table in tables]
    has_symbols = any(own.dtype == object and any(map(is_symbolic, own.flat)) for own in arrays)
    if has_symbols or all(map(_is_exact, arrays)):
        return Table(np.asarray(exactly(*arrays), object), False)
    with suppress(FloatingPointError, OverflowError), np.errstate(over="raise", under="raise"):
        floats = [np.asarray(own, float) for own in arrays]
        if all(((own == 0) == table.zeros).all() for own, table in zip(floats, tables)):
            return Table(np.asarray(roughly(*floats)), False)
    return None


def product(first: Table, second: Table) -> Table:
    return _in_weights([first, second], operator.mul, operator.mul) or Table(first.logs + second.logs, True)


def total(first: Table, second: Table) -> Table:
    found = _in_weights([first, second], operator.add, operator.add)
    return found or Table(np.logaddexp(to_floats(first.logs), to_floats(second.logs)), True)


def quotient(top: Table, bottom: Table) -> Table:
    """The top must be 0 wherever the bottom is, and then stays 0."""
    values = bottom.values.copy()
    values[bottom.zeros] = 0 if bottom.is_log else 1
    safe = Table(values, bottom.is_log)
    found = _in_weights([top, safe], lambda *both: _each(divide, *both), operator.truediv)
    return found or Table(top.logs - safe.logs, True)


def power(base: Table, exponent: Scalar) -> Table:
    """For an exponent above 0."""
    if type(exponent) is int or is_symbolic(exponent):
        found = _in_weights([base], lambda own: own**exponent, lambda own: own**exponent)
    else:
        rough = Table(np.array(float(exponent)), False)
        found = _in_weights([base, rough], lambda own, _: own**exponent, operator.pow)
    return found or Table(np.where(base.zeros, -math.inf, base.logs * exponent), True)
