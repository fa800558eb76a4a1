"""Climbs a penalised objective, in coordinates in which neither the features' units nor their likeness matter."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from factoralg.errors import ImpossibleEvidence, InvalidInput
from factoralg.learning.data import Data
from factoralg.learning.design import Design
from factoralg.network.shape import Name
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import load, one_blas_thread

_MAX_STEPS, _FAR = 2000, 1e12
# The slope at which the climb ends, in about standard errors. Truncation makes a smaller one meaningless.
FLAT_EXACT, FLAT_TRUNCATED = 1e-9, 0.02
# A fit has converged if a further step would gain less than this in the objective.
_GAIN_EXACT, _GAIN_TRUNCATED = 1e-6, 0.05
# One observation gives an information of about 1. Far less, or a change of the objective this small, is none.
_NOTHING = 1e-3
# Features whose correlation is this near to 1 are the same but for rounding.
_DEPENDENT = 1e-13
# L-BFGS-B can stop short beside a bound, misled by its memory, so it is started again up to so many times.
_RESTARTS = 10


@dataclass(frozen=True, eq=False)
class Penalty:
    """Σ l1 · |θ| + Σ l2 · (θ - centre)² / 2, with a strength for each feature."""

    l1: Array
    l2: Array
    centre: Array | float = 0.0

    def smooth(self, theta: Array) -> tuple[float, Array]:
        pull = self.l2 * (theta - self.centre)
        return float(pull @ (theta - self.centre)) / 2, pull


class Summit(NamedTuple):
    theta: Array
    value: float  # of the objective, without the penalty
    covariance: Array | str  # or why there is none
    converged: bool


def involved(names: list[Name], direction: Array) -> str:
    return ", ".join(repr(name) for name, part in zip(names, direction) if abs(part) > 0.05 * np.abs(direction).max())


def units_of(design: Design, data: Data) -> Array:
    """A parameter times its unit changes no log weight by more than about 1."""
    largest = 1.0 if data.covariates is None else np.abs(data.covariates).max(axis=0)
    units = (
        abs(design.values[:, :-1]).max(axis=1).toarray().ravel()
        if len(design.base) > 1
        else np.zeros(len(design.names))
    )
    return np.where(units * largest > 0, units * largest, 1.0)


class Climb:
    """The optimiser works in about standard errors, as they would be under equal weights."""

    def __init__(self, design: Design, data: Data, objective: Any, penalty: Penalty, limits: Limits) -> None:
        self.objective, self._names, self._penalty, self._limits = objective, design.names, penalty, limits
        self._units, self._calls = units_of(design, data), 0
        covariates = np.ones((len(data.counts), 1)) if data.covariates is None else data.covariates
        own = design.covariances.diagonal() * (data.counts @ covariates**2)
        self._scales = np.sqrt(np.maximum(own, self._units**2 / 4) + penalty.l2)
        self._mixing: Any = load("scipy.sparse").identity(len(own), format="csr")
        if not penalty.l1.any():  # whose corners lie along the features' own axes
            products = design.covariances.toarray() * (covariates.T * data.counts @ covariates)
            correlations = products / np.outer(self._scales, self._scales)
            np.fill_diagonal(correlations, 1.0)
            sizes, directions = np.linalg.eigh(correlations)
            self._mixing = directions / np.sqrt(np.where(sizes > _DEPENDENT * len(own), sizes, 1.0)) @ directions.T

    def _at(self, theta: Array) -> tuple[float, Array]:
        """Without the l1 penalty."""
        self._calls += 1
        self._limits.report("Fitting", self._calls / (self._calls + 20))
        (value, gradient), (cost, pull) = self.objective(theta), self._penalty.smooth(theta)
        if not math.isfinite(value):
            raise ImpossibleEvidence("A row of the data is impossible: its evidence allows no state that base= allows.")
        return value - cost, gradient - pull

    def run(self, start: Array, flat: float) -> tuple[Array, float, Array]:
        """The weights, and there what `_at` gives. A weight under l1 is a difference of two parts from 0 up."""
        l1, scales, count = self._penalty.l1, self._scales, len(start)
        held, seen = np.flatnonzero(l1), dict[bytes, tuple[float, Array]]()
        origin = np.where(l1 > 0, 0.0, start)

        def weights(point: Array) -> Array:
            return origin + (self._mixing @ point[:count] - np.bincount(held, point[count:], count)) / scales

        def loss(point: Array) -> tuple[float, Array]:
            value, gradient = seen[point.tobytes()] = self._at(weights(point))
            slope, prices = (
                self._mixing @ (gradient / scales),
                np.append(l1, l1[held]) / np.append(scales, scales[held]),
            )
            return prices @ point - value, prices - np.append(slope, -slope[held])

        point = np.maximum(np.append(start - origin, -start[held]) * np.append(scales, scales[held]), 0)
        # In a box, L-BFGS-B's first step is the whole slope and not one unit of it, which saves costly evaluations.
        far = math.inf if self.objective.exact else _FAR
        bounds = [(0 if strength else -far, far) for strength in np.append(l1, l1[held])]
        options = {
            "gtol": flat,
            "ftol": 1e-15,
            "maxiter": _MAX_STEPS,
            "maxcor": 30,
            "maxls": 20 if self.objective.exact else 5,
        }
        with one_blas_thread():
            found = load("scipy.optimize").minimize(
                loss, point, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            )
        theta = weights(found.x) + 0.0
        return theta, *(seen.get(found.x.tobytes()) or self._at(theta))

    def finish(self, start: Array) -> Summit:
        flat, enough = (FLAT_EXACT, _GAIN_EXACT) if self.objective.exact else (FLAT_TRUNCATED, _GAIN_TRUNCATED)
        theta, value, slope = self.run(start, flat)
        if not self._penalty.l1.any():
            return self._polished(theta, value, slope, enough)
        for _ in range(_RESTARTS):
            if self._gain_under_l1(theta, slope) < 1e-4 * enough:
                break
            theta, value, slope = self.run(theta, flat)
        reason = "the l1 penalty chose the features from the same data. Fit those again without it"
        return Summit(theta, value + self._penalty.smooth(theta)[0], reason, self._gain_under_l1(theta, slope) < enough)

    def _gain_under_l1(self, theta: Array, slope: Array) -> float:
        l1 = self._penalty.l1
        left = np.where(theta == 0, np.maximum(np.abs(slope) - l1, 0), slope - l1 * np.sign(theta)) / self._scales
        return float(left @ left) / 2

    def _polished(self, theta: Array, value: float, slope: Array, enough: float) -> Summit:
        """With a last step of Newton's. Each column of `moves` changes no log weight by more than about 1."""
        moves = self._mixing / self._scales[:, None] * (self._scales / self._units)
        information = self.objective.information(theta, moves) + moves.T * self._penalty.l2 @ moves
        sizes, directions = np.linalg.eigh(information)
        if not self._penalty.l2.all():
            free = (
                np.abs(directions.T @ moves.T * np.sqrt(self._penalty.l2)).max(axis=1) ** 2
                < 1e-3 * np.abs(sizes) + 1e-300
            )
            self._require_maximum(
                theta, value, moves, directions[:, free & (np.abs(sizes) < _NOTHING + 1e-10 * sizes[-1])]
            )
        inverse = (moves @ directions / np.maximum(np.abs(sizes), 1e-300)) @ (moves @ directions).T
        gain = float(slope @ inverse @ slope) / 2 if sizes[0] > 0 else math.inf
        if gain < 1:
            theta, value = theta + inverse @ slope, value + gain
        covariance = self.objective.covariance(theta, inverse) if sizes[0] > 0 else "the fit ended at no maximum"
        return Summit(theta, value + self._penalty.smooth(theta)[0], covariance, gain < enough)

    def _require_maximum(self, theta: Array, value: float, moves: Array, flat: Array) -> None:
        """`flat` has the mixtures of the moves about which there is next to no information."""
        if not flat.size:
            return
        # Toward a maximum at infinity, the climb has gone far in such a direction.
        gone = moves @ flat @ (flat.T @ np.linalg.solve(moves, theta))
        advice = "Add data, drop a feature, or pass l2= or l1=."
        if self._at(theta - gone)[0] > value - _NOTHING:
            unknown = involved(self._names, moves @ flat[:, 0] * self._units)
            raise InvalidInput(f"No single maximum exists: the data says nothing about {unknown}. {advice}")
        if self._at(theta + gone)[0] > value - _NOTHING:
            raise InvalidInput(
                "No maximum of the likelihood exists: it keeps rising as the weights of "
                f"{involved(self._names, gone * self._units)} grow without bound, as the data never shows some "
                f"pattern. {advice}"
            )
