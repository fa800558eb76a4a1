"""The theorems of chapter 4 of the thesis, in exact arithmetic."""

import itertools
import math
from fractions import Fraction

import sympy
from hypothesis import given, strategies as st

import factoralg as fa
from factoralg.testing import edges, means, polynomials


def subsets(names):
    return [part for size in range(len(names) + 1) for part in itertools.combinations(names, size)]


def weighted_states(names, mean):
    for row in itertools.product((0, 1), repeat=len(names)):
        yield dict(zip(names, row)), math.prod(mean[name] if on else 1 - mean[name] for name, on in zip(names, row))


def test_the_normal_equations_give_the_rewrite_and_its_error():
    scopes = subsets("ijr")
    kept = [scope for scope in scopes if not {"i", "j"} <= set(scope)]
    mean = {name: sympy.Symbol(f"m_{name}") for name in "ijr"}
    beta, unknown = (
        {s: sympy.Symbol(letter + "".join(s)) for s in part} for letter, part in (("b", scopes), ("u", kept))
    )

    def value(terms, state):
        return sum(coefficient * math.prod(state[name] for name in scope) for scope, coefficient in terms.items())

    error = sum(
        weight * (value(beta, state) - value(unknown, state)) ** 2 for state, weight in weighted_states("ijr", mean)
    )
    [solution] = sympy.linsolve([sympy.expand(error.diff(u)) for u in unknown.values()], list(unknown.values()))
    energy = fa.Polynomial(beta)
    reduced = energy.delete_edge("i", "j", means=mean)
    assert [sympy.cancel(reduced.coefficient(*scope) - best) for scope, best in zip(kept, solution)] == [0] * len(kept)

    least = error.subs(dict(zip(unknown.values(), map(sympy.cancel, solution))))
    i, j, r, pair, triple = *mean.values(), beta["i", "j"], beta["i", "j", "r"]
    formula = i * (1 - i) * j * (1 - j) * ((1 - r) * pair**2 + r * (pair + triple) ** 2)
    assert sympy.expand(least - formula) == 0
    assert sympy.expand(energy.mean_squared_error(reduced, means=mean) - formula) == 0


@given(polynomials(min_variables=3), st.data())
def test_theorem_2_projecting_in_steps_equals_projecting_at_once(energy, data):
    mean = data.draw(means(energy.variables))
    wide = data.draw(st.lists(st.sampled_from(subsets(energy.variables)), max_size=4))
    narrow = [scope[1:] for scope in wide]
    assert energy.project(wide, means=mean).project(narrow, means=mean) == energy.project(narrow, means=mean)


@given(polynomials(min_variables=3), st.data())
def test_deleting_edges_in_either_order_gives_the_same_energy(energy, data):
    first, second = data.draw(edges(energy)), data.draw(edges(energy))
    assert energy.delete_edge(*first).delete_edge(*second) == energy.delete_edge(*second).delete_edge(*first)


@given(polynomials().filter(lambda p: p.degree))
def test_theorem_3_the_error_of_removing_one_interaction(energy):
    scope, beta = list(energy.terms.items())[-1]
    residual, count = energy - energy.remove_interaction(scope), len(energy.variables)
    states = [state for state, _ in weighted_states(energy.variables, dict.fromkeys(energy.variables, 1))]
    total = sum(residual(state) ** 2 for state in states)
    assert total == beta * sum(residual(state) for state in states if all(state[name] for name in scope))
    assert total == Fraction(beta**2 * 2**count, 4 ** len(scope)) == 2**count * residual.mean_squared_error(0)


@given(polynomials(), st.data())
def test_theorem_4_the_coefficients_after_deleting_an_edge(energy, data):
    edge = set(data.draw(edges(energy)))
    reduced = energy.delete_edge(*edge)
    for scope in map(set, subsets(energy.variables)):
        share = (Fraction(-1, 4), Fraction(1, 2), -1)[len(scope & edge)]
        assert reduced.coefficient(*scope) == energy.coefficient(*scope) + share * energy.coefficient(*scope | edge)


@given(polynomials(max_variables=4), st.data())
def test_the_residual_is_orthogonal_to_every_kept_interaction(energy, data):
    mean, edge = data.draw(means(energy.variables)), data.draw(edges(energy))
    residual = energy - energy.delete_edge(*edge, means=mean)
    states = list(weighted_states(energy.variables, mean))
    for scope in (scope for scope in subsets(energy.variables) if not set(edge) <= set(scope)):
        assert sum(weight * residual(state) for state, weight in states if all(state[name] for name in scope)) == 0
    assert residual.mean_squared_error(0, means=mean) == sum(weight * residual(state) ** 2 for state, weight in states)


@given(polynomials(), st.data())
def test_the_rewrite_does_not_depend_on_the_coding(energy, data):
    mean, edge = data.draw(means(energy.variables)), data.draw(edges(energy))
    in_spins = energy.to_spins().delete_edge(*edge, means={name: 2 * m - 1 for name, m in mean.items()})
    assert in_spins.to_binary() == energy.delete_edge(*edge, means=mean)
