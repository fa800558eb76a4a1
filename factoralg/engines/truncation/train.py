"""A message on a frontier as a tensor train, compressed by least squares. A site has the axes (left, state, right)."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from factoralg.runtime.jit import Array
from factoralg.runtime.threads import load

# Directions below this share of the largest are rounding.
_NEGLIGIBLE = 1e-14


class Train:
    """The sites left and right of `centre` are orthonormal, and the whole has norm 1 once `log_scale` is taken out.

    No site is changed in place, so a copy shares them. `lost` adds up the squared errors of all compressions.
    """

    def __init__(self, rank: int) -> None:
        self.rank, self.sites, self.centre, self.log_scale, self.lost = rank, list[Array](), 0, 0.0, 0.0
        self._lapack, self._lower = load("scipy.linalg.lapack"), np.empty((0, rank), bool)

    def copy(self) -> Train:
        other = Train.__new__(Train)
        other.__dict__.update(self.__dict__, sites=list(self.sites))
        return other

    def _basis(self, matrix: Array) -> Array:
        packed, reflectors = self._lapack.dgeqrf(matrix)[:2]
        return self._lapack.dorgqr(packed[:, : len(reflectors)], reflectors, overwrite_a=True)[0]

    def _leading(self, matrix: Array) -> Array:
        """A basis for the best fit of our rank. Two QRs come near the SVD's, in a fifth of its time."""
        packed, pivots = self._lapack.dgeqp3(matrix.T)[:2]
        sizes = np.abs(packed.diagonal())
        rank = max(1, int(np.count_nonzero(sizes[: self.rank] > _NEGLIGIBLE * sizes[0])))
        if rank == self.rank < len(sizes):
            self.lost += float(sizes[rank:].dot(sizes[rank:]) / sizes.dot(sizes))
        if len(self._lower) < len(matrix):
            self._lower = np.tri(len(matrix), self.rank, dtype=bool)
        columns = np.empty((len(matrix), rank))
        columns[pivots - 1] = packed[:rank].T * self._lower[: len(matrix), :rank]
        return self._basis(columns)

    def _push(self, sites: list[Array], at: int, step: int, basis_of: Callable[[Array], Array]) -> None:
        """Make a site orthonormal, and pass the rest of it to its neighbour."""
        site, other = sites[at], sites[at + step]
        if step > 0:
            basis = basis_of(matrix := site.reshape(-1, site.shape[2]))
            sites[at] = np.ascontiguousarray(basis).reshape(*site.shape[:2], -1)
            sites[at + 1] = basis.T.dot(matrix).dot(other.reshape(len(other), -1)).reshape(-1, *other.shape[1:])
        else:
            basis = basis_of((matrix := site.reshape(len(site), -1)).T)
            sites[at] = basis.T.reshape(-1, *site.shape[1:])
            sites[at - 1] = other.reshape(-1, len(site)).dot(matrix.dot(basis)).reshape(*other.shape[:2], -1)

    def _move(self, place: int) -> None:
        step = 1 if place > self.centre else -1
        for at in range(self.centre, place, step):
            self._push(self.sites, at, step, self._basis)
        self.centre = place

    def apply(self, low: int, gates: Sequence[Array], rightwards: bool) -> None:
        """Multiply by gates[i][left, before, after, right] from site `low` on, and leave the centre at one end.

        A gate with one state before makes a site, and one with one state after removes it.
        """
        high = low + sum(gate.shape[1] > 1 for gate in gates)
        if self.sites:
            self._move(min(max(self.centre, low), max(high - 1, low), len(self.sites) - 1))
        made, waiting = list[Array](), None
        for site, gate in zip(stretch(self.sites, low, gates, 1), gates):
            left, before, after, right = gate.shape
            flat = gate.transpose(0, 2, 3, 1).reshape(left, 1, after * right, before)
            grown = (flat @ site).reshape(left * len(site), -1)
            grown = grown if waiting is None else waiting @ grown
            waiting = grown if after == 1 else None
            if after > 1:
                made.append(grown.reshape(len(grown), after, -1))
        if waiting is not None and not made and len(self.sites) > high - low:  # a neighbour takes what is left
            if high < len(self.sites):
                made, waiting, high = [np.tensordot(waiting, self.sites[high], 1)], None, high + 1
            else:
                made, low = [self.sites[low - 1]], low - 1
        if waiting is not None and made:
            made[-1] = made[-1] @ waiting
        end = len(made) - 1 if rightwards and made else 0
        self._compress(made, 1 if rightwards else -1)
        norm = math.sqrt(np.vdot(made[end], made[end])) if made else float(grown.sum())
        if not 1e-150 < norm < math.inf:
            raise FloatingPointError
        if made:
            made[end] = made[end] / norm
        self.sites[low:high], self.centre, self.log_scale = made, low + end, self.log_scale + math.log(norm)

    def _compress(self, made: list[Array], step: int) -> None:
        places = range(len(made))[::step]
        for at in places[:1:-1]:
            self._push(made, at, -step, self._basis)
        if len(made) > 1:
            # The first two are fitted as one table, which saves making the second orthonormal.
            at = min(places[:2])
            first, second = made[at : at + 2]
            both = first.reshape(-1, len(second)).dot(second.reshape(len(second), -1))
            basis = self._leading(both if step > 0 else both.T)
            parts = (np.ascontiguousarray(basis), basis.T.dot(both)) if step > 0 else (both.dot(basis), basis.T)
            made[at : at + 2] = parts[0].reshape(*first.shape[:2], -1), parts[1].reshape(-1, *second.shape[1:])
        for at in places[1:-1]:
            self._push(made, at, step, self._leading)


@lru_cache(16)
def _identity(size: int) -> Array:
    return np.eye(size)[:, None]


def stretch(sites: list[Array], low: int, gates: Sequence[Array], axis: int) -> list[Array]:
    """The site that meets each gate's `axis`. Where there is none, an identity stands in."""
    met = []
    for gate in gates:
        if gate.shape[axis] > 1:
            met.append(sites[low])
            low += 1
        else:
            met.append(_identity(len(sites[low]) if low < len(sites) else 1))
    return met


def unchanged(known: list[Array], sites: list[Array]) -> int:
    """How many sites at the start are the very same arrays."""
    return [*map(operator.is_, known, sites), False].index(False)


class Overlaps:
    """Two trains contracted from one end. Only what lies beyond a site that has changed is computed again."""

    def __init__(self, from_right: bool) -> None:
        self._step, self._firsts, self._seconds = -1 if from_right else 1, list[Array](), list[Array]()
        self._products = [np.ones((1, 1))]

    def over(self, firsts: list[Array], seconds: list[Array], count: int) -> Array:
        firsts, seconds = firsts[:: self._step][:count], seconds[:: self._step][:count]
        valid = min(unchanged(self._firsts, firsts), unchanged(self._seconds, seconds))
        if valid < count:
            self._firsts, self._seconds, self._products = firsts, seconds, self._products[: valid + 1]
        for first, second in zip(firsts[valid:], seconds[valid:]):
            product = self._products[-1]
            if self._step > 0:
                half = product.T.dot(first.reshape(len(first), -1)).reshape(-1, first.shape[2])
                product = half.T.dot(second.reshape(len(half), -1))
            else:
                half = first.reshape(-1, len(product)).dot(product).reshape(len(first), -1)
                product = half.dot(second.reshape(len(second), -1).T)
            product /= math.sqrt(np.vdot(product, product)) + 1e-300
            self._products.append(product)
        return self._products[count]


def gate_gradient(
    ends: tuple[Array, Array], firsts: list[Array], gates: Sequence[Array], seconds: list[Array], centre: int
) -> Array:
    """Of the overlap of two trains across some gates, in one of the gates and up to a scale."""
    left, right = ends[0].T[None], ends[1].T[None]  # [gates' bond, second's bond, first's bond]
    for first, gate, second in zip(firsts[:centre], gates, seconds):
        left = _crossed(left, first, gate, second)
    for first, gate, second in zip(firsts[:centre:-1], gates[::-1], seconds[::-1]):
        right = _crossed(right, first.T, gate.transpose(3, 1, 2, 0), second.T)
    first, second = firsts[centre], seconds[centre]
    before = (left[:, None] @ first.transpose(1, 0, 2)).reshape(len(left) * first.shape[1], -1)
    after = (second.transpose(1, 0, 2)[:, None] @ right).reshape(second.shape[1] * len(right), -1)
    return before @ after.T


def _crossed(product: Array, first: Array, gate: Array, second: Array) -> Array:
    left, before, after, right = gate.shape
    half = (product[:, None] @ np.ascontiguousarray(first.transpose(1, 0, 2))).reshape(left * before, -1)
    half = (gate.transpose(3, 2, 0, 1).reshape(right * after, -1) @ half).reshape(right, after * len(second), -1)
    return second.transpose(2, 1, 0).reshape(second.shape[2], -1) @ half
