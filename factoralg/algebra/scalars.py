"""Coefficients and weights: which kinds there are, and the one place where exact ones become floats."""

import math
from fractions import Fraction
from numbers import Integral, Rational, Real
from typing import Any

import numpy as np

from factoralg.errors import InvalidInput
from factoralg.network.runs import to_logs
from factoralg.runtime.jit import Array
from factoralg.runtime.threads import load

Scalar = Any  # int, Fraction, float or a sympy expression


def is_symbolic(value: object) -> bool:
    return hasattr(value, "free_symbols")


def is_scalar(value: object) -> bool:
    return isinstance(value, Real | np.bool_) or is_symbolic(value)


def scalar(value: Any, what: str = "A coefficient") -> Scalar:
    """The canonical form of a finite number, so that equal numbers compare equal and zeros are seen."""
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    if is_symbolic(value):
        sympy = load("sympy")
        if not value.has(sympy.nan, sympy.oo, -sympy.oo, sympy.zoo):
            value = value.expand()
            return 0 if value.is_zero else value
    elif isinstance(value, Integral | np.bool_):
        return int(value)
    elif isinstance(value, Rational):
        return int(value.numerator) if value.denominator == 1 else value
    elif isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise InvalidInput(f"{what} must be a finite real number or a sympy expression, not {value!r}.")


def divide(top: Scalar, bottom: Scalar) -> Scalar:
    return Fraction(top, bottom) if type(top) is int and type(bottom) is int else top / bottom


def rational(value: Scalar) -> Scalar:
    """A float as the fraction that it is; anything else unchanged."""
    return scalar(Fraction(value)) if isinstance(value, float) else value


def to_floats(values: Any) -> Array:
    try:
        return np.asarray(values, dtype=float)
    except OverflowError:
        raise InvalidInput("A coefficient is too large for floating point (about 1e308).") from None
    except TypeError:
        free = sorted({str(s) for value in np.ravel(values) for s in getattr(value, "free_symbols", ())})
        raise InvalidInput(
            f"This question needs real numbers, but the model has the symbols {', '.join(free) or 'i'}. "
            "Substitute values for them, or ask for fa.partition_function."
        ) from None


def exact_logs(weights: Array) -> Array:
    """Float logs of weights, with -inf for zero. Exact weights may lie outside the range of a float."""
    if weights.dtype != object:
        return to_logs(weights)
    return to_floats([_log(weight) for weight in weights.ravel()]).reshape(weights.shape)


def _log(weight: Scalar) -> Scalar:
    if weight == 0:
        return -math.inf
    if is_symbolic(weight):
        sympy = load("sympy")
        return sympy.log(weight)
    if isinstance(weight, Fraction) and not 1e-300 < weight < 1e300:
        return math.log(weight.numerator) - math.log(weight.denominator)
    return math.log(weight)


def table_of(values: Any, *, log: bool) -> Array:
    """A checked, read-only copy of weights or log weights: floats, or exact numbers as objects."""
    what = "log weight" if log else "weight"
    try:
        table = np.array(values)
    except ValueError:
        raise InvalidInput(f"The {what}s do not form a rectangular table.") from None
    if table.dtype.kind == "f":
        table = table.astype(float)
        wrong = table[~(table < np.inf) | (table < (-np.inf if log else 0))].tolist()
    elif table.dtype.kind in "biuO":
        entries = [v if log and v == -math.inf else scalar(v, f"A {what}") for v in table.ravel().tolist()]
        table = np.array(entries, dtype=object).reshape(table.shape)
        wrong = [] if log else [v for v in entries if (v.is_negative if is_symbolic(v) else v < 0)]
    else:
        raise InvalidInput(f"{what.capitalize()}s must be real numbers, not {table.dtype.name} values.")
    if wrong:
        raise InvalidInput(
            f"A {what} must be {'finite or -inf' if log else 'finite and not negative'}, not {wrong[0]}."
        )
    table.flags.writeable = False
    return table
