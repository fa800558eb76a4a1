"""The algorithm of Wiig (2016): delete the model's own edges until its junction tree fits, then solve that exactly."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from itertools import combinations
from typing import Any

import numpy as np

from factoralg.algebra.model import Model
from factoralg.algebra.names import Name, names_of
from factoralg.algebra.network import Shape
from factoralg.algebra.polynomial import Polynomial
from factoralg.algebra.rewrites import Term, Terms, dropped_part, members
from factoralg.algebra.scalars import Scalar, scalar, to_floats
from factoralg.errors import InvalidInput, require_choice, require_count
from factoralg.methods.exact import Exact
from factoralg.methods.gibbs import Chains
from factoralg.methods.records import ESTIMATE, EXACT, Inference, Marginals, generator
from factoralg.planning.plan import ContractionPlan
from factoralg.planning.search import search
from factoralg.planning.triangulation import Triangulation
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.progress import report

Edge = tuple[Name, Name]
Ranking = Callable[[Polynomial, Edge], float]
# The burn-in and the number of Gibbs samples behind each KL ranking.
_SAMPLED = {"kl": (200, 1000), "kl-thesis": (10, 20)}
RANKINGS = "potential", "fill-in", *_SAMPLED
# Deleting the edges of a term in arbitrary order can double the terms each time, so wider ones are split beforehand.
_MAX_RANKED_DEGREE = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reduction(Inference):
    """The reduced model is p ∝ exp(-reduced_energy), with the observed values put in.

    `squared_error` is the mean squared difference between the two energies over all states.
    """

    deleted_edges: tuple[Edge, ...]
    reduced_energy: Polynomial | None
    squared_error: Scalar

    def _summary(self) -> list[tuple[str, str]]:
        deleted = f"{len(self.deleted_edges):,} edges, mean squared error {float(self.squared_error):.3g}"
        return [*super()._summary(), ("deleted", deleted)]


@dataclass(frozen=True)
class EdgeDeletion:
    """Deletes one edge in each clique, widest first, until the width is at most `tau`. It needs a binary model.

    `ranking` says which edge goes: "potential" (the weakest), "kl" (the least divergence, estimated from Gibbs samples
    drawn with `rng`), "kl-thesis" (the same as the thesis estimates it) or "fill-in" (the smallest triangulation). It
    may also be a function of the current energy and an edge; the lowest score goes. `order` fixes the elimination order.
    """

    tau: int
    ranking: str | Ranking = "potential"
    _: KW_ONLY
    order: Sequence[Name] | None = None
    rng: Any = 0

    def __post_init__(self) -> None:
        require_count("tau", self.tau)
        if not callable(self.ranking):
            require_choice("ranking", self.ranking, RANKINGS)
        if self.order is not None:
            object.__setattr__(self, "order", names_of(self.order, "order"))

    def plan(self, model: Model, limits: Limits) -> ContractionPlan:
        reduced, exact, energy = self._reduce(model, limits)
        return _marked(exact.plan(reduced, limits), not (energy and energy.deleted))

    def infer(self, model: Model, limits: Limits) -> Reduction:
        reduced, exact, energy = self._reduce(model, limits)
        found = exact.infer(reduced, limits)
        if energy and energy.deleted:
            marginals, plan = Marginals(model, found.marginals._flat, False), _marked(found.plan, False)
            found = replace(found, marginals=marginals, factor_marginals=None, kind=ESTIMATE, error=None, plan=plan)
        return Reduction(
            **{field.name: getattr(found, field.name) for field in fields(found)} | {"method": self},
            deleted_edges=tuple(energy.deleted) if energy else (),
            reduced_energy=energy.current() if energy else None,
            squared_error=0
            if found.kind == EXACT or not energy
            else energy.original.mean_squared_error(energy.current()),
        )

    def _reduce(self, model: Model, limits: Limits) -> tuple[Model, Exact, _Energy | None]:
        if model.log_potential is None:
            strategy = Exact(order=self.order).strategy(model, tau=self.tau)
            if strategy.width > self.tau:
                raise InvalidInput("Edge deletion needs binary variables and no zeros. fa.Truncated takes any model.")
            return model, Exact(_strategy=strategy), None
        states = (-1, 1) if model.log_potential.spins else (0, 1)
        observed = {model.variables[i]: states[bool(w[1])] for i, w in model._findings.items() if not all(w)}
        energy = _Energy(-(model.log_potential.substitute(observed) if observed else model.log_potential))
        energy.split_terms(max(self.tau, _MAX_RANKED_DEGREE))
        order = self._order(model, energy)
        position = {name: i for i, name in enumerate(order)}
        edges = (sorted(map(position.__getitem__, edge)) for edge in energy.holders)
        graph = Triangulation(len(order), ((low, high) for low, high in edges))
        if (start := graph.widest()[0]) > self.tau:
            score = self._score(energy, graph, order, limits)
        while (before := graph.widest())[0] > self.tau:
            report("Deleting edges", (start - before[0]) / (start - self.tau))
            for clique in graph.maximal_cliques():
                if candidates := graph.edges_within(*clique):
                    low, high = min(candidates, key=score)
                    graph.toggle(low, high)
                    energy.delete(order[low], order[high])
                    if graph.widest() < before:
                        break
        if not energy.deleted and (model._polynomial or model._network.shape.bits.max(initial=0) <= self.tau):
            return model, Exact(order=order), energy
        reduced = Model.from_energy(energy.current(), variables=model.variables)
        return reduced._with_findings(model._findings), Exact(order=order), energy

    def _order(self, model: Model, energy: _Energy) -> list[Name]:
        names = list(energy.original.variables)
        if self.order is not None:
            listed = [model.variables[i] for i in model._positions(self.order)]
            for name in (set(names) - set(listed)) and [next(n for n in names if n not in listed)]:
                raise InvalidInput(f"The order must list every unobserved variable, but lacks {name!r}.")
            return listed
        number = {name: i for i, name in enumerate(names)}
        shape = Shape.of([2] * len(names), [*sorted(sorted(map(number.__getitem__, e)) for e in energy.holders), ()])
        return [names[v] for v in search(shape.with_unaries_first(), tau=self.tau).elimination.order]

    def _score(
        self, energy: _Energy, graph: Triangulation, order: list[Name], limits: Limits
    ) -> Callable[[Any], float]:
        def fill_in(edge: tuple[int, int]) -> float:
            graph.toggle(*edge)
            count = graph.edge_count
            graph.toggle(*edge)
            return count

        ranking = self.ranking
        if callable(ranking):
            return lambda edge: _checked(ranking(energy.current(), (order[edge[0]], order[edge[1]])))
        if ranking == "fill-in":
            return fill_in
        measure = energy.potential
        if ranking in _SAMPLED:
            draws = _gibbs_draws(energy.current(), *_SAMPLED[ranking], generator(self.rng), limits)
            measure = lambda edge: energy.divergence(edge, draws, ranking == "kl")  # noqa: E731
        return lambda edge: energy.scored(frozenset((order[edge[0]], order[edge[1]])), measure)


def _checked(score: Any) -> float:
    if not hasattr(score, "__float__") or math.isnan(score):
        raise InvalidInput(f"A ranking must give a number for every edge, not {score!r}.")
    return float(score)


def _marked(plan: Any, exact: bool) -> ContractionPlan:
    plan = copy.copy(plan)
    plan.exact = exact
    return plan


def _gibbs_draws(energy: Polynomial, burn_in: int, count: int, rng: Any, limits: Limits) -> dict[Name, Array]:
    model = Model.from_energy(energy)
    chains, rows = Chains(model._core, 1, rng, limits, burn_in + count), []
    chains.advance(burn_in)
    for _ in range(count):
        chains.advance(1)
        rows.append(chains.states[0].astype(float))
    return dict(zip(model.variables, 2 * np.transpose(rows) - 1 if energy.spins else np.transpose(rows)))


class _Energy:
    """An energy that is rewritten in place, with the terms that hold each edge and the scores that are still valid."""

    def __init__(self, original: Polynomial) -> None:
        self.original, self._means = original, original._means(None)
        self._terms: Terms = {}
        self._current: Polynomial | None = original
        self._scores: dict[Term, float] = {}
        self.holders: dict[Term, dict[Term, None]] = defaultdict(dict)
        self.deleted: list[Edge] = []
        self._add(original._terms, 1)

    def _add(self, terms: Terms, sign: int) -> None:
        for term, value in terms.items():
            self._terms[term] = scalar(self._terms.get(term, 0) + sign * value)
            for edge in map(frozenset, combinations(term, 2)):
                self.holders[edge][term] = None
                self._scores.pop(edge, None)

    def current(self) -> Polynomial:
        if self._current is None:
            self._current = self.original._with({term: value for term, value in self._terms.items() if value != 0})
        return self._current

    def _dropped(self, edge: Term) -> Terms:
        return dropped_part(((term, self._terms[term]) for term in self.holders[edge]), edge, self._means)

    def delete(self, first: Name, second: Name) -> None:
        edge = frozenset((first, second))
        self._add(self._dropped(edge), -1)
        for term in self.holders.pop(edge):
            del self._terms[term]
            for other in map(frozenset, combinations(term, 2)):
                self.holders.get(other, {}).pop(term, None)
        self._current = None
        self.deleted.append((first, second))

    def split_terms(self, degree: int) -> None:
        """Detach one variable at a time from each wider term, which adds only a few terms."""
        while wide := [term for term, value in self._terms.items() if len(term) > degree and value != 0]:
            first, *others = members(max(wide, key=len))
            for other in others:
                self.delete(first, other)

    def scored(self, edge: Term, measure: Callable[[Term], float]) -> float:
        if edge not in self._scores:
            self._scores[edge] = measure(edge)
        return self._scores[edge]

    def potential(self, edge: Term) -> float:
        """The size of the edge's coefficient, averaged over the other variables."""
        mean = 0 if self.original.spins else 0.5
        return abs(float(to_floats(sum(self._terms[term] * mean ** (len(term) - 2) for term in self.holders[edge]))))

    def divergence(self, edge: Term, draws: dict[Name, Array], normalised: bool) -> float:
        """KL from the model to the one without the edge. Unless it is `normalised`, their Zs are taken to be equal."""
        terms = self._dropped(edge).items()
        gains = np.atleast_1d(
            sum(float(value) * math.prod(draws[name] for name in members(term)) for term, value in terms)
        )
        return float((np.logaddexp.reduce(gains) - math.log(len(gains)) if normalised else 0) - gains.mean())
